"""What a graph's reconciles remember between them: mostly, when they first saw something."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from datetime import datetime

from dgd_admission.in_force.stopwatch import Stopwatch

QUIET_SECONDS = 5
"""Changes that are closer together than this are combined into one rollout."""
RESTORE_SECONDS = 60
"""A restore from backup can create a DGD this long before its policy."""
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
        """Whether the goal is unchanged since this leader first reconciled the graph."""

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
    """Counts identical writes to one object, which mean that another client keeps undoing them."""

    write: Hashable
    last: datetime
    count: int = 1
    rival: str = ""

    def pause(self, now: datetime) -> float:
        """Returns the seconds until the write may be repeated."""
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
    """Whether a cluster policy targets the graph, or did before a pending change. None: unknown."""
    inherited_live: bool | None = None
    """Whether the graph has been under `Live` since its first reconcile. None before that."""
    tuned_pods: frozenset[str] = frozenset()
    """The names of the pods that the tuner last saw."""
    tuned_pod_left: float = 0.0
    """When the tuner last saw that one of those pods had gone, as a Unix time."""
    races: int = 0
    """Reconciles in a row that met a conflict."""
    _watch: Stopwatch | None = None
    _pod_left: datetime | None = None
    _pod_leaving: bool = False

    def stopwatch(self, now: datetime, date: datetime) -> Stopwatch:
        """Returns the stopwatch that times the graph's pods, advanced for a new observation."""
        if self._watch:
            self._watch.lap(now)
        self._watch = self._watch or Stopwatch(now)
        self._watch.date = date
        return self._watch

    def seconds_since_pod_left(self, leaving: bool, now: datetime) -> float:
        """`leaving` is true while a terminating pod still occupies its node."""
        if leaving or self._pod_leaving:
            self._pod_left, self._pod_leaving = now, leaving
        return (now - self._pod_left).total_seconds() if self._pod_left else float("inf")

    def wrote(self, child: tuple[str, str], write: Hashable, now: datetime) -> None:
        last = self.repeats.get(child)
        recent = last and (now - last.last).total_seconds() < 2 * _LONGEST_PAUSE_SECONDS
        count = last.count if last and recent and last.write == write else 0
        self.repeats[child] = Repeats(write, now, count + 1)
