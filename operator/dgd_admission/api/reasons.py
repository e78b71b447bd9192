"""Why a condition has its status. `docs/reference/conditions.md` has an entry for each."""

from enum import StrEnum
from typing import NamedTuple


class ReadyReason(StrEnum):
    """The state of a graph or a policy. The members are in order of rising severity."""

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
    def severity(self) -> int:
        return _SEVERITY[self]

    @property
    def ready(self) -> bool:
        return self.severity < ReadyReason.NO_TARGET.severity

    @property
    def stalled(self) -> bool:
        """Whether progress needs a person, or new capacity."""
        return self.severity >= ReadyReason.LIMITS_NOT_WRITTEN.severity


_SEVERITY = {reason: index for index, reason in enumerate(ReadyReason)}


class Readiness(NamedTuple):
    """The state of a pool, a graph or a policy, with its explanation."""

    reason: ReadyReason
    message: str = ""
    detail: str = ""
    """Quotes a container or the API server. It may contain a secret, so no event or log has it."""

    def of(self, name: str) -> "Readiness":
        """Returns this state with the name of its pool or graph before the message."""
        return self._replace(message=f"{name}: {self.message}")


def most_severe(*states: Readiness) -> Readiness:
    """Returns the most severe state, or the first of several that are equally severe."""
    return max(states, key=lambda state: state.reason.severity)


class InForceReason(StrEnum):
    """Whether the workers report the intended limits, in order of rising severity."""

    SCALED_TO_ZERO = "ScaledToZero"
    """The least severe, so that an empty pool does not keep its graph from being confirmed."""
    CONFIRMED = "Confirmed"
    NO_READY_PODS = "NoReadyPods"
    ROLLING_OUT = "RollingOut"
    NOT_REPORTED = "NotReported"
    LIMITS_DIFFER = "LimitsDiffer"
    CAP_ABOVE_CAPACITY = "CapAboveCapacity"
