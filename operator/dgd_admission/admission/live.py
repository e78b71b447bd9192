"""The router and the variables that `tuning.mode: Live` gives to a graph's frontends."""

from dataclasses import replace

from dgd_admission.admission.neighbours import may_take_text
from dgd_admission.admission.served import frontends_of
from dgd_admission.engines import Role
from dgd_admission.engines.dynamo import DIRECT, KV, ROUND_ROBIN
from dgd_admission.engines.settings import is_on
from dgd_admission.engines.values import Setting
from dgd_admission.graph.model import Component, Graph

KV_EVENTS_VARIABLE = "DYN_ROUTER_USE_KV_EVENTS"
ROUTER_VARIABLE = "DYN_ROUTER_MODE"
KV_ROUTER = {
    ROUTER_VARIABLE: KV,
    # The router then uses the load that it tracks itself, and needs nothing from the workers.
    KV_EVENTS_VARIABLE: "false",
    # This is set for a single replica too, so that scaling up restarts no frontend.
    "DYN_ROUTER_REPLICA_SYNC": "true",
}

_PREFIX_SECONDS_VARIABLE = "DYN_ROUTER_TTL_SECS"
"""How long the router assumes that a prefix stays cached, and keeps it in its index."""
_SHARED_BLOCKS_VARIABLE = "DYN_ROUTER_ASSUME_KV_REUSE"
"""Whether the router counts the blocks of a prefix only once if running requests share it."""
_SINGLE_TOKEN_PREFIX_SECONDS = 10
"""The index takes 190 bytes for a block, so the default of 120 s can cost a gigabyte."""
EVICTION = {"DYN_ROUTER_APPROXIMATE_CACHE_POLICY": "lru"}
"""Makes the router forget a prefix when a cache would evict it. It is refused with KV events."""

CLOSE_ADMIN_API_VARIABLE = "DYN_DISABLE_FRONTEND_ADMIN_API"
"""An open admin API lets any client of a frontend make it refuse every request."""
OPEN_ADMIN_PORT_VARIABLE = "DYN_ENABLE_FRONTEND_ADMIN_API"
ADMIN_HOST_VARIABLE = "DYN_FRONTEND_ADMIN_HOST"
ADMIN_PORT_VARIABLE = "DYN_FRONTEND_ADMIN_PORT"
ADMIN_PORT = 8002
POD_ADDRESS = "status.podIP"
"""As a variable's value, this becomes a `fieldRef` to the pod's IP address."""

ADMIN_VARIABLES = frozenset({OPEN_ADMIN_PORT_VARIABLE, ADMIN_HOST_VARIABLE, ADMIN_PORT_VARIABLE})
DEFERRABLE_VARIABLES = ADMIN_VARIABLES | {
    _PREFIX_SECONDS_VARIABLE,
    _SHARED_BLOCKS_VARIABLE,
    *EVICTION,
}
"""A frontend that already runs under `Live` without these gets them at its next rollout."""
POLICY_FILE_VARIABLE = "DYN_ROUTER_POLICY_CONFIG"
LIVE_VARIABLES = DEFERRABLE_VARIABLES | KV_ROUTER.keys() | {POLICY_FILE_VARIABLE}


def live_variables(graph: Graph) -> dict[str, dict[str, str]]:
    """Returns, by frontend, the variables that `Live` adds to its environment."""
    routers, found = effective_routers(graph), {}
    graph = graph.bare or graph  # A change to a ConfigMap must restart no frontend.
    for frontend in frontends_of(graph):
        wanted = _admin_variables(frontend) if not behind_epp(graph) else {}
        if router := routers.get(frontend.name):
            wanted |= {ROUTER_VARIABLE: router}
        if router == KV:
            wanted |= KV_ROUTER | _cache_variables(graph, frontend)
        if free := {name: text for name, text in wanted.items() if not written(frontend, name)}:
            found[frontend.name] = free
    return found


def written(frontend: Component, variable: str) -> tuple[Setting, ...]:
    """Returns the DGD's settings of a variable, except from `envFrom`, which ours overrides."""
    values = frontend.containers[0].env.get(variable, ())
    return tuple(Setting(variable, value) for value in values if not value.is_imported)


def admin_port(frontend: Component) -> int:
    """Where the frontend serves its admin API, if its release has a separate port for that."""
    if frontend.http_port == ADMIN_PORT and not written(frontend, ADMIN_PORT_VARIABLE):
        return ADMIN_PORT + 1
    stated = (value.integer for value in frontend.containers[0].env.get(ADMIN_PORT_VARIABLE, ()))
    port = next(stated, None)
    return port if port and 0 < port < 2**16 else ADMIN_PORT


