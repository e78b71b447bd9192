"""Measures how many uncached prompt tokens a rank prefills in a second.

The time to first token is linear in the tokens that a request waits for, its own included. The line
runs from the quickest request through the mean, so that the fixed cost of a request is not mistaken
for a low rate.
"""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from dgd_admission.shedding.traffic import Tick


class Memory(NamedTuple):
    """A memory that spans both its seconds and its requests, so a quiet pool gathers evidence."""

    seconds: float
    requests: float

    def age(self, tick: Tick) -> float:
        return min(tick.seconds / self.seconds, tick.sample.ttft.count / self.requests)


RECENT, LASTING = Memory(120, 300), Memory(900, 1200)
COLD_REQUESTS = 3
"""The first requests that are left out, because a new engine is slow."""
LEAST_REQUESTS = 25
"""This many requests give the rate to within about a half."""
LEAST_WAIT_RATIO = 2.0
"""The ratio of the mean wait to the quickest wait that the line needs to have a slope."""


class Sums(NamedTuple):
    requests: float = 0.0
    tokens: float = 0.0
    """The prompt tokens that were not cached."""
    seconds: float = 0.0
    """The times to first token."""
    waiting: float = 0.0
    """The requests without a first token, summed over the ticks with a backlog."""
    busy_ranks: float = 0.0
    """The ranks that had a backlog, summed over the same ticks."""
    prompt_tokens: float = 0.0
    body_bytes: float = 0.0

    def add(self, new: "Sums", age: float) -> "Sums":
        kept = math.exp(-age)
        return Sums(*(kept * old + more for old, more in zip(self, new, strict=True)))


@dataclass(frozen=True, slots=True)
class RateEstimate:
    recent: Sums = field(default_factory=Sums)
    lasting: Sums = field(default_factory=Sums)
    quickest: tuple[float, float] = (math.inf, 0.0)
    """The lowest time to first token that was seen, and the tokens of its prompt."""
    requests: float = 0.0
    watched: float = 0.0
    """The seconds with traffic."""
    workers: frozenset[str] = frozenset()
    """The workers at the start of the measurement, which begins again once all have gone."""

    def of(self, sums: Sums, least: int = LEAST_REQUESTS) -> float | None:
        """Returns the tokens a second, or None with fewer than `least` requests or no slope."""
        least_seconds, least_tokens = self.quickest
        if (
            self.requests < least
            or not sums.seconds > LEAST_WAIT_RATIO * least_seconds * sums.requests
        ):
            return None
        sharing = max(sums.waiting / sums.busy_ranks, 1) if sums.busy_ranks else 1
        tokens, seconds = sharing * sums.tokens / sums.requests, sums.seconds / sums.requests
        # The quickest prompt may have been cached, and then it looks too long for its time.
        return max((tokens - least_tokens) / (seconds - least_seconds), tokens / seconds, 0) or None

    def latest(self, least: int = LEAST_REQUESTS) -> float | None:
        return self.of(self.recent, least)

    @property
    def bytes_per_token(self) -> float | None:
        sums = self.lasting
        counted = sums.body_bytes and sums.prompt_tokens
        return sums.body_bytes / sums.prompt_tokens if counted else None


def step(state: RateEstimate, tick: Tick, wait: float, objective: float | None) -> RateEstimate:
    """Adds a tick. `wait` is the recent mean time to first token."""
    sample, ttft = tick.sample, tick.sample.ttft
    if sample.prefillers and not sample.prefillers & state.workers:
        state = RateEstimate()
    if state.requests < LEAST_REQUESTS:
        state = replace(state, workers=state.workers | sample.prefillers)
    if not (sample.router_load and (ttft.count or sample.waiting)):
        return state
    if state.requests < COLD_REQUESTS:
        return replace(state, requests=state.requests + ttft.count)
    # A pool that is late may be stalled, or full of answers. Neither shows how fast it prefills.
    if objective and wait > objective:
        return state
    tokens = sample.prompt_tokens - sample.cached_tokens
    sized = (sample.prompt_tokens, sample.body_bytes) if sample.body_bytes is not None else (0, 0)
    # With no backlog, a wait is the fixed cost, which the quickest request already covers.
    waiting = sample.waiting if sample.busy_ranks else 0
    new = Sums(ttft.count, tokens, ttft.seconds, waiting, sample.busy_ranks, *sized)
    return RateEstimate(
        state.recent.add(new, RECENT.age(tick)),
        state.lasting.add(new, LASTING.age(tick)),
        min(state.quickest, sample.quickest),
        state.requests + ttft.count,
        state.watched + tick.seconds,
        state.workers,
    )
