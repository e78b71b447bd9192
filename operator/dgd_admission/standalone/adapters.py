"""NVIDIA's scaling adapter: where a component has one, that owns its number of replicas."""

from collections.abc import Mapping
from dataclasses import replace

from dgd_admission.graph.model import Component, Graph
from dgd_admission.standalone.rollout.targets import Fleet


def has_adapter(graph: Graph, component: Component) -> bool:
    """In v1beta1 it is on by being there."""
    asked = component.raw.get("scalingAdapter")
    return isinstance(asked, dict) and (graph.shape == "v1beta1" or bool(asked.get("enabled")))


def adapted(graph: Graph, scaled: Mapping[str, int] = {}) -> dict[str, int]:
    """The components that have an adapter, with its replicas. A new one starts with the DGD's."""
    asking = (c for c in graph.components if has_adapter(graph, c))
    return {c.name: scaled.get(c.name, c.replicas) for c in asking}


def inherited(graph: Graph, fleet: Fleet) -> dict[str, int]:
    """The sizes of running pools that ask for an adapter and state no `replicas` for it."""
    return {
        c.name: max(1, *(revision.replicas for revision in fleet[c.name]))
        for c in graph.components
        if has_adapter(graph, c) and "replicas" not in c.raw and c.name in fleet
    }


def as_scaled(graph: Graph, scaled: Mapping[str, int]) -> Graph:
    """The graph with its adapters' replicas, so that applying an old manifest removes no pod."""
    if not scaled:
        return graph
    replicas = adapted(graph, scaled)
    components = (replace(c, replicas=replicas.get(c.name, c.replicas)) for c in graph.components)
    return replace(graph, components=tuple(components))


def out_of_step(graph: Graph, scaled: Mapping[str, int]) -> list[Component]:
    """The components whose `replicas` in the DGD are not their adapter's."""
    replicas = adapted(graph, scaled)
    return [c for c in graph.components if replicas.get(c.name, c.replicas) != c.replicas]
