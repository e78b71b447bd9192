"""Holds a worker in Dynamo's discovery, just before it is deleted.

A deleted pod leaves its pool's Service at once, and frontends then cancel what waits in its queue.
`HELD_LABEL` puts it in a second Service, which lists it whatever its state. That Service would also
list a worker that has crashed, so no worker has the label for longer than its deletion needs.
`drains.py` takes it off.
"""

import asyncio
import logging
import re
from collections.abc import Collection, Iterable
from datetime import datetime

from dgd_admission.api.meta import Key, annotations_of, condition_of, key_of, timestamp
from dgd_admission.api.names import (
    DYNAMO_TYPE_LABEL,
    HELD_ANNOTATION,
    HELD_LABEL,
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

HOLD_SECONDS = 20
"""How long a hold waits for its pod to be deleted."""
RELEASE: Json = {"labels": {HELD_LABEL: None}, "annotations": {HELD_ANNOTATION: None}}
"""The change of a pod's metadata that ends its hold."""
_FRESH_SECONDS = 5
"""A younger hold is not renewed: a write of a pod has its delete reviewed again."""
_LISTING_SECONDS = 3
_POLL_SECONDS = 0.1
_AT_ONCE = 8
_FAILOVER_ENGINE = re.compile(r"engine-[0-9]+")


def is_held(pod: Json) -> bool:
    return HELD_LABEL in (pod["metadata"].get("labels") or {})


def draining_graph(ctx: Context, pod: Json) -> Json | None:
    """The DGD of a worker that we drain."""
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


async def hold(ctx: Context, api: Api, pods: Iterable[Json]) -> list[Key]:
    """Labels those of the pods that can drain and have no fresh hold, and returns their keys."""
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
    """A pod that left one Service before it reached the other would lose its queue in between."""
    selector = f"kubernetes.io/service-name={drain_service_name(graph.name)}"
    try:
        async with asyncio.timeout(_LISTING_SECONDS):
            # With no slice there is no Service, or nobody who would list a pod in it.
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
        log.warning("could not see the held workers in their Service: %s", cause, extra=where)


async def offering(api: Api, pod: Json) -> list[str]:
    """The pod's metadata objects that offer a model. Under failover each engine has its own."""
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
        since = datetime.fromisoformat(annotations_of(pod)[HELD_ANNOTATION])
        return is_held(pod) and abs((now - since).total_seconds()) < _FRESH_SECONDS
    except (KeyError, TypeError, ValueError):
        return False


async def _label(ctx: Context, api: Api, pod: Json) -> list[Key]:
    key = key_of(pod)
    held = {"labels": {HELD_LABEL: "true"}, "annotations": {HELD_ANNOTATION: timestamp(ctx.now())}}
    try:
        # With no card to withdraw, a held pod would get requests until it is killed.
        if not await offering(api, pod):
            return []
        await api.patch(POD, *key, {"metadata": held})
        ctx.enqueue_pod(key)  # Our own write brings no event, and the hold must end.
    except ApiError as error:
        # A refusal would otherwise hold a rollout up for as long as it lasts.
        if error.refused or error.webhook_down:
            where = {"kind": POD.kind, "object": str(key)}
            log.warning("could not hold the worker for its drain: %s", error, extra=where)
        elif not error.not_found:
            raise
        return []
    return [key]
