"""While a policy is suspended, no pod is replaced for its limits, whatever it targets by now."""

from dgd_admission.api.meta import annotations_of
from dgd_admission.api.names import (
    DGD_KIND,
    MANAGER,
    POLICY_KINDS,
    TUNED_ANNOTATION,
    TUNED_FOR_ANNOTATION,
)
from dgd_admission.standalone.revision import RevisionRecord
from tests.support.fake.dynamo import flag
from tests.support.invariants.announcements import Announcement
from tests.support.invariants.asked import UNKNOWN, asked_of, tuning_policy
from tests.support.invariants.facts import (
    ViolationError,
    component_of,
    dgd_named,
    limits_of,
    name_of,
    place_of,
    same_but_for_ceilings,
    targeting,
    uid_of,
    workers_of,
)

RULE = "suspend (no pod is replaced because of the policy)"
_NOTED_SECONDS = 10


class Suspension:
    def __init__(self, world):
        self._world, self._store = world, world.store
        self._policies_changed = 0
        self._sources = {}
        """By a DGD's uid and a pool: the policy whose limits the pool was last seen to run, those
        limits, and the policies that it took precedence over then."""

    def on_change(self, change):
        old, new = change.old, change.new
        if change.actor != MANAGER:
            if change.kind in (*POLICY_KINDS, "Namespace"):
                self._policies_changed = change.time
        elif change.kind == DGD_KIND:
            if _is_tuner_step(old, new):
                self._on_tuner_step(new)
            for before, after in zip(workers_of(old), workers_of(new), strict=True):
                self._verify(new, after["name"], [before["podTemplate"]], after["podTemplate"])
        elif (change.kind, change.verb) == ("Deployment", "create"):
            dgd, name = dgd_named(self._store, place_of(new).graph), component_of(new)
            others = self._store.dependents(dgd, "Deployment") if dgd else ()
            had = [
                d["spec"]["template"] for d in others if d is not new and component_of(d) == name
            ]
            readable = all(map(RevisionRecord.of, others))
            self._verify(dgd, name, had if readable else [], new["spec"]["template"])

    def check(self):
        """Records which policy governs each pool that has settled."""
        world = self._world
        for dgd in world.dgds():
            if world.now - max(world.edited[name_of(dgd)], world.slowed_until) < _NOTED_SECONDS:
                continue
            for pool in workers_of(dgd):
                asked, place = asked_of(world, dgd, pool), (uid_of(dgd), pool["name"])
                has = [limits_of(pod) for pod in world.cluster.pods(name_of(dgd), pool["name"])]
                if asked is not UNKNOWN and has and all(map(asked.is_met_by, has)):
                    beaten = _rivals(world, dgd)
                    self._sources[place] = asked.limits and (uid_of(asked.policy), has[0], beaten)

    def _on_tuner_step(self, dgd):
        world, graph = self._world, name_of(dgd)
        spec = tuning_policy(world, dgd, previews=False).get("spec", {})
        allowed = spec.get("tuning", {}).get("mode") == "Apply" and not spec.get("suspend")
        if not allowed and self._is_known(dgd):
            raise ViolationError(RULE, f"the tuner changes {graph} under {spec}")
        world.tell(f"  the tuner sets {_tuned(dgd)} in {graph}")
        world.edited[graph] = world.now
        for pool in workers_of(dgd):
            world.announced.append((world.now, Announcement(graph, pool["name"], False, "")))

    def _verify(self, dgd, name, had, new):
        limits = limits_of(new)
        if not had or any(same_but_for_ceilings(limits, limits_of(each)) for each in had):
            return
        if any(_follows_capacity(each, new) for each in had):
            return
        if self._is_known(dgd) and self._is_suspended(dgd, name, had):
            raise ViolationError(RULE, f"{name} gets the limits {limits}")

    def _is_known(self, dgd):
        known = max(self._policies_changed, self._world.edited[name_of(dgd)])
        return self._world.now - known > self._world.longest_lag + 1

    def _is_suspended(self, dgd, name, had):
        """Whether the policy that sets a pool's limits, or that last set them, is suspended."""
        world = self._world
        suspended = {uid_of(each) for each in world.policies() if each["spec"].get("suspend")}
        source, limits, beaten = self._sources.get((uid_of(dgd), name)) or (None, None, set())
        asked = [asked_of(world, dgd, p) for p in workers_of(dgd) if p["name"] == name]
        sources = [each.policy for each in asked if each is not UNKNOWN and each.policy]
        if any(uid_of(each) in suspended for each in sources):
            return True
        unrivalled = all(uid == source for uid, _ in _rivals(world, dgd) - beaten)
        return source in suspended and unrivalled and all(limits_of(each) == limits for each in had)


def _follows_capacity(old, new):
    """Whether limits that are derived from the engine's capacity only follow an edit of it."""
    had, has = limits_of(old), limits_of(new)
    before, after = (int(flag(t["spec"]["containers"][0], "--max-num-seqs")) for t in (old, new))
    return (
        had.keys() == has.keys()
        and all(value in (had[name], had[name] * after / before) for name, value in has.items())
        and (had.get("requestLimit"), has.get("requestLimit")) == (before, after)
    )


def _rivals(world, dgd):
    """The uid and generation of each policy that could take a pool over from a suspended policy."""
    return {
        (uid_of(policy), policy["metadata"]["generation"])
        for policy in targeting(world.policies(), dgd)
        if policy["kind"] == POLICY_KINDS[0]
    }


def _is_tuner_step(old, new):
    """A step can arrive at the very limits that had lapsed, and then only their basis changes."""
    before, after = (annotations_of(dgd).get(TUNED_FOR_ANNOTATION) for dgd in (old, new))
    return _tuned(new) and (_tuned(new) != _tuned(old) or before not in (None, after))


def _tuned(dgd):
    return annotations_of(dgd).get(TUNED_ANNOTATION)
