"""The status of a policy of either kind, and that of a DGD in standalone mode."""

from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import Literal

from pydantic import Field

from dgd_admission.api.enforced import Enforced
from dgd_admission.api.limits import Origin
from dgd_admission.api.meta import Key
from dgd_admission.api.names import MANAGER, Json
from dgd_admission.api.stored import Stored
from dgd_admission.api.tuning_status import TuningStatus

MAX_GRAPHS = 20
MAX_FINDINGS = 10
MAX_HISTORY = 10

Truth = Literal["True", "False", "Unknown"]


class Verdict(Stored):
    """An answer with its cause."""

    status: Truth = Field(description="`True`, `False` or `Unknown`.")
    reason: str = Field(description="The cause, as one word.")
    message: str = Field(default="", description="The cause, and what to do, for people.")


class Condition(Verdict):
    """A Kubernetes condition."""

    type: str = Field(description="`Ready`, `Reconciling`, `Stalled`, `InForce` or `Tuning`.")
    observed_generation: int = Field(description="The generation that it describes.")
    last_transition_time: str = Field(description="When `status` last changed.")


class LimitStatus(Stored):
    """One limit of a pool."""

    value: int | None = Field(default=None, description="Absent where unknown or unlimited.")
    origin: str = Field(description="`manifest`, `tuned`, `policy`, `derived` or `default`.")


def stated(limits: Mapping[str, LimitStatus]) -> dict[str, LimitStatus]:
    """Without the runtime's defaults."""
    return {name: limit for name, limit in limits.items() if limit.origin != Origin.DEFAULT}


def changed_limits(old: Mapping[str, LimitStatus], new: Mapping[str, LimitStatus]) -> list[str]:
    """Their names. Another origin for the same value is no change."""
    before, after = ({name: x.value for name, x in limits.items()} for limits in (old, new))
    return [name for name in before | after if before.get(name) != after.get(name)]


class Progress(Stored):
    """How far a pool's pods are from what is wanted."""

    reason: str = Field(description="Where the pool stands, as one word.")
    message: str = Field(default="", description="What it waits for, or what went wrong.")
    replicas: int = Field(description="Pods wanted.")
    updated: int = Field(description="Serving pods that have the wanted spec and limits.")
    serving: int = Field(description="Serving pods of any revision.")


class PoolStatus(Stored):
    """A worker pool's limits, and whether its pods run with them."""

    component: str = Field(description="The component's name in the DGD.")
    role: str = Field(description="`prefill`, `decode`, `aggregated` or `encode`.")
    dialect: str = Field(description="Which gate variables the runtime reads.")
    policy: str | None = Field(default=None, description="The policy that gives it its limits.")
    protected: bool | None = Field(
        default=None,
        description="Whether a limit can refuse its requests, or `Live` can and has its thresholds "
        "in force. Absent for a router.",
    )
    limits: dict[str, LimitStatus] = Field(description="The limits that pods are given.")
    pending_limits: dict[str, LimitStatus] | None = Field(
        default=None, description="The limits that the policy asks for, while they are held back."
    )
    rollout: Progress | None = Field(default=None, description="The state of the pool's pods.")
    in_force: Verdict = Field(description="Whether the workers report these limits.")
    image_digests: tuple[str, ...] = Field(
        default=(), description="The images that the ready workers run."
    )
    reported_capacity: int | None = Field(
        default=None, description="The lowest `max_num_seqs` that a worker registered, per rank."
    )

    @property
    def stated(self) -> dict[str, LimitStatus]:
        return stated(self.limits)


class GraphStatus(Stored):
    """The result for one DGD."""

    name: str = Field(description="The DGD's name.")
    namespace: str | None = Field(default=None, description="Given by a cluster's policy.")
    observed_generation: int = Field(default=0, description="The DGD's generation.")
    policy: str | None = Field(default=None, description="The policy that governs it.")
    policy_generation: int | None = Field(default=None, description="That policy's generation.")
    reason: str = Field(description="Where the graph stands, as one word.")
    message: str = Field(default="", description="The same, for people.")
    pools: tuple[PoolStatus, ...] = Field(default=(), description="Its worker pools.")
    findings: tuple[str, ...] = Field(
        default=(), description=f"The first {MAX_FINDINGS} findings, errors first."
    )


class Cause(StrEnum):
    POLICY = "Policy"
    MANIFEST = "Manifest"
    TUNER = "Tuner"
    ROLLOUT_HALTED = "RolloutHalted"


