"""Invariant 1: a pod that has served goes only for a replacement, for room, or on request."""

import math
from collections import defaultdict

from dgd_admission.api.meta import condition_of
from dgd_admission.api.names import DGD_KIND, MANAGER
from tests.support.fake.nodes import gpus_of, is_ready
from tests.support.fake.nvidia import worker_hash
from tests.support.fake.store import deleting
from tests.support.invariants.asked import retaining
from tests.support.invariants.excuses import STRANDED
from tests.support.invariants.facts import (
    Place,
    ViolationError,
    deployment_of,
    dgd_named,
    is_preview,
    name_of,
    place_of,
    shown,
    targeting,
    uid_of,
)

RULE = "1 (a pod that has served stays)"
_SERVED_AFTER = 8
"""Seconds of readiness, after which a pod has surely taken requests."""
_PARTNERS = {"prefill": "decode", "decode": "prefill"}


def _namespace_of(pod):
    env = pod["spec"]["containers"][0].get("env", ())
    return next((each.get("value") for each in env if each["name"] == "DYN_NAMESPACE"), None)


class PodsStay:
    def __init__(self, world):
        self._world, self._store, self._nodes = world, world.store, world.cluster.nodes
        self._first_ready, self._ready_since, self._served = {}, {}, set()
        """These three are keyed by the pod's uid."""
        self._ours = {}
        """By the name of a Deployment, whether its size is the operator's doing."""
        self._doomed = set()
        self._replacements = set()
        """The pods that have taken another's place."""
        self._traded = defaultdict(int)
        """By place, the pods that made room for a replacement which is yet to serve."""
        self._room_changed = -math.inf
        self._found_room = defaultdict(lambda: -math.inf)
        """By place, when a pod was last given a node."""
        self._worked = set()
        """Each place and Dynamo namespace that has had a ready pod since we last took one."""
        self._taken = []
        """The pods that somebody else removed, each with the time."""

    def on_change(self, change):
        old, new = change.old, change.new
        if change.kind == "Deployment" and (old and old["spec"]) != (new and new["spec"]):
            self._ours[change.key.name] = change.actor == MANAGER
            if not new and change.actor != MANAGER:
                self._write_off(change.key.name)
        elif change.kind == DGD_KIND:
            self._on_dgd(change)
        elif change.kind == "Node":
            self._room_changed = change.time
        elif change.kind == "Pod" and deployment_of(old or new):
            self._on_pod(change)

    def _write_off(self, deployment):
        """Marks the pods of a deleted Deployment, which go even if the operator recreates it."""
        for pod in self._store.all("Pod"):
            if deployment_of(pod) == deployment:
                self._doomed.add(uid_of(pod))

    def _on_dgd(self, change):
        if not change.new:
            self._worked = {each for each in self._worked if each[0].graph != change.key.name}
        if change.actor == MANAGER and worker_hash(change.old) != worker_hash(change.new):
            status = change.old.get("status", {})
            unseen = status.get("observedGeneration") != change.old["metadata"]["generation"]
            if unseen or status.get("rollingUpdate", {}).get("phase") == "InProgress":
                raise ViolationError(RULE, f"{change.key.name} changed during NVIDIA's rollout")

    def _on_pod(self, change):
        old, new, uid = change.old, change.new, uid_of(change.old or change.new)
        was, now = (bool(pod) and is_ready(pod) for pod in (old, new))
        if now and not was:
            self._ready_since[uid] = change.time
            self._worked.add((place_of(new), _namespace_of(new)))
            if self._first_ready.setdefault(uid, change.time) == change.time:
                self._repay(new)
        elif was and not now and change.time - self._ready_since[uid] >= _SERVED_AFTER:
            self._served.add(uid)
        if new and "nodeName" in new["spec"] and not (old and "nodeName" in old["spec"]):
            self._found_room[place_of(new)] = change.time
        if not (old and not deleting(old) and (not new or deleting(new))):
            return
        by_size = change.actor in ("deployment-controller", "garbage-collector")
        if not (change.actor == MANAGER or (by_size and self._ours[deployment_of(old)])):
            self._taken += [(old, change.time)] if uid in self._first_ready else []
            return
        self._worked.discard((place_of(old), _namespace_of(old)))
        if uid in self._served and uid not in self._doomed:
            self._verify(old)

    def _is_stranded(self, pod):
        """Whether the pod's Dynamo namespace has no pod of the other role, and will get none."""
        pods = (each for each in self._store.all("Deployment") if each["spec"]["replicas"])
        partner = Place(place_of(pod).graph, _PARTNERS.get(place_of(pod).type))
        coming = {
            _namespace_of(each["spec"]["template"]) for each in pods if place_of(each) == partner
        }
        return not self._has_partner(pod) and _namespace_of(pod) not in coming

    def _has_partner(self, pod):
        """Prefill and decode take no request in a namespace that the other is not in."""
        graph, role = place_of(pod)
        if not (self._world.cluster.standalone and role in _PARTNERS):
            return True
        pods = (each for each in self._store.all("Pod") if not deleting(each))
        ready = (each for each in pods if uid_of(each) in self._first_ready)
        worked = self._worked | {(place_of(each), _namespace_of(each)) for each in ready}
        return (Place(graph, _PARTNERS[role]), _namespace_of(pod)) in worked

    def _repay(self, pod):
        if self._traded[place_of(pod)]:
            self._traded[place_of(pod)] -= 1
            self._replacements.add(uid_of(pod))

    def _verify(self, victim):
        place = place_of(victim)
        left = [
            pod
            for pod in self._store.all("Pod")
            if uid_of(pod) in self._first_ready and not deleting(pod) and place_of(pod) == place
        ]
        left += [pod for pod, _ in self._recent(self._taken) if place_of(pod) == place]
        wanted = min(self._world.sizes.lately(place))
        if len(left) > wanted:
            return
        if len(left) + 1 >= wanted:
            self._traded[place] = 0
        if replacement := next((pod for pod in left if self._replaces(pod, victim)), None):
            self._replacements.add(uid_of(replacement))
        elif len(left) < wanted:
            if problem := self._no_trade(victim, left):
                if self._is_stranded(victim):
                    self._world.excuses.use(STRANDED)
                    return
                has = f"{place} has {len(left)} of {wanted} pods"
                raise ViolationError(RULE, f"{name_of(victim)} went, {has}, and {problem}")
            self._traded[place] += 1

    def _replaces(self, pod, victim):
        other = (
            deployment_of(pod) != deployment_of(victim)
            or pod["spec"]["containers"] != victim["spec"]["containers"]
        )
        later = self._first_ready[uid_of(pod)] > self._first_ready[uid_of(victim)]
        return other and later and uid_of(pod) not in self._replacements

    def _no_trade(self, victim, left):
        """Returns why deleting the pod does not count as making room, or None if it does."""
        place = place_of(victim)
        if self._traded[place]:
            return "the last pod that made room has no replacement yet"
        policies = targeting(self._world.applying(), dgd_named(self._store, place.graph))
        once = self._world.once_enforced[place.graph]
        policies = [each for each in policies if not is_preview(each) or shown(each) in once]
        policies += retaining(self._world, place.graph)
        allowed = any(each["spec"].get("rollout", {}).get("allowDowntime") for each in policies)
        if not (left or allowed or self._is_recent(self._world.edited[place.graph])):
            return "nobody allowed downtime"
        changed = max(self._room_changed, self._found_room[place])
        if not (self._gives_room(victim) or self._is_recent(changed)):
            return "its place is of no use to a pod that waits"
        return None

    def _gives_room(self, victim):
        graph, quota = place_of(victim).graph, self._world.cluster.deployments.quota
        pods = self._store.all("Pod")
        waiting = [pod for pod in pods if "nodeName" not in pod["spec"]]
        for each in self._store.all("Deployment"):
            if condition_of(each, "ReplicaFailure"):
                pod = each["spec"]["template"]
                needs = sum(map(gpus_of, pods)) - gpus_of(victim) + gpus_of(pod)
                waiting += [pod] if quota is None or needs <= quota else []
        return any(
            not self._nodes.obstacle(pod, node, without=victim)
            for pod in waiting
            if place_of(pod).graph == graph
            for node in self._nodes.nodes
        )

    def _recent(self, history):
        return [entry for entry in history if self._is_recent(entry[1])]

    def _is_recent(self, time):
        """Whether a change is too recent for the operator to have seen before it deleted a pod."""
        return self._world.now - time < self._world.longest_lag + 0.6
