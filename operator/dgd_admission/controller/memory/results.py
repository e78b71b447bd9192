"""What the last pass over each graph found, and what the tuner made of each policy."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from dgd_admission.admission.choose import Ranked, tuning_policy
from dgd_admission.admission.dialects import Dialect
from dgd_admission.api.limits import Limits
from dgd_admission.api.meta import Key
from dgd_admission.api.policy import Policy, PolicyRef
from dgd_admission.api.reasons import Readiness
from dgd_admission.api.status import LimitChange, Verdict
from dgd_admission.api.tuning_status import TuningStatus
from dgd_admission.engines import Role
from dgd_admission.shedding.protection import Protection
from dgd_admission.shedding.setup import Setup
from dgd_admission.standalone.rollout.progress import PoolProgress


@dataclass(frozen=True, slots=True)
class PoolResult:
    component: str
    role: Role
    dialect: Dialect
    policy: PolicyRef | None
    limits: Limits
    """Those that pods are given."""
    pending: Limits | None
    """Those that the policy asks for, while they are held back."""
    in_force: Verdict
    image_digests: tuple[str, ...] = ()
    reported_capacity: int | None = None
    protected: bool | None = None
    relies_on_live: bool = False
    """No limit refuses its requests, and `Live` can while it works."""


@dataclass(frozen=True, slots=True)
class GraphResult:
    key: Key
    generation: int
    readiness: Readiness
    policies: Ranked = ()
    """All that target the graph, as the pass saw them."""
    policy: Policy | None = None
    """The one that its status names."""
    overridden: Mapping[PolicyRef, tuple[Readiness, Policy]] = field(default_factory=dict)
    """For each policy that does not get its way: why, and who does."""
    pools: Sequence[PoolResult] = ()
    progress: Mapping[str, PoolProgress] = field(default_factory=dict)
    """By component, in standalone mode."""
    findings: Sequence[str] = ()
    live: Setup | None = None
    history: tuple[LimitChange, ...] = ()
    """The newest first."""

    @property
    def tuning_policy(self) -> Policy | None:
        return tuning_policy(self.policies)


class Results:
    def __init__(self) -> None:
        self._graphs: dict[Key, GraphResult] = {}
        self.advice: dict[PolicyRef, TuningStatus] = {}
        self.demand: dict[Key, Mapping[str, int]] = {}
        """By graph and pool, the replicas that the offered load needs, while that is known."""
        self.protection: dict[Key, Protection] = {}
        """Of each graph under `Live`."""

    def get(self, graph: Key) -> GraphResult | None:
        return self._graphs.get(graph)

    def all(self) -> dict[Key, GraphResult]:
        return dict(self._graphs)

    def publish(self, result: GraphResult) -> None:
        self._graphs[result.key] = result

    def discard(self, graph: Key) -> None:
        self._graphs.pop(graph, None)
        self.demand.pop(graph, None)
        self.protection.pop(graph, None)

    def tuned_by(self, policy: PolicyRef) -> list[GraphResult]:
        """The graphs that take `tuning` from a policy, by name."""
        found = (r for r in self._graphs.values() if (p := r.tuning_policy) and p.ref == policy)
        return sorted(found, key=lambda result: result.key)
