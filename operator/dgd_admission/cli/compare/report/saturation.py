"""The search for the highest rate at which a graph still meets its objective."""

import math
from collections.abc import Mapping

from dgd_admission.shedding.traffic import rounded

GOOD_SHARE = 0.9
MAX_PROBES = 12
_CLOSE_ENOUGH = 1.2


def next_probe(shares: Mapping[float, float], first: float) -> float | None:
    """Returns the next rate to try, or None when done. `shares` is the on-time share by rate."""
    if not shares:
        return first
    good, bad = _bracket(shares)
    if len(shares) >= MAX_PROBES:
        return None
    if bad is None:
        return max(shares) * 2
    if good is None:
        return bad / 2 if bad > first / 8 else None
    return rounded(math.sqrt(good * bad)) if bad / good > _CLOSE_ENOUGH else None


def saturation(shares: Mapping[float, float]) -> float | None:
    """Returns the highest rate that met the objective, or None unless another rate missed it."""
    good, bad = _bracket(shares)
    return good if bad else None


def loads(saturated_at: float, fixed: float | None) -> dict[str, float]:
    return {
        "fixed": fixed or rounded(saturated_at / 2),
        "near saturation": saturated_at,
        "above saturation": saturated_at * 2,
    }


def _bracket(shares: Mapping[float, float]) -> tuple[float | None, float | None]:
    good = (rate for rate, share in shares.items() if share >= GOOD_SHARE)
    bad = (rate for rate, share in shares.items() if share < GOOD_SHARE)
    return max(good, default=None), min(bad, default=None)
