"""What a pod's status means for a rollout."""

from dataclasses import dataclass
from datetime import datetime
from enum import Enum, auto

from dgd_admission.api.meta import condition_of
from dgd_admission.api.names import Json

MIN_READY_SECONDS = 5
"""A frontend takes a moment to add a worker, and must have done so before it loses another."""

_CRASHES = 2
"""One crash may be bad luck."""
_PATIENCE_SECONDS = {
    "InvalidImageName": 0,
    "ErrImageNeverPull": 0,
    "ImagePullBackOff": 60,
    "CreateContainerConfigError": 60,
    "CreateContainerError": 60,
}
_CROWDING = ("Insufficient ", "exceeded quota", "free ports", "anti-affinity", "cannot allocate")
_OVERDUE_SECONDS = 60
_MAX_QUOTE = 300


class Phase(Enum):
    UNPLACED = auto()
    STARTING = auto()
    JOINING = auto()
    """Ready, but not yet known to take requests."""
    SERVING = auto()
    FAILING = auto()
    LEAVING = auto()
    EVICTED = auto()


@dataclass(frozen=True)
class Replica:
    name: str
    phase: Phase
    age: float = 0
    """Seconds since it was refused or given a node or, if it is starting, since it was ready."""
    cause: str = ""
    """Why it is not serving. A second line quotes the container, so no event may repeat it."""

    @property
    def crowded(self) -> bool:
        """It would find a place if another pod gave up its own."""
        return self.phase == Phase.UNPLACED and any(sign in self.cause for sign in _CROWDING)


def is_ready(pod: Json) -> bool:
    ready = condition_of(pod, "Ready").get("status") == "True"
    return ready and not pod["metadata"].get("deletionTimestamp")


def ready_for(pod: Json, now: datetime) -> float:
    return _since(condition_of(pod, "Ready").get("lastTransitionTime"), now)


def container_statuses(pod: Json) -> list[Json]:
    status = pod.get("status", {})
    return [*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])]


def replica_of(pod: Json, now: datetime, not_routed: str = "") -> Replica | None:
    """None for a pod that holds nothing and never will.

    `not_routed` says why a pod, even if it is ready, is not known to take requests.
    """
    name, status = pod["metadata"]["name"], pod.get("status", {})
    ended = status.get("phase") in ("Failed", "Succeeded")
    if pod["metadata"].get("deletionTimestamp"):
        holds_node = pod.get("spec", {}).get("nodeName") and not ended
        # The timestamp is the end of the grace period. A pod on a dead node stays for ever.
        overdue = _since(pod["metadata"]["deletionTimestamp"], now) > _OVERDUE_SECONDS
        return Replica(name, Phase.LEAVING) if holds_node and not overdue else None
    if ended:
        return Replica(name, Phase.EVICTED, cause=f"ended: {status.get('message', '')}")
    scheduled = condition_of(pod, "PodScheduled")
    age = _since(scheduled.get("lastTransitionTime") or pod["metadata"]["creationTimestamp"], now)
    if scheduled.get("reason") == "Unschedulable" and not status.get("nominatedNodeName"):
        cause = scheduled.get("message", "").partition(" preemption:")[0]
        return Replica(name, Phase.UNPLACED, age, cause.partition(" no new claims")[0])
    if is_ready(pod):
        joined = ready_for(pod, now) > MIN_READY_SECONDS and not not_routed
        return Replica(name, Phase.SERVING if joined else Phase.JOINING, age, not_routed)
    for container in container_statuses(pod):
        if cause := _failure(container, age):
            return Replica(name, Phase.FAILING, age, cause)
    unready_for = _since(condition_of(pod, "Ready").get("lastTransitionTime"), now) or age
    return Replica(name, Phase.STARTING, unready_for, "is not ready")


def refused_replica(deployment: Json) -> Replica | None:
    """Stands for a pod that the API server would not create, as under a ResourceQuota."""
    failure = condition_of(deployment, "ReplicaFailure")
    if failure.get("reason") != "FailedCreate":
        return None
    cause = failure.get("message", "").rpartition(" is forbidden: ")[2]
    return Replica(deployment["metadata"]["name"], Phase.UNPLACED, float("inf"), cause)


def _failure(container: Json, age: float) -> str:
    waiting = container.get("state", {}).get("waiting", {})
    if age >= _PATIENCE_SECONDS.get(waiting.get("reason"), float("inf")):
        return f"cannot start container {container['name']}: {waiting.get('message', '')}"
    states = (container.get("state", {}), container.get("lastState", {}))
    end = next((state["terminated"] for state in states if "terminated" in state), None)
    if container.get("ready") or container.get("restartCount", 0) < _CRASHES or not end:
        return ""
    last_words = end.get("message", "").strip().rpartition("\n")[2][-_MAX_QUOTE:]
    how = f"{end.get('reason', 'Error')}, exit code {end.get('exitCode')}"
    return f"keeps crashing in container {container['name']} ({how})\n{last_words}".strip()


def _since(timestamp: str | None, now: datetime) -> float:
    return (now - datetime.fromisoformat(timestamp)).total_seconds() if timestamp else 0
