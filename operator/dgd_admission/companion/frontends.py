"""When a frontend that already runs under `Live` gets the variables that can wait.

An earlier release of the operator wrote none of them, and an upgrade must restart no pod. So such
a frontend gets them together with the next change that replaces its pods.
"""

from dgd_admission.admission.live import (
    DEFERRABLE_VARIABLES,
    EVICTION,
    KV_EVENTS_VARIABLE,
    live_variables,
)
from dgd_admission.api.names import Json
from dgd_admission.graph.model import Graph
from dgd_admission.injection.record import Injected, InjectedEntry, Item, items_of, only
from dgd_admission.injection.wanted import is_for_live

_POD_FIELDS = (
    *("podTemplate", "runtimeVersionOverride"),
    *("extraPodSpec", "extraPodMetadata", "envs", "envFromSecret", "resources"),
)
"""Of a component in either API version. Others need not reach its pods, or get defaults later."""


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
