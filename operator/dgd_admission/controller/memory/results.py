"""The result of each graph's last reconcile, and the latest advice of the tuner and of `Live`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from dgd_admission.admission.choose import Ranked, adviser
from dgd_admission.admission.dialects import Dialect
from dgd_admission.api.enforced import NONE, Enforced, acting_spec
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
    """The effective limits, which the pods are given."""
    pending: Limits | None
    """The limits that the policy asks for, while they are not effective yet."""
    in_force: Verdict
    image_digests: tuple[str, ...] = ()
    reported_capacity: int | None = None
    protected: bool | None = None
    relies_on_live: bool = False
    """The pool has no limit that refuses requests, so only a working `Live` protects it."""


@dataclass(frozen=True, slots=True)
class GraphResult:
    key: Key
    generation: int
    readiness: Readiness
    policies: Ranked = ()
    """All policies that target the graph, as the reconcile saw them."""
    policy: Policy | None = None
    """The policy that the graph's status names."""
    overridden: Mapping[PolicyRef, tuple[Readiness, Policy]] = field(default_factory=dict)
    """For each overridden policy: the reason, and the policy that takes precedence."""
    pools: Sequence[PoolResult] = ()
    progress: Mapping[str, PoolProgress] = field(default_factory=dict)
    """By component, in standalone mode."""
    findings: Sequence[str] = ()
    live: Setup | None = None
    history: tuple[LimitChange, ...] = ()
    """The newest first."""
    tuning_policy: Policy | None = None
    """The policy that gives `tuning`, with the effective `tuning` in place of its own."""
    enforced: Enforced = NONE
    previews: Mapping[PolicyRef, "GraphResult"] = field(default_factory=dict)
    """The result to show in each policy that audits while one of lower precedence is in force."""

    def tuned_as(self, policy: PolicyRef) -> Policy | None:
        """Returns the policy if it gives the graph its `tuning` or advises on the graph."""
        found = (self.tuning_policy, adviser(self.policies))
        return next((each for each in found if each and each.ref == policy), None)


class Results:
    def __init__(self) -> None:
        self._graphs: dict[Key, GraphResult] = {}
        self._shedding: Counter[PolicyRef] = Counter()
        self.tuner_advice: dict[PolicyRef, TuningStatus] = {}
        self.live_advice: dict[PolicyRef, TuningStatus] = {}
        self.live_demand: dict[Key, Mapping[str, int]] = {}
        """Only the tuner writes `tuner_advice`, and only the shedder the two `live_` fields."""
        self.protection: dict[Key, Protection] = {}
        """For each graph under `Live`, whether `Live` protects it."""

    def get(self, graph: Key) -> GraphResult | None:
        return self._graphs.get(graph)

    def all(self) -> dict[Key, GraphResult]:
        return dict(self._graphs)

    def publish(self, result: GraphResult) -> None:
        self._count(self._graphs.get(result.key), -1)
        self._count(result, 1)
        self._graphs[result.key] = result

    def discard(self, graph: Key) -> None:
        self._count(self._graphs.pop(graph, None), -1)
        self.live_demand.pop(graph, None)
        self.protection.pop(graph, None)

    def advice(self, policy: Policy) -> TuningStatus | None:
        is_live = policy.live or self.shed_by(policy.ref)
        return (self.live_advice if is_live else self.tuner_advice).get(policy.ref)

    def demand(self) -> dict[Key, Mapping[str, int]]:
        """Returns, by graph and pool, the replicas that the offered load needs, where known."""
        advised = {
            result.key: graph.desired_replicas or {}
            for policy, advice in self.tuner_advice.items()
            for graph in advice.graphs
            if (result := self.get(graph.key(policy))) and not result.live
            # Where another policy's `tuning` is in force, that policy gives the demand.
            if result.enforced.gave_tuning(policy) or not acting_spec(result.enforced.tuning)
        }
        return advised | self.live_demand

    def tuned_by(self, policy: PolicyRef) -> list[GraphResult]:
        """Returns the graphs that take `tuning` or advice from a policy, sorted by name."""
        found = (result for result in self._graphs.values() if result.tuned_as(policy))
        return sorted(found, key=lambda result: result.key)

    def shed_by(self, policy: PolicyRef) -> bool:
        """Whether `Live` runs for that policy in any graph, whatever its spec says now."""
        return policy in self._shedding

    def _count(self, result: GraphResult | None, step: int) -> None:
        if result and result.live:
            ref = result.live.policy.ref
            self._shedding[ref] += step
            if not self._shedding[ref]:
                del self._shedding[ref]
