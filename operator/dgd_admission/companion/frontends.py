"""When a frontend that already runs under `Live` gets the variables that can wait.

An earlier release of the operator wrote none of them, and an upgrade must restart no pod. So such
a frontend gets them together with the next change that replaces its pods. With that change it
also loses a kv router that it would no longer get.
"""

from collections.abc import Set

from dgd_admission.admission.live import (
    ADMIN_VARIABLES,
    DEFERRABLE_VARIABLES,
    EVICTION,
    KV_EVENTS_VARIABLE,
    KV_ROUTER,
    POLICY_FILE_VARIABLE,
    ROUTER_VARIABLE,
    formerly_routable,
    given_routers,
    live_variables,
)
from dgd_admission.admission.plan import Plan
from dgd_admission.api.names import Json
from dgd_admission.graph.model import Graph
from dgd_admission.injection.record import Injected, InjectedEntry, Item, items_of, only
from dgd_admission.injection.wanted import is_for_live

_UNDER_ANY_ROUTER = ADMIN_VARIABLES | {POLICY_FILE_VARIABLE}
"""`refitted` decides about the file, since the DGD may choose the kv router itself."""
_POD_FIELDS = (
    *("podTemplate", "runtimeVersionOverride"),
    *("extraPodSpec", "extraPodMetadata", "envs", "envFromSecret", "resources"),
)
"""Of a component in either API version. Others need not reach its pods, or get defaults later."""


def kept_routers(plan: Plan, held: Injected) -> frozenset[str]:
    """The frontends that still hold a kv router as an earlier release wrote it."""
    names = formerly_routable(plan.graph) & held.keys() if plan.live else ()
    return frozenset(
        name
        for name in names
        if held[name].env.items() & KV_ROUTER.items()
        and DEFERRABLE_VARIABLES.isdisjoint(held[name].env)
    )


def with_kept_routers(record: Injected, plan: Plan, held: Injected) -> Injected:
    kept = dict(record)
    for name in kept_routers(plan, held):
        entry = record.get(name, InjectedEntry())
        router = {n: text for n, text in held[name].env.items() if n in KV_ROUTER}
        kept[name] = entry.model_copy(update={"env": {**entry.env, **router}})
    return kept


def without_routers(held: Injected, but: Set[str]) -> Injected:
    """`held`, where only these frontends still have the kv router and what goes with it."""
    items = items_of(held)
    routing = {item for item in items if is_for_live(item) and item.name not in _UNDER_ANY_ROUTER}
    return only(held, items - {item for item in routing if item.key not in but})


def routers_in(held: Injected) -> dict[str, str]:
    """By frontend, the router that `Live` has written."""
    return {key: e.env[ROUTER_VARIABLE] for key, e in held.items() if ROUTER_VARIABLE in e.env}


def rerouted(held: Injected, graph: Graph) -> Injected:
    """`held`, where each frontend with a router from `Live` has the one that it is now given."""
    given = given_routers(graph)
    stale = {key for key, router in routers_in(held).items() if given.get(key, router) != router}
    if not stale:
        return held
    record, wanted = dict(without_routers(held, but=held.keys() - stale)), live_variables(graph)
    for name in stale:
        entry = record.get(name, InjectedEntry(announced=held[name].announced))
        router = {n: text for n, text in wanted.get(name, {}).items() if n not in _UNDER_ANY_ROUTER}
        record[name] = entry.model_copy(update={"env": {**entry.env, **router}})
    return record


def sparing(record: Injected, held: Injected, inherited: bool) -> Injected:
    """The record, without deferrable variables where they alone would restart a frontend.

    A frontend whose router the DGD chooses holds nothing that tells an earlier `Live` from none.
    `inherited` tells: the graph was under `Live` before this operator met it.
    """
    wanted, has = items_of(record), items_of(held)
    spared: set[Item] = set()
    for key in {item.key for item in wanted if _can_wait(item)}:
        own, had = ({item for item in items if item.key == key} for items in (wanted, has))
        waiting = set(filter(_can_wait, own))
        if own - waiting == had and (inherited or any(map(is_for_live, had))):
            spared |= waiting
    return only(record, wanted - spared) if spared else record


def renewed(held: Injected, graph: Graph, frontends: set[str]) -> Injected:
    """`held`, where these frontends have the deferrable variables that the graph now calls for."""
    record, wanted = dict(held), live_variables(graph)
    for name in frontends:
        entry = held.get(name, InjectedEntry())
        env = {n: text for n, text in entry.env.items() if n not in DEFERRABLE_VARIABLES}
        # The reconciler turns KV events off only at the graph's turn, and eviction must wait too.
        due = DEFERRABLE_VARIABLES.difference(() if KV_EVENTS_VARIABLE in env else EVICTION)
        env |= {n: text for n, text in wanted.get(name, {}).items() if n in due}
        record[name] = entry.model_copy(update={"env": env})
    return {key: entry for key, entry in record.items() if entry}


def edited_frontends(old: Json, old_graph: Graph, new: Json, graph: Graph) -> set[str]:
    """Those whose pods an edit of the DGD replaces."""
    before, after = _pods(old, old_graph), _pods(new, graph)
    return {name for name, pods in after.items() if before.get(name) != pods}


def _pods(dgd: Json, graph: Graph) -> dict[str, object]:
    spec = dgd["spec"]
    shared = spec.get("env"), spec.get("envs"), (spec.get("restart") or {}).get("id")
    return {
        c.name: ([c.raw.get(name) for name in _POD_FIELDS], shared)
        for c in graph.components
        if c.is_frontend
    }


def _can_wait(item: Item) -> bool:
    return item.name in DEFERRABLE_VARIABLES
