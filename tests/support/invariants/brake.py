"""While a policy is suspended, no pod is replaced for its limits."""

from dgd_admission.api.names import DGD_KIND, MANAGER, POLICY_KINDS
from dgd_admission.standalone.revision import RevisionRecord
from tests.support.invariants.facts import (
    ViolationError,
    component_of,
    dgd_named,
    is_suspended,
    place_of,
    request_limit,
    workers_of,
)

RULE = "suspend (no pod is replaced because of the policy)"


class Brake:
    def __init__(self, world):
        self._world, self._store = world, world.store
        self._policies_changed = 0

    def on_change(self, change):
        old, new = change.old, change.new
        if change.actor != MANAGER:
            if change.kind in (*POLICY_KINDS, "Namespace"):
                self._policies_changed = change.time
        elif change.kind == DGD_KIND:
            for before, after in zip(workers_of(old), workers_of(new), strict=True):
                self._judge(new, after["name"], [before["podTemplate"]], after["podTemplate"])
        elif (change.kind, change.verb) == ("Deployment", "create"):
            dgd, name = dgd_named(self._store, place_of(new).graph), component_of(new)
            others = self._store.dependents(dgd, "Deployment") if dgd else ()
            had = [
                d["spec"]["template"] for d in others if d is not new and component_of(d) == name
            ]
            readable = all(map(RevisionRecord.of, others))
            self._judge(dgd, name, had if readable else [], new["spec"]["template"])

    def _judge(self, dgd, name, had, new):
        world = self._world
        if not had or request_limit(new) in map(request_limit, had):
            return
        known = max(self._policies_changed, world.edited[dgd["metadata"]["name"]])
        pools = (pool for pool in workers_of(dgd) if pool["name"] == name)
        held = any(is_suspended(world.applying(), dgd, pool) for pool in pools)
        if held and world.now - known > world.longest_lag + 1:
            raise ViolationError(RULE, f"{name} gets the limit {request_limit(new)}")
