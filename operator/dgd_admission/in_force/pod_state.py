"""What a pod's status means for a rollout."""

from dataclasses import dataclass
from datetime import datetime
from enum import Enum, auto

from dgd_admission.api.meta import condition_of
from dgd_admission.api.names import Json
from dgd_admission.in_force.scheduling import SchedulingFailure, failure_in
from dgd_admission.in_force.stopwatch import Stopwatch

MIN_READY_SECONDS = 5
"""A frontend takes a moment to add a new worker, and must do so before an old worker leaves."""

_CRASHES = 2
"""A pod counts as failing after this many restarts, since a single crash may be chance."""
_PATIENCE_SECONDS = {
    "InvalidImageName": 0,
    "ErrImageNeverPull": 0,
    "ImagePullBackOff": 60,
    "CreateContainerConfigError": 60,
    "CreateContainerError": 60,
}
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


PLACED = (Phase.STARTING, Phase.JOINING, Phase.SERVING, Phase.FAILING)


@dataclass(frozen=True)
class Replica:
    name: str
    phase: Phase
    age: float = 0
    """Seconds for which it has been unschedulable, or else has had its current readiness."""
    cause: str = ""
    """Why it is not serving."""
    detail: str = ""
    """The last line of the container's termination message, which may contain a secret."""
    node: str = ""
    uncreated: bool = False
    """The API server would not create it, as under a ResourceQuota."""
    was_ready: bool = False
    """The pod is not ready, but was ready earlier."""

    @property
    def scheduling_failure(self) -> SchedulingFailure:
        return failure_in(self.cause if self.phase == Phase.UNPLACED else "")

    @property
    def lacks_resources(self) -> bool:
        """Whether it is unschedulable for lack of resources, which removing a pod might free."""
        return self.scheduling_failure.lacks_resources


def is_ready(pod: Json) -> bool:
    ready = condition_of(pod, "Ready").get("status") == "True"
    return ready and not pod["metadata"].get("deletionTimestamp")


def ready_for(pod: Json, now: datetime) -> float:
    return _since(condition_of(pod, "Ready").get("lastTransitionTime"), now)


def container_statuses(pod: Json) -> list[Json]:
    status = pod.get("status", {})
    return [*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])]


def replica_of(
    pod: Json, watch: Stopwatch, not_routed: str = "", *, proven: bool = False
) -> Replica | None:
    """Classifies a pod. Returns None for a deleted pod that is not worth waiting for.

    `not_routed` is why a pod, even if it is ready, is not known to take requests. A pod of a
    `proven` revision that was already ready when we first saw it counts as serving at once.
    """
    name, status = pod["metadata"]["name"], pod.get("status", {})
    node = pod.get("spec", {}).get("nodeName", "")
    ended = status.get("phase") in ("Failed", "Succeeded")
    if pod["metadata"].get("deletionTimestamp"):
        # The API server's timestamp is the end of the grace period. On a dead node a pod stays.
        overdue = _since(pod["metadata"]["deletionTimestamp"], watch.date) > _OVERDUE_SECONDS
        return Replica(name, Phase.LEAVING) if node and not (ended or overdue) else None
    if ended:
        return Replica(name, Phase.EVICTED, cause=f"ended: {status.get('message', '')}")
    scheduled = condition_of(pod, "PodScheduled")
    if scheduled.get("reason") == "Unschedulable" and not status.get("nominatedNodeName"):
        cause = scheduled.get("message", "").partition(" preemption:")[0]
        age = watch.seconds((name, Phase.UNPLACED))
        return Replica(name, Phase.UNPLACED, age, cause.partition(" no new claims")[0])
    state = name, is_ready(pod), condition_of(pod, "Ready").get("lastTransitionTime")
    age = watch.seconds(state)
    if is_ready(pod):
        joined = age > MIN_READY_SECONDS or (proven and watch.inherited(state))
        phase = Phase.SERVING if joined and not not_routed else Phase.JOINING
        return Replica(name, phase, age, not_routed, node=node)
    for container in container_statuses(pod):
        if failure := _failure(container, age):
            return Replica(name, Phase.FAILING, age, *failure, node=node)
    return Replica(name, Phase.STARTING, age, "is not ready", node=node, was_ready=_was_ready(pod))


def _was_ready(pod: Json) -> bool:
    """Whether the pod turned unready well after its start, which shows that it was ready before."""
    start = pod.get("status", {}).get("startTime")
    unready = condition_of(pod, "Ready").get("lastTransitionTime")
    return bool(unready) and _since(start, datetime.fromisoformat(str(unready))) > MIN_READY_SECONDS


def refused_replica(deployment: Json, watch: Stopwatch) -> Replica | None:
    """Returns a stand-in for a pod that the API server would not create, if there is one."""
    failure, name = condition_of(deployment, "ReplicaFailure"), deployment["metadata"]["name"]
    if failure.get("reason") != "FailedCreate":
        return None
    cause = failure.get("message", "").rpartition(" is forbidden: ")[2]
    age = watch.seconds((name, failure.get("lastTransitionTime")))
    return Replica(name, Phase.UNPLACED, age, cause, uncreated=True)


def _failure(container: Json, age: float) -> tuple[str, str] | None:
    """Returns why a container is failing, and the last line of its termination message."""
    waiting = container.get("state", {}).get("waiting", {})
    if age >= _PATIENCE_SECONDS.get(waiting.get("reason"), float("inf")):
        return f"cannot start container {container['name']}: {waiting.get('message', '')}", ""
    states = (container.get("state", {}), container.get("lastState", {}))
    end = next((state["terminated"] for state in states if "terminated" in state), None)
    if container.get("ready") or container.get("restartCount", 0) < _CRASHES or not end:
        return None
    last_line = end.get("message", "").strip().rpartition("\n")[2][-_MAX_QUOTE:]
    how = f"{end.get('reason', 'Error')}, exit code {end.get('exitCode')}"
    return f"keeps crashing in container {container['name']} ({how})", last_line


def _since(timestamp: str | None, now: datetime) -> float:
    return (now - datetime.fromisoformat(timestamp)).total_seconds() if timestamp else 0
