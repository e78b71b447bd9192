"""Tells a change of a ConfigMap or a ceiling, which restarts nothing, from one that is meant to."""

from dataclasses import replace

from dgd_admission.admission.ceilings import ceilings_of
from dgd_admission.admission.choose import limits_policy, tuning_policy
from dgd_admission.admission.plan import Plan, make_plan
from dgd_admission.admission.tuned import tuned_limits
from dgd_admission.api.meta import annotations_of, digest
from dgd_admission.api.names import SETTLED_ANNOTATION, Json
from dgd_admission.companion.wanted import component_of, enforced_record, with_frontends_of
from dgd_admission.graph.config_maps import config_map_names
from dgd_admission.graph.model import Graph
from dgd_admission.injection.record import Injected, items_of
from dgd_admission.injection.wanted import is_drain, is_for_live, is_limit

_LIMITS = {"defaults", "prefill", "decode", "aggregated", "components"}


def workers_digest(base: Json, graph: Graph) -> str:
    """Changes when the workers restart anyway."""
    spec = base["spec"]
    workers = [c.raw | {"replicas": 0} for c in graph.components if not c.is_frontend]
    return digest(workers, spec.get("env"), spec.get("envs"), (spec.get("restart") or {}).get("id"))


def may_lag(base: Json) -> bool:
    """Whether its limits can be behind a ConfigMap or a ceiling."""
    return bool(config_map_names(base)) or SETTLED_ANNOTATION in annotations_of(base)


def occasion_of(base: Json, plan: Plan, held: Injected) -> str | None:
    """The value of `SETTLED_ANNOTATION` once the DGD holds what `plan` asks for, if any.

    It changes with what enforcing policies ask for, and with nothing else in them.
    """
    capped = any(pool.capped for pool in plan.pools) or (plan.audits and ceilings_of(plan.policies))
    if not (may_lag(base) or capped):
        return None
    items, enforcing = items_of(held), [policy for policy in plan.policies if not policy.audits]
    givers = {
        c.name: limits_policy(plan.graph, enforcing, c) for c in plan.graph.components if c.worker
    }
    limits = [
        policy.spec.model_dump(mode="json", exclude_unset=True, include=_LIMITS)
        for policy in enforcing
        if policy.ref.namespace or policy in givers.values()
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
        [name for name in audited if givers[name] or name in limited],
        any(map(is_for_live, items)) if plan.tuning_audited else live,
        any(map(is_drain, items)) if rules and rules.audits else plan.rollout.drain,
    )


def note_of(base: Json, plan: Plan, held: Injected) -> str | None:
    """What to note while nothing is pending. An audit of every pool leaves the last note alone."""
    if SETTLED_ANNOTATION in annotations_of(base) and all(pool.audited for pool in plan.pools):
        return None
    return occasion_of(base, plan, held)


def only_surroundings_changed(base: Json, plan: Plan, held: Injected, inherited: bool) -> bool:
    """Since `held` was written. With no note of that moment, it may have been made without them."""
    if not (occasion := occasion_of(base, plan, held)):
        return False
    if (noted := annotations_of(base).get(SETTLED_ANNOTATION)) == occasion:
        return True
    # A note can be one edit behind when a ceiling arrives.
    graph = plan.graph
    if graph.bare and not noted:
        graph = replace(graph.bare, neighbour=graph.neighbour, pinned_routers=graph.pinned_routers)
    earlier = make_plan(graph, plan.policies, ceilings=False), make_plan(graph, plan.policies)
    records = (enforced_record(base, each, held, inherited) for each in earlier)
    return any(items_of(with_frontends_of(record, held)) == items_of(held) for record in records)
