"""Estimates the time to first token that a backlog of prompt tokens causes.

The backlog is the router load, which a frontend also compares with the threshold. So the estimate
needs no hit rate of the prefix cache, and stays right where the router guesses that rate wrongly.
"""

import math
from dataclasses import dataclass

from dgd_admission.shedding.floor import Floor
from dgd_admission.shedding.traffic import Mean, Tick

MEMORY_SECONDS = 5.0


@dataclass(frozen=True, slots=True)
class Prefill:
    floor: Floor = Floor()
    ttft: Mean = Mean()
    backlog: Mean = Mean()
    """The prompt tokens that the router tracks for a rank that has any."""
    waiting: Mean = Mean()
    """The requests that wait at a rank that has any."""
    uncounted: float = 0.0
    """The least seconds that open requests have waited. Histograms count those only later."""

    @property
    def wait(self) -> float:
        """The mean time to first token, including open waits, so that it rises with the queue."""
        return self.ttft.value + self.uncounted / max(self.ttft.weight, 1)

    @property
    def rank_seconds(self) -> float:
        """How much of a rank's time one prompt takes."""
        return self.ttft.value / max(self.waiting.value, 1)


def step(state: Prefill, tick: Tick, objective: float | None) -> Prefill:
    sample, before, ttft = tick.sample, tick.before, tick.sample.ttft
    if not (ttft.count or sample.waiting):
        return state
    ranks, floor = sample.pool.prefill_ranks or sample.pool.ranks, state.floor
    if ttft.count:
        passing = min(ttft.seconds / tick.seconds, ttft.count)
        sharing = max(sample.waiting, before.waiting, passing) / ranks
        floor = floor.add(ttft.mean, sharing, objective or math.inf, tick.now, 1)
    age, busy = tick.seconds / MEMORY_SECONDS, min(sample.waiting, ranks)
    # The waits of requests whose clients gave up are never counted, so they must fade.
    uncounted = state.uncounted * math.exp(-age * bool(ttft.count))
    uncounted += min(sample.waiting, before.waiting) * tick.seconds - ttft.seconds
    tracked = sample.router_load.backlog * ranks if sample.router_load else 0
    return Prefill(
        floor,
        state.ttft.add(ttft.seconds, ttft.count, age),
        state.backlog.add(tracked, busy if tracked else 0, age),
        state.waiting.add(sample.waiting, busy, age),
        max(uncounted, 0) if sample.waiting else 0,
    )
