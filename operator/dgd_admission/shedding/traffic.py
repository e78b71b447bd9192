"""Recent traffic. Its means fade with each request, so they suit both a busy and a quiet pool."""

import math
from dataclasses import dataclass

from dgd_admission.shedding.sample import FLUSH_TOKENS, Sample

REQUESTS = 15
"""How many requests a mean of lengths or latencies remembers."""
SPREAD_SECONDS = 10.0
"""How long the spread of inter-token latency remembers."""
MOST_GROUPS = 16
"""The cap on independent groups. In a larger pool, the mean moves more with load than by chance."""
RATE_SECONDS = 2.5
"""How long a rate of requests remembers at least."""


@dataclass(frozen=True, slots=True)
class Mean:
    """A mean in which old observations fade. It is 0 before the first observation."""

    value: float = 0.0
    weight: float = 0.0

    def add(self, total: float, weight: float, age: float) -> "Mean":
        """Adds observations that sum to `total`. Older ones lose weight by `exp(-age)`."""
        kept = self.weight * math.exp(-age)
        if weight <= 0:
            return Mean(self.value, kept)
        return Mean((self.value * kept + total) / (kept + weight), kept + weight)


@dataclass(frozen=True, slots=True)
class Traffic:
    prompt: Mean = Mean()
    output: Mean = Mean(FLUSH_TOKENS, 3)
    """The mean answer length. It starts from a guess, so one short answer does not decide it."""
    ttft: Mean = Mean()
    itl: Mean = Mean()
    itl_variance: Mean = Mean()
    """The variance over the squared mean. Prefills that stall the answers make it large."""
    offered: Mean = Mean()
    """Requests a second, like `refused`."""
    refused: Mean = Mean()
    open_tokens: float = 0.0
    """The tokens that have been counted so far for the answers that are still open."""
    last_itl: float = 0.0
    """The mean inter-token latency of the latest tick that counted any token."""
    active: float = 0.0
    """The requests that were open at the last tick."""

    @property
    def answer_tokens(self) -> float:
        """The mean output. An answer needs two tokens to have an inter-token latency."""
        return max(self.output.value, 2)

    @property
    def spread(self) -> float:
        """How far the inter-token latency of answers strays from its mean, as a share."""
        return math.sqrt(self.itl_variance.value)

    @property
    def surely_offered(self) -> float:
        """The offered rate, less half of its standard error under random arrivals."""
        return max(self.offered.value - math.sqrt(self.offered.value / self._rate_seconds) / 2, 0)

    @property
    def shed_share(self) -> float:
        return min(self.refused.value / self.offered.value, 1) if self.offered.value else 0.0

    @property
    def _rate_seconds(self) -> float:
        """The memory of a rate. It grows with answers' duration, since fewer requests arrive."""
        return max(RATE_SECONDS, self.answer_tokens * self.itl.value / 4)

    def _variance(self, sample: Sample, seconds: float) -> float:
        """Returns a tick's variance. Concurrent answers share steps, so they count as a group."""
        if not (sample.itl.count and (mean := self.itl.value)):
            return 0.0
        groups = sample.pool.ranks * max(seconds / (self.answer_tokens * mean), 1)
        # A lasting change of level is not spread, so it counts only once.
        off = min(abs(sample.itl.mean / usual - 1) for usual in (mean, self.last_itl))
        return min(off**2 * min(groups, MOST_GROUPS), 1)

    def _open_tokens(self, sample: Sample) -> float:
        """Returns the new `open_tokens`, with a cap, since some answers' ends are never counted."""
        # The sum exceeds what mean answers explain only as far as every request is accounted for.
        counted = self.open_tokens + sample.itl.count + sample.finished - sample.output_tokens
        expected = self.active + sample.offered - sample.refused - sample.finished
        kept = min(sample.active / expected, 1) ** 2 if expected > 0 else 0
        pool = sample.pool
        explained = min(counted * kept, pool.kv_tokens * pool.ranks)
        return clamp(counted, 0, max(sample.active * 2 * self.answer_tokens, explained))

    def add(self, sample: Sample, seconds: float) -> "Traffic":
        ttft, itl = sample.ttft, sample.itl
        started, answered = ttft.count / REQUESTS, itl.count / self.answer_tokens / REQUESTS
        age = seconds / self._rate_seconds
        return Traffic(
            self.prompt.add(sample.prompt_tokens, ttft.count, started),
            self.output.add(sample.output_tokens, sample.finished, sample.finished / REQUESTS),
            self.ttft.add(ttft.seconds, ttft.count, started),
            self.itl.add(itl.seconds, itl.count, answered),
            self.itl_variance.add(
                self._variance(sample, seconds) * itl.count,
                itl.count,
                seconds / SPREAD_SECONDS * bool(itl.count),
            ),
            self.offered.add(sample.offered, seconds, age),
            self.refused.add(sample.refused, seconds, age),
            self._open_tokens(sample),
            itl.mean if itl.count else self.last_itl,
            sample.active,
        )


@dataclass(frozen=True, slots=True)
class Tick:
    """The inputs of one step of the control law."""

    sample: Sample
    before: Sample
    """The sample of the last tick."""
    traffic: Traffic
    now: float
    seconds: float
    """The time since the last tick."""


def clamp(value: float, low: float, high: float) -> float:
    return max(low, min(value, high))


def rounded(value: float, digits: int = 3) -> float:
    return float(f"{value:.{digits}g}")
