"""Estimates how many of a tick's first tokens missed `ttft`.

The count is exact where the histogram has an edge at the objective. Otherwise, a tick has few
requests, so the sum of their latencies narrows down where each latency lies in its bucket.
"""

import math
import sys
from typing import NamedTuple

from dgd_admission.shedding.sample import Latencies

SPREAD = 0.15
"""How far a latency lies from the mean of its tick, as the logarithm of a factor."""
_POINTS = 8
"""The number of points that stand for a bucket, or for each side of the objective in a bucket."""


class _Usual(NamedTuple):
    """Where latencies are expected: Student's t with 2 degrees of freedom over their logarithm."""

    seconds: float

    def share_up_to(self, seconds: float) -> float:
        if not 0 < seconds < math.inf:
            return float(seconds > 0)
        t = math.log(seconds / self.seconds) / SPREAD
        return 0.5 + t / (2 * math.sqrt(2 + t * t))

    def quantile(self, share: float) -> float:
        t = (2 * share - 1) / math.sqrt(2 * share * (1 - share))
        return self.seconds * math.exp(t * SPREAD)


def late_first_tokens(seen: Latencies, bound: float | None) -> float:
    if not (bound and seen.count):
        return 0.0
    usual = _Usual(seen.mean)
    if not seen.buckets:
        return seen.count * (1 - usual.share_up_to(bound))
    late = sum(bucket.observations for bucket in seen.buckets if bucket.low >= bound)
    if not (straddling := [bucket for bucket in seen.buckets if bucket.low < bound < bucket.high]):
        return late
    weighed = {bucket: _points(bucket.low, bucket.high, bound, usual) for bucket in seen.buckets}
    moments = {bucket: _moments(points) for bucket, points in weighed.items()}
    expected = sum(bucket.observations * moments[bucket][0] for bucket in seen.buckets)
    variance = sum(bucket.observations * moments[bucket][1] for bucket in seen.buckets)
    for bucket in straddling:
        # What the sum leaves for one latency of this bucket, after all the others.
        left = seen.seconds - expected + moments[bucket][0]
        of_others = variance - moments[bucket][1]
        late += bucket.observations * _share_over(weighed[bucket], bound, left, of_others)
    return late


_Points = list[tuple[float, float]]
"""Latencies and their weights."""


def _points(low: float, high: float, bound: float, usual: _Usual) -> _Points:
    """Returns the middles of equally likely slices of a bucket. No slice spans `bound`."""
    if low < bound < high:
        return _points(low, bound, bound, usual) + _points(bound, high, bound, usual)
    first = usual.share_up_to(low)
    each = max((usual.share_up_to(high) - first) / _POINTS, sys.float_info.epsilon)
    return [(usual.quantile(first + (n + 0.5) * each), each) for n in range(_POINTS)]


def _moments(points: _Points) -> tuple[float, float]:
    total = sum(weight for _, weight in points)
    mean = sum(seconds * weight for seconds, weight in points) / total
    return mean, sum((seconds - mean) ** 2 * weight for seconds, weight in points) / total


def _share_over(points: _Points, bound: float, left: float, variance: float) -> float:
    """Returns the chance that a latency exceeds `bound`, given the noisy estimate `left`."""
    if variance <= (bound / 1000) ** 2:
        return float(left > bound)
    misfits = [(seconds - left) ** 2 / (2 * variance) for seconds, _ in points]
    least = min(misfits)
    chances = [(s, w * math.exp(least - m)) for (s, w), m in zip(points, misfits, strict=True)]
    return sum(chance for s, chance in chances if s > bound) / sum(c for _, c in chances)
