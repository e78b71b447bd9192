"""What the mutating webhook makes of a write of a DGD.

Any change to a worker restarts every pool, so an update gets the values that the stored DGD holds,
whatever the policy says by now. The policy is consulted only when the DGD is created, when the
engines' own settings change, and when the reconciler asks for it by `REVISION_ANNOTATION`.
"""

from collections.abc import Mapping

from dgd_admission.admission.choose import Ranked
from dgd_admission.admission.enforced import enforced_after
from dgd_admission.admission.live import formerly_routable, given_routers
from dgd_admission.admission.neighbours import NOBODY, Found, keeping_routers
from dgd_admission.admission.plan import Plan, make_plan
from dgd_admission.api.meta import annotations_of
from dgd_admission.api.names import (
    ENFORCED_ANNOTATION,
    INJECTED_ANNOTATION,
    MANAGER,
    REVISION_ANNOTATION,
    SETTLED_ANNOTATION,
    TUNED_ANNOTATION,
    TUNED_FOR_ANNOTATION,
    TUNER_STATE_ANNOTATION,
    Json,
)
from dgd_admission.api.policy import Policy
from dgd_admission.companion.buckets import buckets_in, with_buckets, without_buckets
from dgd_admission.companion.by_size import refitted, with_sizes
from dgd_admission.companion.frontends import (
    edited_frontends,
    renewed,
    rerouted,
    routers_in,
    without_routers,
)
from dgd_admission.companion.heirs import with_heirs
from dgd_admission.companion.ownership import claimed
from dgd_admission.companion.settled import may_lag, workers_digest
from dgd_admission.companion.wanted import (
    enforced_plan,
    enforced_record,
    held_limits,
    revision_of,
    split,
    with_frontends_of,
)
from dgd_admission.engines.dynamo import KV
from dgd_admission.graph.model import ConfigMaps, Graph
from dgd_admission.graph.read import read_graph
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
from dgd_admission.injection.wanted import is_for_live


def mutated(
    old: Json | None,
    new: Json,
    policies: Ranked | Policy | None,
    writer: str | None = None,
    config_maps: ConfigMaps | None = None,
    found: Found = NOBODY,
) -> Json:
    """The DGD to store. `old` is None on creation, and `writer` is the request's field manager."""
    stored, carried = read_record(old) if old else {}, read_record(new)
    asked = annotations_of(new).get(REVISION_ANNOTATION)
    if new["metadata"].get("deletionTimestamp"):
        return new
    new = _with_record_of(old, new) if old and writer != MANAGER else new
    if not (policies or stored or carried or asked):
        return new
    if old is None:
        return _created(new, policies, config_maps, found)

    if writer != MANAGER and asked == annotations_of(old).get(REVISION_ANNOTATION):
        asked = None  # Stored while the webhook was not called. Its moment may have passed.
    old_base, held = split(old)
    held = only(held, items_of(held) - claimed(old, new, writer, held))
    new = _tidied(new, _lost_notes(old, new))
    # An old copy of the DGD brings the values of its day along with its own record.
    base = strip(strip(new, held), only(carried, items_of(carried) - items_of(stored)))
    note = dump_record(held) if held else None
    buckets, held = buckets_in(held), without_buckets(held)
    routers = routers_in(held)
    if asked:
        plan = make_plan(_read(base, config_maps, found, routers), policies)
        for inherited in (False, True):  # Only the reconciler knows which.
            wanted = _record_of(base, with_sizes(old, plan, held, inherited), held, inherited)
            for each in (wanted, with_frontends_of(held, wanted)):
                if revision_of(each) == asked:
                    dgd = _recorded(write(base, each), plan, set(), each)
                    return with_buckets(old, dgd, buckets, policies)
    if without_replicas(new) == without_replicas(old):
        return _annotated(new, {INJECTED_ANNOTATION: note})
    graph, old_graph = _read(base, None, found, routers), read_graph(old_base)
    held = with_heirs(held, old_base, old_graph, base, graph, policies, config_maps)
    edited = edited_frontends(old_base, old_graph, base, graph)
    # Only a frontend that is replaced anyway follows the DGDs that have come and gone.
    routers = {name: router for name, router in routers.items() if name not in edited}
    graph = keeping_routers(graph, routers)
    held = rerouted(held, graph)
    if edited or files_of(held):
        plan = make_plan(graph, policies)
        held = refitted(old, plan, _with_frontends_renewed(held, plan, edited), edited)
    # The kv router would beat a router that the DGD now imports, or drop a model that takes text.
    kept = (formerly_routable(graph) & formerly_routable(old_graph)) - edited
    held = without_routers(held, but=given_routers(graph).keys() | kept)
    lags = may_lag(old_base) or may_lag(base)
    if _engines(base, graph, lags) != _engines(old_base, old_graph, lags):
        plan = make_plan(_read(base, config_maps, found, routers), policies)
        plan = _unless_suspended(plan, old_base, held)
        plan = with_sizes(old, plan, held, True, frozen=plan.suspended.keys())
        held = _record_of(base, plan, held, inherited=True)
    return with_buckets(old, write(base, held), buckets, policies)


