"""The frontends' histograms of the time to first token, whose edges may differ from pod to pod."""

import math
import statistics
from collections.abc import Iterable, Mapping
from typing import TypeAlias

NORMAL = statistics.NormalDist()

Buckets: TypeAlias = Mapping[float, float]
"""The cumulative rate of first tokens, by a bucket's upper edge."""


def share_within(buckets: Buckets, limit: float) -> float:
    """Returns the share of first tokens within `limit`, which need not be a bucket's edge.

    Between two edges the latencies are taken as log-normal. Taking them as uniform, as
    `histogram_quantile` does, overstates a tail that ends early in a wide bucket.
    """
    total = buckets[math.inf]
    edges = sorted(edge for edge in buckets if 0 < edge < math.inf)
    low = max((edge for edge in edges if edge <= limit), default=None)
    high = min((edge for edge in edges if edge >= limit), default=None)
    if limit == math.inf or low is None:
        return 1.0 if limit == math.inf else 0.0
    if high is None or buckets[low] == buckets[high]:
        return buckets[low] / total
    start, end = (
        NORMAL.inv_cdf(min(max(buckets[edge] / total, 0.001), 0.999)) for edge in (low, high)
    )
    return NORMAL.cdf(start + (end - start) * math.log(limit / low) / math.log(high / low))


def summed(histograms: Iterable[Buckets]) -> dict[float, float]:
    """Adds histograms at every edge that any has. The result is empty if none counted anything."""
    busy = [each for each in histograms if each.get(math.inf)]
    return {
        edge: sum(
            each[edge] if edge in each else each[math.inf] * share_within(each, edge)
            for each in busy
        )
        for edge in {edge for each in busy for edge in each}
    }
