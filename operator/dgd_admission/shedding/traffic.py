"""Recent traffic. Its shape fades by the request, so it follows a busy fleet and a quiet one."""

import math
from dataclasses import dataclass

from dgd_admission.shedding.sample import FLUSH_TOKENS, Sample

REQUESTS = 10
"""How many requests a mean remembers, and the most that one tick counts for."""
_RATE_SECONDS = 3.0
_OUTLIER = 4.0


@dataclass(frozen=True, slots=True)
class Mean:
    """A mean in which old observations fade. It is 0 before the first."""

    value: float = 0.0
    weight: float = 0.0

    def add(self, total: float, weight: float, memory: float) -> "Mean":
        """Adds observations that sum to `total`. What is `memory` older counts a third as much."""
        if weight <= 0:
            return self
        kept = self.weight * math.exp(-weight / memory)
        return Mean((self.value * kept + total) / (kept + weight), kept + weight)


@dataclass(frozen=True, slots=True)
class Traffic:
    prompt: Mean = Mean()
    output: Mean = Mean()
    output_variance: Mean = Mean()
    """Over the square of the mean."""
    ttft: Mean = Mean()
    itl: Mean = Mean()
    offered: Mean = Mean()
    """Requests a second, as is `refused`."""
    refused: Mean = Mean()
    open_tokens: float = 0.0
    """Those that have been counted of the answers that are still under way."""
    progress: float = 0.0
    """The same, for each of those answers."""

    @property
    def answer_tokens(self) -> float:
        """The mean output, or a guess at it until a request has ended."""
        if self.output.weight:
            return max(self.output.value, 2)
        return max(2 * self.progress, FLUSH_TOKENS)

    @property
    def shed_share(self) -> float:
        return min(self.refused.value / self.offered.value, 1) if self.offered.value else 0.0

    def add(self, sample: Sample, seconds: float) -> "Traffic":
        ttft, itl = sample.ttft, sample.itl
        output = self.output.add(sample.output_tokens, sample.finished, 2 * REQUESTS)
        variance = self.output_variance
        if sample.finished and self.output.value:
            # The mean of n lengths has 1/n of their variance. A change of mix is one outlier.
            off = sample.output_tokens / sample.finished / self.output.value - 1
            variance = variance.add(min(sample.finished * off**2, _OUTLIER), 1, 2 * REQUESTS)
        # Where answers take long, few requests arrive, and a rate needs longer to show.
        memory = max(_RATE_SECONDS, self.answer_tokens * self.itl.value / 4)
        counted = self.open_tokens + itl.count + sample.finished - sample.output_tokens
        open_tokens = clamp(counted, 0, 2 * sample.active * self.answer_tokens)
        return Traffic(
            self.prompt.add(sample.prompt_tokens, ttft.count, REQUESTS),
            output,
            variance,
            self.ttft.add(ttft.seconds, ttft.count, REQUESTS),
            self.itl.add(itl.seconds, itl.count, REQUESTS * self.answer_tokens),
            self.offered.add(sample.offered, seconds, memory),
            self.refused.add(sample.refused, seconds, memory),
            open_tokens,
            open_tokens / max(sample.active, 1),
        )


@dataclass(frozen=True, slots=True)
class Tick:
    """All that either half of the law looks at."""

    sample: Sample
    traffic: Traffic
    now: float
    seconds: float
    """Since the last tick."""


def clamp(value: float, low: float, high: float) -> float:
    return max(low, min(value, high))
