"""Tells a change of a ConfigMap or a ceiling, which restarts nothing, from one that is meant to."""

from dgd_admission.admission.choose import limits_policy, rollout_policy
from dgd_admission.admission.plan import Plan, make_plan
from dgd_admission.api.meta import annotations_of, digest
from dgd_admission.api.names import SETTLED_ANNOTATION, TUNED_ANNOTATION, Json
from dgd_admission.companion.wanted import enforced_record
from dgd_admission.graph.config_maps import config_map_names
from dgd_admission.graph.model import Graph
from dgd_admission.injection.record import Injected, items_of

_NO_LIMIT = {"target", "suspend", "maximum"}


def workers_digest(base: Json, graph: Graph) -> str:
    """Changes when the workers restart anyway."""
    spec = base["spec"]
    workers = [c.raw | {"replicas": 0} for c in graph.components if not c.is_frontend]
    return digest(workers, spec.get("env"), spec.get("envs"), (spec.get("restart") or {}).get("id"))


def may_lag(base: Json) -> bool:
    """Whether its limits can be behind a ConfigMap or a ceiling."""
    return bool(config_map_names(base)) or SETTLED_ANNOTATION in annotations_of(base)


def occasion_of(base: Json, plan: Plan) -> str | None:
    """The value of `SETTLED_ANNOTATION` once the DGD holds what `plan` asks for, if any."""
    if not (may_lag(base) or any(pool.capped for pool in plan.pools)):
        return None
    policies, pools = plan.policies, (c for c in plan.graph.components if c.worker)
    deciding = [
        *(limits_policy(policies, c.name, c.worker) for c in pools if c.worker),
        plan.tuning_policy,
        rollout_policy(policies),
    ]
    specs = [
        policy.spec.model_dump(mode="json", exclude_unset=True, exclude=_NO_LIMIT)
        for policy in policies
        if policy.audits or policy.ref.namespace or policy in deciding
    ]
    tuned = annotations_of(base).get(TUNED_ANNOTATION)
    return digest(workers_digest(base, plan.graph), specs, tuned)


def only_surroundings_changed(base: Json, plan: Plan, held: Injected) -> bool:
    """Since `held` was written. With no note of that moment, it may have been made without them."""
    if not (occasion := occasion_of(base, plan)):
        return False
    if (noted := annotations_of(base).get(SETTLED_ANNOTATION)) == occasion:
        return True
    # A note can be one edit behind when a ceiling arrives.
    graph = plan.graph if noted else plan.graph.bare or plan.graph
    earlier = make_plan(graph, plan.policies, ceilings={}), make_plan(graph, plan.policies)
    return any(items_of(enforced_record(base, each, held)) == items_of(held) for each in earlier)
