"""The status of a policy of either kind, and the status of a DGD in standalone mode."""

from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import Literal

from pydantic import Field

from dgd_admission.api.enforced import Enforced
from dgd_admission.api.limits import Origin
from dgd_admission.api.meta import Key
from dgd_admission.api.names import MANAGER, Json
from dgd_admission.api.policy import optional
from dgd_admission.api.stored import Stored
from dgd_admission.api.tuning_status import TuningStatus

MAX_GRAPHS = 20
MAX_FINDINGS = 10
MAX_HISTORY = 10

Truth = Literal["True", "False", "Unknown"]


class Verdict(Stored):
    """The result of a check, with its cause."""

    status: Truth = Field(description="`True`, `False` or `Unknown`.")
    reason: str = Field(description="The cause, as one word.")
    message: str = Field(default="", description="The cause and the fix, in plain text.")


class Condition(Verdict):
    """A Kubernetes condition."""

    type: str = Field(description="`Ready`, `Reconciling`, `Stalled`, `InForce` or `Tuning`.")
    observed_generation: int = Field(description="The generation that the condition describes.")
    last_transition_time: str = Field(description="When `status` last changed.")


class LimitStatus(Stored):
    """One limit of a pool."""

    value: int | None = optional("The limit's value. Absent if it is unknown or unlimited.")
    origin: str = Field(
        description="Its source: `manifest`, `tuned`, `policy`, `derived` or `default`."
    )


def stated(limits: Mapping[str, LimitStatus]) -> dict[str, LimitStatus]:
    """Returns the limits that somebody set, without the runtime's defaults."""
    return {name: limit for name, limit in limits.items() if limit.origin != Origin.DEFAULT}


def changed_limits(old: Mapping[str, LimitStatus], new: Mapping[str, LimitStatus]) -> list[str]:
    """Returns the names of the limits whose values differ. Origins are not compared."""
    before, after = ({name: x.value for name, x in limits.items()} for limits in (old, new))
    return [name for name in before | after if before.get(name) != after.get(name)]


class Progress(Stored):
    """How far the rollout of a pool has come."""

    reason: str = Field(description="The state of the pool, as one word.")
    message: str = Field(default="", description="What the pool waits for, or what went wrong.")
    replicas: int = Field(description="The desired number of pods.")
    updated: int = Field(description="Serving pods that have the desired spec and limits.")
    serving: int = Field(description="Serving pods of any revision.")


class PoolStatus(Stored):
    """A worker pool's limits, and whether its pods run with them."""

    component: str = Field(description="The component's name in the DGD.")
    role: str = Field(description="`prefill`, `decode`, `aggregated` or `encode`.")
    dialect: str = Field(description="Which gate variables the runtime reads.")
    policy: str | None = optional("The policy that sets the pool's limits.")
    protected: bool | None = optional(
        "Whether the pool can shed load, by a limit or by thresholds of `Live` that are in force. "
        "Absent for a router component."
    )
    limits: dict[str, LimitStatus] = Field(description="The pool's effective limits.")
    pending_limits: dict[str, LimitStatus] | None = optional(
        "The limits that the policy asks for, while they are deferred or only audited."
    )
    rollout: Progress | None = optional("The state of the pool's pods.")
    in_force: Verdict = Field(description="Whether the workers report these limits.")
    image_digests: tuple[str, ...] = Field(
        default=(), description="The images that the ready workers run."
    )
    reported_capacity: int | None = optional(
        "The lowest `max_num_seqs` that a worker registered, per rank."
    )

    @property
    def stated(self) -> dict[str, LimitStatus]:
        return stated(self.limits)


