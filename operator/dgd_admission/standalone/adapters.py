"""NVIDIA's scaling adapter: if a component has an adapter, the adapter sets its replicas."""

from collections.abc import Mapping

from dgd_admission.graph.model import Component, Graph


def has_adapter(graph: Graph, component: Component) -> bool:
    """In v1beta1 the field's presence enables the adapter."""
    asked = component.raw.get("scalingAdapter")
    return isinstance(asked, dict) and (graph.shape == "v1beta1" or bool(asked.get("enabled")))


def states_replicas(component: Component) -> bool:
    return component.raw.get("replicas") is not None


def adapted(graph: Graph, scaled: Mapping[str, int] = {}) -> dict[str, int]:
    """Returns each adapter's replicas, by component. A new adapter starts with the DGD's number."""
    asking = (c for c in graph.components if has_adapter(graph, c))
    return {c.name: scaled.get(c.name, c.replicas) for c in asking}


def out_of_step(graph: Graph, scaled: Mapping[str, int]) -> list[Component]:
    """Returns the components whose `replicas` in the DGD are not their adapter's."""
    replicas = adapted(graph, scaled)
    return [c for c in graph.components if replicas.get(c.name, c.replicas) != c.replicas]
