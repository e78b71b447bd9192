"""When a frontend that already runs under `Live` gets new variables, or another router.

Release 7f6e618 wrote none of the deferrable variables, and an upgrade must restart no pod. So a
frontend of that release gets them with the next change that replaces its pods. With that change it
also loses a kv router that a new frontend would not get.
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
    effective_routers,
    formerly_routable,
    live_variables,
)
from dgd_admission.admission.plan import Plan
from dgd_admission.api.names import Json
from dgd_admission.graph.model import Graph
from dgd_admission.injection.record import Injected, InjectedEntry, Item, items_of, only
from dgd_admission.injection.wanted import is_for_live, live_frontends

_UNDER_ANY_ROUTER = ADMIN_VARIABLES | {POLICY_FILE_VARIABLE}
"""`refitted` decides about the file, since the DGD may choose the kv router itself."""
_POD_FIELDS = (
    *("podTemplate", "runtimeVersionOverride"),
    *("extraPodSpec", "extraPodMetadata", "envs", "envFromSecret", "resources"),
)
"""A component's fields that replace its pods. Other fields may not, or get defaults later."""


def legacy_routers(plan: Plan, current: Injected) -> frozenset[str]:
    """Returns the frontends that still have a kv router as release 7f6e618 wrote it."""
    names = formerly_routable(plan.graph) & current.keys() if plan.live else ()
    return frozenset(
        name
        for name in names
        if current[name].env.items() & KV_ROUTER.items()
        and DEFERRABLE_VARIABLES.isdisjoint(current[name].env)
    )


def with_legacy_routers(record: Injected, plan: Plan, current: Injected) -> Injected:
    result = dict(record)
    for name in legacy_routers(plan, current):
        router = {n: text for n, text in current[name].env.items() if n in KV_ROUTER}
        result[name] = record.get(name, InjectedEntry()).with_env(router)
    return result


def without_routers(current: Injected, but: Set[str]) -> Injected:
    """Removes the router, and the variables that go with it, from all frontends `but` these."""
    items = items_of(current)
    routing = {item for item in items if is_for_live(item) and item.name not in _UNDER_ANY_ROUTER}
    return only(current, items - {item for item in routing if item.key not in but})


def routers_in(current: Injected) -> dict[str, str]:
    """Returns, by frontend, the router that `Live` has written."""
    return {k: e.env[ROUTER_VARIABLE] for k, e in current.items() if ROUTER_VARIABLE in e.env}


def rerouted(current: Injected, graph: Graph) -> Injected:
    """Updates the router of each frontend for which `Live` now chooses another one."""
    chosen = effective_routers(graph)
    stale = {key for key, has in routers_in(current).items() if chosen.get(key, has) != has}
    if not stale:
        return current
    record, wanted = dict(without_routers(current, current.keys() - stale)), live_variables(graph)
    for name in stale:
        entry = record.get(name, InjectedEntry(announced=current[name].announced))
        router = {n: text for n, text in wanted.get(name, {}).items() if n not in _UNDER_ANY_ROUTER}
        record[name] = entry.with_env(router)
    return record


def without_deferrable(record: Injected, current: Injected, inherited: bool) -> Injected:
    """Drops the deferrable variables of each frontend that would restart only for them.

    If the DGD chooses the router, release 7f6e618 injected nothing, so only `inherited` shows that
    the frontend is under `Live` already.
    """
    wanted, has = items_of(record), items_of(current)
    deferred: set[Item] = set()
    for key in record:
        own, had = ({item for item in items if item.key == key} for items in (wanted, has))
        waiting = {item for item in own if item.name in DEFERRABLE_VARIABLES}
        if own - waiting == had and (inherited or any(map(is_for_live, had))):
            deferred |= waiting
    return only(record, wanted - deferred) if deferred else record


def renewed(current: Injected, plan: Plan, restarting: Set[str]) -> Injected:
    """Updates the deferrable variables of the `restarting` frontends that are under `Live`.

    A new image may need the admin port at once, so this does not wait for the reconciler.
    """
    live = live_frontends(current)
    if plan.live and not plan.tuning_audited:
        live |= {c.name for c in plan.graph.components if c.is_frontend} - plan.suspended.keys()
    record, wanted = dict(current), live_variables(plan.graph)
    for name in live & restarting:
        entry = current.get(name, InjectedEntry())
        env = {n: text for n, text in entry.env.items() if n not in DEFERRABLE_VARIABLES}
        # KV events are turned off only in the graph's rollout slot, and eviction must wait too.
        due = DEFERRABLE_VARIABLES.difference(() if KV_EVENTS_VARIABLE in env else EVICTION)
        env |= {n: text for n, text in wanted.get(name, {}).items() if n in due}
        record[name] = entry.model_copy(update={"env": env})
    return {key: entry for key, entry in record.items() if entry}


def edited_frontends(old: Json, old_graph: Graph, new: Json, graph: Graph) -> set[str]:
    """Returns the frontends whose pods an edit of the DGD replaces."""
    before, after = _pods(old, old_graph), _pods(new, graph)
    return {name for name, pods in after.items() if before.get(name) != pods}


def _pods(dgd: Json, graph: Graph) -> dict[str, object]:
    frontends = (c for c in graph.components if c.is_frontend)
    return {c.name: (*map(c.raw.get, _POD_FIELDS), *shared_fields(dgd)) for c in frontends}


def shared_fields(dgd: Json) -> tuple[object, ...]:
    """Returns the fields of a DGD whose change replaces the pods of every component."""
    spec = dgd["spec"]
    return spec.get("env"), spec.get("envs"), (spec.get("restart") or {}).get("id")
