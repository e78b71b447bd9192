"""A revision: one pod template of one component, run by a Deployment of its own.

The Deployment's annotations hold all that is known of its revision. So a rollout goes on after the
operator restarts, and a later release repairs a revision with the template that it started with.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

from pydantic import BaseModel, ConfigDict, ValidationError

from dgd_admission.api.limits import Limit, Resolved
from dgd_admission.api.meta import digest
from dgd_admission.api.names import (
    DYNAMO_COMPONENT_LABEL,
    RECORD_ANNOTATION,
    REVISION_LABEL,
    ROLE_LABEL,
    Json,
)
from dgd_admission.graph.template import RESTART_ANNOTATION, all_containers
from dgd_admission.in_force.pod_state import Phase, Replica

_PLACEMENT_FIELDS = (
    *("affinity", "nodeSelector", "priorityClassName", "resourceClaims", "runtimeClassName"),
    *("schedulerName", "tolerations", "topologySpreadConstraints", "volumes"),
)


class RevisionRecord(BaseModel):
    """The stored form of a revision. New fields need defaults: old records must keep opening."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    spec: str
    card: str
    scope: str
    """The Dynamo namespace that its pods join or, for a frontend, the prefix that they serve."""
    migration_limit: int = 0
    bundled_image: str = ""
    limits: dict[Limit, Resolved] = {}
    serial: int = 0
    """Highest on the revision that its component is heading for."""
    proven: bool = False
    """It has served at full strength, so a failed successor can fall back on it."""
    halted: str = ""
    """Why it was given up."""
    template: Json

    @classmethod
    def of(cls, deployment: Json) -> Self | None:
        try:
            return cls.model_validate_json(deployment["metadata"]["annotations"][RECORD_ANNOTATION])
        except (KeyError, ValidationError):
            return None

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
    def restart_id(self) -> str | None:
        return restart_id(self.template)

    @property
    def placement(self) -> str:
        """Equal for two revisions when a pod of one fits wherever a pod of the other did."""
        pod = self.template["spec"]
        resources = [container.get("resources") for container in all_containers(pod)]
        return digest(resources, [pod.get(field) for field in _PLACEMENT_FIELDS])


def restart_id(template: Json) -> str | None:
    value: str | None = template["metadata"]["annotations"].get(RESTART_ANNOTATION)
    return value


def last_restarts(records: Iterable[RevisionRecord]) -> dict[str, str]:
    """By component. A restart that has yet to succeed can still be called off."""
    ranked = sorted(records, key=lambda record: (record.proven, record.serial))
    last = {record.component: record.restart_id for record in ranked}
    return {component: id_ for component, id_ in last.items() if id_}


@dataclass(frozen=True)
class Revision:
    record: RevisionRecord
    replicas: int = 0
    pods: tuple[Replica, ...] = ()

    def scaled(self, replicas: int) -> Self:
        return replace(self, replicas=replicas)

    def noting(self, **fields: object) -> Self:
        return replace(self, record=self.record.model_copy(update=fields))

    def pods_in(self, *phases: Phase) -> list[Replica]:
        return [pod for pod in self.pods if pod.phase in phases]

    @property
    def serving(self) -> int:
        """Pods that take requests and are not about to be scaled away."""
        return min(len(self.pods_in(Phase.SERVING)), self.replicas)

    @property
    def placed(self) -> int:
        return len(self.pods_in(Phase.STARTING, Phase.JOINING, Phase.SERVING, Phase.FAILING))

    @property
    def leaving(self) -> bool:
        """One of its pods is giving up its place on a node, or is about to."""
        return self.placed > self.replicas or bool(self.pods_in(Phase.LEAVING))

    @property
    def gone(self) -> bool:
        return self.replicas == 0 and not self.leaving
