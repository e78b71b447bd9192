"""Why a condition has its status. `docs/troubleshooting.md` has an entry for each reason."""

from enum import StrEnum


class ReadyReason(StrEnum):
    """Where a graph, or a policy, stands. Members run from the best to the worst."""

    OVERRIDDEN = "Overridden"
    SERVING = "Serving"
    APPLIED = "Applied"
    AUDITED = "Audited"

    NO_TARGET = "NoTarget"
    WAITING_FOR_TURN = "WaitingForTurn"
    WAITING_FOR_ROLLOUT = "WaitingForRollout"
    STARTING = "Starting"
    ROLLING_OUT = "RollingOut"

    UNSCHEDULABLE = "Unschedulable"
    INSUFFICIENT_GPU = "InsufficientGPU"
    NO_SPARE_GPU = "NoSpareGPU"
    PODS_FAILING = "PodsFailing"
    ROLLOUT_HALTED = "RolloutHalted"
    POLICY_CONFLICT = "PolicyConflict"
    WRITE_REFUSED = "WriteRefused"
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
        return self.gravity >= ReadyReason.UNSCHEDULABLE.gravity


_GRAVITY = {reason: index for index, reason in enumerate(ReadyReason)}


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
