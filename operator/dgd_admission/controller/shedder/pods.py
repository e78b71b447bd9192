"""Reads pods as frontends and workers, and records each frontend's original thresholds.

The record is on the pod so that it outlives the operator and the policy, and goes with the pod.
"""

import functools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from pydantic import Field

from dgd_admission.api.live_status import Thresholds
from dgd_admission.api.meta import Key, annotations_of
from dgd_admission.api.names import (
    DYNAMO_COMPONENT_LABEL,
    REPORT_ANNOTATION,
    THRESHOLDS_ANNOTATION,
    Json,
)
from dgd_admission.api.stored import Stored
from dgd_admission.clients.frontend import FrontendError, root_url
from dgd_admission.clients.kube.errors import ApiError
from dgd_admission.clients.kube.kinds import POD
from dgd_admission.controller.context import Context
from dgd_admission.controller.reconcile.ownership import pods_of
from dgd_admission.controller.shedder.checkup import CheckedWorker
from dgd_admission.controller.shedder.link import Frontend
from dgd_admission.in_force.pod_state import container_statuses, is_ready
from dgd_admission.in_force.worker_report import WorkerReport
from dgd_admission.shedding.setup import Setup

_ENDED = frozenset({"terminated", "waiting"})
"""A container keeps its ID in these states, although its process has gone."""


class _Record(Stored):
    port: int = Field(ge=1, le=65535)
    tls: bool = False
    admin_port: int | None = Field(default=None, ge=1, le=65535)
    models: dict[str, Thresholds]

    @property
    def ports(self) -> tuple[int, bool, int | None]:
        return self.port, self.tls, self.admin_port


_parsed = functools.lru_cache(maxsize=1024)(_Record.from_text)


def frontends_of(pods: Iterable[Json], setup: Setup) -> Iterator[Frontend]:
    for pod in pods:
        name = pod["metadata"]["labels"].get(DYNAMO_COMPONENT_LABEL)
        if not (port := setup.ports.get(name)):
            continue
        ports = port, name in setup.tls, setup.admin_ports.get(name)
        # A pod keeps the ports that it started with, even after an edit of the DGD.
        if frontend := _frontend(pod, *(record.ports if (record := _record_of(pod)) else ports)):
            yield replace(frontend, class_name=setup.objectives.class_of(name))


def workers_of(pods: Iterable[Json], setup: Setup) -> Iterator[CheckedWorker]:
    """Yields the workers whose running container has been ready, and so has loaded its model."""
    for pod in pods:
        metadata, address = pod["metadata"], (pod.get("status") or {}).get("podIP")
        port = setup.system_ports.get(metadata["labels"].get(DYNAMO_COMPONENT_LABEL))
        report = annotations_of(pod).get(REPORT_ANNOTATION)
        if not (port and address and report) or metadata.get("deletionTimestamp"):
            continue
        container, instances = _registered(report)
        if any(
            status.get("containerID") == container and _ENDED.isdisjoint(status.get("state", ()))
            for status in container_statuses(pod)
        ):
            url = root_url(address, port)
            yield CheckedWorker(metadata["name"], container, url, instances, is_ready(pod))


@functools.lru_cache(maxsize=2**12)
def _registered(report: str) -> tuple[str, tuple[str, ...]]:
    """The container that a worker's report describes, and its instance IDs."""
    found = WorkerReport.from_text(report)
    instances = found.registration.instances if found and found.registration else ()
    return found.container if found else "", tuple(map(str, instances))


def changed_frontends(ctx: Context, graph: Key) -> Iterator[Frontend]:
    """Returns the graph's frontends whose thresholds we have changed."""
    return filter(None, map(changed_frontend, pods_of(ctx, graph)))


def changed_frontend(pod: Json) -> Frontend | None:
    record = _record_of(pod)
    return _frontend(pod, *record.ports) if record else None


async def write_record(
    ctx: Context, graph: Key, frontend: Frontend, original: Mapping[str, Thresholds] | None
) -> None:
    """Records a frontend's original thresholds on its pod, or removes the record for None."""
    text = None
    if original is not None:
        record = _Record(
            port=frontend.url.port or 0,
            tls=frontend.url.scheme == "https",
            admin_port=frontend.admin_url.port if frontend.admin_url else None,
            models=dict(original),
        )
        text = record.model_dump_json(by_alias=True, exclude_defaults=True)
    patch = {"metadata": {"annotations": {THRESHOLDS_ANNOTATION: text}}}
    try:
        await ctx.api.patch(POD, graph.namespace, frontend.name, patch)
    except ApiError as error:
        raise FrontendError("its original thresholds cannot be recorded on the pod") from error


def _frontend(pod: Json, port: int, tls: bool, admin_port: int | None) -> Frontend | None:
    status, record = pod.get("status") or {}, _record_of(pod)
    # The IP address of a pod that has ended may belong to another pod by now.
    if status.get("phase") != "Running" or not status.get("podIP"):
        return None
    return Frontend(
        pod["metadata"]["name"],
        root_url(status["podIP"], port, tls),
        serving=is_ready(pod),
        original=record.models if record else None,
        admin_url=root_url(status["podIP"], admin_port) if admin_port else None,
        record_damaged=not record and THRESHOLDS_ANNOTATION in annotations_of(pod),
    )


def _record_of(pod: Json) -> _Record | None:
    text = annotations_of(pod).get(THRESHOLDS_ANNOTATION)
    return None if text is None else _parsed(text)
