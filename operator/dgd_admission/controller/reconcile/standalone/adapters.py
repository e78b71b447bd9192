"""Reads a graph's scaling adapters, and copies their replicas into the DGD as NVIDIA does."""

from dgd_admission.api.meta import key_of, timestamp
from dgd_admission.api.names import DYNAMO_COMPONENT_LABEL, DYNAMO_GRAPH_LABEL, Json
from dgd_admission.clients.kube.errors import ApiError
from dgd_admission.clients.kube.kinds import ADAPTER, DGD
from dgd_admission.controller.context import Context
from dgd_admission.controller.reconcile.ownership import labelled
from dgd_admission.injection.stored import StoredDgd
from dgd_admission.standalone.adapters import out_of_step
from dgd_admission.standalone.naming import adapter_name


def scaled(ctx: Context, dgd: Json) -> dict[str, int]:
    """By component, the replicas that its adapter asks for."""
    return {name: adapter["spec"]["replicas"] for name, adapter in _adapters(ctx, dgd).items()}


async def follow(ctx: Context, dgd: StoredDgd) -> None:
    """Updates the adapters' status and the DGD. Pods follow the adapters, so a refusal can wait."""
    adapters, key = _adapters(ctx, dgd.stored), key_of(dgd.stored)
    for name, adapter in adapters.items():
        status, replicas = adapter.get("status") or {}, adapter["spec"]["replicas"]
        selector = f"{DYNAMO_COMPONENT_LABEL}={name},{DYNAMO_GRAPH_LABEL}={key.name}"
        wanted: Json = {"replicas": replicas, "selector": selector}
        if not wanted.items() <= status.items():
            wanted |= {"lastScaleTime": timestamp(ctx.now())} if status else {}
            await ctx.api.patch(ADAPTER, *key_of(adapter), {"status": wanted}, "status")
    replicas = scaled(ctx, dgd.stored)
    if not (behind := out_of_step(dgd.graph, replicas)):
        return
    version = dgd.stored["metadata"]["resourceVersion"]
    patch = [{"op": "replace", "path": "/metadata/resourceVersion", "value": version}]
    for component in behind:
        path = "/".join(("", *map(str, component.path), "replicas"))
        patch.append({"op": "add", "path": path, "value": replicas[component.name]})
    try:
        await ctx.api.patch(DGD, *key, patch)
    except ApiError as error:
        if not (error.conflict or error.not_found or error.refused):
            raise
        return
    sizes = ", ".join(f"{c.name} from {c.replicas} to {replicas[c.name]}" for c in behind)
    await ctx.event(dgd.stored, "Normal", "Scaled", f"a scaling adapter scaled {sizes}")


def _adapters(ctx: Context, dgd: Json) -> dict[str, Json]:
    graph = key_of(dgd)
    return {
        name: adapter
        for adapter in labelled(ctx, graph, dgd["metadata"].get("uid"), ADAPTER)
        if (name := adapter["metadata"]["labels"].get(DYNAMO_COMPONENT_LABEL))
        and adapter["metadata"]["name"] == adapter_name(graph.name, name)
    }
