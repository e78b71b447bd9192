"""The router's policy file: a measurement is announced, and `suspend` and `Audit` block it."""

from dgd_admission.admission.sizes import policy_file, sizes_of
from dgd_admission.api.meta import annotations_of
from dgd_admission.api.names import DGD_KIND, MANAGER, POLICY_KINDS, PREFILL_RATE_ANNOTATION
from dgd_admission.standalone.revision import RevisionRecord
from tests.support.invariants.announcements import announcements_in
from tests.support.invariants.asked import (
    UNKNOWN,
    has_enforced_objective,
    objective_of,
    tuning_policy,
)
from tests.support.invariants.excuses import LOST_EVENT, LOST_RECORD
from tests.support.invariants.facts import (
    ViolationError,
    dgd_named,
    is_preview,
    name_of,
    place_of,
    router_file,
    targeting,
    uid_of,
)

RULE = "by size (a file changes only for its policy, and restarts only frontends)"
RATES = (3000, 5000, 5500, 9000)
_FURTHEST = 1.5 * 1.25
"""A stored rate may be a third off, and a file's rate a little off that."""
_EVENT_SECONDS = 0.5


class Sizes:
    def __init__(self, world):
        self._world, self._store = world, world.store
        self._policies_changed = 0

    def on_change(self, change):
        old, new = change.old, change.new
        if change.actor != MANAGER:
            if change.kind in (*POLICY_KINDS, "Namespace"):
                self._policies_changed = change.time
        elif change.kind == "Event" and new and new["reason"] == "PrefillRateMeasured":
            self._on_event(new["involvedObject"]["name"], new["message"])
        elif change.kind == DGD_KIND:
            if _rate(new) and _rate(new) != _rate(old):
                self._on_measurement(new)
            before, after = (dgd["spec"]["components"][0]["podTemplate"] for dgd in (old, new))
            self._verify(new, [before], after)
        elif (change.kind, change.verb) == ("Deployment", "create"):
            dgd = dgd_named(self._store, place_of(new).graph)
            others = self._store.dependents(dgd, "Deployment") if dgd else ()
            had = [d["spec"]["template"] for d in others if place_of(d) == place_of(new)]
            had = [template for template in had if template is not new["spec"]["template"]]
            if all(map(RevisionRecord.of, others)):
                self._verify(dgd, had, new["spec"]["template"])

    def _on_event(self, graph, message):
        world = self._world
        world.tell(f"  event: {message}")
        for each in announcements_in(message, graph):
            if each.component != "frontend":
                raise ViolationError(RULE, f"a measurement restarts {each.component}")
            world.announced.append((world.now, each))

    def _on_measurement(self, dgd):
        world, graph = self._world, name_of(dgd)
        self._require_allowed(dgd, "a rate is stored")
        world.edited[graph] = world.now

        def excuse_lost_event():
            if world.slowed_until > world.now:
                world.excuses.open(LOST_EVENT, graph)

        world.clock.later(_EVENT_SECONDS, excuse_lost_event)

    def _verify(self, dgd, had, new):
        if had and router_file(new) not in map(router_file, had):
            self._require_allowed(dgd, "the frontend gets another file")

    def _require_allowed(self, dgd, what):
        world = self._world
        spec = tuning_policy(world, dgd).get("spec", {})
        if spec.get("mode") == "Audit" and has_enforced_objective(world, dgd):
            return  # Only the past tells which of the two is in force.
        if world.now - self._policies_changed <= world.longest_lag + 1:
            return
        if world.now - world.edited[name_of(dgd)] > world.longest_lag + 1 and (
            spec.get("suspend") or spec.get("mode") == "Audit"
        ):
            raise ViolationError(RULE, f"{what} in {name_of(dgd)} under {spec}")


def wrong_files(world, dgd, pods):
    allowed, graph = _files_allowed(world, dgd), name_of(dgd)
    for pod in pods:
        if not (allowed and place_of(pod).type == "frontend"):
            continue
        if (file := _file_at_start(world, pod)) not in allowed:
            # Without its record a frontend counts as one of an earlier release.
            waits = not file and not objective_of(world, dgd).get("bySize")
            if not (waits and world.excuses.covers(graph, LOST_RECORD)):
                yield f"{name_of(pod)} has the router's file {file}"


def _file_at_start(world, pod):
    """A frontend reads its file once, so a later edit of the pod's annotation changes nothing."""
    versions = (each.new for each in world.store.changes if each.kind == "Pod" and each.new)
    return router_file(next(each for each in versions if uid_of(each) == uid_of(pod)))


def _files_allowed(world, dgd):
    """Returns the files that a settled frontend may have, or None if any file is allowed."""
    tuning = objective_of(world, dgd)
    if tuning is UNKNOWN or (not tuning and any(map(is_preview, targeting(world.applying(), dgd)))):
        return None
    if not tuning or "ttft" not in tuning or tuning.get("bySize") is False:
        return {None}
    ttft, rate = float(tuning["ttft"].removesuffix("s")), world.cluster.frontends.prefill_rate
    rates = [each for each in RATES if not rate or 1 / _FURTHEST < each / rate < _FURTHEST]
    files = {policy_file(sizes_of(ttft, each), by_header=False) for each in rates}
    return files | (set() if rate else {None})


def _rate(dgd):
    return annotations_of(dgd).get(PREFILL_RATE_ANNOTATION)
