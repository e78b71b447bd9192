"""The workers of other DGDs that a frontend finds, and whose models the kv router would drop.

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
    """NVIDIA's name for it. The prefix of a graph's frontends begins with this in either mode."""
    return f"{namespace}-{graph.replace('.', '-')}"


def may_take_text(component: Component) -> bool:
    """The kv router drops a model whose workers do not take tokens, so doubt counts against it."""
    if not (worker := component.worker):
        return not component.gateless
    pod = worker.pods[0]
    return worker.serves_model and (pod.backend == Backend.UNKNOWN or pod.dynamo.may_take_text)


def as_neighbours(graph: Graph) -> tuple[Neighbour, ...]:
    """Its components that may take text. ConfigMaps do not count, so that all readers agree."""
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
        return ""  # No graph's prefix leads to the global one.
    return dynamo_namespace(graph.namespace, graph.name)


def how_found(neighbour: Neighbour) -> str:
    if neighbour.scope == dynamo_namespace(neighbour.namespace, neighbour.graph):
        return "beside NVIDIA's operator, by the start of that DGD's name"
    return "by the Dynamo namespace that it joins"


def remedy(neighbour: Neighbour) -> str:
    away = "take it out of that Dynamo namespace"
    if neighbour.scope == dynamo_namespace(neighbour.namespace, neighbour.graph):
        away = "rename one of the DGDs"
    return (
        f"give {neighbour.component} --router-mode round-robin, with Dynamo 1.5 or later in both "
        f"DGDs, or {away}"
    )


class Found(tuple[Neighbour, ...]):
    """What the frontends of one graph find: the first with no router of its own, and with one."""

    def beside(self, graph: Graph) -> Graph:
        """The graph, with the first of these that its frontends' kv router would drop."""
        if not self:
            return graph
        releases = map(release_in, frontends_of(graph.bare or graph))
        ignored = any(map(Feature.WORKER_ROUTER.is_not_in, releases))
        neighbour = next((each for each in self if ignored or not each.has_own_router), None)
        return replace(graph, neighbour=neighbour)


NOBODY = Found()


class Neighbourhood:
    """Kept in order, so that a lookup does not go through the DGDs of a namespace."""

    def __init__(self, neighbours: Iterable[Neighbour] = ()) -> None:
        self._sorted = sorted(neighbours)

    def add(self, neighbour: Neighbour) -> None:
        insort(self._sorted, neighbour)

    def remove(self, neighbour: Neighbour) -> None:
        del self._sorted[bisect_left(self._sorted, neighbour)]

    def found_by(self, namespace: str, graph: str, prefix: str) -> Found:
        runs = (self._under(Neighbour(namespace, own, prefix, "", "")) for own in (False, True))
        firsts = (next((each for each in run if each.graph != graph), None) for run in runs)
        return Found(filter(None, firsts))

    def _under(self, start: Neighbour) -> Iterator[Neighbour]:
        for index in range(bisect_left(self._sorted, start), len(self._sorted)):
            each = self._sorted[index]
            if each[:2] != start[:2] or not each.scope.startswith(start.scope):
                return
            yield each


def keeping_routers(graph: Graph, routers: Mapping[str, str]) -> Graph:
    return graph if routers == graph.pinned_routers else replace(graph, pinned_routers=routers)
