"""Asks each ready worker what it runs with, once, and keeps the answer on its pod."""

import asyncio
import logging
import time
from dataclasses import dataclass

from dgd_admission.api.meta import Key, key_of
from dgd_admission.api.names import DYNAMO_COMPONENT_LABEL, REPORT_ANNOTATION, Json
from dgd_admission.clients.kube.errors import ApiError
from dgd_admission.clients.kube.kinds import POD, WORKER_METADATA
from dgd_admission.controller.context import Context
from dgd_admission.controller.reconcile.ownership import pods_of
from dgd_admission.graph.model import Graph
from dgd_admission.in_force.pod_state import container_statuses, is_ready, ready_for
from dgd_admission.in_force.worker_report import (
    Registration,
    WorkerReport,
    gate_in,
    registration_in,
)

log = logging.getLogger(__name__)

_LOG_BYTES = 10 * 1024 * 1024
"""Where the kubelet rotates a log by default."""
_AT_ONCE = 4
_READING_SECONDS = 15
"""The time allowed for reading logs, so that a reconcile can still scale and roll the graph."""
_REGISTER_SECONDS = 60
"""A worker that uses etcd for discovery never registers here, so we stop expecting it."""
_FAILOVER_CONTAINER = "engine-0"
"""For failover within a pod, NVIDIA's operator runs copies of the main container in its place."""
_UNCHECKED = WorkerReport(container="", unread="its engines use failover, which is not checked")


@dataclass(frozen=True)
class WorkerPod:
    """A ready pod of a worker pool."""

    pod: Json
    image_digest: str
    report: WorkerReport

    @property
    def name(self) -> str:
        return key_of(self.pod).name


@dataclass(frozen=True)
class Reports:
    workers: dict[str, list[WorkerPod]]
    """By component."""
    recheck: float | None

    def of(self, component: str) -> dict[str, WorkerReport]:
        return {worker.name: worker.report for worker in self.workers.get(component, ())}

    @property
    def registered(self) -> dict[str, list[Registration]]:
        return {
            component: [found for worker in workers if (found := worker.report.registration)]
            for component, workers in self.workers.items()
        }


async def gather_reports(ctx: Context, key: Key, graph: Graph) -> Reports:
    gates = {c.name: c.worker.gate_container for c in graph.components if c.worker}
    everywhere = {c.name for c in graph.components if c.worker and c.worker.gate_in_every_pod}
    slots = asyncio.Semaphore(_AT_ONCE)
    workers: dict[str, list[WorkerPod]] = {name: [] for name in gates}
    waits: list[float] = []
    deadline = time.monotonic() + _READING_SECONDS

    async def ask(pod: Json, component: str) -> None:
        containers = {each["name"]: each for each in container_statuses(pod)}
        if not (container := containers.get(gates[component])):
            if _FAILOVER_CONTAINER in containers:
                workers[component].append(WorkerPod(pod, "", _UNCHECKED))
            return
        async with slots:
            report = await _report(ctx, pod, container, deadline)
        digest = container.get("imageID", "").rpartition("@")[2]
        workers[component].append(WorkerPod(pod, digest, report))
        if report.unread:
            waits.append(15)
        elif not report.registration and ready_for(pod, ctx.now()) < _REGISTER_SECONDS:
            waits.append(2)

    await asyncio.gather(
        *(
            ask(pod, component)
            for pod in pods_of(ctx, key)
            if is_ready(pod)
            if (component := pod["metadata"]["labels"].get(DYNAMO_COMPONENT_LABEL)) in gates
            if component in everywhere or _leads(pod)
        )
    )
    return Reports(workers, min(waits, default=None))


def _leads(pod: Json) -> bool:
    """Whether the pod is the first or only pod of its replica."""
    labels = pod["metadata"]["labels"]
    follower = labels.get("leaderworkerset.sigs.k8s.io/worker-index", "0") != "0"
    return not (follower or labels.get("grove.io/podclique", "").endswith("-wkr"))


async def _report(ctx: Context, pod: Json, container: Json, deadline: float) -> WorkerReport:
    namespace, name = pod["metadata"]["namespace"], pod["metadata"]["name"]
    container_id = container.get("containerID", "")
    stored = WorkerReport.of(pod)
    if stored and stored.container != container_id:
        stored = None
    if stored and stored.registration:
        return stored
    # In this order, because the gate logs its final limits as the worker registers.
    registration = registration_in(await ctx.api.get(WORKER_METADATA, namespace, name) or {})
    if stored and not registration:
        return stored
    if time.monotonic() > deadline:
        why = "its log has not been fetched yet"
        return WorkerReport(container=container_id, registration=registration, unread=why)
    try:
        text = await ctx.api.log(namespace, name, container["name"], limit_bytes=_LOG_BYTES)
    except ApiError as error:
        why = f"its log could not be fetched (HTTP status {error.status or 'none'})"
        return WorkerReport(container=container_id, registration=registration, unread=why)
    gate = gate_in(text) or (stored.gate if stored else None)
    report = WorkerReport(container=container_id, gate=gate, registration=registration)
    annotations = {REPORT_ANNOTATION: report.model_dump_json(by_alias=True, exclude_none=True)}
    try:
        await ctx.api.patch(POD, namespace, name, {"metadata": {"annotations": annotations}})
    except ApiError as error:
        # Another webhook may refuse the patch. The next reconcile then reads the log again.
        if error.status != 404:
            where = {"kind": POD.kind, "object": f"{namespace}/{name}"}
            log.warning("could not store a report (HTTP status %d)", error.status, extra=where)
    return report
