"""Why a condition has its status. `docs/reference/conditions.md` has an entry for each."""

from enum import StrEnum
from typing import NamedTuple


class ReadyReason(StrEnum):
    """Where a graph, or a policy, stands. Members run from the best to the worst."""

    OVERRIDDEN = "Overridden"
    SERVING = "Serving"
    APPLIED = "Applied"
    AUDITED = "Audited"

    NO_TARGET = "NoTarget"
    SUSPENDED = "Suspended"
    WAITING_FOR_CHANGES = "WaitingForChanges"
    WAITING_FOR_TURN = "WaitingForTurn"
    WAITING_FOR_ROLLOUT = "WaitingForRollout"
    STARTING = "Starting"
    ROLLING_OUT = "RollingOut"
    RETRYING = "Retrying"

    LIMITS_NOT_WRITTEN = "LimitsNotWritten"
    RESTART_NEEDED = "RestartNeeded"
    UNSCHEDULABLE = "Unschedulable"
    INSUFFICIENT_GPU = "InsufficientGPU"
    NO_SPARE_GPU = "NoSpareGPU"
    PODS_FAILING = "PodsFailing"
    ROLLOUT_HALTED = "RolloutHalted"
    POLICY_CONFLICT = "PolicyConflict"
    CONTESTED = "Contested"
    UNREADABLE_RECORD = "UnreadableRecord"
    WRITE_REFUSED = "WriteRefused"
    INTERNAL_ERROR = "InternalError"
    UNSUPPORTED = "Unsupported"
    INVALID_LIMITS = "InvalidLimits"
    INVALID_GRAPH = "InvalidGraph"
    INVALID_POLICY = "InvalidPolicy"

    @property
    def gravity(self) -> int:
        return _GRAVITY[self]

    @property
    def ready(self) -> bool:
        return self.gravity < ReadyReason.NO_TARGET.gravity

    @property
    def stalled(self) -> bool:
        """Whether it takes a person, or new capacity, to get on."""
        return self.gravity >= ReadyReason.LIMITS_NOT_WRITTEN.gravity


_GRAVITY = {reason: index for index, reason in enumerate(ReadyReason)}


class Readiness(NamedTuple):
    """Where something stands, and why."""

    reason: ReadyReason
    message: str = ""
    detail: str = ""
    """Quotes a container or the API server. It may hold a secret, so no event or log repeats it."""

    def of(self, name: str) -> "Readiness":
        """The same, as said of a part by the whole."""
        return self._replace(message=f"{name}: {self.message}")


def gravest(*states: Readiness) -> Readiness:
    """The first of the worst."""
    return max(states, key=lambda state: state.reason.gravity)


class InForceReason(StrEnum):
    """What the workers' own reports say about their limits, from the best to the worst."""

    SCALED_TO_ZERO = "ScaledToZero"
    """First, so that such a pool does not keep its graph from being confirmed."""
    CONFIRMED = "Confirmed"
    NO_READY_PODS = "NoReadyPods"
    ROLLING_OUT = "RollingOut"
    NOT_REPORTED = "NotReported"
    LIMITS_DIFFER = "LimitsDiffer"
    CAP_ABOVE_CAPACITY = "CapAboveCapacity"
