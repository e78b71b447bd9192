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
    """What a histogram gained in one tick."""

    count: float = 0.0
    seconds: float = 0.0
    buckets: tuple[Bucket, ...] = ()
    """The buckets that grew. They can overlap, since frontends can have different edges."""

    @property
    def mean(self) -> float:
        return self.seconds / self.count


@dataclass(frozen=True, slots=True)
class Pool:
    """The workers that serve a model."""

    ranks: float
    """Data-parallel ranks that decode."""
    prefill_ranks: float
    """The ranks that only prefill: 0 where the model is served aggregated."""
    kv_tokens: float
    """The size of a rank's KV cache."""
    sequences: float
    """How many requests a rank runs at once. More of them wait."""
    batch_tokens: float = math.inf
    """The most tokens in a step of a rank that both prefills and decodes."""


@dataclass(frozen=True, slots=True)
class RouterLoad:
    """The load that the kv router tracks for the mean rank, right now."""

    kv_share: float = 0.0
    """The share of the KV cache that prompts fill. Only engines' reports include the answers."""
    backlog: float = 0.0
    """Prompt tokens that are not yet prefilled."""


class SizeCount(NamedTuple):
    """The requests of one of the router's prompt sizes."""

    min_tokens: int
    offered: float
    """This is 0 before Dynamo 1.6, which does not count offered requests by size."""
    refused: float


@dataclass(frozen=True, slots=True)
class Sample:
    pool: Pool
    active: float = 0.0
    """Requests that are open right now."""
    waiting: float = 0.0
    """Open requests that have no first token yet."""
    router_load: RouterLoad | None = None
    """None unless the kv router tracks every open request."""
    busy_ranks: float = 0.0
    """The ranks that have a backlog right now."""
    prefillers: frozenset[str] = frozenset()
    """The instance IDs of the workers that prefill."""
    offered: float = 0.0
    refused: float = 0.0
    """Requests refused by the thresholds, by the router's sizes or by a worker's gate."""
    at_gate: float = 0.0
    """Refusals by a worker's gate. The router then avoids that worker for a moment."""
    sizes: tuple[SizeCount, ...] = ()
    """The shortest size comes first. Empty unless every frontend admits by size."""
    sized_ttft: float = 0.0
    """The `ttft` that the sizes were made for. A stricter `ttft` needs a threshold of its own."""
    ttft: Latencies = Latencies()
    prompt_tokens: float = 0.0
    """The prompt tokens of the requests in `ttft`."""
    cached_tokens: float = 0.0
    """The cached prompt tokens. A frontend may count these as late as an answer's end."""
    quickest: tuple[float, float] = (math.inf, 0.0)
    """The lowest time to first token among each rank's latest request, and its prompt tokens."""
    body_bytes: float | None = None
    """The bytes of the admitted requests. None unless every frontend's guard was scraped."""
    itl: Latencies = Latencies()
    """One observation a token, counted every `FLUSH_TOKENS` tokens and when a request ends."""
    last_gap: float = 0.0
    """The latest time between two tokens, on the mean rank that made any. It is very noisy."""
    finished: float = 0.0
    """Requests that ended after their first token, in whatever way."""
    output_tokens: float = 0.0
    """The tokens of the finished requests."""
    lengths: tuple[Bucket, ...] = ()
    """The histogram of the finished requests' tokens."""
    failed: float = 0.0
    """Admitted requests that ended with a server error."""
    cancelled: float = 0.0
    """Requests whose clients disconnected."""
    answered: float = 0.0
    """Generation requests that succeeded, whether or not their tokens were timed."""
    enforced: bool = True
    """Whether the frontends had our thresholds. If not, the load is no evidence about them."""
    classes: Mapping[str, "Sample"] = field(default_factory=dict)
    """A sample, without router load, for each class whose frontends were scraped."""

    @property
    def idle(self) -> bool:
        return not (self.active or self.offered or self.finished)

    @property
    def refused_by_size(self) -> float:
        return min(sum(size.refused for size in self.sizes), self.refused)


FLUSH_TOKENS = 64
