"""Estimates how a rank's inter-token latency rises with each request that shares the rank.

The estimate is a straight line from the floor through the recent mean. A request that ran alone
does not change the slope, so one slow request can never lead to a threshold.
"""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from dgd_admission.shedding.floor import Floor
from dgd_admission.shedding.sample import FLUSH_TOKENS, Sample
from dgd_admission.shedding.traffic import Mean, Tick, Traffic, clamp

MEMORY_SECONDS = (2.0, 10.0)
"""The shortest and the longest memory. Within this range, the memory is an answer's duration."""
PRIOR_STEPS = 4
"""This many shared steps of no cost are added to the evidence, so that thin evidence fades out."""


class RankLoad(NamedTuple):
    """The load on the mean decoding rank. All but `requests` are shares of its KV cache."""

    requests: float = 0.0
    prompts: float = 0.0
    outputs: float = 0.0
    """The tokens that the answers have made so far."""
    growth: float = 0.0
    """The tokens that young answers will have added once they are half done."""

    @property
    def share(self) -> float:
        return self.prompts + self.outputs + self.growth


def load_of(sample: Sample, traffic: Traffic) -> RankLoad:
    pool = sample.pool
    prefilling = sample.waiting if pool.prefill_ranks else 0
    requests = max(sample.active - prefilling, 0) / pool.ranks
    each = requests / pool.kv_tokens
    prompts = sample.router_load.kv_share if sample.router_load else each * traffic.prompt.value
    tokens = traffic.answer_tokens
    made = traffic.open_tokens / max(requests * pool.ranks, 1) + min(tokens, FLUSH_TOKENS) / 2
    return RankLoad(requests, prompts, each * made, each * max(tokens / 2 - made, 0))


@dataclass(frozen=True, slots=True)
class Decode:
    floor: Floor = Floor()
    seconds: float = 0.0
    """The recent time in which requests shared a rank."""
    steps: float = 0.0
    """The steps made in that time."""
    others: Mean = Mean()
    """The mean number of other requests that a request shared those steps with."""
    size: Mean = Mean()
    """The share of a rank's KV cache that one of those requests fills."""
    prefilling: Mean = Mean()
    """The share of the time in which a rank also had a backlog."""
    lagged: RankLoad = field(default_factory=RankLoad)
    """The load under which the tokens that a frontend counts now were made."""
    slow_gaps: int = 0
    """Consecutive ticks in which requests shared a rank and the latest gap missed the goal."""

    @property
    def requests(self) -> float:
        """The requests on a rank at which the estimate was learned."""
        return 1 + self.others.value

    @property
    def evidence(self) -> float:
        """The recent tokens that were made while the rank ran other requests too."""
        return self.others.value * self.others.weight

    def slope(self, floor: float) -> float:
        """Returns the seconds that one more request adds to a step."""
        return max(self.seconds - floor * self.steps, 0) / (self.evidence + PRIOR_STEPS)

    def capacity(self, floor: float, aim: float) -> float:
        """Returns how many requests a rank runs at a mean inter-token latency of `aim`."""
        slope = self.slope(floor)
        return max(1 + (aim - floor) / slope, 1) if slope else math.inf


def step(state: Decode, tick: Tick, objective: float | None) -> Decode:
    sample, traffic, itl = tick.sample, tick.traffic, tick.sample.itl
    before, now = load_of(tick.before, traffic), load_of(sample, traffic)
    floor, tokens = state.floor, traffic.answer_tokens
    lag = min(tokens, FLUSH_TOKENS) * (itl.mean if itl.count else traffic.itl.value) / 2
    stale = lag / (lag + tick.seconds)
    each = zip(state.lagged, before, now, strict=True)
    lagged = RankLoad(*(stale * old + (1 - stale) * (start + end) / 2 for old, start, end in each))
    # Answers that began and ended within the tick show only in the seconds that were counted.
    passing = min(itl.seconds / tick.seconds, sample.finished) / sample.pool.ranks
    requests = max(lagged.requests, passing if 2 * lag < tick.seconds else 0)
    sharing = max(before.requests, now.requests, round(max(requests, passing)))
    if itl.count:
        floor = floor.add(itl.mean, sharing, objective or math.inf, tick.now, tokens)
    elif objective and max(before.requests, now.requests) <= 1 and sample.last_gap > objective:
        # A slow lone answer is counted only long after it began.
        floor = floor.add(sample.last_gap, 1, objective, tick.now, tokens)

    life = tokens * (objective or traffic.itl.value)
    age = tick.seconds / clamp(life, *MEMORY_SECONDS)
    if requests > 1 and not itl.count:
        age = 0  # Keep the estimate while answers are too slow to be counted.
    seconds, steps = (itl.seconds / requests, itl.count / requests) if requests > 1 else (0, 0)
    kept, shared = math.exp(-age), steps * (requests - 1)
    size = (
        (lagged.prompts + lagged.outputs) / lagged.requests if lagged.requests else state.size.value
    )
    slow = objective and now.requests > 1 and sample.last_gap > floor.span(objective)[1]
    state = Decode(
        floor,
        kept * state.seconds + seconds,
        kept * state.steps + steps,
        state.others.add(shared, steps, age),
        state.size.add(size * shared, shared, age),
        state.prefilling.add(sample.busy_ranks, sample.pool.ranks, age),
        lagged,
        state.slow_gaps + 1 if slow else 0,
    )
    if not steps:
        return state
    mean = state.seconds / state.steps
    return replace(state, floor=floor.under_load(mean, state.requests))
