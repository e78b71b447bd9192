"""Estimates how many ranks the offered load would keep full, refused requests included.

The estimate gives what a request costs each pool. A pool that causes refusals is full by
definition, and so is a pool that is late under `Audit`. Both cases calibrate that cost.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from dgd_admission.admission.objectives import Objective
from dgd_admission.shedding.choice import Choice, capacity_of
from dgd_admission.shedding.estimate import Estimate
from dgd_admission.shedding.sample import Pool, Sample
from dgd_admission.shedding.traffic import Mean, Tick, clamp

WINDOW_SECONDS = 20.0
"""How long the load is averaged, and how long it is watched before any demand is reported."""
_FULL_SECONDS = 60.0
_FULL_RANGE = (0.02, 4.0)
_REFUSING = 0.02
_MID_SIZE = 1.4
"""The ratio of a size's typical prompt to its shortest. Each size is about twice the previous."""


class Counted(NamedTuple):
    """The requests that count as demand."""

    sample: Sample
    decode: float = 1.0
    prefill: float = 1.0
    """What such a request costs each pool, relative to the mean admitted request."""


@dataclass(frozen=True, slots=True)
class Work:
    """The work that the offered requests cause in one pool."""

    seconds: Mean = Mean()
    """The time that one request takes of a rank."""
    full: Mean = Mean(1.0, 1.0)
    """The utilisation that `seconds` implies when the pool is really full."""
    refused: Mean = Mean()
    """The requests a second that are refused because this pool lacks capacity."""
    surplus: Mean = Mean()
    """The extra requests a second that refused prompts count as, because they are long."""


@dataclass(frozen=True, slots=True)
class Demand:
    offered: Mean = Mean()
    decode: Work = Work()
    """The decode pool, or the aggregated pool."""
    prefill: Work = Work()
    watched: float = 0.0

    def refusing(self, prefill: bool) -> bool:
        """Whether requests are refused, and mostly because this pool lacks capacity."""
        # The cause of a single refusal is a guess, so only the pool with the larger part counts.
        own, other = (self.prefill, self.decode) if prefill else (self.decode, self.prefill)
        refused = own.refused.value
        return refused >= other.refused.value and refused > _REFUSING * max(
            self.offered.value, 1 / WINDOW_SECONDS
        )

    def capacity(self, pool: Pool) -> float | None:
        """Returns the requests a second that the fuller pool can serve."""
        each = (
            ranks * clamp(work.full.value, *_FULL_RANGE) / work.seconds.value
            for work, ranks in ((self.decode, pool.ranks), (self.prefill, pool.prefill_ranks))
            if work.seconds.value and ranks
        )
        return min(each, default=None)

    def ranks(self, prefill: bool) -> float | None:
        work = self.prefill if prefill else self.decode
        if self.watched < WINDOW_SECONDS:
            return None
        if not work.seconds.value:
            return None if self.offered.value else 0.0
        offered = self.offered.value + work.surplus.value
        return offered * work.seconds.value / clamp(work.full.value, *_FULL_RANGE)


