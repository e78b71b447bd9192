"""From a DGD and its plan to what should run."""

from collections.abc import Iterable

from dgd_admission.admission.plan import Plan
from dgd_admission.api.names import Json
from dgd_admission.standalone.blueprint import blueprints
from dgd_admission.standalone.objects import objects_of
from dgd_admission.standalone.revision import RevisionRecord, last_restarts
from dgd_admission.standalone.rollout.step import Desired, next_step


def desired_of(
    dgd: Json, plan: Plan, engine_image: str, running: Iterable[RevisionRecord] = ()
) -> Desired:
    replicas = {component.name: component.replicas for component in plan.graph.components}
    strategy = ((dgd.get("spec") or {}).get("restart") or {}).get("strategy") or {}
    order = [*(strategy.get("order") or []), *sorted(replicas)]
    return Desired(
        replicas,
        blueprints(dgd, plan, last_restarts(running)),
        engine_image,
        plan.rollout,
        () if strategy.get("type") == "Parallel" else tuple(dict.fromkeys(order)),
    )


def render_workloads(dgd: Json, plan: Plan, engine_image: str) -> list[Json]:
    """What standalone mode creates for a new DGD."""
    return objects_of(dgd, next_step(desired_of(dgd, plan, engine_image), {}).revisions)
