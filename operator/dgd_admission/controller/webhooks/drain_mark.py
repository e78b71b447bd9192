"""Marks a worker for draining before the API server deletes or evicts it. It denies nothing."""

from dgd_admission.api.meta import Key, key_of
from dgd_admission.api.names import Json
from dgd_admission.clients.kube.api import Api
from dgd_admission.clients.kube.kinds import POD
from dgd_admission.controller.cache.store import graph_of
from dgd_admission.controller.context import Context
from dgd_admission.controller.reconcile import drain_marks


async def mark_before_removal(ctx: Context, api: Api, request: Json) -> None:
    """`api` must write without the Lease, because the API server may call any replica."""
    if eviction := request.get("object"):
        options = eviction.get("deleteOptions") or {}
        pod = ctx.cache.get(POD, Key(request["namespace"], request["name"]))
    else:
        options, pod = request.get("options") or {}, request["oldObject"]
    graph = graph_of(pod)
    if not (pod and graph) or pod["metadata"].get("deletionTimestamp"):
        return
    if request.get("dryRun") or options.get("dryRun") or options.get("gracePeriodSeconds") == 0:
        return
    if await drain_marks.mark_for_draining(ctx, api, [pod]) or drain_marks.is_marked(pod):
        await drain_marks.until_listed(api, graph, [key_of(pod)])