class GraphStatus(Stored):
    """The result for one DGD."""

    name: str = Field(description="The DGD's name.")
    namespace: str | None = optional("The DGD's namespace, under a cluster policy.")
    observed_generation: int = Field(default=0, description="The DGD's generation.")
    policy: str | None = optional("The policy that governs the DGD.")
    policy_generation: int | None = optional("That policy's generation.")
    reason: str = Field(description="The state of the DGD, as one word.")
    message: str = Field(default="", description="The state of the DGD, in plain text.")
    pools: tuple[PoolStatus, ...] = Field(default=(), description="The DGD's worker pools.")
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
    old: dict[str, LimitStatus] = Field(description="The limits before the change.")
    new: dict[str, LimitStatus] = Field(description="The limits after the change.")


class TuningChange(Stored):
    """The `tuning` in force before and after a change. `Recommend` does not count as in force."""

    old: Json | None = optional("The `tuning` before the change.")
    new: Json | None = optional("The `tuning` after the change.")
    limits_follow: bool | None = optional(
        "Whether the same write also changed limits, which the next entry records."
    )


class LimitChange(Stored):
    """A change of the limits that pods get, or of the `tuning` in force."""

    time: str = Field(description="When the change began in the last DGD that it reached.")
    cause: str = Field(description="`Policy`, `Manifest`, `Tuner` or `RolloutHalted`.")
    source: str = Field(description="The policy or DGD that changed, with its generation.")
    writer: str | None = optional(
        "The field manager that last wrote `source`, such as `kubectl-edit`."
    )
    graphs: tuple[str, ...] = Field(
        description=f"The first {MAX_GRAPHS} DGDs that the change reached, as `NAMESPACE/NAME`."
    )
    pools: tuple[PoolChange, ...] = Field(description="The pools whose limits changed.")
    tuning: TuningChange | None = optional("The change of `tuning`, if there was one.")
    old_policies: tuple[str, ...] | None = optional(
        "The policies that set the old values and no longer apply."
    )


def history_in(objects: Iterable[Json], graph: Key | None = None) -> tuple[LimitChange, ...]:
    """Returns the history in these policies' or DGDs' statuses, for one graph or for all."""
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
    """The columns of `kubectl get`."""

    graphs: str = Field(description="Ready DGDs out of all targeted DGDs, such as `2/3`.")
    limits: str = Field(description="Request, waiting and queue limits by pool.")


class PolicyStatus(Stored):
    """The observed state of the policy and of its DGDs."""

    observed_generation: int = Field(description="The generation that this status describes.")
    conditions: tuple[Condition, ...] = Field(
        default=(), description="Conditions that follow kstatus."
    )
    summary: Summary | None = optional("The columns of `kubectl get`.")
    graphs: tuple[GraphStatus, ...] = Field(
        default=(), description=f"Up to {MAX_GRAPHS} targeted DGDs, the most severe state first."
    )
    tuning: TuningStatus | None = optional("What `Live` or the tuner reports.")
    history: tuple[LimitChange, ...] | None = optional(_HISTORY)
    operator_lease: str | None = optional(_LEASE)


class ComponentStatus(Stored):
    """A component's pods, under the names that NVIDIA's operator uses."""

    replicas: int = Field(description="The desired number of pods.")
    updated_replicas: int = Field(description="Serving pods of the desired revision.")
    ready_replicas: int = Field(description="Serving pods of any revision.")


class DgdStatus(Stored):
    """The status of a DGD in standalone mode."""

    managed_by: str = Field(default=MANAGER, description="The operator that runs the pods.")
    state: Literal["pending", "successful", "failed"] = Field(description="The overall state.")
    observed_generation: int = Field(description="The generation that this status describes.")
    conditions: tuple[Condition, ...] = Field(
        default=(), description="Conditions that follow kstatus."
    )
    components: dict[str, ComponentStatus] = Field(default={}, description="Pods by component.")
    admission: GraphStatus | None = optional("The limits of each pool.")
    enforced: Enforced | None = optional("Which policies' settings are in force.")
    history: tuple[LimitChange, ...] | None = optional(_HISTORY)
    operator_lease: str | None = optional(_LEASE)
