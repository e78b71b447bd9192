"""Reads a graph's Deployments and pods as revisions, with the evidence that each pod serves."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

from dgd_admission.api.meta import key_of
from dgd_admission.api.names import MODEL_REVISION_ANNOTATION, REVISION_LABEL, Json
from dgd_admission.clients.frontend import known_workers
from dgd_admission.clients.kube.kinds import DEPLOYMENT, POD
from dgd_admission.controller.context import Context
from dgd_admission.controller.reconcile.standalone.apply import owned
from dgd_admission.controller.reconcile.workers import Reports
from dgd_admission.graph.template import all_containers, port_of
from dgd_admission.in_force.pod_state import Phase, Replica, is_ready, refused_replica, replica_of
from dgd_admission.in_force.worker_report import Registration
from dgd_admission.standalone.revision import Revision, RevisionRecord
from dgd_admission.standalone.rollout.targets import Fleet

_OTHER_MODEL = (
    "registered another model card than the old pods, so frontends refuse it. To move all pools "
    f"to the new model together, give the DGD's annotation {MODEL_REVISION_ANNOTATION} a new value"
)


async def observe(ctx: Context, dgd: Json, reports: Reports) -> Fleet:
    pods: dict[str, list[Json]] = {}
    for pod in ctx.cache.of_graph(POD, key_of(dgd)):
        pods.setdefault(pod["metadata"]["labels"].get(REVISION_LABEL, ""), []).append(pod)
    found = [
        (RevisionRecord.of(deployment), deployment) for deployment in owned(ctx, dgd, DEPLOYMENT)
    ]
    known = sorted(((r, d) for r, d in found if r), key=lambda pair: pair[0].serial)
    registrations = {
        worker.name: worker.report.registration
        for workers in reports.workers.values()
        for worker in workers
    }
    evidence = _Evidence([record for record, _ in known], pods, registrations)
    await evidence.ask_frontends()

    fleet: dict[str, list[Revision]] = {}
    for record, deployment in known:
        seen = (evidence.replica(record, pod, ctx.now()) for pod in pods.get(record.id, ()))
        replicas = tuple(filter(None, (*seen, refused_replica(deployment))))
        revision = Revision(record, deployment["spec"]["replicas"], replicas)
        fleet.setdefault(record.component, []).append(revision)
    return fleet


@dataclass
class _Evidence:
    """Ready is not enough for a pod that is to replace another: it must be one that gets work."""

    records: Sequence[RevisionRecord]
    pods: Mapping[str, list[Json]]
    """By revision."""
    registrations: Mapping[str, Registration | None]
    """By the name of each ready worker."""
    routes: list[tuple[str, set[int]]] = field(default_factory=list)
    """For each frontend, its prefix and the workers that it knows."""

    async def ask_frontends(self) -> None:
        if not any(self._registered(record) and self._replaced(record) for record in self.records):
            return
        frontends = [
            (record, pod["status"]["podIP"])
            for record in self.records
            for pod in self.pods.get(record.id, ())
            if record.is_frontend and is_ready(pod) and "podIP" in pod["status"]
        ]
        answers = await asyncio.gather(
            *(
                known_workers(address, port_of(record.template["spec"]["containers"][0], "http"))
                for record, address in frontends
            )
        )
        self.routes = [(r.scope, known) for (r, _), known in zip(frontends, answers, strict=True)]

    def replica(self, record: RevisionRecord, pod: Json, now: datetime) -> Replica | None:
        name, replaced = pod["metadata"]["name"], self._replaced(record)
        if not replaced or name not in self.registrations or _uses_etcd(record):
            return replica_of(pod, now)
        if not (own := self.registrations[name]):
            return replica_of(pod, now, "has not registered for discovery")
        peers = [
            peer for old in replaced if old.scope == record.scope for peer in self._registered(old)
        ]
        # A frontend that lists none of the old pods is not one that this pool's requests pass.
        unknown = any(
            record.scope.startswith(prefix)
            and any(known.intersection(peer.instances) for peer in peers)
            and not known.intersection(own.instances)
            for prefix, known in self.routes
        )
        replica = replica_of(pod, now, "is not known to every frontend" if unknown else "")
        cards = {peer.card for peer in peers if peer.card}
        if replica and own.card and cards and own.card not in cards:
            return replace(replica, phase=Phase.FAILING, cause=_OTHER_MODEL)
        return replica

    def _replaced(self, record: RevisionRecord) -> list[RevisionRecord]:
        """The good revisions that one on trial is to take over from."""
        others = (other for other in self.records if other.component == record.component)
        return [] if record.proven else [other for other in others if other.proven]

    def _registered(self, record: RevisionRecord) -> list[Registration]:
        names = (pod["metadata"]["name"] for pod in self.pods.get(record.id, ()))
        return list(filter(None, map(self.registrations.get, names)))


def _uses_etcd(record: RevisionRecord) -> bool:
    env = (e for c in all_containers(record.template["spec"]) for e in c.get("env") or [])
    return any(e["name"] == "DYN_DISCOVERY_BACKEND" and e.get("value") != "kubernetes" for e in env)
