"""Reads a graph's Deployments and pods as revisions."""

from contextlib import suppress

from dgd_admission.api.meta import Key, key_of
from dgd_admission.api.names import Json
from dgd_admission.clients.kube.errors import ApiError
from dgd_admission.clients.kube.kinds import DEPLOYMENT, NODE
from dgd_admission.controller.context import Context
from dgd_admission.controller.reconcile.ownership import (
    deployment_of,
    is_revision,
    labelled,
    owner_of,
    pods_of,
)
from dgd_admission.controller.reconcile.standalone import adapters
from dgd_admission.controller.reconcile.standalone.evidence import DiscoveryEvidence
from dgd_admission.controller.reconcile.workers import Reports
from dgd_admission.in_force.pod_state import is_ready, refused_replica
from dgd_admission.in_force.worker_report import WorkerReport
from dgd_admission.injection.stored import StoredDgd
from dgd_admission.standalone.decide import Workloads
from dgd_admission.standalone.revision import Revision, RevisionRecord
from dgd_admission.standalone.rollout.targets import RevisionsByComponent


async def observe(ctx: Context, dgd: StoredDgd, reports: Reports) -> Workloads:
    key, memory = key_of(dgd.stored), ctx.memory(dgd.stored)
    known, unreadable = _deployments(ctx, key, dgd.stored["metadata"]["uid"])
    ids = {record.deployment_name: record.id for record, _ in known}
    pods: dict[str, list[Json]] = {}
    for pod in sorted(pods_of(ctx, key), key=_age):
        pods.setdefault(ids.get(deployment_of(pod) or "", ""), []).append(pod)
    registrations = {
        worker.name: worker.report.registration
        for workers in reports.workers.values()
        for worker in workers
    }
    names = {component.name for component in dgd.graph.components}
    for record, _ in known:
        if record.component not in names:  # A removed component: use its pods' stored reports.
            for pod in filter(is_ready, pods.get(record.id, ())):
                report = WorkerReport.of(pod)
                registrations[pod["metadata"]["name"]] = report.registration if report else None
    evidence = DiscoveryEvidence([record for record, _ in known], names, pods, registrations)
    await evidence.ask_frontends({c.name for c in dgd.graph.components if c.tls})

    watch = memory.stopwatch(ctx.steady(), ctx.now())
    by_component: dict[str, list[Revision]] = {}
    for record, deployment in known:
        seen = (evidence.replica(record, pod, watch) for pod in pods.get(record.id, ()))
        replicas = tuple(filter(None, (*seen, refused_replica(deployment, watch))))
        revision = Revision(record, deployment["spec"]["replicas"], replicas)
        by_component.setdefault(record.component, []).append(revision)
    leaving = any(revision.leaving for revisions in by_component.values() for revision in revisions)
    return Workloads(
        by_component,
        ctx.settings.engine_image,
        unreadable,
        memory.seconds_since_pod_left(leaving, ctx.steady()),
        await _nodes(ctx, by_component, replacing=len(known) > len(names & by_component.keys())),
        adapters.scaled(ctx, dgd.stored),
        ctx.settings.guard,
    )


def revisions_only(ctx: Context, dgd: Json) -> Workloads:
    """Observes revisions without their pods, which is enough to tell what a change restarts."""
    known, unreadable = _deployments(ctx, key_of(dgd), dgd["metadata"].get("uid"))
    by_component: dict[str, list[Revision]] = {}
    for record, deployment in known:
        revision = Revision(record, deployment["spec"]["replicas"])
        by_component.setdefault(record.component, []).append(revision)
    settings, scaled = ctx.settings, adapters.scaled(ctx, dgd)
    return Workloads(
        by_component, settings.engine_image, unreadable, scaled=scaled, guard=settings.guard
    )


def _deployments(
    ctx: Context, graph: Key, uid: str | None
) -> tuple[list[tuple[RevisionRecord, Json]], dict[str, Json]]:
    """Returns the graph's revisions, the newest last, and its unreadable Deployments by name."""
    known, unreadable = [], {}
    deployments = labelled(ctx, graph, uid, DEPLOYMENT)
    names = {deployment["metadata"]["name"] for deployment in deployments}
    for deployment in deployments:
        record, name = RevisionRecord.of(deployment), deployment["metadata"]["name"]
        if record and record.deployment_name == name:
            known.append((record, deployment))
        # A user's copy of our Deployment has the original's record, and perhaps its owner.
        elif is_revision(deployment) or (
            owner_of(deployment) and not (record and record.deployment_name in names)
        ):
            unreadable[name] = deployment
    return sorted(known, key=lambda pair: pair[0].serial), unreadable


def _age(pod: Json) -> tuple[str, str]:
    return pod["metadata"].get("creationTimestamp", ""), pod["metadata"]["name"]


async def _nodes(
    ctx: Context, by_component: RevisionsByComponent, replacing: bool
) -> dict[str, Json]:
    """Fetches the pods' nodes, but only while an old pod may have to make room for a new pod."""
    pods = [pod for revisions in by_component.values() for each in revisions for pod in each.pods]
    nodes = {}
    if replacing and any(pod.lacks_resources for pod in pods):
        for name in {pod.node for pod in pods if pod.node}:
            with suppress(ApiError):  # The scheduler's message then has to suffice.
                if node := await ctx.api.get(NODE, None, name):
                    nodes[name] = node
    return nodes
