"""Finds a graph's pods and other objects. Anybody can copy labels, so owners count where known."""

from dgd_admission.api.meta import Key
from dgd_admission.api.names import DYNAMO_COMPONENT_LABEL, DYNAMO_GRAPH_LABEL, REVISION_LABEL, Json
from dgd_admission.clients.kube.api import Api
from dgd_admission.clients.kube.kinds import DEPLOYMENT, DGD, POD, Kind
from dgd_admission.controller.context import Context
from dgd_admission.standalone.naming import deployment_name


def owner_of(obj: Json) -> str | None:
    references = obj["metadata"].get("ownerReferences") or ()
    return next((owner["uid"] for owner in references if owner.get("controller")), None)


def labelled(ctx: Context, graph: Key, uid: str | None, kind: Kind) -> list[Json]:
    """Returns the objects with the graph's labels that the DGD `uid` owns, or that nobody owns."""
    return [
        obj
        for obj in ctx.cache.of_graph(kind, graph)
        if owner_of(obj) in (None, uid) and not obj["metadata"].get("deletionTimestamp")
    ]


def deployment_of(pod: Json) -> str | None:
    """Returns the name of a pod's Deployment. The ReplicaSet is named after it, with a hash."""
    for owner in pod["metadata"].get("ownerReferences") or ():
        if owner.get("controller") and owner["kind"] == "ReplicaSet":
            return str(owner["name"]).rpartition("-")[0]
    return None


def own_deployments(ctx: Context, graph: Key, uid: str) -> set[str]:
    """Names the Deployments that the DGD `uid` owns, and the orphaned revisions that it adopts."""
    return {
        each["metadata"]["name"]
        for each in ctx.cache.of_graph(DEPLOYMENT, graph)
        if (owner := owner_of(each)) == uid or (owner is None and is_revision(each))
    }


def pods_of(ctx: Context, graph: Key) -> list[Json]:
    """Returns a graph's cached pods. Companion mode watches no owners, so it goes by labels."""
    if not (dgd := ctx.cache.get(DGD, graph)):
        return []
    pods = ctx.cache.of_graph(POD, graph)
    if not (pods and ctx.mode.runs_pods):
        return pods
    deployments = own_deployments(ctx, graph, dgd["metadata"]["uid"])
    return [pod for pod in pods if deployment_of(pod) in deployments]


async def fetch_pods(api: Api, namespace: str, graph: str) -> list[Json]:
    """Lists a graph's pods for a command, by label: its user need not be able to list owners."""
    return await api.list(POD, namespace, label_selector=f"{DYNAMO_GRAPH_LABEL}={graph}")


def is_revision(deployment: Json) -> bool:
    """Whether we made the Deployment. A copy has the labels too, but they name the original."""
    labels = deployment["metadata"]["labels"]
    parts = [labels.get(k) for k in (DYNAMO_GRAPH_LABEL, DYNAMO_COMPONENT_LABEL, REVISION_LABEL)]
    return all(parts) and deployment_name(*parts) == deployment["metadata"]["name"]
