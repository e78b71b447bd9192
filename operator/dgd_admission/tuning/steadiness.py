"""Tells a window of steady traffic from a blend of two kinds, whose means describe neither."""

import math
import statistics
from collections.abc import Iterable, Mapping
from typing import NamedTuple

_TOLERATED = 1.25
"""The factor by which the halves of a steady window may differ."""
_DEVIATIONS = 3
_MOST_SLICES = 30
_REQUESTS_PER_SLICE = 25


class TrafficChange(NamedTuple):
    """The sharpest difference between the traffic before some moment and after it."""

    drift: float
    """The ratio of the two parts, scaled to two equal halves, because a short part is noisier."""
    at: float
    """The end of the first slice after the change."""


def slice_seconds(window: int, scrape_interval: float, offered: float) -> int:
    """Returns a slice that can show a recent change, and still has enough scrapes and requests."""
    wanted = max(window / _MOST_SLICES, 2 * scrape_interval, _REQUESTS_PER_SLICE / offered)
    return min(math.ceil(wanted), window // 3)


def sharpest_change(figures: Iterable[Mapping[float, float]]) -> TrafficChange:
    """Finds the sharpest change in any figure, such as a rate. Keys are the ends of slices."""
    changes = [TrafficChange(1.0, 0.0)]
    for figure in figures:
        times = sorted(figure)
        values = [figure[at] for at in times]
        for cut in range(1, len(times)):
            low, high = sorted(map(statistics.fmean, (values[:cut], values[cut:])))
            weight = 2 * math.sqrt(cut * (len(times) - cut)) / len(times)
            changes.append(
                TrafficChange((high / low) ** weight if low > 0 else math.inf, times[cut])
            )
    return max(changes)


def is_steady(drift: float, requests: float) -> bool:
    noise = 2 / math.sqrt(requests)
    return math.log(drift) < max(math.log(_TOLERATED), _DEVIATIONS * noise)
