"""Invariant 3, and the first half of 4: no restart is needless, hasty or unannounced."""

from dgd_admission.api.meta import annotations_of, condition_of
from dgd_admission.api.names import DGD_KIND, MANAGER
from dgd_admission.graph.template import RESTART_ANNOTATION
from dgd_admission.standalone.revision import RevisionRecord
from tests.support.fake.nodes import is_ready
from tests.support.fake.nvidia import worker_hash
from tests.support.invariants.excuses import LOST_EVENT, RACED, UNHEARD
from tests.support.invariants.facts import (
    ViolationError,
    as_a_pod_sees,
    component_of,
    deployment_of,
    dgd_named,
    limits_of,
    name_of,
    place_of,
    request_limit,
    router_file,
    targeting,
    uid_of,
    workers_of,
)

RULE = "3 (no needless or unannounced restart)"
LOSS_RULE = "4 (protection never goes in silence)"
TOGETHER_SECONDS = 2
"""Changes that are this close belong together."""
_CARRIED_OUT_SECONDS = 60


class Restarts:
    def __init__(self, world):
        self._world, self._store = world, world.store
        self._written = []

    def on_change(self, change):
        if self._world.cluster.standalone:
            if (change.kind, change.verb, change.actor) == ("Deployment", "create", MANAGER):
                self._on_deployment(change.new)
        elif change.kind == DGD_KIND and change.verb == "update":
            self._written += [change] if change.old["spec"] != change.new["spec"] else []

    def check(self):
        # A write of a DGD is checked only now, when its warnings have been recorded.
        written, self._written = self._written, []
        for change in written:
            self._on_dgd(change)
        world = self._world
        if world.now - _CARRIED_OUT_SECONDS > world.slowed_until:
            done = {name_of(dgd) for dgd in world.dgds() if self._at_rest(dgd)}
            world.announced = [entry for entry in world.announced if entry[1].graph not in done]
            for graph in done:
                world.excuses.close(graph, UNHEARD, RACED, LOST_EVENT)

    def _at_rest(self, dgd):
        """Whether every announced restart has happened, so that none excuses a later restart."""
        world = self._world
        policies = targeting(world.applying(), dgd)
        reports = [dgd] if world.cluster.standalone else policies
        return (
            world.now - world.edited[name_of(dgd)] > _CARRIED_OUT_SECONDS
            and reports
            and all(condition_of(each, "Ready").get("status") == "True" for each in reports)
        )

    def _on_deployment(self, new):
        place, template = place_of(new), new["spec"]["template"]
        serving = {deployment_of(pod) for pod in self._store.all("Pod") if is_ready(pod)}
        others = [
            each
            for each in self._store.dependents(
                dgd_named(self._store, place.graph) or new, "Deployment"
            )
            if place_of(each) == place and uid_of(each) != uid_of(new)
        ]
        running = [each for each in others if name_of(each) in serving and each["spec"]["replicas"]]
        # Pods that have no readable record are never replaced, and the DGD's status reports that.
        if not any(map(RevisionRecord.of, running)) or self._world.sizes.allowed(place) == {0}:
            return
        spec = _asked_for(template)
        for old in running:
            comparable = component_of(old) == component_of(new) and RevisionRecord.of(old)
            if comparable and _asked_for(old["spec"]["template"]) == spec:
                raise ViolationError(RULE, f"{name_of(new)} has the pods of {name_of(old)}")
        names = {component_of(each) for each in (*others, new)}
        self._require_announced(place.graph, names, self._world.now, name_of(new))
        had = all(request_limit(each["spec"]["template"]) for each in others)
        if had and not request_limit(template):
            self._require_loss_announced(place.graph, names)

    def _on_dgd(self, change):
        graph, by_type = change.key.name, {each["type"]: each for each in workers_of(change.old)}
        frontends = [dgd["spec"]["components"][0] for dgd in (change.old, change.new)]
        if change.actor == MANAGER and frontends[0] != frontends[1]:
            self._require_announced(graph, {"frontend"}, change.time, f"{graph}'s new spec")
        if worker_hash(change.old) == worker_hash(change.new):
            return
        only_limits = _but_limits(change.old) == _but_limits(change.new)
        for new in workers_of(change.new):
            old = by_type[new["type"]]
            names = {old["name"], new["name"]}
            before, after = (limits_of(each["podTemplate"]) for each in (old, new))
            if "requestLimit" in before.keys() - after.keys():
                self._require_loss_announced(graph, names)
            if change.actor == MANAGER:
                self._require_announced(graph, names, change.time, f"{graph}'s new spec")
            elif only_limits and before != after and not self._heard(graph, names):
                raise ViolationError(RULE, f"a write that changed no worker restarted {graph}'s")

    def _require_announced(self, graph, names, time, what):
        if not (heard := self._heard(graph, names)):
            causes = (UNHEARD, RACED, *([LOST_EVENT] if names == {"frontend"} else []))
            if self._world.excuses.covers(graph, *causes):
                return
            raise ViolationError(RULE, f"{what} restarts {', '.join(sorted(names))} unannounced")
        hasty = time - min(heard) < TOGETHER_SECONDS
        if hasty and not self._world.excuses.covers(graph, UNHEARD, RACED):
            raise ViolationError(RULE, f"{what} came before a second change had time to")

    def _require_loss_announced(self, graph, names):
        heard = self._heard(graph, names, losses_only=True)
        if not (heard or self._world.excuses.covers(graph, UNHEARD, RACED)):
            raise ViolationError(
                LOSS_RULE, f"{', '.join(sorted(names))} of {graph} lost its limits"
            )

    def _heard(self, graph, names, losses_only=False):
        """Returns the times at which a restart of these components was announced.

        A component's old name counts too, because a warning may not reflect a recent rename.
        """
        names = {name.removesuffix("-b") for name in names}
        return [
            time
            for time, each in self._world.announced
            if each.graph == graph and each.component.removesuffix("-b") in names
            if each.loses_limits or not losses_only
        ]


def _asked_for(template):
    restart = annotations_of(template).get(RESTART_ANNOTATION)
    return as_a_pod_sees(template["spec"]), restart, router_file(template)


def _but_limits(dgd):
    def written(worker):
        pod = worker["podTemplate"]["spec"]
        containers = [each | {"env": None} for each in pod["containers"]]
        return worker["name"], pod | {"containers": containers}

    return [written(worker) for worker in workers_of(dgd)]
