"""What the frontends saw of one model since the last tick."""

import math
from dataclasses import dataclass
from itertools import pairwise
from statistics import NormalDist


@dataclass(frozen=True, slots=True)
class Latencies:
    """What a histogram gained."""

    count: float = 0.0
    seconds: float = 0.0
    buckets: tuple[tuple[float, float], ...] = ()
    """Upper edges in rising order, each with the count at or below it."""

    @property
    def mean(self) -> float:
        return self.seconds / self.count

    @property
    def variation(self) -> float:
        """The standard deviation over the mean, with each bucket at its geometric middle."""
        points = [
            (math.sqrt(low * high), upto - below)
            for (low, below), (high, upto) in pairwise(self.buckets)
            if upto > below and low > 0 and high < math.inf
        ]
        count = sum(n for _, n in points)
        if not count:
            return 0.0
        mean = sum(value * n for value, n in points) / count
        return math.sqrt(sum((value - mean) ** 2 * n for value, n in points) / count) / mean

    def above(self, limit: float, variation: float) -> float:
        """How many were above `limit`: a normal guess, within what the buckets allow."""
        guess = self.count * chance_above(limit, self.mean, variation)
        least = max((self.count - n for edge, n in self.buckets if edge >= limit), default=0)
        most = min((self.count - n for edge, n in self.buckets if edge <= limit), default=guess)
        return max(least, min(guess, most))


def chance_above(limit: float, mean: float, variation: float) -> float:
    return 1 - NormalDist().cdf((limit / mean - 1) / variation)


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


@dataclass(frozen=True, slots=True)
class Bookings:
    """What the kv router has booked on the mean rank, right now."""

    kv_share: float
    """Prompts only. Engines add the outputs in their own reports."""
    backlog: float
    """Prompt tokens that are not yet prefilled."""
    prefill_kv_share: float = 0.0
    """The booked share of a prefill rank's own cache: 0 where the model is served aggregated."""


@dataclass(frozen=True, slots=True)
class Sample:
    pool: Pool
    active: float = 0.0
    """Requests that are open right now."""
    waiting: float = 0.0
    """Those of them that have no first token yet."""
    bookings: Bookings | None = None
    """None under any other router."""
    offered: float = 0.0
    refused: float = 0.0
    cancelled: float = 0.0
    """Requests that their clients gave up."""
    ttft: Latencies = Latencies()
    prompt_tokens: float = 0.0
    """Of the requests in `ttft`."""
    cached_share: float = 0.0
    cached_tokens: float = 0.0
    """Prompt tokens that were found in the prefix cache, of the requests in `cached_count`."""
    cached_count: float = 0.0
    itl: Latencies = Latencies()
    """By token. A frontend counts them when a request ends, and every `FLUSH_TOKENS` before."""
    last_gap: float = 0.0
    """The latest time between two tokens, on the mean rank. It is current, and very noisy."""
    finished: float = 0.0
    output_tokens: float = 0.0
    """Of the finished requests."""
    made_tokens: float = 0.0
    """Output tokens of all requests, finished or not."""
    enforced: bool = True
    """Whether the frontends had our thresholds. If not, the load says nothing about those."""


FLUSH_TOKENS = 64
