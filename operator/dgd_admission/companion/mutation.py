"""What the mutating webhook makes of a write of a DGD.

Any change to a worker restarts every pool, so an update gets the values that the stored DGD has,
whatever the policy asks for by now. The policy is consulted only when the DGD is created, when the
engines' own settings change, and when the reconciler asks for that by `REVISION_ANNOTATION`.
"""

from collections.abc import Callable, Mapping

from dgd_admission.admission.choose import Ranked
from dgd_admission.admission.enforced import enforced_after
from dgd_admission.admission.live import effective_routers, formerly_routable
from dgd_admission.admission.neighbours import (
    NO_NEIGHBOURS,
    VisibleNeighbours,
    with_current_routers,
)
from dgd_admission.admission.plan import Plan, make_plan
from dgd_admission.api.meta import annotations_of
from dgd_admission.api.names import (
    ENFORCED_ANNOTATION,
    INJECTED_ANNOTATION,
    MANAGER,
    REVISION_ANNOTATION,
    Json,
)
from dgd_admission.api.policy import Policy
from dgd_admission.companion.buckets import buckets_in, with_buckets, without_buckets
from dgd_admission.companion.by_size import refitted, with_sizes
from dgd_admission.companion.decide import decide_injection
from dgd_admission.companion.drift import may_drift, workers_digest
from dgd_admission.companion.frontends import (
    edited_frontends,
    renewed,
    rerouted,
    routers_in,
    without_routers,
)
from dgd_admission.companion.ownership import claimed
from dgd_admission.companion.wanted import (
    component_of,
    current_limits,
    revision_of,
    split,
    with_frontends_of,
)
from dgd_admission.engines.dynamo import KV
from dgd_admission.graph.model import ConfigMaps, Graph
from dgd_admission.graph.read import read_graph
from dgd_admission.injection.annotations import annotated, lost_annotations
from dgd_admission.injection.edit import strip, write
from dgd_admission.injection.record import (
    Injected,
    dump_record,
    files_of,
    items_of,
    only,
    read_record,
    with_files,
)
from dgd_admission.injection.wanted import live_frontends, wanted_record


def mutated(
    old: Json | None,
    new: Json,
    policies: Ranked | Policy | None,
    writer: str | None = None,
    config_maps: ConfigMaps | None = None,
    found: VisibleNeighbours = NO_NEIGHBOURS,
) -> Json:
    """Returns the DGD to store. `old` is None on creation, and `writer` is the field manager."""
    stored, carried = read_record(old) if old else {}, read_record(new)
    asked = annotations_of(new).get(REVISION_ANNOTATION)
    if new["metadata"].get("deletionTimestamp"):
        return new
    new = _with_enforced_of(old, new) if old and writer != MANAGER else new
    if not (policies or stored or carried or asked):
        return new

    def plan_of(base: Json, routers: Mapping[str, str]) -> Plan:
        graph = found.beside(read_graph(base, config_maps))
        return make_plan(with_current_routers(graph, routers), policies)

    if old is None:
        return _created(new, plan_of)
    if writer != MANAGER and asked == annotations_of(old).get(REVISION_ANNOTATION):
        asked = None  # The request was stored while the webhook was off, and may be out of date.
    old_base, current = split(old)
    current = only(current, items_of(current) - claimed(old, new, writer, current))
    new = _without_request(annotated(new, lost_annotations(old, new, writer)))
    # An old copy of the DGD brings the values that were injected then, along with their record.
    base = strip(strip(new, current), only(carried, items_of(carried) - items_of(stored)))
    unchanged = {INJECTED_ANNOTATION: dump_record(current) if current else None}
    buckets, current = buckets_in(current), without_buckets(current)
    routers = routers_in(current)
    if asked and (dgd := _as_requested(asked, old, base, plan_of(base, routers), current)):
        return with_buckets(old, dgd, buckets, policies)
    if without_replicas(new) == without_replicas(old):
        return annotated(new, unchanged)

    graph, old_graph = found.beside(read_graph(base)), read_graph(old_base)
    if current and {c.name for c in graph.components} - {c.name for c in old_graph.components}:
        plan = make_plan(read_graph(base, config_maps), policies)
        current = _with_replacements(old_base, base, plan, current)
    edited = edited_frontends(old_base, old_graph, base, graph)
    # Only a frontend that is replaced anyway follows the DGDs that have come and gone.
    routers = {name: router for name, router in routers.items() if name not in edited}
    graph = with_current_routers(graph, routers)
    current = rerouted(current, graph)
    if edited or files_of(current):
        plan = make_plan(graph, policies)
        current = refitted(old, plan, renewed(current, plan, edited), edited)
    # The kv router would beat a router that the DGD now imports, or drop a model that takes text.
    legacy = (formerly_routable(graph) & formerly_routable(old_graph)) - edited
    current = without_routers(current, but=effective_routers(graph).keys() | legacy)
    drifts = may_drift(old_base) or may_drift(base)
    if _engines(base, graph, drifts) != _engines(old_base, old_graph, drifts):
        plan = plan_of(base, routers)
        if plan.suspended:  # The current limits are resolved anew, since the dialect may differ.
            before = make_plan(read_graph(old_base, config_maps), policies)
            plan = current_limits(old_base, before, current).under_suspension(plan)
        plan = with_sizes(old, plan, current, inherited=True, frozen=plan.suspended.keys())
        _, current = decide_injection(base, plan, current, inherited=True)
    return with_buckets(old, write(base, current), buckets, policies)


