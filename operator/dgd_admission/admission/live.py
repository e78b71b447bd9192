"""What `tuning.mode: Live` needs of a graph's frontends, and which of them it may give that."""

from dataclasses import replace

from dgd_admission.engines import Backend
from dgd_admission.engines.dynamo import KV
from dgd_admission.graph.model import Component, Graph

KV_ROUTER = {
    "DYN_ROUTER_MODE": KV,
    # The router then goes by its own bookings, and needs nothing from the workers.
    "DYN_ROUTER_USE_KV_EVENTS": "false",
    # Also for a single frontend, so that scaling it restarts none.
    "DYN_ROUTER_REPLICA_SYNC": "true",
}
CLOSE_ADMIN_API_VARIABLE = "DYN_DISABLE_FRONTEND_ADMIN_API"
"""An open admin API lets any client of a frontend make it refuse every request."""
ADMIN_PORT = 8002
_ADMIN_PORT_VARIABLE = "DYN_FRONTEND_ADMIN_PORT"


def admin_port(frontend: Component) -> int:
    """Where the frontend serves its admin API, if its release has a separate port for that."""
    stated = (value.integer for value in frontend.containers[0].env.get(_ADMIN_PORT_VARIABLE, ()))
    port = next(stated, None)
    return port if port and 0 < port < 2**16 else ADMIN_PORT


def routable(graph: Graph) -> frozenset[str]:
    """The frontends that choose no router, where the kv router is known to serve the graph."""
    graph = graph.bare or graph  # A change to a ConfigMap must restart no frontend.
    if may_take_text(graph) or behind_epp(graph):
        return frozenset()
    return frozenset(
        component.name
        for component in graph.components
        if component.is_frontend and not component.chooses_router
        # A ConfigMap may choose one, and our variable would beat it.
        if not component.containers[0].env_from
    )


def may_take_text(graph: Graph) -> Component | None:
    """The kv router drops a model whose workers do not take tokens, so doubt counts against it."""
    for component in graph.components:
        worker = component.worker
        if worker is None and not component.gateless:
            return component
        if worker and worker.serves_model:
            pod = worker.pods[0]
            if pod.backend == Backend.UNKNOWN or pod.dynamo.may_take_text:
                return component
    return None


def behind_epp(graph: Graph) -> Component | None:
    return next((component for component in graph.components if component.type == "epp"), None)


def with_kv_router(graph: Graph, frontends: frozenset[str]) -> Graph:
    """The graph as it runs once these frontends have `KV_ROUTER`."""
    if not frontends:
        return graph
    components = (
        replace(c, router_mode=KV, shares_bookings=c.shares_bookings is not False)
        if c.name in frontends
        else c
        for c in graph.components
    )
    return replace(graph, components=tuple(components))
