"""Decides when a measured prefill rate is worth a rollout of the frontends."""

from collections.abc import Mapping
from typing import NamedTuple

from dgd_admission.shedding.law import ControlState
from dgd_admission.shedding.rate import RateEstimate
from dgd_admission.shedding.traffic import rounded

REQUESTS = 200
"""This many requests give the rate to within about a fifth."""
SIZED_REQUESTS = 50
"""The requests that the bytes per token need. A guard may have counted only the latest ones."""
DRIFT = 1.5
"""The factor by which a rate must differ from the stored rate to replace it."""
DRIFT_SECONDS = 300.0
"""How long traffic must have been watched before a stored rate is replaced."""
LOW_SHED_SHARE = 0.02
LOW_PREFILLING = 0.7
"""If ranks prefill for less of the time, refusals by size may mean too strict a policy file."""
_CURRENT_SECONDS = 10.0


class Measurement(NamedTuple):
    prefill_rate: float
    """The uncached prompt tokens that one rank prefills in a second."""
    bytes_per_token: float | None
    """The bytes of a request's body for each prompt token. Only the guard measures them."""


def due(
    stored: Measurement | None, states: Mapping[str, ControlState], now: float, by_header: bool
) -> Measurement | None:
    """Returns the measurement to store now, if any.

    One policy file governs all models, so this waits until each has a rate, and takes the fastest.
    That errs towards serving, and each model keeps a token threshold of its own.
    """
    rates = [state.estimate.rate for state in states.values()]
    if not (rates and all(_has_low_load(state, now) for state in states.values())):
        return None
    if not all(rate.latest(REQUESTS) for rate in rates):
        return None
    rate = max(rates, key=lambda each: each.latest(REQUESTS) or 0)
    recent, sized = rate.latest(REQUESTS) or 0, _bytes_per_token(rate)
    if by_header and not sized:
        return None
    found = Measurement(rounded(recent, 2), rounded(sized, 2) if sized else None)
    if stored is None or (by_header and not stored.bytes_per_token):
        return found
    if rate.watched < DRIFT_SECONDS:
        return None
    # The lasting rate shows that a change is not brief, and the recent rate gives its new level.
    old, lasting = stored.prefill_rate, rate.of(rate.lasting) or stored.prefill_rate
    drifted = min(recent, lasting) > DRIFT * old or max(recent, lasting) < old / DRIFT
    if by_header and sized and stored.bytes_per_token:
        drifted |= not 1 / DRIFT < sized / stored.bytes_per_token < DRIFT
    return found if drifted else None


def _bytes_per_token(rate: RateEstimate) -> float | None:
    sums = rate.lasting
    enough = sums.prompt_tokens * sums.requests >= SIZED_REQUESTS * sums.tokens
    return rate.bytes_per_token if enough else None


def _has_low_load(state: ControlState, now: float) -> bool:
    """Whether the highest classes have low load. A lower class may flood the pool for ever."""
    estimate, traffic, top = state.estimate, state.estimate.traffic, state.sharing.highest
    pressure = max((class_.choice.pressure for class_ in top), default=state.choice.pressure)
    if not estimate.last or now - state.sampled_at > _CURRENT_SECONDS or pressure >= 1:
        return False
    shed_share = max((class_.traffic.shed_share for class_ in top), default=traffic.shed_share)
    pool, admitted = estimate.last.pool, traffic.offered.value - traffic.refused.value
    prefilling = admitted * estimate.prefill.rank_seconds / (pool.prefill_ranks or pool.ranks)
    has_room = bool(state.sizes) and prefilling < LOW_PREFILLING
    return shed_share <= LOW_SHED_SHARE or has_room
