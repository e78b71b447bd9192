"""A model of the scheduler, the kubelets and evictions."""

from collections import Counter
from dataclasses import dataclass
from ipaddress import IPv4Address

from dgd_admission.api.meta import Key, condition_of, key_of
from dgd_admission.clients.kube.errors import ApiError
from tests.support.fake import dynamo
from tests.support.fake.store import deleting, labels_of

SCHEDULER, KUBELET = "scheduler", "kubelet"
GPU = "nvidia.com/gpu"
CRASHING, MISSING = "crashing", "missing"
"""A pod whose image name contains one of these words never becomes ready."""
_DELAY = 0.05


@dataclass
class Node:
    gpus: int
    cordoned: bool = False
    skew: float = 0
    """The seconds by which the node's clock is ahead."""


class Nodes:
    def __init__(self, store, gpus):
        """`gpus` maps each node's name to its number of GPUs."""
        self._store, self._clock = store, store.clock
        self.nodes = {name: Node(count) for name, count in gpus.items()}
        self.start_seconds, self.drain_seconds = 3, 4
        self.registration = dynamo.registration
        self._due = False
        store.listeners.append(self._on_change)
        for name in self.nodes:
            store.create(KUBELET, self._object(name))

    def change(self, name, **fields):
        """Sets fields of a `Node`."""
        vars(self.nodes[name]).update(fields)
        self._store.update(KUBELET, self._object(name))
        self._store.set_status(KUBELET, self._object(name), self._object(name)["status"])
        self._reschedule()

    def flap(self, pods, seconds):
        """Makes the ready pods among `pods` unready for that many seconds."""
        for pod in filter(is_ready, filter(None, map(self._current, pods))):
            self._set_ready(pod, False)
            self._clock.later(seconds, self._recover, pod)

    def evict(self, actor, pod):
        """Evicts a pod, or raises a 429 if a disruption budget forbids the eviction."""
        for budget in self._store.all("PodDisruptionBudget") if is_ready(pod) else ():
            if _covers(budget, pod) and self._disruptions_allowed(budget) <= 0:
                raise ApiError(429, "it would violate the pod's disruption budget")
        self._store.delete_gracefully(actor, pod)

    def _disruptions_allowed(self, budget):
        spec, store = budget["spec"], self._store
        pods = [pod for pod in store.all("Pod") if _covers(budget, pod)]
        if "minAvailable" in spec:
            return sum(map(is_ready, pods)) - spec["minAvailable"]
        owners = (owner for pod in pods for owner in pod["metadata"].get("ownerReferences", ()))
        names = {owner["name"].rpartition("-")[0] for owner in owners}
        found = (store.get("Deployment", Key(key_of(budget).namespace, name)) for name in names)
        expected = sum(deployment["spec"]["replicas"] for deployment in found if deployment)
        return sum(map(is_ready, pods)) - (expected - spec["maxUnavailable"])

    def _object(self, name):
        node = self.nodes[name]
        metadata = {"name": name, "labels": {"kubernetes.io/hostname": name}}
        ready = {"type": "Ready", "status": "True"}
        status = {"allocatable": {GPU: str(node.gpus)}, "conditions": [ready]}
        taint = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}
        spec = {"unschedulable": True, "taints": [taint]} if node.cordoned else {}
        head = {"apiVersion": "v1", "kind": "Node"}
        return head | {"metadata": metadata, "spec": spec, "status": status}

    def _on_change(self, change):
        if change.kind != "Pod":
            return
        if not (change.old and change.new):
            self._reschedule()
        elif deleting(change.new) and not deleting(change.old):
            seconds = self.drain_seconds if is_ready(change.old) else 1
            self._clock.later(seconds, self._remove, change.new)

    def _reschedule(self):
        if not self._due:
            self._due = True
            self._clock.later(_DELAY, self._schedule)

    def _schedule(self):
        self._due = False
        for pod in self._store.all("Pod"):
            if "nodeName" not in pod["spec"]:
                obstacles = {name: self.obstacle(pod, name) for name in self.nodes}
                if free := [name for name, obstacle in obstacles.items() if not obstacle]:
                    self._bind(pod, min(free, key=lambda name: self._cost(pod, name)))
                else:
                    self._refuse(pod, Counter(obstacles.values()))

    def obstacle(self, pod, name, without=None):
        """Returns why the pod does not fit the node, or "" if the pod fits.

        The GPUs of the pod `without` count as free.
        """
        node, selector = self.nodes[name], pod["spec"].get("nodeSelector") or {}
        if node.cordoned:
            return "node(s) were unschedulable"
        if not selector.items() <= {("kubernetes.io/hostname", name)}:
            return "node(s) didn't match Pod's node affinity/selector"
        used = sum(
            gpus_of(p) for p in self._on(name) if not without or key_of(p) != key_of(without)
        )
        return f"Insufficient {GPU}" if gpus_of(pod) > max(node.gpus - used, 0) else ""

    def _on(self, name):
        return [pod for pod in self._store.all("Pod") if pod["spec"].get("nodeName") == name]

    def _cost(self, pod, name):
        return bool(self.nodes[name].gpus) and not gpus_of(pod), len(self._on(name))

    def _refuse(self, pod, obstacles):
        causes = ", ".join(sorted(f"{count} {text}" for text, count in obstacles.items()))
        nodes = f"0/{len(self.nodes)} nodes are available"
        since = condition_of(pod, "PodScheduled").get("lastTransitionTime")
        condition = _condition("PodScheduled", False, since or self._clock.timestamp()) | {
            "reason": "Unschedulable",
            "message": f"{nodes}: {causes}. no new claims to deallocate, preemption: {nodes}.",
        }
        self._store.set_status(SCHEDULER, pod, {"phase": "Pending", "conditions": [condition]})

    def _bind(self, pod, name):
        pod = self._store.update(SCHEDULER, pod | {"spec": pod["spec"] | {"nodeName": name}})
        self._set_ready(pod, False, state={"waiting": {"reason": "ContainerCreating"}})
        self._clock.later(self.start_seconds, self._start, pod)

    def _start(self, pod):
        if not (pod := self._current(pod)) or deleting(pod):
            return
        image = pod["spec"]["containers"][0].get("image", "")
        if MISSING in image:
            waiting = {"reason": "ImagePullBackOff", "message": f"cannot pull {image}"}
            self._set_ready(pod, False, state={"waiting": waiting})
        elif CRASHING in image:
            ended = {"terminated": {"reason": "Error", "exitCode": 1, "message": "out of memory"}}
            waiting = {"waiting": {"reason": "CrashLoopBackOff"}}
            self._set_ready(pod, False, state=waiting, lastState=ended, restartCount=2)
        else:
            if registration := self.registration(pod):
                self._store.create(KUBELET, registration)
            self._set_ready(pod, True)

    def _recover(self, pod):
        if (pod := self._current(pod)) and not deleting(pod):
            self._set_ready(pod, True)

    def _remove(self, pod):
        if pod := self._current(pod):
            self._store.delete(KUBELET, pod)

    def _current(self, pod):
        return self._store.get("Pod", key_of(pod))

    def _set_ready(self, pod, ready, **container):
        uid, scheduled = pod["metadata"]["uid"], condition_of(pod, "PodScheduled")
        if scheduled.get("status") != "True":
            scheduled = _condition("PodScheduled", True, self._clock.timestamp())
        local = self._clock.timestamp(self.nodes[pod["spec"]["nodeName"]].skew)
        was, now = condition_of(pod, "Ready"), _condition("Ready", ready, local)
        state = {"ready": ready, "restartCount": 0, "state": {"running": {}}, **container}
        status = {
            "phase": "Running",
            "startTime": pod.get("status", {}).get("startTime", local),
            "podIP": str(IPv4Address("127.1.0.0") + int(uid.removeprefix("uid-"))),
            "conditions": [scheduled, was if was.get("status") == now["status"] else now],
            "containerStatuses": [
                {"name": each["name"], "containerID": f"fake://{uid}/{each['name']}", **state}
                for each in pod["spec"]["containers"]
            ],
        }
        self._store.set_status(KUBELET, pod, status)


def is_ready(pod):
    return condition_of(pod, "Ready").get("status") == "True" and not deleting(pod)


def gpus_of(pod):
    limits = ((c.get("resources") or {}).get("limits") or {} for c in pod["spec"]["containers"])
    return sum(int(each.get(GPU, 0)) for each in limits)


def _covers(budget, pod):
    near = key_of(budget).namespace == key_of(pod).namespace
    return near and budget["spec"]["selector"]["matchLabels"].items() <= labels_of(pod).items()


def _condition(type_, is_true, since):
    return {"type": type_, "status": str(is_true), "lastTransitionTime": since}
