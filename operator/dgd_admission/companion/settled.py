"""Tells a change of a ConfigMap, which restarts nothing, from one of the DGD or its policies."""

from dgd_admission.admission.plan import Plan, make_plan
from dgd_admission.api.meta import annotations_of, digest
from dgd_admission.api.names import SETTLED_ANNOTATION, TUNED_ANNOTATION, Json
from dgd_admission.companion.wanted import enforced_record
from dgd_admission.graph.config_maps import config_map_names
from dgd_admission.graph.model import Graph
from dgd_admission.injection.record import Injected, items_of


def workers_digest(base: Json, graph: Graph) -> str | None:
    """Changes when the workers restart anyway. None for a DGD that refers to no ConfigMap."""
    if not config_map_names(base):
        return None
    spec = base["spec"]
    workers = [c.raw | {"replicas": 0} for c in graph.components if not c.is_frontend]
    return digest(workers, spec.get("env"), spec.get("envs"), (spec.get("restart") or {}).get("id"))


def occasion_of(base: Json, plan: Plan) -> str | None:
    """The value of `SETTLED_ANNOTATION` once the DGD holds what `plan` asks for."""
    workers = workers_digest(base, plan.graph)
    specs = [policy.spec.model_dump(mode="json", exclude_unset=True) for policy in plan.policies]
    return workers and digest(workers, specs, annotations_of(base).get(TUNED_ANNOTATION))


def only_config_maps_changed(base: Json, plan: Plan, held: Injected) -> bool:
    """Since `held` was written. With no note of that moment, they may have been unread then."""
    if not (occasion := occasion_of(base, plan)):
        return False
    if noted := annotations_of(base).get(SETTLED_ANNOTATION):
        return noted == occasion
    bare = make_plan(plan.graph.bare or plan.graph, plan.policies)
    return items_of(enforced_record(base, bare, held)) == items_of(held)
