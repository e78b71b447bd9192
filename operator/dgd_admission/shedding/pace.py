"""Estimates how a rank's time divides into prefills and decode steps.

That division gives the cost of each class's requests. It also shows a stall within a tick, whereas
the frontends count the stalled tokens only seconds later.
"""

from dataclasses import dataclass
from typing import NamedTuple

from dgd_admission.shedding.choice import FULL, Capacity, capacity_of
from dgd_admission.shedding.decode import MEMORY_SECONDS, load_of
from dgd_admission.shedding.estimate import Estimate
from dgd_admission.shedding.traffic import Mean, Tick, clamp

PRICE_SECONDS = 60.0
"""How long the costs are averaged. One tick divides the time badly, since the counts lag."""


class Shape(NamedTuple):
    """The tokens of a request."""

    prompt: float
    uncached: float
    answer: float


class Costs(NamedTuple):
    """The share of each pool that one request a second takes."""

    decode: float = 0.0
    """The decode pool, or the aggregated pool."""
    prefill: float = 0.0

    def of(self, prefill: bool) -> float:
        return self.prefill if prefill else self.decode


@dataclass(frozen=True, slots=True)
class Pace:
    prefilling: Mean = Mean()
    """The share of the time that a rank spends on prompts, by the prefill rate."""
    per_token: Mean = Mean()
    """The seconds that a rank spends on one uncached prompt token."""
    per_request: Mean = Mean()
    """The seconds that one more request adds to a step with no prefill."""
    size: Mean = Mean()
    """The share of a rank's cache that the mean request fills."""
    room: Mean = Mean(1.0)
    """The share of a rank's time that the floor leaves for prefills and requests, at the aim."""
    stalled: float = 0.0
    """The seconds for which prefills stalled a rank's answers in the last tick."""
    floor: float = 0.0
    decoding: float = 0.0
    """The seconds that a rank's requests add to a step right now."""

    def behind(self, capacity: Capacity, seconds: float) -> float:
        """Returns the seconds by which answers fell behind `capacity.itl` in the last tick."""
        lost = self.stalled + seconds * (self.floor + self.decoding) / capacity.itl
        if capacity.full_step:
            lost = min(lost, seconds * (capacity.full_step + self.decoding) / capacity.itl)
        return lost - seconds

    def costs(self, shape: Shape, tick: Tick) -> Costs:
        pool, room = tick.sample.pool, self.room.value
        size = (shape.prompt + shape.answer / 2) / pool.kv_tokens
        # Engines differ in whether a step's time follows its requests or their tokens.
        larger = (1 + size / self.size.value) / 2 if self.size.value else 1
        prefill = shape.uncached * self.per_token.value
        decode = shape.answer * self.per_request.value * larger / room
        place = shape.answer * tick.traffic.itl.value * max(size, 1 / pool.sequences) / FULL
        if pool.prefill_ranks:
            return Costs(max(decode, place) / pool.ranks, prefill / pool.prefill_ranks)
        return Costs(max(prefill / room + decode, place) / pool.ranks)


def step(state: Pace, estimate: Estimate, tick: Tick, objective: float | None) -> Pace:
    sample, decode, pool = tick.sample, estimate.decode, tick.sample.pool
    per_token, seconds = _seconds_per_token(estimate), tick.seconds
    tokens = max(sample.prompt_tokens - sample.cached_tokens, 0)
    busy = 0 if pool.prefill_ranks else tokens * per_token / pool.ranks
    memory = clamp(tick.traffic.answer_tokens * (objective or 0), *MEMORY_SECONDS)
    prefilling = state.prefilling.add(busy, seconds, seconds / memory)
    if not objective or decode.evidence < 1:
        return Pace(prefilling, Mean(per_token))
    floor, itl = decode.floor.span(objective)[0], decode.seconds / decode.steps
    # Prefills cannot have taken more of the time than the floor leaves.
    stalled = clamp(1 - floor / itl, 0, prefilling.value)
    scale = stalled / prefilling.value if prefilling.value else 1
    per_request = max(itl * (1 - stalled) - floor, 0) / decode.requests

    def price(mean: Mean, value: float) -> Mean:
        weight = decode.requests * seconds
        return mean.add(value * weight, weight, seconds / PRICE_SECONDS)

    return Pace(
        prefilling,
        price(state.per_token, per_token * scale),
        price(state.per_request, per_request),
        price(state.size, decode.size.value),
        price(state.room, 1 - floor / capacity_of(estimate, pool, objective).itl),
        busy * scale,
        floor,
        per_request * load_of(sample, tick.traffic).requests,
    )


def _seconds_per_token(estimate: Estimate) -> float:
    if rate := estimate.rate.latest():
        return 1 / rate
    # With no measured rate, a prompt's time is its wait, less the wait of the quickest prompt.
    prefill, sums = estimate.prefill, estimate.rate.recent
    tokens = sums.tokens / sums.requests if sums.requests else estimate.traffic.prompt.value
    fixed = min(prefill.floor.seconds / prefill.ttft.value, 0.5) if prefill.ttft.value else 0
    return prefill.rank_seconds * (1 - fixed) / max(tokens, 1)
