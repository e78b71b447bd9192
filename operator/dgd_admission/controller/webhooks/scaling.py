"""Warns where a write of a DGD leaves a component with a replica count that may be unexpected."""

from collections.abc import Iterator
from contextlib import suppress

from dgd_admission.api.names import Json
from dgd_admission.controller.context import Context
from dgd_admission.controller.runtime.tasks import off_loop_if_large
from dgd_admission.graph.fields import Field
from dgd_admission.graph.model import Graph, GraphError
from dgd_admission.graph.read import read_graph
from dgd_admission.graph.shapes import components_of, shape_of
from dgd_admission.standalone.adapters import has_adapter, out_of_step, states_replicas
from dgd_admission.standalone.naming import adapter_name
from dgd_admission.standalone.replicas import Replicas


async def scaling_warnings(ctx: Context, old: Json, new: Json) -> list[str]:
    with suppress(GraphError):
        scaled, handover = ctx.mode.adapter_replicas(ctx, old), _who_scales(old) != _who_scales(new)
        sizes = ctx.mode.pool_sizes(ctx, old) if handover else None

        def found() -> list[str]:
            graph = read_graph(new)
            warnings = list(_overridden(graph, scaled))
            if handover:
                before = read_graph(old)
                warnings += _unadapted(before, graph, scaled, keeps=sizes is not None)
                warnings += _inherited_sizes(before, sizes(graph)) if sizes else ()
            return warnings

        if scaled or handover:
            return await off_loop_if_large({"spec": [old.get("spec"), new.get("spec")]}, found)
    return []


def _who_scales(dgd: Json) -> dict[str, object]:
    """Returns what sets each component's replicas, far more cheaply than reading the graph."""
    root = Field(dgd)
    return {
        name: (fields.at("replicas").raw is None, fields.at("scalingAdapter").raw)
        for name, fields in components_of(root.at("spec"), shape_of(root))
    }


def _overridden(graph: Graph, scaled: dict[str, int]) -> Iterator[str]:
    for name in (c.name for c in out_of_step(graph, scaled) if states_replicas(c)):
        yield (
            f"{name} keeps the {scaled[name]} replicas of its scaling adapter; leave "
            f"`replicas` out, and use `kubectl scale dgdsa/{adapter_name(graph.name, name)}`"
        )


def _unadapted(before: Graph, graph: Graph, scaled: dict[str, int], keeps: bool) -> Iterator[str]:
    """Warns of pools that shrink on losing an adapter. `keeps`: unset `replicas` is safe."""
    had = {
        c.name: scaled.get(c.name, c.replicas) for c in before.components if has_adapter(before, c)
    }
    for component in graph.components:
        name, shrinks = component.name, component.replicas < had.get(component.name, 0)
        if (
            shrinks
            and not has_adapter(graph, component)
            and (states_replicas(component) or not keeps)
        ):
            yield (
                f"{name} loses its scaling adapter, and goes from {had[name]} replicas to "
                f"{component.replicas}; set `replicas: {had[name]}` to keep them"
            )


def _inherited_sizes(before: Graph, replicas: Replicas) -> Iterator[str]:
    graph = replicas.graph
    was_set = {c.name for c in before.components if states_replicas(c) or has_adapter(before, c)}
    for component in graph.components:
        name, count = component.name, replicas.of(component)
        renamed = replicas.predecessor(component)
        if has_adapter(graph, component):
            if renamed:
                yield (
                    f"{name} starts with the {count} replicas of {renamed}; aim its autoscaler at "
                    f"dgdsa/{adapter_name(graph.name, name)}"
                )
        elif count != component.replicas and (renamed or name in was_set):
            yield (
                f"{name} states no `replicas`, so it keeps the {count} of {renamed or 'its pool'}; "
                "write that number into the manifest, or another one to scale it"
            )
