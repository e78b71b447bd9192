"""What one graph's passes remember between them: mostly, when they first saw something."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from datetime import datetime

from dgd_admission.in_force.stopwatch import Stopwatch

QUIET_SECONDS = 5
"""Changes that are closer together make one rollout."""
RESTORE_SECONDS = 60
"""A restore can bring a DGD this long before its policy."""
_LONGEST_BURST_SECONDS = 30
_FREE_WRITES = 3
_FIRST_PAUSE_SECONDS = 120
_LONGEST_PAUSE_SECONDS = 3600


class Settling:
    """Tells when a graph's goal has stopped changing."""

    def __init__(self) -> None:
        self._goal: object = None
        self._changed: datetime | None = None
        self._burst: datetime | None = None
        self.first = True
        """The goal is still the one that the first look found."""

    def remaining(self, goal: object, now: datetime, loses_limits: bool) -> float:
        if not (self._changed and self._burst):
            self._goal, self._changed, self._burst = goal, now, now
        elif goal != self._goal:
            if (now - self._changed).total_seconds() >= QUIET_SECONDS:
                self._burst = now
            self._goal, self._changed, self.first = goal, now, False
        quiet, burst = ((now - since).total_seconds() for since in (self._changed, self._burst))
        if self.first and loses_limits:
            return max(0, RESTORE_SECONDS - quiet)
        return max(0, min(QUIET_SECONDS - quiet, _LONGEST_BURST_SECONDS - burst))


@dataclass
class Repeats:
    """The same write to one object, again and again: somebody else keeps undoing it."""

    write: Hashable
    last: datetime
    count: int = 1
    rival: str = ""

    def pause(self, now: datetime) -> float:
        """Seconds until it may be made once more."""
        if self.count < _FREE_WRITES:
            return 0
        wait = min(
            _FIRST_PAUSE_SECONDS << min(self.count - _FREE_WRITES, 8), _LONGEST_PAUSE_SECONDS
        )
        return max(0.0, wait - (now - self.last).total_seconds())


@dataclass
class GraphMemory:
    uid: str
    settling: Settling = field(default_factory=Settling)
    repeats: dict[tuple[str, str], Repeats] = field(default_factory=dict)
    """By kind and name, the last update of each child."""
    accepted: dict[str, str] = field(default_factory=dict)
    """By uid, the digest of a Deployment's spec as the API server stored our write."""
    has_drain_service: bool = False
    had_cluster_policy: bool | None = None
    """It has limits from a cluster's policy, or had and is yet to give them up. None: it may."""
    inherited_live: bool | None = None
    """It was under `Live` at its first pass, and has been ever since. None: before that pass."""
    tuned_pods: frozenset[str] = frozenset()
    """Those that the tuner last saw."""
    tuned_pod_left: float = 0.0
    """When it last missed one of them, as a Unix time."""
    races: int = 0
    """Passes in a row that met a conflict."""
    _watch: Stopwatch | None = None
    _pod_left: datetime | None = None
    _pod_leaving: bool = False

    def stopwatch(self, now: datetime, date: datetime) -> Stopwatch:
        """For a new look at the graph's pods."""
        if self._watch:
            self._watch.lap(now)
        self._watch = self._watch or Stopwatch(now)
        self._watch.date = date
        return self._watch

    def seconds_since_pod_left(self, leaving: bool, now: datetime) -> float:
        """`leaving`: a pod is giving up its place on a node right now."""
        if leaving or self._pod_leaving:
            self._pod_left, self._pod_leaving = now, leaving
        return (now - self._pod_left).total_seconds() if self._pod_left else float("inf")

    def wrote(self, child: tuple[str, str], write: Hashable, now: datetime) -> None:
        last = self.repeats.get(child)
        recent = last and (now - last.last).total_seconds() < 2 * _LONGEST_PAUSE_SECONDS
        count = last.count if last and recent and last.write == write else 0
        self.repeats[child] = Repeats(write, now, count + 1)
