"""How a rank's time divides into prefills and steps, and whether its answers fall behind.

A class's requests are charged by this division. It also shows a stall within a tick, whereas the
frontends count the stalled tokens only seconds later.
"""

from dataclasses import dataclass

from dgd_admission.shedding.choice import FULL, capacity_of
from dgd_admission.shedding.decode import MEMORY_SECONDS, load_of
from dgd_admission.shedding.estimate import Estimate
from dgd_admission.shedding.traffic import Mean, Tick, clamp

MOST_DEBT = 2.0


@dataclass(frozen=True, slots=True)
class Pace:
    prefilling: Mean = Mean()
    """The share of the time that a rank spends on prompts, by the prefill rate."""
    per_token: float = 0.0
    """The seconds for which an uncached prompt token takes a rank."""
    per_request: float = 0.0
    """The seconds that one more request adds to a step with no prefill."""
    room: float = 1.0
    """The share of a rank's time that the floor leaves for both, at the aim."""
    debt: float = 0.0
    """The seconds by which the answers have fallen behind the aim."""


def step(state: Pace, estimate: Estimate, tick: Tick, objective: float | None) -> Pace:
    sample, decode, pool = tick.sample, estimate.decode, tick.sample.pool
    per_token = _seconds_per_token(estimate)
    tokens = max(sample.prompt_tokens - sample.cached_tokens, 0)
    if not objective:
        return Pace(per_token=per_token)
    busy = 0 if pool.prefill_ranks else tokens * per_token / pool.ranks
    life = tick.traffic.answer_tokens * objective
    prefilling = state.prefilling.add(
        busy, tick.seconds, tick.seconds / clamp(life, *MEMORY_SECONDS)
    )
    if not decode.evidence >= 1:
        return Pace(prefilling, per_token)
    floor, itl = decode.floor.span(objective)[0], decode.seconds / decode.steps
    # Prefills cannot have taken more of the time than the floor leaves.
    stalled = clamp(1 - floor / itl, 0, prefilling.value)
    scale = stalled / prefilling.value if prefilling.value else 1
    per_request = max(itl * (1 - stalled) - floor, 0) / decode.requests
    capacity = capacity_of(estimate, pool, objective)
    decoding = per_request * load_of(sample, tick.traffic).requests
    behind = scale * busy + ((floor + decoding) / capacity.itl - 1) * tick.seconds
    if capacity.full_step:
        behind = min(behind, ((capacity.full_step + decoding) / capacity.itl - 1) * tick.seconds)
    debt = clamp(state.debt + behind, 0, MOST_DEBT)
    return Pace(prefilling, per_token * scale, per_request, 1 - floor / capacity.itl, debt)


def cost(
    pace: Pace, estimate: Estimate, tick: Tick, prompt: float, uncached: float, answer: float
) -> float:
    """The share of the pool that one such request a second takes."""
    pool, traffic = tick.sample.pool, estimate.traffic
    size = (prompt + answer / 2) / pool.kv_tokens
    usual = estimate.decode.size.value or size
    per_request = pace.per_request * (size / usual if usual else 1)
    prefill, decode = (
        max(uncached, 0) * pace.per_token,
        answer * per_request / pace.room / pool.ranks,
    )
    place = answer * traffic.itl.value * max(size, 1 / pool.sequences) / FULL / pool.ranks
    if pool.prefill_ranks:
        return max(prefill / pool.prefill_ranks, decode, place)
    return max(prefill / pace.room / pool.ranks + decode, place)


def _seconds_per_token(estimate: Estimate) -> float:
    if rate := estimate.rate.latest():
        return 1 / rate
    sums = estimate.rate.recent
    tokens = sums.tokens / sums.requests if sums.requests else estimate.traffic.prompt.value
    return estimate.prefill.rank_seconds / max(tokens, 1)
