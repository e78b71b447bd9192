"""Invariants 4 and 9 for `Live`: an objective gets thresholds, and they never go in silence."""

import math

from dgd_admission.api.meta import annotations_of
from dgd_admission.api.names import MANAGER, THRESHOLDS_ANNOTATION
from tests.support.fake.nodes import is_ready
from tests.support.fake.store import deleting
from tests.support.invariants.announcements import LIVE
from tests.support.invariants.asked import UNKNOWN, objective_of
from tests.support.invariants.excuses import RACED, UNHEARD
from tests.support.invariants.facts import ViolationError, dgd_named, name_of, place_of, uid_of
from tests.support.invariants.faults import is_foreign
from tests.support.invariants.restarts import LOSS_RULE

_PATIENCE = 15


class Thresholds:
    def __init__(self, world):
        self._world = world
        self._given_back = []
        self._posts = {}
        """By a pod's uid, its number of posts at the last check, and when that number changed."""

    def on_change(self, change):
        old, new = change.old, change.new
        if change.kind == "Pod" and change.actor == MANAGER and old and new:
            had, has = (THRESHOLDS_ANNOTATION in annotations_of(pod) for pod in (old, new))
            self._given_back += [new] if had and not has else []

    def check(self):
        # The pods are checked only now, when the warnings of the write have been recorded.
        pods, self._given_back, world = self._given_back, [], self._world
        for pod in pods:
            graph = place_of(pod).graph
            heard = any(each[:2] == (graph, LIVE) for _, each in world.announced)
            if not (
                heard or self._is_of_another_dgd(pod) or world.excuses.covers(graph, UNHEARD, RACED)
            ):
                raise ViolationError(LOSS_RULE, f"{name_of(pod)} lost its thresholds")
        for dgd in world.dgds():
            self._require_posts(dgd)

    def _is_of_another_dgd(self, pod):
        """A DGD that is deleted takes its protection along."""
        dgd = dgd_named(self._world.store, place_of(pod).graph)
        return (
            not dgd or dgd["metadata"]["creationTimestamp"] >= pod["metadata"]["creationTimestamp"]
        )

    def _require_posts(self, dgd):
        """A frontend that has had thresholds goes on getting them while an objective is stated."""
        world, graph = self._world, name_of(dgd)
        objective = objective_of(world, dgd)
        for pod in world.cluster.pods(graph, "frontend", ready=True):
            if THRESHOLDS_ANNOTATION not in annotations_of(pod) or deleting(pod) or is_foreign(pod):
                continue
            posts, (before, since) = (
                _posts(world, pod),
                self._posts.get(uid_of(pod), (-1, math.inf)),
            )
            if posts != before or objective is UNKNOWN or not objective:
                self._posts[uid_of(pod)] = posts, world.now
            elif world.now - max(since, world.edited[graph], world.slowed_until) > _PATIENCE:
                raise ViolationError(
                    LOSS_RULE, f"{name_of(pod)} gets no thresholds for {objective}"
                )


def _posts(world, pod):
    return len(world.cluster.frontends.of(pod).posts)


def wrong_thresholds(world, dgd, pods):
    """Yields a message for each frontend of a settled graph that has the wrong thresholds.

    The mock frontends show no backlog, so only `itl` leads to a threshold that can refuse.
    """
    objective = objective_of(world, dgd)
    for pod in pods if objective is not UNKNOWN else ():
        if place_of(pod).type == "frontend" and is_ready(pod):
            mock = world.cluster.frontends.of(pod)
            ours, binds = THRESHOLDS_ANNOTATION in annotations_of(pod), (mock.kv_share() or 1) < 1
            if (ours, binds) != (bool(objective), "itl" in objective):
                yield f"{name_of(pod)} has the thresholds {mock.thresholds} under {objective}"
