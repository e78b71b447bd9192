"""The models that a graph serves, as far as its DGD tells, and what Live holds for them."""

from collections.abc import Sequence

from dgd_admission.admission.objectives import Objective, Objectives, objectives_of, strictest
from dgd_admission.api.policy import Tuning
from dgd_admission.engines import Role
from dgd_admission.graph.model import Component, Graph

_ADAPTERS_VARIABLE = "DYN_LORA_ENABLED"
"""Adapters are loaded at run time, and each is served under a name of its own."""


def frontends_of(graph: Graph) -> list[Component]:
    return [component for component in graph.components if component.runs_frontend]


def objectives_in(graph: Graph, tuning: Tuning) -> Objectives:
    return objectives_of(tuning, [frontend.name for frontend in frontends_of(graph)])


def serving_pools(graph: Graph) -> list[Component]:
    """Those that prefill or decode, also while they have no replicas."""
    return [
        c
        for c in graph.components
        if c.worker and c.worker.serves_model and c.worker.role != Role.ENCODE
    ]


def served_models(graph: Graph) -> frozenset[str] | None:
    """None unless all of their names are known."""
    others = any(not (c.worker or c.gateless) or c.dynamo_namespace for c in graph.components)
    names = [_model_of(pool) for pool in serving_pools(graph)]
    return frozenset(filter(None, names)) if names and all(names) and not others else None


def possible_models(graph: Graph, tuning: Tuning) -> Sequence[str | None]:
    """Those whose objectives may count. None stands for any that `tuning.models` lacks."""
    served = served_models(graph)
    return sorted(served) if served else [*tuning.models, None]


def objective_of(graph: Graph, tuning: Tuning, pool: Component | None = None) -> Objective:
    """The strictest that Live may have to hold in a pool, or else in any of them."""
    objectives, model = objectives_in(graph, tuning), _model_of(pool) if pool else None
    models = [model] if model else possible_models(graph, tuning)
    return strictest([objectives.strictest_for(each) for each in models])


def _model_of(pool: Component) -> str | None:
    """The one name that it serves."""
    pod = pool.worker.pods[0] if pool.worker else None
    return pod.settings.model_name if pod and _ADAPTERS_VARIABLE not in pod.gate.env else None