def _created(new: Json, plan_of: Callable[[Json, Mapping[str, str]], Plan]) -> Json:
    """A new DGD can already contain injected values, as when it is restored from a backup."""
    base, current = split(_without_request(new))
    # A restore may create a DGD before the neighbour for which its frontends gave up the kv router.
    plan = plan_of(base, {name: each for name, each in routers_in(current).items() if each != KV})
    buckets, current = buckets_in(current), rerouted(without_buckets(current), plan.graph)
    names = {component.name for component in plan.graph.components}
    current = without_routers(renewed(current, plan, names), names - formerly_routable(plan.graph))
    # A restore may create a DGD before its policy. If none follows, the reconciler strips the DGD.
    record = {**current, **decide_injection(base, plan, current, inherited=False)[1]}
    # A restored policy file was made for the workers of another DGD.
    dgd = write(base, with_files(record, {}, announced=True))
    return with_buckets(None, _recorded(dgd, plan, set(record), current), buckets, plan.policies)


def _as_requested(asked: str, old: Json, base: Json, plan: Plan, current: Injected) -> Json | None:
    """Returns the DGD with the record whose digest the reconciler `asked` for, if there is one.

    Only the reconciler knows whether `Live` is inherited and whether the workers have drifted, so
    each possibility is tried. None matches on a replica that has other policies in its cache.
    """
    for inherited in (False, True):
        wanted = with_sizes(old, plan, current, inherited)
        _, record = decide_injection(base, wanted, current, inherited)
        for each in (record, with_frontends_of(current, record)):
            if revision_of(each) == asked:
                return _recorded(write(base, each), plan, set(), each)
    return None


def _with_replacements(old_base: Json, base: Json, plan: Plan, current: Injected) -> Injected:
    """Gives a new component what the one before it had, where `Audit` or `suspend` gives none."""
    before = make_plan(read_graph(old_base, plan.graph.config_maps), None)
    had = current_limits(old_base, before, current)
    limits = had.of_replacements(plan)
    frontends = {
        c.name
        for c in plan.graph.components
        if c.is_frontend and had.live and c.name not in had.roles
        if plan.tuning_audited or c.name in plan.suspended
    }
    pinned = plan.with_limits(limits, had.live)
    names = frontends | (limits.keys() - {error.component for error in pinned.errors})
    record = wanted_record(base, pinned, {})
    return {**current, **only(record, {i for i in items_of(record) if component_of(i) in names})}


def _recorded(dgd: Json, plan: Plan, lagging: set[str], has: Injected) -> Json:
    record = enforced_after(plan, plan, lagging, bool(live_frontends(has)))
    return annotated(dgd, {ENFORCED_ANNOTATION: record.to_annotation()})


def _engines(base: Json, graph: Graph, drifts: bool) -> object:
    """Returns everything in a DGD that its limits depend on, for comparison."""
    if drifts:
        return workers_digest(base, graph)
    return {
        pool.component.name: (
            (pool.role, pool.backend, pool.dialect, pool.ranks, pool.capacity),
            {limit: pool.limits[limit] for limit in pool.hand_written},
            [(pod.role_name, pod.gate.name, pod.slot is None) for pod in worker.pods],
        )
        for pool in make_plan(graph, None).pools
        if (worker := pool.component.worker)
    }


def without_replicas(dgd: Json) -> Json:
    """Returns the spec with every `replicas` set to 0. The spec need not be readable."""

    def unscaled(component: object) -> object:
        return component | {"replicas": 0} if isinstance(component, dict) else component

    spec = dict(dgd.get("spec") or {})
    if isinstance(components := spec.get("components"), list):
        spec["components"] = [unscaled(component) for component in components]
    if isinstance(services := spec.get("services"), dict):
        spec["services"] = {name: unscaled(service) for name, service in services.items()}
    return spec


def _with_enforced_of(old: Json, new: Json) -> Json:
    """Only the reconciler changes which policies are in force. A user's copy may be old."""
    before, after = (annotations_of(dgd).get(ENFORCED_ANNOTATION) for dgd in (old, new))
    return new if before == after else annotated(new, {ENFORCED_ANNOTATION: before})


def _without_request(dgd: Json) -> Json:
    """Removes the reconciler's request, and the `managedFields` entry that says we own it.

    Left in place, that entry would turn the next apply of an unchanged DGD into a write.
    """
    dgd = annotated(dgd, {REVISION_ANNOTATION: None})
    if entries := dgd["metadata"].get("managedFields"):
        dgd["metadata"]["managedFields"] = [e for e in entries if not _owns_only_request(e)]
    return dgd


def _owns_only_request(entry: Json) -> bool:
    owned = (entry.get("fieldsV1") or {}).get("f:metadata", {}).get("f:annotations", {})
    others = owned.keys() - {".", f"f:{ENFORCED_ANNOTATION}"}
    return entry.get("manager") == MANAGER and others == {f"f:{REVISION_ANNOTATION}"}
