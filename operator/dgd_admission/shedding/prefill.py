"""The token threshold, which governs time to first token: what a rank prefills in that time."""

import math
from dataclasses import dataclass, field, replace

from dgd_admission.shedding.decode import LATE_SHARE
from dgd_admission.shedding.sample import Bookings
from dgd_admission.shedding.traffic import REQUESTS, Mean, Tick, clamp

TRIMS = (1 / 8, 4.0)

_MEAN_SHARE = 2 / 3
"""Where in the objective the mean belongs while the backlog is at its threshold."""
_VARIATION = 0.2
_TRIM_GAIN = 0.02


@dataclass(frozen=True, slots=True)
class Prefill:
    rate: Mean = field(default_factory=Mean)
    """Tokens that a rank prefills in a second."""
    trim: float = 0.9
    threshold: float = math.inf


def step(state: Prefill, tick: Tick, objective: float | None) -> Prefill:
    sample, traffic = tick.sample, tick.traffic
    if objective is None:
        return replace(state, threshold=math.inf)
    if not sample.bookings or not sample.ttft.seconds:
        return state
    prompt = traffic.prompt.value * (1 - sample.cached_share)
    admitted = max(traffic.offered.value - traffic.refused.value, 0)
    # As in any single queue: the rate of service is that of arrival, plus one over the wait.
    ranks = sample.pool.prefill_ranks or sample.pool.ranks
    rate = prompt * (admitted / ranks + 1 / traffic.ttft.value)
    count = sample.ttft.count
    state = replace(state, rate=state.rate.add(rate * count, count, 2 * REQUESTS))
    if sample.enforced:
        state = _adjust_trim(state, tick, sample.bookings, objective)
    # The frontend compares the backlog before it adds the request's own prompt.
    return replace(state, threshold=max(state.rate.value * objective * state.trim - prompt, 0))


def rank_seconds(state: Prefill, tick: Tick) -> float | None:
    """How much of a rank's time one prompt takes."""
    prompt = tick.traffic.prompt.value * (1 - tick.sample.cached_share)
    return prompt / state.rate.value if state.rate.value else None


def _adjust_trim(state: Prefill, tick: Tick, bookings: Bookings, objective: float) -> Prefill:
    ttft = tick.sample.ttft
    late = ttft.above(objective, _VARIATION) / ttft.count
    error = math.log(_MEAN_SHARE * objective / ttft.mean) - 2 * max(late - LATE_SHARE, 0)
    backlog = bookings.backlog + tick.traffic.prompt.value
    if error > 0:
        matters = tick.sample.refused > 0 and backlog > 0.6 * state.threshold
    else:
        # With next to no backlog the wait is elsewhere, and a far larger one is only draining.
        matters = (
            0.2 * state.threshold < backlog < 2 * (state.threshold + tick.traffic.prompt.value)
        )
    if not matters:
        return state
    change = math.exp(_TRIM_GAIN * min(ttft.count, REQUESTS) * clamp(error, -1.5, 0.5))
    return replace(state, trim=clamp(state.trim * change, *TRIMS))