def step(
    state: Demand,
    estimate: Estimate,
    choice: Choice,
    tick: Tick,
    objective: Objective,
    counted: Counted | None = None,
) -> Demand:
    counted = counted or Counted(tick.sample)
    sample, pool, seconds = counted.sample, tick.sample.pool, tick.seconds
    floors = (
        (estimate.decode.floor.seconds, objective.itl),
        (estimate.prefill.floor.seconds, objective.ttft),
    )
    if any(goal and goal < floor < math.inf for floor, goal in floors):
        return Demand()  # No number of replicas helps while a lone request is late.
    decode = _decode_seconds(estimate, pool, objective.itl)
    prefill = estimate.prefill.rank_seconds if objective.ttft else 0.0
    if not pool.prefill_ranks:
        decode, prefill = max(decode, prefill), 0.0
    admitted = max(tick.sample.offered - tick.sample.refused, 0)  # All classes fill the pool.
    pressed = not tick.sample.idle and tick.traffic.shed_share > _REFUSING / 10
    remembered = max(state.offered.value * WINDOW_SECONDS, sample.offered, 1)

    def work(is_prefill: bool, cost: float, ranks: float) -> Work:
        before = state.prefill if is_prefill else state.decode
        short = is_prefill == (choice.short_of_prefill and pool.prefill_ranks > 0)
        prefills = is_prefill == (pool.prefill_ranks > 0)
        refused = (sample.refused - sample.refused_by_size) * short
        refused += sample.refused_by_size * prefills
        full, weight = before.full, sample.offered if cost else 0
        if (
            cost
            and (served := _served_if_overloaded(estimate, tick, objective, is_prefill)) is not None
        ):
            full = full.add(served * cost / ranks, seconds, seconds / WINDOW_SECONDS)
            refused = max(refused, tick.traffic.offered.value * seconds - served)
        elif (
            cost
            and pressed
            and (short or (prefills and sample.sizes))
            and state.refusing(is_prefill)
        ):
            full = full.add(admitted * cost / ranks, seconds, seconds / _FULL_SECONDS)
        own = cost * (counted.prefill if is_prefill else counted.decode)
        return Work(
            before.seconds.add(own * weight, weight, weight / remembered),
            full,
            before.refused.add(refused, seconds, seconds / WINDOW_SECONDS),
            before.surplus.add(
                _surplus(estimate, sample) * prefills, seconds, seconds / WINDOW_SECONDS
            ),
        )

    return Demand(
        state.offered.add(sample.offered, seconds, seconds / WINDOW_SECONDS),
        work(False, decode, pool.ranks),
        work(True, prefill, pool.prefill_ranks),
        state.watched + seconds,
    )


def _served_if_overloaded(
    estimate: Estimate, tick: Tick, objective: Objective, is_prefill: bool
) -> float | None:
    """Returns what a pool could serve on time, if it is late and has no thresholds.

    The pool serves more at its present latency than it would at the objective. The square root of
    the ratio of those two latencies is a rule of thumb for how much more.
    """
    sample, traffic = tick.sample, tick.traffic
    if sample.enforced:
        return None
    late = objective.itl and estimate.decode.requests > 1 and traffic.itl.value > objective.itl
    if objective.itl and late and not is_prefill:
        return (
            sample.itl.count / traffic.answer_tokens * math.sqrt(objective.itl / traffic.itl.value)
        )
    queued = estimate.prefill.waiting.value > 1 and sample.waiting > 1
    if objective.ttft and queued and is_prefill == (sample.pool.prefill_ranks > 0):
        return sample.ttft.count if estimate.prefill.wait > objective.ttft else None
    return None


def _surplus(estimate: Estimate, sample: Sample) -> float:
    """Returns the extra requests that prompts refused by size count as, since they are long."""
    recent = estimate.rate.recent
    usual = recent.tokens / recent.requests if recent.tokens > 0 < recent.requests else math.inf
    usual = max(usual, 1)  # Where all prompts are cached, their mean fades to almost nothing.
    return sum(
        size.refused * max(_MID_SIZE * size.min_tokens / usual - 1, 0) for size in sample.sizes
    )


def _decode_seconds(estimate: Estimate, pool: Pool, objective: float | None) -> float:
    """Returns how much of a full rank's time one answer takes, or 0 before any answer."""
    decode, traffic = estimate.decode, estimate.traffic
    if decode.floor.seconds == math.inf:
        return 0.0
    size = decode.size.value or (traffic.prompt.value + traffic.answer_tokens / 2) / pool.kv_tokens
    requests = min(pool.sequences, max(1 / size, 1) if size else pool.sequences)
    if objective:
        requests = min(requests, capacity_of(estimate, pool, objective).requests)
    floor = decode.floor.span(objective)[0] if objective else decode.floor.seconds
    return traffic.answer_tokens * (floor / requests + decode.slope(floor) * (1 - 1 / requests))
