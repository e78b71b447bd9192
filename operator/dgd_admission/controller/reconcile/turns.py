"""Bounds how many graphs take one policy's change at a time, in both modes."""

from dgd_admission.api.meta import Key, key_of
from dgd_admission.api.policy import Policy
from dgd_admission.clients.kube.kinds import DGD
from dgd_admission.controller.context import Context

RETRY_SECONDS = 5.0
WAITING = "other DGDs take the policy's change first"


def claim(ctx: Context, graph: Key, policy: Policy | None) -> bool:
    """Whether the graph may change its limits now. If so it holds a turn until `settle`."""
    if policy and policy.spec.target.name:
        return True
    holders = ctx.turns.setdefault(_queue(graph, policy), set())
    if graph in holders:
        return True
    if len(holders) >= (policy.spec.rollout.max_concurrent_graphs if policy else 1):
        return False
    # After a restart, a graph that has not been looked at yet may be in the middle of its turn.
    stored = ctx.cache.in_namespace(DGD, graph.namespace)
    others = (key_of(dgd) for dgd in stored if not dgd["metadata"].get("deletionTimestamp"))
    if any(other != graph and other not in ctx.results for other in others):
        return False
    holders.add(graph)
    return True


def holds(ctx: Context, graph: Key) -> bool:
    return any(graph in holders for holders in ctx.turns.values())


def settle(ctx: Context, graph: Key, policy: Policy | None, changing: bool) -> None:
    """Keep the graph's turn while a change is on its way to the pods, and no longer."""
    for queue, holders in list(ctx.turns.items()):
        holders.discard(graph)
        if not holders:
            del ctx.turns[queue]
    if changing and not (policy and policy.spec.target.name):
        ctx.turns.setdefault(_queue(graph, policy), set()).add(graph)


def _queue(graph: Key, policy: Policy | None) -> Key:
    """The graphs of a namespace that have lost their policy share one queue."""
    return Key(graph.namespace, policy.metadata.name if policy else "")
