"""Fits latency against concurrency, from as little as one measurement."""

import bisect
import itertools
import math
from collections.abc import Iterable
from typing import NamedTuple


class Growth(NamedTuple):
    """Exponents `e` of `latency ~ concurrency ** e`."""

    least: float
    assumed: float
    """The exponent to use until there is a second measurement."""
    most: float


# A batch's step takes no less time as it grows (0), and at worst grows in proportion (1).
STEP_GROWTH = Growth(0.1, 0.5, 1.0)
# Prompts also wait for each other. Assuming proportion finds any gain from a lower limit.
FIRST_TOKEN_GROWTH = Growth(0.0, 1.0, 1.5)


class Curve:
    """A curve that rises with concurrency, however noisy its measurements are.

    The curve passes exactly through `anchor`, the newest measurement, and takes only slopes from
    the others. Between two measurements it runs midway between a straight line, which suits a
    batch's fixed and marginal cost, and a power law, which suits an engine that gains from larger
    batches.
    """

    def __init__(
        self,
        anchor: tuple[float, float],
        others: Iterable[tuple[float, float]],
        growth: Growth,
        objective: float,
    ) -> None:
        logs = sorted((math.log(x), math.log(y)) for x, y in (anchor, *others))
        self._xs = [x for x, _ in logs]
        self._slopes = [
            min(max((y1 - y0) / (x1 - x0), growth.least), growth.most)
            for (x0, y0), (x1, y1) in itertools.pairwise(logs)
        ] or [_assumed(anchor[1], growth, objective)]
        rises = (
            slope * (x1 - x0)
            for slope, (x0, x1) in zip(self._slopes, itertools.pairwise(self._xs), strict=False)
        )
        heights = list(itertools.accumulate(rises, initial=0.0))
        offset = math.log(anchor[1]) - heights[self._xs.index(math.log(anchor[0]))]
        self._ys = [height + offset for height in heights]

    def __call__(self, concurrency: float) -> float:
        x = math.log(concurrency)
        segment = min(max(bisect.bisect(self._xs, x) - 1, 0), len(self._slopes) - 1)
        power = math.exp(self._ys[segment] + self._slopes[segment] * (x - self._xs[segment]))
        if len(self._xs) == 1:
            return power
        x0, x1, y0, y1 = (
            math.exp(v[i]) for v in (self._xs, self._ys) for i in (segment, segment + 1)
        )
        line = y0 + (y1 - y0) * (concurrency - x0) / (x1 - x0)
        return math.sqrt(power * max(line, power / 2))


def _assumed(latency: float, growth: Growth, objective: float) -> float:
    """Returns the exponent for a single measurement.

    Latency is about `a + b * concurrency`. If the objective is feasible, `a` lies between zero and
    the objective. Assuming the midpoint gives the concurrency at which the objective is met.
    """
    if latency < 1.01 * objective:
        return growth.assumed
    excess = latency / objective
    return max(growth.assumed, math.log(excess) / math.log(2 * excess - 1))