def _created(
    new: Json, policies: Ranked | Policy | None, config_maps: ConfigMaps | None, found: Found
) -> Json:
    base, held = split(_tidied(new, {}))
    # A restore may bring a DGD before the neighbour that its frontends made way for.
    routers = {name: router for name, router in routers_in(held).items() if router != KV}
    graph = _read(base, config_maps, found, routers)
    plan = make_plan(graph, policies)
    buckets, held = buckets_in(held), rerouted(without_buckets(held), graph)
    names = {component.name for component in plan.graph.components}
    held = _with_frontends_renewed(held, plan, names)
    held = without_routers(held, but=names - formerly_routable(plan.graph))
    # A restore may bring a DGD before its policy. The reconciler strips it if none follows.
    created = {**held, **_record_of(base, plan, held, inherited=False)}
    # A file that comes along was made for the workers of another DGD.
    dgd = write(base, with_files(created, {}, announced=True))
    return with_buckets(None, _recorded(dgd, plan, set(created), held), buckets, policies)


def _read(
    base: Json, config_maps: ConfigMaps | None, found: Found, routers: Mapping[str, str]
) -> Graph:
    return keeping_routers(found.beside(read_graph(base, config_maps)), routers)


def _recorded(dgd: Json, plan: Plan, lagging: set[str], has: Injected) -> Json:
    record = enforced_after(plan, plan, lagging, any(map(is_for_live, items_of(has))))
    return _annotated(dgd, {ENFORCED_ANNOTATION: record.to_annotation()})


def _with_frontends_renewed(held: Injected, plan: Plan, restarting: set[str]) -> Injected:
    """A new image may need the admin port at once, so this does not wait for the reconciler."""
    live = {item.key for item in items_of(held) if is_for_live(item)}
    if plan.live and not plan.tuning_audited:
        live |= {c.name for c in plan.graph.components if c.is_frontend} - plan.suspended.keys()
    return renewed(held, plan.graph, live & restarting)


def _record_of(base: Json, plan: Plan, held: Injected, inherited: bool) -> Injected:
    if enforced_plan(base, plan, held).errors:
        return held
    return enforced_record(base, plan, held, inherited)


def _unless_suspended(plan: Plan, old_base: Json, held: Injected) -> Plan:
    """Components keep what they have from a suspended policy, in their new dialect if need be."""
    if not (suspended := plan.suspended):
        return plan
    old = make_plan(read_graph(old_base, plan.graph.config_maps), plan.policies)
    limits = held_limits(old_base, old, held)
    frontends = any(c.is_frontend and c.name in suspended for c in old.graph.components)
    was_live = any(map(is_for_live, items_of(held)))
    kept = {name: limits[name] for name in limits.keys() & suspended.keys()}
    return plan.holding(kept, was_live if frontends else None)


def _engines(base: Json, graph: Graph, lags: bool) -> object:
    """All that a DGD contributes to its own limits."""
    if lags:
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
    """The spec, equal for two DGDs that differ only in scale. It need not be a readable one."""

    def unscaled(component: object) -> object:
        return component | {"replicas": 0} if isinstance(component, dict) else component

    spec = dict(dgd.get("spec") or {})
    if isinstance(components := spec.get("components"), list):
        spec["components"] = [unscaled(component) for component in components]
    if isinstance(services := spec.get("services"), dict):
        spec["services"] = {name: unscaled(service) for name, service in services.items()}
    return spec


def _with_record_of(old: Json, new: Json) -> Json:
    """Only the reconciler changes which policies are in force. A copy of the DGD may be old."""
    before, after = (annotations_of(dgd).get(ENFORCED_ANNOTATION) for dgd in (old, new))
    return new if before == after else _annotated(new, {ENFORCED_ANNOTATION: before})


def _lost_notes(old: Json, new: Json) -> dict[str, str]:
    """`kubectl replace` drops all our annotations. Removing only the tuner's is deliberate."""
    before, after = annotations_of(old), annotations_of(new)
    if INJECTED_ANNOTATION in after or INJECTED_ANNOTATION not in before:
        return {}
    kept = (TUNED_ANNOTATION, TUNED_FOR_ANNOTATION, TUNER_STATE_ANNOTATION, SETTLED_ANNOTATION)
    return {key: before[key] for key in kept if key in before and key not in after}


def _tidied(dgd: Json, restored: dict[str, str]) -> Json:
    """Without the reconciler's request, and without the API server's note that we own it."""
    dgd = _annotated(dgd, {**restored, REVISION_ANNOTATION: None})
    if entries := dgd["metadata"].get("managedFields"):
        dgd["metadata"]["managedFields"] = [e for e in entries if not _owns_only_notes(e)]
    return dgd


def _owns_only_notes(entry: Json) -> bool:
    """Left in place, that entry would turn the next apply of an unchanged DGD into a write."""
    owned = (entry.get("fieldsV1") or {}).get("f:metadata", {}).get("f:annotations", {})
    others = owned.keys() - {".", f"f:{ENFORCED_ANNOTATION}"}
    return entry.get("manager") == MANAGER and others == {f"f:{REVISION_ANNOTATION}"}


def _annotated(dgd: Json, changes: Mapping[str, str | None]) -> Json:
    """A shallow copy, in which None has removed an annotation."""
    metadata = {key: value for key, value in dgd["metadata"].items() if key != "annotations"}
    merged = {**annotations_of(dgd), **changes}
    annotations = {key: value for key, value in merged.items() if value is not None}
    return dgd | {"metadata": metadata | ({"annotations": annotations} if annotations else {})}
