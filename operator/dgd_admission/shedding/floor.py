"""The latency of a request that has a rank to itself, which no threshold can lower.

An objective below the floor is out of reach. The pool then works at full use, where the floor
cannot be seen. So that verdict expires, and a probe empties the ranks to measure the floor again.
"""

import math
from dataclasses import dataclass, replace

from dgd_admission.shedding.traffic import clamp

PROOF_TICKS = 5
"""Ticks of evidence with none against, so that a cold start or a hiccup proves nothing."""
RISE = 0.5
"""The share of the way to a slower lone request that the floor goes in one tick."""
FULL_USE = 4.0
"""In floors, the latency that stands in for an objective that is out of reach."""
HIGHEST = 0.85
"""A floor that was seen only under load is too high, so it counts as at most this of the goal."""
PROBE_SECONDS = 8.0
"""The least time between probes."""
PROBE_AGE = 0.25
PROBE_DRAINS = 10.0
"""That time grows to this share of the verdict's age, and at most to so many times a probe's."""
FASTER = 0.7
"""Below this share of the latency that the load explains, the engine has become faster."""


@dataclass(frozen=True, slots=True)
class Floor:
    seconds: float = math.inf
    """The lowest latency seen, until lone requests show a higher one."""
    slow_ticks: int = 0
    """The ticks in which a lone request would have been late, since any was on time."""
    least_slow: float = 0.0
    """The lowest latency that those ticks leave possible for a lone request."""
    since: float = math.inf
    """When the first of them was."""
    expires: float = math.inf
    """When a probe must show whether those ticks still hold."""
    peak: tuple[float, float] = (0.0, 1.0)
    """The highest mean latency since a tick was on time, and the requests on a rank then."""

    def misses(self, objective: float | None) -> bool:
        """Whether the objective is out of reach."""
        return bool(objective and self.slow_ticks >= PROOF_TICKS and self.least_slow > objective)

    def probes(self, objective: float | None, now: float) -> bool:
        return self.misses(objective) and now >= self.expires

    def span(self, objective: float) -> tuple[float, float]:
        """The floor, and the latency to hold: the objective, unless that is out of reach."""
        goal = FULL_USE * max(self.seconds, objective) if self.misses(objective) else objective
        return min(self.seconds, HIGHEST * goal), goal

    def add(
        self, latency: float, sharing: float, objective: float, now: float, life: float
    ) -> "Floor":
        """Adds a tick's mean latency, of requests that stay on a rank for `life` such latencies.

        `sharing` requests had a rank together, so none was over that many times slower than alone.
        """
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
        """Takes a smoothed latency. If the engine has become faster, the evidence expires now."""
        highest, at_requests = self.peak
        if latency > highest:
            return replace(self, peak=(latency, requests))
        # A lower load explains a lower latency, and a higher one hides only part of a speed-up.
        share = min(requests / at_requests, math.sqrt(requests / at_requests))
        if latency < FASTER * (self.seconds + (highest - self.seconds) * share):
            return replace(self, expires=-math.inf, peak=(latency, requests))
        return self
