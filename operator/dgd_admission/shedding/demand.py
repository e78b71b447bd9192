"""How many ranks the offered load would keep full, refused requests included.

The law's estimates say what a request costs each pool. While requests are refused the busiest pool
is full by definition, which shows how far off they are.
"""

from dataclasses import dataclass, field, replace

from dgd_admission.shedding.traffic import Mean, Tick, clamp

WINDOW_SECONDS = 20.0
"""How long the load is averaged, and how long it is watched before anything is said."""
_FULL_SECONDS = 60.0
_FULL_RANGE = (0.02, 4.0)
_SATURATED = 0.05
_REFUSING = 0.02


@dataclass(frozen=True, slots=True)
class Work:
    """Of one pool."""

    seconds: Mean = field(default_factory=Mean)
    """Of a rank's time, for each request."""
    full: Mean = field(default_factory=lambda: Mean(1.0, 1.0))
    """How busy `seconds` makes the pool look when it is really full."""


@dataclass(frozen=True, slots=True)
class Demand:
    offered: Mean = field(default_factory=Mean)
    refused: Mean = field(default_factory=Mean)
    decode: Work = Work()
    """Or of the aggregated pool."""
    prefill: Work = Work()
    watched: float = 0.0

    @property
    def refusing(self) -> bool:
        return self.refused.value > _REFUSING * max(self.offered.value, 1 / WINDOW_SECONDS)

    def ranks(self, prefill: bool) -> float | None:
        work = self.prefill if prefill else self.decode
        if self.watched < WINDOW_SECONDS:
            return None
        if not work.seconds.weight:
            return None if self.offered.value else 0.0
        return self.offered.value * work.seconds.value / clamp(work.full.value, *_FULL_RANGE)


def step(state: Demand, tick: Tick, decode: float | None, prefill: float | None) -> Demand:
    """`decode` and `prefill`: the seconds of a rank that a request takes, where they are known."""
    sample, seconds = tick.sample, tick.seconds
    if decode and not sample.pool.prefill_ranks:
        decode, prefill = max(decode, prefill or 0), None
    admitted = max(sample.offered - sample.refused, 0) / seconds
    busy = (
        admitted * (decode or 0) / sample.pool.ranks,
        admitted * (prefill or 0) / (sample.pool.prefill_ranks or 1),
    )
    saturated = tick.traffic.shed_share > _SATURATED and state.refusing
    loads = [
        each / clamp(work.full.value, *_FULL_RANGE)
        for each, work in zip(busy, _works(state), strict=True)
    ]
    works = []
    for work, cost, used, load in zip(_works(state), (decode, prefill), busy, loads, strict=True):
        full = work.full
        if cost and saturated and load == max(loads):
            full = full.add(used * seconds, seconds, _FULL_SECONDS)
        weight = sample.offered if cost else 0
        memory = max(state.offered.value * WINDOW_SECONDS, weight, 1)
        works.append(Work(work.seconds.add((cost or 0) * weight, weight, memory), full))
    return replace(
        state,
        offered=state.offered.add(sample.offered, seconds, WINDOW_SECONDS),
        refused=state.refused.add(sample.refused, seconds, WINDOW_SECONDS),
        decode=works[0],
        prefill=works[1],
        watched=state.watched + seconds,
    )


def _works(state: Demand) -> tuple[Work, Work]:
    return state.decode, state.prefill
