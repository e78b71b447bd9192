"""A revision: one pod template of one component, run by a Deployment of its own.

The Deployment's annotation stores all that is known of its revision. So a rollout goes on after the
operator restarts, and a later release repairs a revision from the revision's original template.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self, TypedDict, Unpack

from pydantic import BaseModel, ConfigDict, ValidationError

from dgd_admission.admission.dialects import GATE_VARIABLES
from dgd_admission.admission.resolve import Injection
from dgd_admission.admission.router_file import RouterFile
from dgd_admission.api.limits import Limit, Limits, Resolved
from dgd_admission.api.meta import digest
from dgd_admission.api.names import (
    DYNAMO_COMPONENT_LABEL,
    DYNAMO_GRAPH_LABEL,
    GRAPH_LABEL,
    RECORD_ANNOTATION,
    REVISION_LABEL,
    ROLE_LABEL,
    Json,
)
from dgd_admission.graph.template import RESTART_ANNOTATION, all_containers
from dgd_admission.in_force.pod_state import PLACED, Phase, Replica
from dgd_admission.standalone.naming import deployment_name

_LABELS = {DYNAMO_COMPONENT_LABEL, DYNAMO_GRAPH_LABEL, GRAPH_LABEL, REVISION_LABEL, ROLE_LABEL}
_PLACEMENT_FIELDS = (
    *("affinity", "nodeSelector", "priorityClassName", "resourceClaims", "runtimeClassName"),
    *("schedulerName", "tolerations", "topologySpreadConstraints", "volumes"),
)
_NUMBER = re.compile(r"0|[1-9][0-9]{0,18}")
_FLAGS_OF_8E5CE48 = {
    Limit.MAX_NUM_SEQS: "--max-num-seqs --max-running-requests --max-batch-size --max_batch_size",
    Limit.MAX_NUM_ACTIVE_SEQS: "--max-num-active-seqs",
    Limit.MAX_NUM_QUEUED_REQS: "--max-num-queued-reqs",
}


class RevisionRecord(BaseModel):
    """The stored form of a revision. New fields need defaults: old records must keep opening."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    spec: str
    meaning: str = ""
    """Like `spec`, but equal for all spellings of one pod."""
    card: str
    model: str = ""
    """A digest of the name that its pods serve."""
    scope: str
    """The Dynamo namespace that its pods join or, for a frontend, the prefix that they serve."""
    migration_limit: int = 0
    """Part of the id of a frontend from release 8e5ce48. A rollback to 7f6e618 needs it."""
    bundled_image: str = ""
    limits: dict[Limit, Resolved] = {}
    injected: Injection | None = None
    """What those limits added to its template."""
    live: bool = False
    """A frontend that is set up for `Live`."""
    withheld: bool = False
    """A frontend under `Live` that keeps the default router to serve another DGD's model."""
    router_file: RouterFile | None = None
    announced: bool = False
    """For a frontend under `Live`: see `BySize.announced`."""
    buckets: dict[str, str] = {}
    """The variables for its histograms that `Live` added to its template."""
    serial: int = 0
    """Highest on the revision that its component is heading for."""
    pool_size: int | None = None
    """The replicas that its component was last meant to have, over all revisions."""
    adapted: bool = True
    """False once `pool_size` no longer comes from a scaling adapter, even if one still exists."""
    removed: bool = False
    """The DGD has stopped naming its component, so another may have taken over `pool_size`."""
    proven: bool = False
    """It has served at full strength, so a failed rollout can fall back on this revision."""
    served: int = 0
    """Until it is proven, how many of its pods have been ready at once."""
    attempt: int = 0
    """Any change makes Kubernetes try again at once to create a pod that was refused."""
    halted: str = ""
    """Why the rollout of this revision was halted."""
    halted_detail: str = ""
    displaced: Json = {}
    """For a frontend with a guard, the original values of the fields that the guard changed."""
    template: Json

    @classmethod
    def of(cls, deployment: Json) -> Self | None:
        """Returns the Deployment's record, or None if the record is missing or damaged."""
        try:
            text = deployment["metadata"]["annotations"][RECORD_ANNOTATION]
            record = cls.model_validate_json(text)._migrated()
            whole = record.template["spec"]["containers"] and record.labels.keys() >= _LABELS
            return record if whole and "annotations" in record.template["metadata"] else None
        except (LookupError, TypeError, AttributeError, ValidationError):
            return None

    def _migrated(self) -> Self:
        """Fills in the fields that a record of release 8e5ce48 lacks. No pod changes for that."""
        fields: Json = {}
        if "\n" in self.halted:  # The second line quotes a container, so no event may repeat it.
            fields["halted"], _, fields["halted_detail"] = self.halted.partition("\n")
        if self.limits and self.injected is None:
            fields["injected"] = _injection_in(all_containers(self.template["spec"]), self.limits)
        return self.model_copy(update=fields) if fields else self

    def stored(self) -> str:
        return self.model_dump_json()

    @property
    def deployment_name(self) -> str:
        return deployment_name(self.labels[DYNAMO_GRAPH_LABEL], self.component, self.id)

    @property
    def labels(self) -> dict[str, str]:
        labels: dict[str, str] = self.template["metadata"]["labels"]
        return labels

    @property
    def id(self) -> str:
        return self.labels[REVISION_LABEL]

    @property
    def component(self) -> str:
        return self.labels[DYNAMO_COMPONENT_LABEL]

    @property
    def role(self) -> str:
        return self.labels[ROLE_LABEL]

    @property
    def is_frontend(self) -> bool:
        return self.role == "frontend"

    @property
    def without_guard(self) -> Json:
        """The template without the guard, and with the frontend's original ports."""
        if not self.displaced:
            return self.template
        main, *others = self.template["spec"]["containers"]
        containers = [main | self.displaced, *others[:-1]]
        return self.template | {"spec": self.template["spec"] | {"containers": containers}}

    @property
    def restart_id(self) -> str | None:
        return restart_id(self.template)

    @property
    def placement(self) -> str:
        """A digest of all that decides which nodes a pod fits on."""
        pod = self.template["spec"]
        resources = [container.get("resources") for container in all_containers(pod)]
        return digest(resources, [pod.get(field) for field in _PLACEMENT_FIELDS])


