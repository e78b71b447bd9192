"""Estimates how much of a graph's traffic passes the frontends that were scraped twice in a row."""

from collections.abc import Mapping
from enum import Enum, auto
from statistics import fmean

from dgd_admission.shedding.reading import OPEN, STARTED, ScrapePair

_FOLLOW = 0.2
"""The share of the way to the observed or expected load that a frontend's mean moves in a tick."""
_NEGLIGIBLE = 0.05


class Unseen(Enum):
    """Why a frontend's traffic in this tick is unknown."""

    FRESH = auto()
    """The frontend was scraped, but the last tick has no scrape of the same process."""
    SERVING = auto()
    """The frontend is ready, so it keeps its connections and gets its part of the new ones."""
    LEAVING = auto()
    """The frontend is starting, unready or draining, so it gets no new connection."""
    DOWN = auto()
    """Nothing listens on the frontend's port, so it has no traffic."""


Loads = Mapping[str, float]
"""By frontend, a moving mean of the requests that were open or arrived in a tick."""


def step(loads: Loads, pairs: Mapping[str, ScrapePair], unseen: Mapping[str, Unseen]) -> Loads:
    """Updates each frontend's load. Clients keep their connections, so loads can stay unequal."""
    found = {}
    for name, pair in pairs.items():
        now = sum(pair.later.value(m, OPEN) + pair.gained(m, STARTED) for m in pair.later.totals)
        found[name] = _towards(loads.get(name, now), now)
    usual = fmean(found.values()) if found else None
    for name, why in unseen.items():
        load = loads.get(name, 0.0)
        if why == Unseen.LEAVING:
            found[name] = load / 2
        elif why == Unseen.SERVING:
            found[name] = load if usual is None else _towards(load, usual)
        elif why == Unseen.FRESH and name in loads:
            found[name] = load
    return found


def carrying(loads: Loads, pairs: Mapping[str, ScrapePair]) -> list[str]:
    """Returns the frontends that probably have traffic which this tick did not see."""
    return [name for name, load in loads.items() if name not in pairs and load > _NEGLIGIBLE]


def scale(loads: Loads, pairs: Mapping[str, ScrapePair]) -> float | None:
    """Returns the ratio of all traffic to the observed traffic, or None if too little was seen."""
    if not pairs:
        return None
    if not (others := carrying(loads, pairs)):
        return 1.0
    seen = sum(loads[name] for name in pairs)
    whole = seen + sum(loads[name] for name in others)
    even = len(pairs) / (len(pairs) + len(others))
    return whole / seen if seen >= whole * even / 2 else None


def _towards(load: float, target: float) -> float:
    return load + _FOLLOW * (target - load)
