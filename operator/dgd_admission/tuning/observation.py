"""What Prometheus showed of one graph. Every number here was measured, and none is predicted."""

import math
import statistics
from collections.abc import Mapping
from dataclasses import dataclass

from dgd_admission.tuning.histogram import share_within
from dgd_admission.tuning.steadiness import is_steady

_LULL = 0.8
_SWING = 5
"""Random arrivals give a variance equal to the mean, and more where requests slow each other."""


@dataclass(frozen=True)
class PoolSample:
    """The mean pod of a pool."""

    running: float
    """Requests in the engine."""
    running_variance: float
    queued: float
    """Requests in the gate's queue."""
    admitted: float
    """Requests let into the engine each second."""
    in_pod: float
    """Running plus queued requests, from a counter, which is less noisy than small gauges."""
    kv_usage: float = 0.0
    """The share of the KV cache in use. Zero where the engine does not report it."""

    @property
    def wait(self) -> float:
        """The mean time in the queue, by Little's law."""
        return self.queued / self.admitted

    @property
    def level(self) -> bool:
        """Whether one concurrency describes the window: it varied little, or only by chance."""
        return self.running_variance <= max((self.running / 2) ** 2, _SWING * self.running)


@dataclass(frozen=True)
class WindowSample:
    """The means of one window. Rates are per second, latencies in seconds."""

    offered: float
    completed: float
    rejected: float
    ttft: float
    itl: float
    input_tokens: float
    output_tokens: float
    streams: float
    """Requests between their first and last token."""
    pools: Mapping[str, PoolSample]


@dataclass(frozen=True)
class GraphObservation:
    window: int
    current: WindowSample
    earlier: tuple[WindowSample, ...]
    """Samples of the same pods in the earlier windows."""
    ttft_buckets: Mapping[float, float]
    """The cumulative rate of first tokens, by the upper edge of their latency."""
    itl_moments: tuple[tuple[float, float], ...]
    """The mean inter-token latency and the token rate, from one scrape to the next."""
    scrape_interval: float
    drift: float
    """The drift of the window's sharpest change in the rate or in a length."""

    @property
    def steady(self) -> bool:
        """Whether the means describe one kind of traffic, and not a blend of two."""
        return is_steady(self.drift, self.current.offered * self.window)

    def ttft_share(self, limit: float) -> float:
        return share_within(self.ttft_buckets, limit)

    @property
    def itl_variation(self) -> float:
        """How much inter-token latency moved between scrapes, lulls aside, relative to its mean."""
        median = statistics.median(itl for itl, _ in self.itl_moments)
        busy = [(itl, rate) for itl, rate in self.itl_moments if itl > _LULL * median]
        latencies, weights = zip(*busy, strict=True)
        mean = statistics.fmean(latencies, weights)
        return math.sqrt(statistics.fmean([(itl - mean) ** 2 for itl in latencies], weights)) / mean
