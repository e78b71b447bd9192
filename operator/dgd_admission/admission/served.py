"""The models that a graph serves, as far as its DGD shows, and their objectives."""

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
    """Returns the pools that prefill or decode, even if they have no replicas."""
    return [
        c
        for c in graph.components
        if c.worker and c.worker.serves_model and c.worker.role != Role.ENCODE
    ]


def served_models(graph: Graph) -> frozenset[str] | None:
    """Returns the names of the served models, or None if any name is unknown."""
    others = any(not (c.worker or c.gateless) or c.dynamo_namespace for c in graph.components)
    names = [_model_of(pool) for pool in serving_pools(graph)]
    return frozenset(filter(None, names)) if names and all(names) and not others else None


def possible_models(graph: Graph, tuning: Tuning) -> Sequence[str | None]:
    """Returns the models whose objectives may apply. None is any model not in `tuning.models`."""
    served = served_models(graph)
    return sorted(served) if served else [*tuning.models, None]


def objective_of(graph: Graph, tuning: Tuning, pool: Component | None = None) -> Objective:
    """Returns the strictest objective that may apply in a pool, or else in the whole graph."""
    objectives, model = objectives_in(graph, tuning), _model_of(pool) if pool else None
    models = [model] if model else possible_models(graph, tuning)
    return strictest([objectives.strictest_for(each) for each in models])


def _model_of(pool: Component) -> str | None:
    """Returns the name of the pool's model, if it is known to serve only that name."""
    pod = pool.worker.pods[0] if pool.worker else None
    return pod.settings.model_name if pod and _ADAPTERS_VARIABLE not in pod.gate.env else None
