"""Estimates how many of a tick's requests missed each half of their objective.

A histogram says only in which bucket a latency lies. But a tick has few requests, so the sum of
their latencies narrows each one down. docs/reference/control-law.md has the method.
"""

import math
import sys
from typing import NamedTuple

from dgd_admission.admission.objectives import Objective
from dgd_admission.shedding.sample import Latencies, Sample
from dgd_admission.shedding.traffic import Traffic, clamp

TTFT_SPREAD = 0.15
ITL_SPREAD = (0.005, 0.15)
"""How far a latency lies from the mean of its tick, as the logarithm of a factor."""
TICK_SPREAD = 0.5
"""The answers of one tick share their steps, so they have this share of the traffic's spread."""
ANSWER_SPREAD = 0.7
"""The same around the mean of the latest tokens."""
_POINTS = 8
"""At so many points a bucket, or each side of the objective in it, is weighed."""


class Lateness(NamedTuple):
    first_tokens: float = 0.0
    """How many of the tick's first tokens missed `ttft`."""
    answers: float = 0.0
    """How many of the answers that ended in the tick missed `itl`."""


class _Usual(NamedTuple):
    """Where latencies are expected: Student's t with 2 degrees of freedom over their logarithm."""

    seconds: float
    spread: float

    def share_up_to(self, seconds: float) -> float:
        if not 0 < seconds < math.inf:
            return float(seconds > 0)
        t = math.log(seconds / self.seconds) / self.spread
        return 0.5 + t / (2 * math.sqrt(2 + t * t))

    def quantile(self, share: float) -> float:
        t = (2 * share - 1) / math.sqrt(2 * share * (1 - share))
        return self.seconds * math.exp(t * self.spread)


def lateness_of(sample: Sample, objective: Objective, traffic: Traffic) -> Lateness:
    first_tokens = answers = 0.0
    if objective.ttft and sample.ttft.count:
        first_tokens = _over(sample.ttft, objective.ttft, TTFT_SPREAD)
    return Lateness(first_tokens, answers)


def _over(seen: Latencies, bound: float, spread: float) -> float:
    """How many of the latencies are above `bound`."""
    usual = _Usual(seen.mean, spread)
    if not seen.buckets:
        return seen.count * (1 - usual.share_up_to(bound))
    late = sum(bucket.observations for bucket in seen.buckets if bucket.low >= bound)
    if not (unsure := [bucket for bucket in seen.buckets if bucket.low < bound < bucket.high]):
        return late
    weighed = {bucket: _points(bucket.low, bucket.high, bound, usual) for bucket in seen.buckets}
    moments = {bucket: _moments(points) for bucket, points in weighed.items()}
    expected = sum(bucket.observations * moments[bucket][0] for bucket in seen.buckets)
    variance = sum(bucket.observations * moments[bucket][1] for bucket in seen.buckets)
    for bucket in unsure:
        # What the sum leaves for one latency of this bucket, after all the others.
        left = seen.seconds - expected + moments[bucket][0]
        doubt = variance - moments[bucket][1]
        late += bucket.observations * _share_over(weighed[bucket], bound, left, doubt)
    return late


_Points = list[tuple[float, float]]
"""Latencies and their weights."""


def _points(low: float, high: float, bound: float, usual: _Usual) -> _Points:
    """The middles of equally likely slices of a bucket. No slice spans `bound`."""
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
    """The chance that a latency is above `bound`, where the sum says `left` with that variance."""
    if variance <= (bound / 1000) ** 2:
        return float(left > bound)
    misfits = [(seconds - left) ** 2 / (2 * variance) for seconds, _ in points]
    least = min(misfits)
    chances = [(s, w * math.exp(least - m)) for (s, w), m in zip(points, misfits, strict=True)]
    return sum(chance for s, chance in chances if s > bound) / sum(c for _, c in chances)
