"""Invariant 5, and the second half of 4: every object gets a status, whose `Ready` is right."""

from dgd_admission.api.meta import condition_of
from dgd_admission.api.names import DGD_KIND, MANAGER, POLICY_KINDS
from tests.support.invariants.asked import UNKNOWN, asked_of
from tests.support.invariants.facts import (
    Place,
    ViolationError,
    component_of,
    limits_of,
    name_of,
    uid_of,
    workers_of,
)
from tests.support.invariants.restarts import LOSS_RULE

RULE = "5 (every reconcile ends in a status)"
_PATIENCE = 10


class Statuses:
    def __init__(self, world):
        self._world = world
        self._since = {}
        """By uid, when the object got its generation."""

    def on_change(self, change):
        old, new, world = change.old, change.new, self._world
        if change.kind not in (DGD_KIND, *POLICY_KINDS) or not new:
            return
        if not old or old["metadata"]["generation"] != new["metadata"]["generation"]:
            self._since[uid_of(new)] = change.time
        elif change.actor == MANAGER and not _is_ready(old) and change.time > world.excused_until:
            self._require_true(new, known_for=world.longest_lag + 1)

    def check(self):
        world = self._world
        for crash in world.cluster.crashes:
            raise ViolationError(RULE, f"the operator crashed: {_cause(crash)!r}") from _cause(
                crash
            )
        if world.now < world.excused_until + _PATIENCE:
            return
        for obj in (*world.policies(), *(world.dgds() if world.cluster.standalone else ())):
            late = world.now - self._since[uid_of(obj)] > _PATIENCE + world.longest_lag
            if late and not _is_current(obj):
                raise ViolationError(RULE, f"{obj['kind']} {name_of(obj)} has no current status")
            self._require_true(obj, known_for=_PATIENCE + world.longest_lag)

    def _require_true(self, obj, known_for):
        if not _is_ready(obj):
            return
        world = self._world
        for dgd in world.dgds():
            for worker in (
                workers_of(dgd) if world.now - world.edited[name_of(dgd)] > known_for else ()
            ):
                if (asked := asked_of(world, dgd, worker)) is UNKNOWN or not asked.limits:
                    continue
                concerned = uid_of(obj) in (uid_of(dgd), uid_of(asked.policy))
                if concerned and not self._written(dgd, worker, asked):
                    pool = f"{name_of(dgd)}'s {worker['name']}"
                    what = f"{obj['kind']} {name_of(obj)} is Ready"
                    raise ViolationError(LOSS_RULE, f"{what}, and {pool} lacks {asked.limits}")

    def _written(self, dgd, worker, asked):
        if not self._world.cluster.standalone:
            return asked.is_met_by(limits_of(worker["podTemplate"]))
        return 0 in self._world.sizes.allowed(Place(name_of(dgd), worker["type"])) or any(
            component_of(each) == worker["name"]
            and asked.is_met_by(limits_of(each["spec"]["template"]))
            for each in self._world.store.dependents(dgd, "Deployment")
        )


def _is_current(obj):
    return obj.get("status", {}).get("observedGeneration") == obj["metadata"]["generation"]


def _is_ready(obj):
    return _is_current(obj) and condition_of(obj, "Ready").get("status") == "True"


def _cause(crash):
    if isinstance(crash, dict):
        return crash.get("exception") or RuntimeError(crash["message"])
    return crash.exc_info[1] if crash.exc_info else RuntimeError(crash.getMessage())
