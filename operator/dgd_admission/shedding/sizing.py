"""When a measured prefill rate is worth a rollout of the frontends."""

from collections.abc import Mapping
from typing import NamedTuple

from dgd_admission.shedding.law import State
from dgd_admission.shedding.rate import Rate

REQUESTS = 200
"""So many give the rate to within about a fifth."""
SIZED_REQUESTS = 50
"""The least for the bytes of a token. A guard may have counted only the latest requests."""
DRIFT = 1.5
"""One of two rates that differ by this factor is a third below the other."""
DRIFT_SECONDS = 300.0
"""How long traffic must have been watched before a stored rate is replaced."""
CALM_SHED_SHARE = 0.02
CALM_PREFILLING = 0.7
"""While ranks prefill for less of the time, refusals by size may show too strict a file."""
_CURRENT_SECONDS = 10.0


class Measurement(NamedTuple):
    prefill_rate: float
    """The uncached prompt tokens that one rank prefills in a second."""
    bytes_per_token: float | None
    """Of a request's body. Only the guard shows it."""


def due(
    stored: Measurement | None, states: Mapping[str, State], now: float, by_header: bool
) -> Measurement | None:
    """The measurement to store now, if any.

    One file governs all models, so it follows the fastest, and waits until each has a rate. That
    errs towards serving, and each model keeps a token threshold of its own.
    """
    rates = [state.estimate.rate for state in states.values()]
    if not (rates and all(_is_calm(state, now) for state in states.values())):
        return None
    if not all(rate.latest(REQUESTS) for rate in rates):
        return None
    rate = max(rates, key=lambda each: each.latest(REQUESTS) or 0)
    recent, sized = rate.latest(REQUESTS) or 0, _bytes_per_token(rate)
    if by_header and not sized:
        return None
    found = Measurement(_rounded(recent), _rounded(sized) if sized else None)
    if stored is None or (by_header and not stored.bytes_per_token):
        return found
    if rate.watched < DRIFT_SECONDS:
        return None
    # The lasting rate shows that a change is no episode, and the recent one where it has led.
    old, lasting = stored.prefill_rate, rate.of(rate.lasting) or stored.prefill_rate
    drifted = min(recent, lasting) > DRIFT * old or max(recent, lasting) < old / DRIFT
    if by_header and sized and stored.bytes_per_token:
        drifted |= not 1 / DRIFT < sized / stored.bytes_per_token < DRIFT
    return found if drifted else None


def _bytes_per_token(rate: Rate) -> float | None:
    sums = rate.lasting
    enough = sums.prompt_tokens * sums.requests >= SIZED_REQUESTS * sums.tokens
    return rate.bytes_per_token if enough else None


def _is_calm(state: State, now: float) -> bool:
    """A lower class may flood for ever, so only the highest must be calm."""
    estimate, traffic, top = state.estimate, state.estimate.traffic, state.sharing.highest
    pressure = max((claim.choice.pressure for claim in top), default=state.choice.pressure)
    if not estimate.last or now - state.sampled_at > _CURRENT_SECONDS or pressure >= 1:
        return False
    shed_share = max((claim.traffic.shed_share for claim in top), default=traffic.shed_share)
    pool, admitted = estimate.last.pool, traffic.offered.value - traffic.refused.value
    prefilling = admitted * estimate.prefill.rank_seconds / (pool.prefill_ranks or pool.ranks)
    has_room = bool(state.sizes) and prefilling < CALM_PREFILLING
    return shed_share <= CALM_SHED_SHARE or has_room


def _rounded(value: float) -> float:
    return float(f"{value:.2g}")
