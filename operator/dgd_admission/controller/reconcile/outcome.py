"""What one pass over a graph has found, in either mode."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from dgd_admission.admission.plan import Plan
from dgd_admission.api.reasons import ReadyReason
from dgd_admission.api.status import Progress


@dataclass(frozen=True)
class Outcome:
    reason: ReadyReason
    message: str
    given: Plan | None
    """The limits that pods are given now: not the wanted plan while a change is held back."""
    progress: Mapping[str, Progress] = field(default_factory=dict)
    """By component."""
    changing: bool = False
    """A change of limits is on its way to the pods, so the graph keeps its turn."""
    replacing: bool = False
    """NVIDIA's operator may be replacing pods, whoever asked for that."""
    recheck: float | None = None
    """Seconds until the next pass, where no event would bring one about."""