class PoolChange(Stored):
    """The limits that were set in one pool, before and after."""

    component: str = Field(description="The component's name in the DGD.")
    old: dict[str, LimitStatus] = Field(description="The limits that it had.")
    new: dict[str, LimitStatus] = Field(description="The limits that it was given.")


class TuningChange(Stored):
    """The `tuning` that was in force, before and after. Advice does not count."""

    old: Json | None = Field(default=None, description="The one that it had.")
    new: Json | None = Field(default=None, description="The one that it was given.")
    limits_follow: bool | None = Field(
        default=None, description="The same write changed limits, which have the next entry."
    )


class LimitChange(Stored):
    """A change of limits that went to the pods, or of the `tuning` in force."""

    time: str = Field(description="When it began, in the last DGD that took it.")
    cause: str = Field(description="`Policy`, `Manifest`, `Tuner` or `RolloutHalted`.")
    source: str = Field(description="The policy or DGD that changed, with its generation.")
    writer: str | None = Field(
        default=None, description="The field manager that last wrote it, such as `kubectl-edit`."
    )
    graphs: tuple[str, ...] = Field(
        description=f"The first {MAX_GRAPHS} DGDs that took this change, as `NAMESPACE/NAME`."
    )
    pools: tuple[PoolChange, ...] = Field(description="The pools whose limits changed.")
    tuning: TuningChange | None = Field(default=None, description="Present if `tuning` changed.")
    old_policies: tuple[str, ...] | None = Field(
        default=None, description="The policies that gave the old values, and no longer apply."
    )


def history_in(objects: Iterable[Json], graph: Key | None = None) -> tuple[LimitChange, ...]:
    """What the statuses of these policies or DGDs remember, of one graph or of all."""
    stored = (each for obj in objects for each in (obj.get("status") or {}).get("history") or ())
    changes: list[LimitChange] = []
    for change in filter(None, map(LimitChange.or_none, stored)):
        if graph and str(graph) not in change.graphs:
            continue
        own = change.model_copy(update={"graphs": (str(graph),)}) if graph else change
        if own not in changes:
            changes.append(own)
    return tuple(sorted(changes, key=lambda change: change.time, reverse=True)[:MAX_HISTORY])


_LEASE = (
    "The namespace and name of the operator's Lease. This status is current only while that Lease "
    "is being renewed."
)
_HISTORY = f"The last {MAX_HISTORY} changes of limits or `tuning`, the newest first."


class Summary(Stored):
    """The gist, for `kubectl get`."""

    graphs: str = Field(description="Ready DGDs out of the targeted ones, such as `2/3`.")
    limits: str = Field(description="Request, waiting and queue limits by pool.")


class PolicyStatus(Stored):
    """What the policy has brought about."""

    observed_generation: int = Field(description="The generation that this status describes.")
    conditions: tuple[Condition, ...] = Field(default=(), description="As kstatus defines them.")
    summary: Summary | None = Field(default=None, description="The gist, for `kubectl get`.")
    graphs: tuple[GraphStatus, ...] = Field(
        default=(), description=f"Up to {MAX_GRAPHS} targeted DGDs, those in trouble first."
    )
    tuning: TuningStatus | None = Field(default=None, description="What the tuner advises.")
    history: tuple[LimitChange, ...] | None = Field(default=None, description=_HISTORY)
    operator_lease: str | None = Field(default=None, description=_LEASE)


class ComponentStatus(Stored):
    """A component's pods, under the names that NVIDIA's operator uses."""

    replicas: int = Field(description="Pods wanted.")
    updated_replicas: int = Field(description="Serving pods of the wanted revision.")
    ready_replicas: int = Field(description="Serving pods of any revision.")


class DgdStatus(Stored):
    """The status of a DGD whose pods we run."""

    managed_by: str = Field(default=MANAGER, description="The operator that runs the pods.")
    state: Literal["pending", "successful", "failed"] = Field(description="The gist.")
    observed_generation: int = Field(description="The generation that this status describes.")
    conditions: tuple[Condition, ...] = Field(default=(), description="As kstatus defines them.")
    components: dict[str, ComponentStatus] = Field(default={}, description="Pods by component.")
    admission: GraphStatus | None = Field(default=None, description="The limits of each pool.")
    enforced: Enforced | None = Field(default=None, description="Whose settings are in force.")
    history: tuple[LimitChange, ...] | None = Field(default=None, description=_HISTORY)
    operator_lease: str | None = Field(default=None, description=_LEASE)
