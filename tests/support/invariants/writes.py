"""Records which graphs are affected by writes other than the operator's, for the checkers."""

import math
from collections import defaultdict

from dgd_admission.api.names import DGD_KIND, MANAGER, POLICY_KINDS
from tests.support.fake.store import owners
from tests.support.invariants.excuses import RACED, UNHEARD
from tests.support.invariants.facts import is_preview, name_of, place_of, shown, targeting, uid_of

_CREATING_SECONDS = 0.05
"""The longest that a reconcile takes to store a graph's first objects on the fake API server."""


class Writes:
    def __init__(self, world):
        self._world = world
        self._policies = defaultdict(set)
        """By graph, the uid and generation of each policy that targets the graph."""
        self._unwatched = defaultdict(lambda: -math.inf)
        """By graph, its last write that a webhook learns of only through its watch."""
        self._written = defaultdict(lambda: -math.inf)
        self._handed = defaultdict(lambda: -math.inf)
        """By graph, the time of its last write, and when a Deployment was orphaned or was the
        first of its component."""

    def on_change(self, change):
        if (change.actor, change.verb, change.kind) == (MANAGER, "create", "Deployment"):
            self._on_deployment(change)
        elif (change.verb, change.kind) == ("update", "Deployment") and _is_orphaned(change):
            self._changed_hands(change)
        if change.actor == MANAGER or change.kind not in (DGD_KIND, "Namespace", *POLICY_KINDS):
            return
        world = self._world
        for dgd in world.dgds():
            graph, policies = name_of(dgd), targeting(world.applying(), dgd)
            world.once_enforced[graph] |= {shown(p) for p in policies if not is_preview(p)}
            now = {(uid_of(p), p["metadata"]["generation"]) for p in policies}
            before, self._policies[graph] = self._policies[graph], now
            retained = (
                change.kind in POLICY_KINDS and change.old and change.old["spec"].get("suspend")
            )
            own = change.kind == DGD_KIND and change.key.name == graph and _is_edit(change)
            if (
                before != now
                or own
                or (retained and shown(change.old) in world.once_enforced[graph])
            ):
                self._concerns(graph, change)

    def _on_deployment(self, change):
        place = place_of(change.new)
        others = (each for each in self._world.store.all("Deployment") if place_of(each) == place)
        if all(uid_of(each) == uid_of(change.new) for each in others):
            self._changed_hands(change)

    def _changed_hands(self, change):
        graph = place_of(change.new).graph
        self._handed[graph] = change.time
        self._excuse_if_crossed(graph)

    def _excuse_if_crossed(self, graph):
        """A webhook cannot warn of restarting pods that become the graph's while it answers."""
        lag = self._world.cluster.replicas[-1].session.watch_lag
        if abs(self._written[graph] - self._handed[graph]) < lag + _CREATING_SECONDS:
            self._world.excuses.open(RACED, graph)

    def _concerns(self, graph, change):
        world = self._world
        has_pods = any(place_of(each).graph == graph for each in world.store.all("Deployment"))
        if has_pods or not (change.kind == DGD_KIND and change.verb == "create"):
            self._written[graph] = change.time
            self._excuse_if_crossed(graph)
        if not (alive := [replica for replica in world.cluster.replicas if replica.alive]):
            world.excuses.open(UNHEARD, graph)
        elif (
            change.kind != DGD_KIND
            and change.time - self._unwatched[graph] < alive[-1].session.watch_lag
        ):
            world.excuses.open(RACED, graph)
        if change.kind not in POLICY_KINDS:
            self._unwatched[graph] = change.time


def _is_orphaned(change):
    return owners(change.old) and not owners(change.new)


def _is_edit(change):
    old, new = change.old, change.new
    return not (old and new) or old["metadata"]["generation"] != new["metadata"]["generation"]
