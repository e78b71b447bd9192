"""The result of carrying out a decision, in either mode."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from dgd_admission.admission.decision import Decision
from dgd_admission.api.reasons import Readiness
from dgd_admission.standalone.rollout.progress import PoolProgress


@dataclass(frozen=True)
class Outcome:
    decision: Decision
    readiness: Readiness
    """The decision's readiness, unless a write failed."""
    progress: Mapping[str, PoolProgress] = field(default_factory=dict)
    """By component."""
    changing: bool = False
    """A change of limits is on its way to the pods, so the graph keeps its rollout slot."""
    replacing: bool = False
    """NVIDIA's operator may be replacing pods, whoever asked for that."""
    notes: Sequence[str] = ()
    recheck: float | None = None
    """Seconds until the next reconcile, or None if watch events are enough."""


def soonest(*waits: float | None) -> float | None:
    return min(filter(None, waits), default=None)
