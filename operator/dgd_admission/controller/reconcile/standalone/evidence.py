"""Checks that a replacement pod gets requests. Readiness alone does not show that."""

import asyncio
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from dgd_admission.api.names import MODEL_REVISION_ANNOTATION, Json
from dgd_admission.clients.frontend import known_workers
from dgd_admission.graph.template import all_containers, port_of
from dgd_admission.in_force.pod_state import Phase, Replica, is_ready, replica_of
from dgd_admission.in_force.stopwatch import Stopwatch
from dgd_admission.in_force.worker_report import Registration
from dgd_admission.standalone.revision import RevisionRecord

_OTHER_CARD = (
    "registered the model card {own} where the older pods have {older}, so frontends refuse it. "
    "To move all pools to the new model together, give the DGD's annotation "
    f"{MODEL_REVISION_ANNOTATION} a new value"
)


@dataclass
class DiscoveryEvidence:
    records: Sequence[RevisionRecord]
    components: Collection[str]
    """The components that the DGD names."""
    pods: Mapping[str, list[Json]]
    """By revision, the oldest first."""
    registrations: Mapping[str, Registration | None]
    """By the name of each ready worker."""
    routes: list[tuple[str, set[int]]] = field(default_factory=list)
    """For each frontend, its prefix and the workers that it knows."""

    async def ask_frontends(self, tls: Collection[str]) -> None:
        """Asks which workers each frontend knows. `tls` names the components that serve TLS."""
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
                known_workers(
                    address,
                    port_of(record.without_guard["spec"]["containers"][0], "http"),
                    record.component in tls,
                )
                for record, address in frontends
            )
        )
        self.routes = [(r.scope, known) for (r, _), known in zip(frontends, answers, strict=True)]

    def replica(self, record: RevisionRecord, pod: Json, watch: Stopwatch) -> Replica | None:
        name = pod["metadata"]["name"]
        if name not in self.registrations or _uses_etcd(record):
            return replica_of(pod, watch, proven=record.proven)
        own, replaced = self.registrations[name], self._replaced(record)
        if not own:
            why = "has not registered for discovery" if replaced else ""
            return replica_of(pod, watch, why, proven=record.proven)
        peers = [
            peer for old in replaced if old.scope == record.scope for peer in self._registered(old)
        ]
        # A frontend that lists none of the old pods does not route to this pool.
        unknown = any(
            record.scope.startswith(prefix)
            and any(known.intersection(peer.instances) for peer in peers)
            and not known.intersection(own.instances)
            for prefix, known in self.routes
        )
        why = "is not known to every frontend" if unknown else ""
        replica = replica_of(pod, watch, why, proven=record.proven)
        # Pods of one revision differ where a ConfigMap has changed between their starts.
        cards = {peer.card for peer in peers or self._registered(record)[:1] if peer.card}
        if replica and own.card and cards and own.card not in cards:
            cause = _OTHER_CARD.format(own=own.card, older=min(cards))
            return replace(replica, phase=Phase.FAILING, cause=cause)
        return replica

    def _replaced(self, record: RevisionRecord) -> list[RevisionRecord]:
        """Returns the proven revisions that an unproven one replaces, also across a rename."""
        return [
            other
            for other in ([] if record.proven else self.records)
            if other.proven
            if other.component == record.component
            or (
                other.component not in self.components
                and (other.role, other.model) == (record.role, record.model)
            )
        ]

    def _registered(self, record: RevisionRecord) -> list[Registration]:
        names = (pod["metadata"]["name"] for pod in self.pods.get(record.id, ()))
        return list(filter(None, map(self.registrations.get, names)))


def _uses_etcd(record: RevisionRecord) -> bool:
    env = (e for c in all_containers(record.template["spec"]) for e in c.get("env") or [])
    return any(e["name"] == "DYN_DISCOVERY_BACKEND" and e.get("value") != "kubernetes" for e in env)