def _admin_variables(frontend: Component) -> dict[str, str]:
    """Opens the admin port. Releases with the admin API on the clients' port ignore these."""
    opened = written(frontend, OPEN_ADMIN_PORT_VARIABLE)
    closed = is_on(written(frontend, CLOSE_ADMIN_API_VARIABLE))
    if frontend.router_mode == DIRECT or (not is_on(opened) if opened else closed):
        return {}
    variables = {OPEN_ADMIN_PORT_VARIABLE: "true", ADMIN_HOST_VARIABLE: POD_ADDRESS}
    if frontend.http_port == ADMIN_PORT:
        variables[ADMIN_PORT_VARIABLE] = str(admin_port(frontend))
    return variables


def _cache_variables(graph: Graph, frontend: Component) -> dict[str, str]:
    """Fits the router's guess of what is cached, which it makes without events, to the engines."""
    workers = (component.worker for component in graph.components)
    caches = [
        worker.pods[0].dynamo.kv_cache
        for worker in workers
        if worker and worker.serves_model and worker.role in (Role.AGGREGATED, Role.PREFILL)
    ]
    if not all(cache.reuses_prefixes for cache in caches):
        return {_PREFIX_SECONDS_VARIABLE: "0", _SHARED_BLOCKS_VARIABLE: "false"}
    if any(cache.single_token_blocks for cache in caches):
        return {_PREFIX_SECONDS_VARIABLE: str(_SINGLE_TOKEN_PREFIX_SECONDS)}
    return {} if frontend.sets_index else EVICTION


def effective_routers(graph: Graph) -> dict[str, str]:
    """Returns the router that `Live` sets in each frontend that does not choose its own.

    Frontends for which the kv router would drop a model of their own DGD are left out. Beside a
    neighbour the router is Dynamo's default, and is set explicitly so that the frontend does not
    restart when the neighbour leaves.
    """
    fresh, current = ROUND_ROBIN if graph.neighbour else KV, graph.pinned_routers
    graph = graph.bare or graph  # A change to a ConfigMap must restart no frontend.
    free = (c.name for c in _undecided(graph) if not _may_lose_a_model(graph, c))
    return {name: current.get(name, fresh) for name in free}


def routable(graph: Graph) -> frozenset[str]:
    """The frontends that get the kv router."""
    return frozenset(name for name, router in effective_routers(graph).items() if router == KV)


def withheld(graph: Graph) -> frozenset[str]:
    """Returns the frontends that get no kv router only because there is, or was, a neighbour."""
    return frozenset(name for name, router in effective_routers(graph).items() if router != KV)


def formerly_routable(graph: Graph) -> frozenset[str]:
    """Returns the frontends that an earlier release gave the kv router, and this release does not.

    An upgrade must restart no pod, so they keep the kv router until their next rollout.
    """
    graph = graph.bare or graph
    return frozenset(c.name for c in _undecided(graph) if _may_lose_a_model(graph, c))


def why_not_routable(graph: Graph, frontend: Component) -> str:
    graph = graph.bare or graph
    if text := next(filter(may_take_text, graph.components), None):
        return f"{text.name} may not take tokens"
    return _may_lose_a_model(graph, frontend) or "a ConfigMap may choose a router"


def _undecided(graph: Graph) -> list[Component]:
    if any(map(may_take_text, graph.components)) or behind_epp(graph):
        return []
    return [
        component
        for component in graph.components
        if component.is_frontend and not component.chooses_router
        # A ConfigMap may choose a router, and our variable would override it.
        if not component.containers[0].env_from
    ]


def _may_lose_a_model(graph: Graph, frontend: Component) -> str:
    """Returns why the kv router could drop a model, even that of a DGD created later."""
    workers = [(c.name, c.worker) for c in graph.components if c.worker and c.worker.serves_model]
    if frontend.runs_other_program:
        return "it does not run Dynamo's frontend"
    if frontend.dynamo_namespace or not workers:
        return "it may serve the workers of other DGDs, and would drop a model that takes text"
    texts = (name for name, worker in workers if worker.pods[0].dynamo.takes_text)
    return next((f"{name} does not take tokens" for name in texts), "")


def behind_epp(graph: Graph) -> Component | None:
    return next((component for component in graph.components if component.type == "epp"), None)


def with_kv_router(graph: Graph, frontends: frozenset[str]) -> Graph:
    """The graph as it runs once these frontends have `KV_ROUTER`."""
    if not frontends:
        return graph
    components = (
        replace(c, router_mode=KV, shares_router_load=c.shares_router_load is not False)
        if c.name in frontends
        else c
        for c in graph.components
    )
    return replace(graph, components=tuple(components))
