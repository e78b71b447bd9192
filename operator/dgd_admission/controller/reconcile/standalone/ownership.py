"""Which objects are a graph's own. Anybody can copy labels, so only the owner counts."""

from dgd_admission.api.meta import Key
from dgd_admission.api.names import Json
from dgd_admission.clients.kube.kinds import DEPLOYMENT, DGD, POD, Kind
from dgd_admission.controller.context import Context


def owner_of(obj: Json) -> str | None:
    references = obj["metadata"].get("ownerReferences") or ()
    return next((owner["uid"] for owner in references if owner.get("controller")), None)


def labelled(ctx: Context, graph: Key, uid: str | None, kind: Kind) -> list[Json]:
    """The objects with the graph's labels that are its own, or nobody's."""
    return [
        obj
        for obj in ctx.cache.of_graph(kind, graph)
        if owner_of(obj) in (None, uid) and not obj["metadata"].get("deletionTimestamp")
    ]


def deployment_of(pod: Json) -> str | None:
    """The name of the Deployment that made a pod. Its ReplicaSet has that name and a hash."""
    for owner in pod["metadata"].get("ownerReferences") or ():
        if owner.get("controller") and owner["kind"] == "ReplicaSet":
            return str(owner["name"]).rpartition("-")[0]
    return None


def made_for(ctx: Context, dgd: Json, pod: Json) -> bool:
    """Whether one of the graph's own Deployments made a pod."""
    maker = Key(pod["metadata"]["namespace"], deployment_of(pod) or "")
    deployment = ctx.cache.get(DEPLOYMENT, maker)
    return deployment is not None and owner_of(deployment) == dgd["metadata"]["uid"]


def pods_of(ctx: Context, graph: Key) -> list[Json]:
    """Beside NVIDIA's operator their owners vary and are not watched, so labels have to do."""
    dgd, pods = ctx.cache.get(DGD, graph), ctx.cache.of_graph(POD, graph)
    return [pod for pod in pods if dgd and (not ctx.mode.runs_pods or made_for(ctx, dgd, pod))]
