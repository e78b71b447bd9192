"""Once the faults stop, each graph runs what was last asked for, and the operator stops writing."""

import copy
import math
from collections import Counter
from datetime import datetime, timedelta

from dgd_admission.api.meta import annotations_of, condition_of
from dgd_admission.api.names import POLICY_KINDS, RECORD_ANNOTATION
from tests.support.fake.dynamo import flag
from tests.support.fake.graphs import IMAGE
from tests.support.fake.nodes import CRASHING, MISSING, gpus_of, is_ready
from tests.support.invariants.asked import UNKNOWN, asked_of, ceiling_of
from tests.support.invariants.facts import (
    Place,
    ViolationError,
    component_of,
    limits_of,
    name_of,
    uid_of,
)
from tests.support.invariants.faults import end_faults, is_foreign
from tests.support.invariants.sizes import wrong_files
from tests.support.invariants.thresholds import wrong_thresholds

RULE = "convergence"
_PATIENCE = 900
_QUIET = 35
_REPORT_PERIOD = timedelta(minutes=1)
_AT_REST = ("Serving", "Applied", "Audited", "Overridden", "NoTarget", "PolicyConflict")


def converge(world, records, check):
    """Ends the faults, and waits. `records` has each Deployment's record before any damage."""
    end_faults(world)
    deadline = world.now + _PATIENCE
    while problem := next(_problems(world), None) or _writes_in(world, _QUIET):
        if world.now > deadline:
            raise ViolationError(RULE, problem)
        _repair(world, records)
        _give_evidence(world.cluster)
        world.cluster.run(5)
        check()


def _writes_in(world, seconds):
    world.cluster.writes()
    since = len(world.store.changes)
    world.cluster.run(seconds)
    writes = Counter(map(str, world.cluster.writes()))
    # Under traffic, each policy reports the figures of Live once a minute.
    writes -= Counter(
        {
            f"patch {change.kind} {change.key.name} status"
            for change in world.store.changes[since:]
            if _is_periodic_report(change)
        }
    )
    return f"the operator still writes: {list(writes)[:3]}" if writes else None


def _is_periodic_report(change):
    if change.kind not in POLICY_KINDS or change.verb != "update":
        return False
    old, new = (dict(each.get("status", {})) for each in (change.old, change.new))
    times = [status.pop("tuning", {}).get("live", {}).get("measuredAt") for status in (old, new)]
    if old != new or not all(times):
        return False
    before, after = map(datetime.fromisoformat, times)
    return after - before >= _REPORT_PERIOD


def _give_evidence(cluster):
    """`Live` sets no threshold until it has seen that load costs something."""
    for pod in filter(is_ready, cluster.all("Pod")):
        if component_of(pod) == "frontend" and (mock := cluster.frontends.of(pod)).kv_share() == 1:
            mock.start_over()


def _repair(world, records):
    """Does what needs a person: fixes a spec that cannot run, and does what a status asks for."""
    cluster = world.cluster
    reports = (*world.policies(), *world.dgds())
    reasons = {condition_of(each, "Ready").get("reason") for each in reports}
    for policy in world.policies():
        in_the_way = "InvalidLimits" in reasons and policy["spec"].get("maximum")
        if in_the_way or policy["spec"].get("suspend"):
            world.tell(f"resume policy {name_of(policy)}{', with no ceiling' * bool(in_the_way)}")
            spec = {"suspend": False} | ({"maximum": None} if in_the_way else {})
            world.write("patch", policy["kind"], name_of(policy), {"spec": spec})
    for dgd in world.dgds():
        graph = copy.deepcopy(world.graphs[name_of(dgd)])
        for pool in graph.pools:
            pool.image = IMAGE if CRASHING in pool.image or MISSING in pool.image else pool.image
            pool.node = None if pool.node == "mistyped" else pool.node
        if any(_needs_restart(each, graph.name) for each in reports):
            graph.restart = int(world.now)
        if graph != world.graphs[graph.name]:
            world.tell(f"apply DGD {graph.name}, fixed")
            world.put_graph(graph)
            continue
        ready = condition_of(dgd, "Ready")
        for each in cluster.all("Deployment"):
            name, record = name_of(each), records.get(uid_of(each))
            if f"Deployment {name} " not in ready.get("message", ""):
                continue
            if (
                ready["reason"] == "UnreadableRecord"
                and annotations_of(each).get(RECORD_ANNOTATION) != record
            ):
                world.tell(f"restore the record of {name}")
                cluster.patch(
                    "Deployment", name, {"metadata": {"annotations": {RECORD_ANNOTATION: record}}}
                )
            elif ready["reason"] == "RolloutHalted":
                world.tell(f"delete Deployment {name} to try again")
                cluster.delete("Deployment", name)


def _needs_restart(obj, graph):
    status = obj.get("status", {})
    reports = status.get("graphs") or [status.get("admission", {})]
    return any((r.get("name"), r.get("reason")) == (graph, "RestartNeeded") for r in reports)


def _problems(world):
    for obj in (*world.policies(), *(world.dgds() if world.cluster.standalone else ())):
        ready = condition_of(obj, "Ready")
        if ready.get("reason") not in _AT_REST:
            yield f"{obj['kind']} {name_of(obj)} is {ready.get('reason')}: {ready.get('message')}"
    for dgd in world.dgds():
        graph = world.graphs[name_of(dgd)]
        pods = [pod for pod in world.cluster.pods(graph.name) if not is_foreign(pod)]
        yield from _wrong_sizes(world, dgd, pods)
        yield from wrong_files(world, dgd, pods)
        yield from wrong_thresholds(world, dgd, pods)
        for pool in graph.pools:
            asked = asked_of(world, dgd, pool.component(graph.model))
            wanted = (pool.image, str(pool.capacity), graph.model, int(pool.gpus))
            for pod in (pod for pod in pods if component_of(pod) == pool.name):
                if (has := _settings(pod)) != wanted:
                    yield f"{name_of(pod)} has {has}, and should have {wanted}"
                if asked is not UNKNOWN:
                    yield from _wrong_limits(pod, asked, ceiling_of(world, dgd))


def _wrong_sizes(world, dgd, pods):
    found = Counter(component_of(pod) if is_ready(pod) else "unready" for pod in pods)
    for component in dgd["spec"]["components"]:
        name, size = component["name"], found.pop(component["name"], 0)
        allowed = world.sizes.allowed(Place(name_of(dgd), component["type"]))
        stated = component.get("replicas")
        if size not in allowed or stated not in (size, None):
            yield f"{name_of(dgd)}'s {name} has {size} pods and states {stated}, not {allowed}"
    if found:
        yield f"{name_of(dgd)} also runs {dict(found)}"


def _wrong_limits(pod, asked, ceiling):
    limits = limits_of(pod)
    if not asked.is_met_by(limits):
        yield f"{name_of(pod)} has the limits {limits}, not {asked.limits}"
    in_force = {"requestLimit": math.inf, "queueLimit": 0} | limits
    for name in ceiling.keys() & in_force.keys():
        if in_force[name] > ceiling[name]:
            yield f"{name_of(pod)} runs with {name} {in_force[name]}, above {ceiling}"


def _settings(pod):
    main = pod["spec"]["containers"][0]
    return main["image"], flag(main, "--max-num-seqs"), flag(main, "--model-name"), gpus_of(pod)
