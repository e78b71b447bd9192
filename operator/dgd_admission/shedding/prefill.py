"""Estimates what time to first token a backlog of prompt tokens brings about.

Tokens are counted as the router books them, which is also what the threshold is compared with. So
the estimate needs no hit rate of the prefix cache, and holds where the router guesses that wrongly.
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
    """The booked prompt tokens of a rank that has any."""
    waiting: Mean = Mean()
    """The requests that wait at a rank that has any."""
    uncounted: float = 0.0
    """The seconds that open requests have waited at least. Histograms count those only later."""

    @property
    def wait(self) -> float:
        """The mean time to first token, which rises with a queue before any of it is served."""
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
    booked = sample.bookings.backlog * ranks if sample.bookings else 0
    return Prefill(
        floor,
        state.ttft.add(ttft.seconds, ttft.count, age),
        state.backlog.add(booked, busy if booked else 0, age),
        state.waiting.add(sample.waiting, busy, age),
        max(uncounted, 0) if sample.waiting else 0,
    )