def _injection_in(containers: list[Json], limits: Limits) -> Injection:
    """The result may include values that the DGD sets by hand, which an injection skips anyway."""
    env = {
        entry["name"]: int(entry["value"])
        for container in containers
        for entry in container.get("env") or ()
        if entry["name"] in GATE_VARIABLES and _NUMBER.fullmatch(str(entry.get("value")))
    }
    words = (word for c in containers for key in ("command", "args") for word in c.get(key) or ())
    commands = " ".join(map(str, words))
    flags = {
        flag: value
        for limit, (value, _) in limits.items()
        for flag in _FLAGS_OF_8E5CE48.get(limit, "").split()
        if value and f"{flag} {value}" in commands
    }
    return Injection(env, flags)


def restart_id(template: Json) -> str | None:
    value: str | None = template["metadata"]["annotations"].get(RESTART_ANNOTATION)
    return value


def last_restarts(records: Iterable[RevisionRecord]) -> dict[str, str]:
    """Returns each component's last restart id. A proven revision's id takes precedence.

    So a restart that has yet to succeed can still be called off.
    """
    ranked = sorted(records, key=lambda record: (record.proven, record.serial))
    last = {record.component: record.restart_id for record in ranked}
    return {component: id_ for component, id_ in last.items() if id_}


class _MutableFields(TypedDict, total=False):
    """The fields of a record that change over a revision's life."""

    meaning: str
    model: str
    limits: dict[Limit, Resolved]
    live: bool
    withheld: bool
    router_file: RouterFile | None
    announced: bool
    serial: int
    pool_size: int
    adapted: bool
    removed: bool
    proven: bool
    served: int
    attempt: int
    halted: str
    halted_detail: str


@dataclass(frozen=True)
class Revision:
    record: RevisionRecord
    replicas: int = 0
    pods: tuple[Replica, ...] = ()

    def scaled(self, replicas: int) -> Self:
        return replace(self, replicas=replicas)

    def noting(self, **fields: Unpack[_MutableFields]) -> Self:
        if all(getattr(self.record, name) == value for name, value in fields.items()):
            return self
        return replace(self, record=self.record.model_copy(update=fields))

    def pods_in(self, *phases: Phase) -> list[Replica]:
        return [pod for pod in self.pods if pod.phase in phases]

    @property
    def serving(self) -> int:
        """Pods that take requests and are not about to be scaled away."""
        return min(len(self.pods_in(Phase.SERVING)), self.replicas)

    @property
    def placed(self) -> int:
        return len(self.pods_in(*PLACED))

    @property
    def established(self) -> int:
        """The number of replicas whose pods have served, even if they are unready right now."""
        if not self.record.proven:
            return min(self.replicas, self.record.served)
        unplaced = len(self.pods_in(Phase.UNPLACED))
        return min(self.replicas, max(self.placed, self.replicas - unplaced))

    @property
    def served(self) -> int:
        """The number of established replicas that have a pod on a node."""
        return min(self.established, self.placed)

    @property
    def been_ready(self) -> int:
        """The pods whose own status shows that they have served."""
        return len(self.pods_in(Phase.JOINING, Phase.SERVING)) + sum(p.was_ready for p in self.pods)

    def counting_ready_pods(self) -> Self:
        if self.record.proven:
            return self
        return self.noting(served=min(self.replicas, max(self.record.served, self.been_ready)))

    @property
    def leaving(self) -> bool:
        """One of its pods is giving up its place on a node, or is about to."""
        return self.placed > self.replicas or bool(self.pods_in(Phase.LEAVING))

    @property
    def gone(self) -> bool:
        return self.replicas == 0 and not self.leaving
