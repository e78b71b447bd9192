"""Neighbours: other DGDs' workers that a frontend finds, and whose models the kv router drops.

A frontend serves every worker whose Dynamo namespace begins with its prefix. Beside NVIDIA's
operator that prefix ends with the DGD's name, so the frontend of `chat` finds `chat-vectors`.
"""

from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from dgd_admission.admission.dialects import Feature
from dgd_admission.admission.routing import own_router, release_in
from dgd_admission.admission.served import frontends_of
from dgd_admission.engines import Backend
from dgd_admission.engines.dynamo import KV
from dgd_admission.graph.model import Component, Graph, Neighbour


def dynamo_namespace(namespace: str, graph: str) -> str:
    """Returns NVIDIA's Dynamo namespace for a graph. Its frontends' prefix begins with this."""
    return f"{namespace}-{graph.replace('.', '-')}"


def may_take_text(component: Component) -> bool:
    """Whether a worker may take text instead of tokens. The kv router drops such a model."""
    if not (worker := component.worker):
        return not component.gateless
    pod = worker.pods[0]
    return worker.serves_model and (pod.backend == Backend.UNKNOWN or pod.dynamo.may_take_text)


def as_neighbours(graph: Graph) -> tuple[Neighbour, ...]:
    """Returns the components that may take text. It ignores ConfigMaps, so all callers agree."""
    graph = graph.bare or graph
    return tuple(
        Neighbour(graph.namespace, _has_own_router(c), scope, graph.name, c.name)
        for c in graph.components
        if may_take_text(c) or (c.worker and c.worker.pods[0].dynamo.takes_text)
        if (scope := _scope(graph, c))
    )


def _has_own_router(component: Component) -> bool:
    own = own_router(component)
    return bool(own and own.known and own.text != KV)


def _scope(graph: Graph, component: Component) -> str:
    if component.worker:
        own = component.worker.pods[0].dynamo.namespace
    else:
        own = next(iter(component.containers[0].env.get("DYN_NAMESPACE", ())), None)
    if own and own.known and own.text:
        return own.text
    if component.raw.get("globalDynamoNamespace"):
        return ""  # No graph's prefix matches the global Dynamo namespace.
    return dynamo_namespace(graph.namespace, graph.name)


def cause_and_fix(neighbour: Neighbour) -> str:
    """Returns the part of a message on how a frontend finds the neighbour, and what to do."""
    how, away = "by the Dynamo namespace that it joins", "take it out of that Dynamo namespace"
    if neighbour.scope == dynamo_namespace(neighbour.namespace, neighbour.graph):
        how = "beside NVIDIA's operator, by the start of that DGD's name"
        away = "rename one of the DGDs"
    return (
        f"{how}; give {neighbour.component} --router-mode round-robin, with Dynamo 1.5 or later in "
        f"both DGDs, or {away}"
    )


class VisibleNeighbours(tuple[Neighbour, ...]):
    """A graph's first neighbour without a router of its own, and its first with such a router."""

    def beside(self, graph: Graph) -> Graph:
        """Returns the graph with the first neighbour whose model its kv router would drop."""
        if not self:
            return graph
        releases = map(release_in, frontends_of(graph.bare or graph))
        ignored = any(map(Feature.WORKER_ROUTER.is_not_in, releases))
        neighbour = next((each for each in self if ignored or not each.has_own_router), None)
        return replace(graph, neighbour=neighbour)


NO_NEIGHBOURS = VisibleNeighbours()


class Neighbourhood:
    """All neighbours, sorted so that a lookup need not scan the DGDs of a namespace."""

    def __init__(self, neighbours: Iterable[Neighbour] = ()) -> None:
        self._sorted = sorted(neighbours)

    def add(self, neighbour: Neighbour) -> None:
        insort(self._sorted, neighbour)

    def remove(self, neighbour: Neighbour) -> None:
        del self._sorted[bisect_left(self._sorted, neighbour)]

    def found_by(self, namespace: str, graph: str, prefix: str) -> VisibleNeighbours:
        runs = (self._under(Neighbour(namespace, own, prefix, "", "")) for own in (False, True))
        firsts = (next((each for each in run if each.graph != graph), None) for run in runs)
        return VisibleNeighbours(filter(None, firsts))

    def _under(self, start: Neighbour) -> Iterator[Neighbour]:
        for index in range(bisect_left(self._sorted, start), len(self._sorted)):
            each = self._sorted[index]
            if each[:2] != start[:2] or not each.scope.startswith(start.scope):
                return
            yield each


def with_current_routers(graph: Graph, routers: Mapping[str, str]) -> Graph:
    return graph if routers == graph.pinned_routers else replace(graph, pinned_routers=routers)
