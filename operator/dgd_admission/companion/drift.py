"""Tells whether a graph has drifted, by the input hash in its DGD. See `injection.drift`."""

from dataclasses import replace

from dgd_admission.admission.ceilings import ceilings_of, recorded_ceilings
from dgd_admission.admission.choose import limits_policy, tuning_policy
from dgd_admission.admission.plan import Plan, make_plan
from dgd_admission.admission.tuned import tuned_limits
from dgd_admission.api.meta import annotations_of, digest
from dgd_admission.api.names import SETTLED_ANNOTATION, Json
from dgd_admission.companion.frontends import shared_fields
from dgd_admission.companion.wanted import component_of, enforced_record, with_frontends_of
from dgd_admission.graph.config_maps import config_map_names
from dgd_admission.graph.model import Graph
from dgd_admission.injection.record import Injected, items_of
from dgd_admission.injection.wanted import is_drain, is_limit, live_frontends

_LIMITS = {"defaults", "prefill", "decode", "aggregated", "components"}


def workers_digest(base: Json, graph: Graph) -> str:
    """Returns a digest of all in the DGD whose change restarts the workers."""
    workers = [c.raw | {"replicas": 0} for c in graph.components if not c.is_frontend]
    return digest(workers, *shared_fields(base))


def may_drift(base: Json) -> bool:
    """Whether the DGD's limits can fall behind a ConfigMap or a ceiling."""
    return bool(config_map_names(base)) or SETTLED_ANNOTATION in annotations_of(base)


def hash_to_store(base: Json, plan: Plan, current: Injected) -> str | None:
    """Returns the input hash to store while nothing is pending, or None to leave the stored one."""
    if SETTLED_ANNOTATION in annotations_of(base) and all(pool.audited for pool in plan.pools):
        return None
    return _input_hash(base, plan, current)


def has_drifted(base: Json, plan: Plan, current: Injected, inherited: bool) -> bool:
    """Whether only ConfigMaps and ceilings have changed since `current` was injected."""
    if not (input_hash := _input_hash(base, plan, current)):
        return False
    if (stored := annotations_of(base).get(SETTLED_ANNOTATION)) == input_hash:
        return True
    # The stored hash can be one edit behind, or differ by a policy that governs no pool. With no
    # stored hash at all, `current` may have been injected without the ConfigMaps.
    graph = plan.graph
    if graph.bare and not stored:
        graph = replace(graph.bare, neighbour=graph.neighbour, pinned_routers=graph.pinned_routers)
    earlier = (
        make_plan(graph, plan.policies, ceilings=each)
        for each in ({}, recorded_ceilings(graph), None)
    )
    records = (enforced_record(base, each, current, inherited) for each in earlier)
    return any(items_of(with_frontends_of(each, current)) == items_of(current) for each in records)


def _input_hash(base: Json, plan: Plan, current: Injected) -> str | None:
    """Hashes the workers and what the enforced policies ask for. None if the graph cannot drift."""
    capped = any(pool.capped for pool in plan.pools) or (plan.audits and ceilings_of(plan.policies))
    if not (may_drift(base) or capped):
        return None
    items, enforcing = items_of(current), [policy for policy in plan.policies if not policy.audits]
    governing = {
        c.name: limits_policy(plan.graph, enforcing, c) for c in plan.graph.components if c.worker
    }
    limits = [
        policy.spec.model_dump(mode="json", exclude_unset=True, include=_LIMITS)
        for policy in enforcing
        if policy.ref.namespace or policy in governing.values()
    ]
    limited = {component_of(item) for item in items if is_limit(item)}
    audited = [pool.component.name for pool in plan.pools if pool.audited]
    rules = plan.rollout_policy
    tuning = tuning_policy(plan.graph, plan.policies, ceilings=False)
    live = plan.live and bool(tuning and tuning.live)
    return digest(
        workers_digest(base, plan.graph),
        list(filter(None, limits)),
        tuned_limits(plan.graph, plan.policies) or None,
        [name for name in audited if governing[name] or name in limited],
        bool(live_frontends(current)) if plan.tuning_audited else live,
        any(map(is_drain, items)) if rules and rules.audits else plan.rollout.drain,
    )
