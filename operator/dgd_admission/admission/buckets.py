"""Buckets for a frontend's histogram of the time to first token, with an edge at the objective.

Dynamo's own edges are 2.2 times apart, which leaves the share of late requests a rough guess. It
takes no list of edges. It spaces them evenly on a log scale between a minimum and a maximum, and
rounds each to two digits. So we search for the maximum and the count that put an edge there.

The minimum stays Dynamo's. Both values are then whole numbers, which every release of the
operator can read in the record of what was injected.
"""

from functools import lru_cache
from itertools import product
from math import log

from dgd_admission.admission.objectives import Objective

MIN_VARIABLE = "DYN_METRICS_TTFT_MIN"
MAX_VARIABLE = "DYN_METRICS_TTFT_MAX"
COUNT_VARIABLE = "DYN_METRICS_TTFT_COUNT"

_MIN_SECONDS = 0.001
_MAX_SECONDS = range(480, 800, 4)
"""From Dynamo's default on, so that no query loses any of its range."""
_COUNTS = range(48, 57)
"""These put the edges about 1.3 times apart, which also serves an objective that changes later."""
_MOST_OBJECTIVES = 3
"""Two numbers seldom place more edges than that."""


def bucket_variables(objective: Objective, *others: Objective) -> dict[str, str]:
    """Empty where none has a `ttft`. The `others` get an edge as near as the first one allows."""
    wanted = tuple(dict.fromkeys(each.ttft for each in (objective, *others) if each.ttft))
    if not wanted:
        return {}
    count, maximum = _layout(wanted[:_MOST_OBJECTIVES])
    return {MAX_VARIABLE: str(maximum), COUNT_VARIABLE: str(count)}


@lru_cache(maxsize=1024)
def _layout(wanted: tuple[float, ...]) -> tuple[int, int]:
    layouts = list(product(_COUNTS, _MAX_SECONDS))
    for seconds in wanted:
        misses = [_miss(seconds, *layout) for layout in layouts]
        least = min(misses)
        layouts = [layout for layout, miss in zip(layouts, misses, strict=True) if miss == least]
    return layouts[0]


def _miss(seconds: float, count: int, maximum: int) -> float:
    """How far the nearest edge is."""
    span, steps = maximum / _MIN_SECONDS, count - 1
    nearest = min(max(round(steps * log(seconds / _MIN_SECONDS, span)), 1), steps)
    edge = _MIN_SECONDS * span ** (nearest / steps)
    return round(abs(float(f"{edge:.2g}") - seconds), 9)
