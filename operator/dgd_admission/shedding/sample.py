"""What the frontends saw of one model since the last tick."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple


class Bucket(NamedTuple):
    """The observations of a histogram above `low` and up to `high`."""

    low: float
    high: float
    observations: float


@dataclass(frozen=True, slots=True)
class Latencies:
    """What a histogram gained."""

    count: float = 0.0
    seconds: float = 0.0
    buckets: tuple[Bucket, ...] = ()
    """Those that gained any. They can overlap, since frontends can have different edges."""

    @property
    def mean(self) -> float:
        return self.seconds / self.count


@dataclass(frozen=True, slots=True)
class Pool:
    """The workers that serve a model."""

    ranks: float
    """Data-parallel ranks that decode."""
    prefill_ranks: float
    """Those that only prefill: 0 where the model is served aggregated."""
    kv_tokens: float
    """The size of a rank's KV cache."""
    sequences: float
    """How many requests a rank runs at once. More of them wait."""
    batch_tokens: float = math.inf
    """The most tokens in a step of a rank that both prefills and decodes."""


@dataclass(frozen=True, slots=True)
class Bookings:
    """What the kv router has booked on the mean rank, right now."""

    kv_share: float = 0.0
    """Prompts only. Engines add the outputs in their own reports."""
    backlog: float = 0.0
    """Prompt tokens that are not yet prefilled."""


class SizeCount(NamedTuple):
    """The requests of one of the router's sizes."""

    min_tokens: int
    offered: float
    """0 before Dynamo 1.6, which does not count them."""
    refused: float


@dataclass(frozen=True, slots=True)
class Sample:
    pool: Pool
    active: float = 0.0
    """Requests that are open right now."""
    waiting: float = 0.0
    """Those of them that have no first token yet."""
    bookings: Bookings | None = None
    """None under any other router."""
    busy_ranks: float = 0.0
    """Those that have a backlog right now."""
    prefillers: frozenset[str] = frozenset()
    """The instance IDs of the workers that prefill."""
    offered: float = 0.0
    refused: float = 0.0
    """By anyone: the thresholds, the router's sizes or a worker's gate."""
    at_gate: float = 0.0
    """How often a worker turned a request away. The router then avoids that worker for a moment."""
    sizes: tuple[SizeCount, ...] = ()
    """From the shortest on. Empty unless every frontend admits by size."""
    sized_ttft: float = 0.0
    """The objective that those sizes hold. A stricter one needs a threshold of its own."""
    ttft: Latencies = Latencies()
    prompt_tokens: float = 0.0
    """Of the requests in `ttft`."""
    cached_tokens: float = 0.0
    """Of prompts. A frontend may count these as late as an answer's end."""
    quickest: tuple[float, float] = (math.inf, 0.0)
    """The lowest time to first token among the latest request of each rank, and its tokens."""
    body_bytes: float | None = None
    """Of the admitted requests. None unless every frontend's guard was read."""
    itl: Latencies = Latencies()
    """By token. A frontend counts them when a request ends, and every `FLUSH_TOKENS` before."""
    last_gap: float = 0.0
    """The latest time between two tokens, on the mean rank that made any. It is very noisy."""
    finished: float = 0.0
    """Requests that ended after their first token, in whatever way."""
    output_tokens: float = 0.0
    """Of the finished requests."""
    lengths: tuple[Bucket, ...] = ()
    """Their tokens, by bucket."""
    failed: float = 0.0
    """Admitted requests that ended with an error of the server."""
    cancelled: float = 0.0
    """Those whose clients left."""
    answered: float = 0.0
    """Requests for tokens that ended well, whether or not their tokens were timed."""
    enforced: bool = True
    """Whether the frontends had our thresholds. If not, the load says nothing about those."""
    classes: Mapping[str, "Sample"] = field(default_factory=dict)
    """The requests of each class whose frontends were seen. These samples have no bookings."""

    @property
    def idle(self) -> bool:
        return not (self.active or self.offered or self.finished)

    @property
    def refused_by_size(self) -> float:
        return min(sum(size.refused for size in self.sizes), self.refused)


FLUSH_TOKENS = 64
