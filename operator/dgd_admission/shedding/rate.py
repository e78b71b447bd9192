"""Measures how many uncached prompt tokens a rank prefills in a second.

The time to first token is a straight line in the tokens that a request waits for, its own included.
The line runs from the quickest tick through the mean, so that what every request costs whatever
its length does not pass for a low rate.
"""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from dgd_admission.shedding.traffic import Tick

RECENT_SECONDS, LASTING_SECONDS = 120.0, 900.0
"""The two memories. Only ticks with traffic age them."""
COLD_REQUESTS = 3
"""A new engine's first requests are slow."""
LEAST_REQUESTS = 25
"""So many give the rate to within about a half."""
LEVER = 2.0
"""How many times the quickest wait the mean must be, for the line to have a slope."""


class Sums(NamedTuple):
    requests: float = 0.0
    tokens: float = 0.0
    """Those that were not cached."""
    seconds: float = 0.0
    """To the first token."""
    waiting: float = 0.0
    """The requests without a first token, summed over the ticks."""
    busy_ranks: float = 0.0
    """The ranks that had any of those, summed likewise."""
    prompt_tokens: float = 0.0
    body_bytes: float = 0.0

    def add(self, new: "Sums", age: float) -> "Sums":
        kept = math.exp(-age)
        return Sums(*(kept * old + more for old, more in zip(self, new, strict=True)))


@dataclass(frozen=True, slots=True)
class Rate:
    recent: Sums = field(default_factory=Sums)
    lasting: Sums = field(default_factory=Sums)
    quickest: tuple[float, float] = (math.inf, 0.0)
    """The lowest mean time to first token of a tick, and its mean uncached tokens."""
    requests: float = 0.0
    watched: float = 0.0
    """The seconds with traffic."""
    workers: frozenset[str] = frozenset()
    """Those that prefilled when the measurement began."""

    def of(self, sums: Sums, least: int = LEAST_REQUESTS) -> float | None:
        """Tokens a second, or None with fewer than `least` requests or no slope."""
        least_seconds, least_tokens = self.quickest
        if sums.requests < least or sums.seconds < LEVER * least_seconds * sums.requests:
            return None
        sharing = max(sums.waiting / sums.busy_ranks, 1) if sums.busy_ranks else 1
        tokens = sharing * sums.tokens / sums.requests - least_tokens
        return tokens / (sums.seconds / sums.requests - least_seconds) if tokens > 0 else None

    def latest(self, least: int = LEAST_REQUESTS) -> float | None:
        """A quiet pool has too few requests for the recent memory."""
        return self.of(self.recent, least) or self.of(self.lasting, least)

    @property
    def bytes_per_token(self) -> float | None:
        sums = self.lasting
        return sums.body_bytes / sums.prompt_tokens if sums.body_bytes else None


def step(state: Rate, tick: Tick, wait: float, objective: float | None) -> Rate:
    """`wait` is the recent mean time to first token."""
    sample, ttft = tick.sample, tick.sample.ttft
    if sample.prefillers and not sample.prefillers & state.workers:
        state = Rate(workers=sample.prefillers)
    if not (sample.bookings and (ttft.count or sample.waiting)):
        return state
    # A pool that is late may be stalled, or full of answers. Neither shows how fast it prefills.
    late = objective and max(wait, ttft.mean if ttft.count else 0) > objective
    if late or state.requests < COLD_REQUESTS:
        return replace(state, requests=state.requests + ttft.count)
    tokens = max(sample.prompt_tokens - sample.cached_tokens, 0)
    sized = (sample.prompt_tokens, sample.body_bytes) if sample.body_bytes is not None else (0, 0)
    new = Sums(ttft.count, tokens, ttft.seconds, sample.waiting, sample.busy_ranks, *sized)
    return Rate(
        state.recent.add(new, tick.seconds / RECENT_SECONDS),
        state.lasting.add(new, tick.seconds / LASTING_SECONDS),
        min(state.quickest, (ttft.mean, tokens / ttft.count)) if ttft.count else state.quickest,
        state.requests + ttft.count,
        state.watched + tick.seconds,
        state.workers,
    )
