"""Finds the halves of an objective that no threshold can hold, because a signal is missing."""

import math
from dataclasses import dataclass

from dgd_admission.shedding.sampling import Observation

_UNTIMED_REQUESTS = 5
"""Answers with no latency among them, after which the frontends count as timing none."""
_UNBOOKED_TICKS = 30
"""Ticks with tokens and no bookings. A new frontend has none for a moment."""


@dataclass(frozen=True, slots=True)
class Blind:
    untimed_requests: float = 0.0
    unbooked_ticks: int = 0
    no_cache: bool = False
    """A frontend never compares a worker with the KV threshold unless it knows the cache's size."""

    @property
    def no_latencies(self) -> bool:
        return self.untimed_requests >= _UNTIMED_REQUESTS

    @property
    def no_bookings(self) -> bool:
        return self.unbooked_ticks >= _UNBOOKED_TICKS


def step(state: Blind, seen: Observation, frontends_change: bool) -> Blind:
    """While `frontends_change`, an old frontend may carry requests that it does not book."""
    sample = seen.sample
    timed = bool(sample.ttft.count or sample.itl.count)
    unbooked = state.unbooked_ticks + timed
    # A model that makes no tokens, such as one for embeddings, needs no cache.
    needs_cache = seen.empty_cache or state.no_cache or timed
    return Blind(
        untimed_requests=0.0 if timed else state.untimed_requests + sample.answered,
        unbooked_ticks=0 if sample.bookings or frontends_change else unbooked,
        no_cache=needs_cache and (seen.empty_cache or sample.pool.kv_tokens == math.inf),
    )
