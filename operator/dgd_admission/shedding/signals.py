"""Detects a missing signal that keeps the thresholds from acting on `ttft` or `itl`."""

import math
from dataclasses import dataclass

from dgd_admission.shedding.sampling import ModelObservation

_UNTIMED_REQUESTS = 5
"""After this many answers with no latency recorded, the frontends count as recording none."""
_UNTRACKED_TICKS = 30
"""The ticks with tokens but no router load that are tolerated, since a new frontend has some."""


@dataclass(frozen=True, slots=True)
class MissingSignals:
    untimed_requests: float = 0.0
    untracked_ticks: int = 0
    no_cache: bool = False
    """Whether the KV cache's size is unknown, in which case frontends ignore the KV threshold."""

    @property
    def no_latencies(self) -> bool:
        return self.untimed_requests >= _UNTIMED_REQUESTS

    @property
    def no_router_load(self) -> bool:
        return self.untracked_ticks >= _UNTRACKED_TICKS


def step(state: MissingSignals, seen: ModelObservation, frontends_change: bool) -> MissingSignals:
    """Adds a tick. While `frontends_change`, an old frontend may carry untracked requests."""
    sample = seen.sample
    timed = bool(sample.ttft.count or sample.itl.count)
    untracked = state.untracked_ticks + timed
    # A model that makes no tokens, such as one for embeddings, needs no cache.
    needs_cache = seen.empty_cache or state.no_cache or timed
    return MissingSignals(
        untimed_requests=0.0 if timed else state.untimed_requests + sample.answered,
        untracked_ticks=0 if sample.router_load or frontends_change else untracked,
        no_cache=needs_cache and (seen.empty_cache or sample.pool.kv_tokens == math.inf),
    )
