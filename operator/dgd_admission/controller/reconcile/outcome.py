"""What carrying out a decision came to, in either mode."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from dgd_admission.admission.decision import Decision
from dgd_admission.api.reasons import Readiness
from dgd_admission.standalone.rollout.progress import PoolProgress


@dataclass(frozen=True)
class Outcome:
    decision: Decision
    readiness: Readiness
    """The decision's, unless a write went wrong."""
    progress: Mapping[str, PoolProgress] = field(default_factory=dict)
    """By component."""
    changing: bool = False
    """A change of limits is on its way to the pods, so the graph keeps its turn."""
    replacing: bool = False
    """NVIDIA's operator may be replacing pods, whoever asked for that."""
    notes: Sequence[str] = ()
    recheck: float | None = None
    """Seconds until the next pass, where no event would bring one about."""


def soonest(*waits: float | None) -> float | None:
    return min(filter(None, waits), default=None)
