"""NVIDIA's scaling adapter: where a component has one, that owns its number of replicas."""

from collections.abc import Mapping

from dgd_admission.graph.model import Component, Graph


def has_adapter(graph: Graph, component: Component) -> bool:
    """In v1beta1 it is on by being there."""
    asked = component.raw.get("scalingAdapter")
    return isinstance(asked, dict) and (graph.shape == "v1beta1" or bool(asked.get("enabled")))


def states_replicas(component: Component) -> bool:
    return component.raw.get("replicas") is not None


def adapted(graph: Graph, scaled: Mapping[str, int] = {}) -> dict[str, int]:
    """The components that have an adapter, with its replicas. A new one starts with the DGD's."""
    asking = (c for c in graph.components if has_adapter(graph, c))
    return {c.name: scaled.get(c.name, c.replicas) for c in asking}


def out_of_step(graph: Graph, scaled: Mapping[str, int]) -> list[Component]:
    """The components whose `replicas` in the DGD are not their adapter's."""
    replicas = adapted(graph, scaled)
    return [c for c in graph.components if replicas.get(c.name, c.replicas) != c.replicas]
