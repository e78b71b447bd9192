"""Marks a worker for draining just before its deletion, which keeps it in Dynamo's discovery.

A deleted pod leaves its pool's Service at once, and frontends then cancel its queued requests. The
drain label adds the pod to a second Service, which lists pods in any state. That Service would also
list a crashed worker, so `drains.py` removes the label as soon as the deletion allows.
"""

import asyncio
import logging
import re
from collections.abc import Collection, Iterable
from datetime import datetime

from dgd_admission.api.meta import Key, annotations_of, condition_of, key_of, timestamp
from dgd_admission.api.names import (
    DRAIN_LABEL,
    DRAIN_MARKED_ANNOTATION,
    DYNAMO_TYPE_LABEL,
    INJECTED_ANNOTATION,
    RENDERED_ANNOTATION,
    Json,
)
from dgd_admission.clients.kube.api import Api
from dgd_admission.clients.kube.errors import ApiError
from dgd_admission.clients.kube.kinds import DGD, ENDPOINT_SLICE, POD, WORKER_METADATA
from dgd_admission.controller.cache.store import graph_of
from dgd_admission.controller.context import Context
from dgd_admission.controller.reconcile.ownership import deployment_of, own_deployments
from dgd_admission.in_force.pod_state import container_statuses
from dgd_admission.in_force.worker_report import offers_model
from dgd_admission.injection.drain import has_worker_hook
from dgd_admission.injection.record import read_record
from dgd_admission.standalone.naming import drain_service_name

log = logging.getLogger(__name__)

MARK_SECONDS = 20
"""A drain mark is removed if its pod has not been deleted within this time."""
UNMARK: Json = {"labels": {DRAIN_LABEL: None}, "annotations": {DRAIN_MARKED_ANNOTATION: None}}
"""The patch of a pod's metadata that removes its drain mark."""
_FRESH_SECONDS = 5
"""A younger mark is not renewed, because each write of a pod has its deletion reviewed again."""
_LISTING_SECONDS = 3
_POLL_SECONDS = 0.1
_AT_ONCE = 8
_FAILOVER_ENGINE = re.compile(r"engine-[0-9]+")


def is_marked(pod: Json) -> bool:
    return DRAIN_LABEL in (pod["metadata"].get("labels") or {})


def draining_graph(ctx: Context, pod: Json) -> Json | None:
    """Returns the pod's DGD if the pod is a worker that we drain."""
    graph = graph_of(pod)
    dgd = ctx.cache.get(DGD, graph) if graph else None
    if not (graph and dgd) or pod["metadata"]["labels"].get(DYNAMO_TYPE_LABEL) == "frontend":
        return None
    # The pod may have outlived its Deployment, or the `rollout.drain` that gave it the hook.
    if has_worker_hook(pod):
        return dgd
    if ctx.mode.runs_pods:
        is_own = deployment_of(pod) in own_deployments(ctx, graph, dgd["metadata"]["uid"])
        return dgd if is_own else None
    records = (read_record(dgd, name) for name in (INJECTED_ANNOTATION, RENDERED_ANNOTATION))
    entries = (entry for record in records for entry in record.values())
    return dgd if any(entry.pre_stop or entry.grace_period for entry in entries) else None


async def mark_for_draining(ctx: Context, api: Api, pods: Iterable[Json]) -> list[Key]:
    """Marks each pod that can drain and has no fresh mark, and returns the keys of those pods."""
    due = [pod for pod in pods if _can_drain(ctx, pod) and not _is_fresh(pod, ctx.now())]
    labelled = []
    for at in range(0, len(due), _AT_ONCE):
        wave = (_label(ctx, api, pod) for pod in due[at : at + _AT_ONCE])
        for found in await asyncio.gather(*wave, return_exceptions=True):
            if isinstance(found, BaseException):
                raise found
            labelled += found
    return labelled


async def until_listed(api: Api, graph: Key, pods: Collection[Key]) -> None:
    """Waits until the drain Service lists the pods. Deleted sooner, they would lose requests."""
    selector = f"kubernetes.io/service-name={drain_service_name(graph.name)}"
    try:
        async with asyncio.timeout(_LISTING_SECONDS):
            # With no slice, the Service or the EndpointSlice controller is missing.
            while slices := await api.list(
                ENDPOINT_SLICE, graph.namespace, label_selector=selector
            ):
                endpoints = (each for piece in slices for each in piece.get("endpoints") or ())
                listed = {each.get("targetRef", {}).get("name") for each in endpoints}
                if listed.issuperset(pod.name for pod in pods):
                    return
                await asyncio.sleep(_POLL_SECONDS)
    except (ApiError, TimeoutError) as error:
        where = {"kind": DGD.kind, "object": str(graph)}
        cause = str(error) or f"not within {_LISTING_SECONDS} s"
        log.warning("the drain Service does not list the marked workers: %s", cause, extra=where)


async def offering_metadata(api: Api, pod: Json) -> list[str]:
    """Names the pod's metadata objects that offer a model: under failover, one per engine."""
    key, containers = key_of(pod), (status["name"] for status in container_statuses(pod))
    engines = [f"{key.name}-{name}" for name in filter(_FAILOVER_ENGINE.fullmatch, containers)]
    return [
        name
        for name in engines or [key.name]
        if offers_model(await api.get(WORKER_METADATA, key.namespace, name) or {})
    ]


def _can_drain(ctx: Context, pod: Json) -> bool:
    return condition_of(pod, "Ready").get("status") == "True" and bool(draining_graph(ctx, pod))


def _is_fresh(pod: Json, now: datetime) -> bool:
    try:
        since = datetime.fromisoformat(annotations_of(pod)[DRAIN_MARKED_ANNOTATION])
        return is_marked(pod) and abs((now - since).total_seconds()) < _FRESH_SECONDS
    except (KeyError, TypeError, ValueError):
        return False


async def _label(ctx: Context, api: Api, pod: Json) -> list[Key]:
    key = key_of(pod)
    mark = {
        "labels": {DRAIN_LABEL: "true"},
        "annotations": {DRAIN_MARKED_ANNOTATION: timestamp(ctx.now())},
    }
    try:
        # With no model card to withdraw, a marked pod would get requests until it is killed.
        if not await offering_metadata(api, pod):
            return []
        await api.patch(POD, *key, {"metadata": mark})
        ctx.enqueue_pod(key)  # Our own write causes no event, and the mark must expire.
    except ApiError as error:
        # Go on without the mark, or a lasting refusal would block the rollout.
        if error.refused or error.webhook_down:
            where = {"kind": POD.kind, "object": str(key)}
            log.warning("could not mark the worker for draining: %s", error, extra=where)
        elif not error.not_found:
            raise
        return []
    return [key]
