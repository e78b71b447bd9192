"""Enqueues the graphs, policies and pods that a change in the cache concerns."""

from dgd_admission.api.meta import Key, key_of
from dgd_admission.api.names import Json
from dgd_admission.clients.kube.kinds import DGD, NAMESPACE, POD, POLICIES, Kind
from dgd_admission.controller.cache.store import graph_of
from dgd_admission.controller.context import Context


def on_change(ctx: Context, kind: Kind, old: Json | None, new: Json | None) -> None:
    key = key_of(new or old or {})
    if kind == POD:
        ctx.enqueue_pod(key)
    if kind == DGD:
        ctx.enqueue_graph(key)
    elif kind == NAMESPACE:
        if new and new["metadata"]["labels"] != (old and old["metadata"]["labels"]):
            _on_labels(ctx, key.name)
    elif kind in POLICIES:
        ctx.enqueue_policy(key)
        if not (old and new and _revision(old) == _revision(new)):
            for policy in filter(None, (old, new)):
                for graph in _in_scope(ctx, policy):
                    ctx.enqueue_graph(graph)
    else:
        for owner in {graph_of(old), graph_of(new)}:
            if owner and ctx.cache.get(DGD, owner):
                ctx.enqueue_graph(owner)


def _on_labels(ctx: Context, namespace: str) -> None:
    policies = ctx.cache.cluster_policies()
    for dgd in ctx.cache.in_namespace(DGD, namespace) if policies else ():
        ctx.enqueue_graph(key_of(dgd))
    for policy in policies:
        ctx.enqueue_policy(Key(*policy.ref))


def _revision(policy: Json) -> tuple[str, int]:
    return policy["metadata"]["uid"], policy["metadata"]["generation"]


def _in_scope(ctx: Context, policy: Json) -> list[Key]:
    """Returns the graphs that a policy may affect. A needless reconcile writes nothing."""
    if not (namespace := key_of(policy).namespace):
        return ctx.cache.keys(DGD)
    spec = policy.get("spec", {})
    if not spec.get("suspend") and (name := spec.get("target", {}).get("name")):
        return [Key(namespace, name)] if ctx.cache.get(DGD, Key(namespace, name)) else []
    return [key_of(dgd) for dgd in ctx.cache.in_namespace(DGD, namespace)]
