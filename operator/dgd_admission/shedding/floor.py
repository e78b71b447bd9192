"""The latency floor: the latency of a request that runs alone, which no threshold can lower.

An objective below the floor is infeasible. The pool then runs at full use, where the floor cannot
be measured. So that verdict expires, and a probe empties the ranks to measure the floor again.
"""

import math
from dataclasses import dataclass, replace

from dgd_admission.shedding.traffic import clamp

PROOF_TICKS = 5
"""The slow ticks that make an objective infeasible, so that a cold start or a hiccup does not."""
RISE = 0.5
"""The share of the way to a slower lone request's latency that the floor rises in one tick."""
FULL_USE = 4.0
"""The multiple of the floor that replaces an infeasible objective."""
HIGHEST = 0.85
"""The highest floor as a share of the goal, since a floor measured under load is too high."""
PROBE_SECONDS = 8.0
"""The least time between probes."""
PROBE_AGE = 0.25
PROBE_DRAINS = 10.0
"""The time between probes grows to this share of the verdict's age, up to this many drain times."""
FASTER = 0.7
"""A latency below this share of what the load explains shows that the engine has become faster."""


@dataclass(frozen=True, slots=True)
class Floor:
    seconds: float = math.inf
    """The lowest latency seen, until lone requests show a higher one."""
    slow_ticks: int = 0
    """The ticks in which a lone request would have been late, since the last tick on time."""
    least_slow: float = 0.0
    """The lowest latency that those ticks leave possible for a lone request."""
    since: float = math.inf
    """The time of the first of those ticks."""
    expires: float = math.inf
    """When a probe must show whether the objective is still infeasible."""
    peak: tuple[float, float] = (0.0, 1.0)
    """The highest mean latency since a tick was on time, and the requests on a rank then."""

    def misses(self, objective: float | None) -> bool:
        """Whether even a lone request misses the objective, which makes it infeasible."""
        return bool(objective and self.slow_ticks >= PROOF_TICKS and self.least_slow > objective)

    def probes(self, objective: float | None, now: float) -> bool:
        return self.misses(objective) and now >= self.expires

    def span(self, objective: float) -> tuple[float, float]:
        """Returns the floor and the goal. The goal is the objective, unless that is infeasible."""
        goal = FULL_USE * max(self.seconds, objective) if self.misses(objective) else objective
        return min(self.seconds, HIGHEST * goal), goal

    def add(
        self, latency: float, sharing: float, objective: float, now: float, life: float
    ) -> "Floor":
        """Adds a tick's mean latency, of requests that stay on a rank for `life` such latencies."""
        # `sharing` requests ran together, so none was over that many times slower than alone.
        alone, seconds = latency / max(sharing, 1), min(self.seconds, latency)
        seconds += RISE * max(alone - seconds, 0)
        if latency <= objective:
            return Floor(seconds)
        if alone <= objective:
            return replace(self, seconds=seconds)
        ticks, least, since = 1, alone, now
        if self.least_slow > objective:  # Otherwise there is no evidence, or the objective rose.
            ticks, least, since = self.slow_ticks + 1, min(self.least_slow, alone), self.since
        answer = life * seconds
        spacing = clamp(PROBE_AGE * (now - since), answer, PROBE_DRAINS * FULL_USE * answer)
        return Floor(seconds, ticks, least, since, now + max(spacing, PROBE_SECONDS), self.peak)

    def under_load(self, latency: float, requests: float) -> "Floor":
        """Adds a smoothed latency. If the engine has become faster, the next probe is due now."""
        highest, at_requests = self.peak
        if latency > highest:
            return replace(self, peak=(latency, requests))
        # A lower load explains a lower latency, and a higher one hides only part of a speed-up.
        share = min(requests / at_requests, math.sqrt(requests / at_requests))
        if latency < FASTER * (self.seconds + (highest - self.seconds) * share):
            return replace(self, expires=-math.inf, peak=(latency, requests))
        return self
