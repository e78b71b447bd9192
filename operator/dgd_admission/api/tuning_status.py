"""What the tuner reports: `status.tuning` of a policy, and the JSON of `recommend`."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Self

from pydantic import AwareDatetime, Field

from dgd_admission.api.live_status import LiveModel
from dgd_admission.api.meta import Key
from dgd_admission.api.policy import PolicyRef
from dgd_admission.api.stored import Stored

MAX_REPORTS = 200
"""The graphs in one policy's status, and so those whose estimates outlive the leader."""


class TuningReason(StrEnum):
    """What the tuner or `Live` concluded, or why it could not."""

    RECOMMENDED = "Recommended"
    ADD_CAPACITY = "AddCapacity"
    OUT_OF_REACH = "OutOfReach"
    REFUSED_BY_LIMIT = "RefusedByLimit"
    SHEDDING = "Shedding"
    HOLDING = "Holding"
    NOTHING_TO_GAIN = "NothingToGain"
    IDLE = "Idle"
    NOT_ENOUGH_DATA = "NotEnoughData"
    ROLLOUT_IN_PROGRESS = "RolloutInProgress"
    COOLING_DOWN = "CoolingDown"
    APPLIED = "Applied"
    UNDONE = "Undone"
    NOT_TUNABLE = "NotTunable"
    FRONTEND_UNREACHABLE = "FrontendUnreachable"
    WORKERS_STUCK = "WorkersStuck"
    WORKER_UNRESPONSIVE = "WorkerUnresponsive"
    REQUESTS_FAILING = "RequestsFailing"
    FOREIGN_THRESHOLDS = "ForeignThresholds"
    LOOP_FAILING = "LoopFailing"
    OBJECTIVE_NOT_HELD = "ObjectiveNotHeld"
    STEPS_REVERTED = "StepsReverted"
    PROMETHEUS_NOT_CONFIGURED = "PrometheusNotConfigured"
    PROMETHEUS_UNAVAILABLE = "PrometheusUnavailable"

    @property
    def needs_attention(self) -> bool:
        """Whether tuning stays stopped until somebody mends the cause."""
        return self in (
            TuningReason.NOT_TUNABLE,
            TuningReason.FRONTEND_UNREACHABLE,
            TuningReason.WORKERS_STUCK,
            TuningReason.WORKER_UNRESPONSIVE,
            TuningReason.REQUESTS_FAILING,
            TuningReason.FOREIGN_THRESHOLDS,
            TuningReason.LOOP_FAILING,
            TuningReason.OBJECTIVE_NOT_HELD,
            TuningReason.STEPS_REVERTED,
            TuningReason.PROMETHEUS_NOT_CONFIGURED,
            TuningReason.PROMETHEUS_UNAVAILABLE,
        )

    @property
    def thresholds_bind(self) -> bool | None:
        """Under `Live`, whether they are set and can refuse a request. None: it does not tell."""
        if self in (
            TuningReason.NOT_ENOUGH_DATA,
            TuningReason.ROLLOUT_IN_PROGRESS,
            TuningReason.WORKER_UNRESPONSIVE,
            TuningReason.REQUESTS_FAILING,
        ):
            return None
        return self not in (
            TuningReason.RECOMMENDED,
            TuningReason.NOT_TUNABLE,
            TuningReason.FRONTEND_UNREACHABLE,
            TuningReason.FOREIGN_THRESHOLDS,
            TuningReason.LOOP_FAILING,
            TuningReason.OBJECTIVE_NOT_HELD,
        )

    @property
    def precedence(self) -> tuple[bool, int]:
        """Of several DGDs, the lowest speaks for their policy."""
        return not self.needs_attention, list(TuningReason).index(self)


class Rates(Stored):
    """What becomes of the offered requests."""

    goodput: float = Field(description="Requests a second that meet the objective; an estimate.")
    rejected_share: float = Field(description="The share of requests that is rejected, 0 to 1.")


class Evidence(Stored):
    """The traffic that a recommendation rests on, as the frontend saw it."""

    window_seconds: int = Field(description="How much history was read.")
    offered: float = Field(description="Requests a second, rejected ones included.")
    mean_ttft_seconds: float | None = Field(default=None, description="Mean time to first token.")
    mean_itl_seconds: float | None = Field(default=None, description="Mean inter-token latency.")
    input_tokens: float | None = Field(default=None, description="Mean prompt length.")
    output_tokens: float | None = Field(default=None, description="Mean output length.")


class PoolAdvice(Stored):
    """The recommended limits of one worker pool, per data-parallel rank."""

    component: str = Field(description="The pool's component.")
    request_limit: int = Field(description="The recommended `requestLimit`.")
    waiting_limit: int = Field(description="The recommended `waitingLimit`.")
    queue_limit: int = Field(description="The recommended `queueLimit`.")
    basis: str = Field(description="The measurements behind these numbers.")


class LastStep(Stored):
    """The tuner's latest change. Kept here too, because a GitOps tool may wipe the DGD's copy."""

    time: AwareDatetime = Field(description="When it was made.")
    tuned: str = Field(description="The value that it gave the DGD's `tuned` annotation.")
    policy_generation: int = Field(description="The generation of the policy at that time.")
    reverted_before: int = Field(description="Earlier steps that something else took back.")


class GraphAdvice(Stored):
    """The tuner's view of one DGD."""

    name: str = Field(description="The DGD's name.")
    namespace: str | None = Field(default=None, description="Given by a cluster's policy.")
    reason: TuningReason = Field(description="The conclusion, in one word.")
    message: str = Field(description="The conclusion, and what to do about it.")
    evidence: Evidence | None = Field(default=None, description="The observed traffic.")
    observed: Rates | None = Field(default=None, description="The result of today's limits.")
    predicted: Rates | None = Field(
        default=None, description="The result expected of `pools`, if measured near them."
    )
    pools: tuple[PoolAdvice, ...] = Field(default=(), description="The recommended limits.")
    hints: tuple[str, ...] = Field(
        default=(), description="Changes other than limits that would help."
    )
    desired_replicas: dict[str, int] | None = Field(
        default=None, description="By pool, the replicas that the offered load needs, where known."
    )
    last_step: LastStep | None = Field(default=None, description="The latest change, if any.")
    models: tuple[LiveModel, ...] = Field(
        default=(), description="Under `Live`, each model's thresholds and traffic."
    )
    measured_at: AwareDatetime | None = Field(
        default=None,
        description="Under `Live`, when the figures in `models` were measured. While the operator "
        "runs, it replaces them soon after they change. Unchanged figures keep their time.",
    )

    def key(self, policy: PolicyRef) -> Key:
        return Key(self.namespace or policy.namespace, self.name)

    def named_for(self, policy: PolicyRef, graph: Key) -> Self:
        """As that policy's status lists it."""
        return self if policy.namespace else self.model_copy(update={"namespace": graph.namespace})


class LiveSummary(Stored):
    """The traffic of all of a policy's DGDs under `Live`, for `kubectl get`."""

    offered: str = Field(description="Requests a second, refused ones included.")
    shed: str = Field(description="The percentage of them that was refused.")
    on_time: str | None = Field(
        default=None, description="The percentage of admitted requests that met the objective."
    )
    measured_at: AwareDatetime = Field(description="The time of the newest of these figures.")


class TuningStatus(Stored):
    """The tuner's view of a policy's DGDs."""

    reason: TuningReason = Field(description="The reason of the DGD that most needs attention.")
    message: str = Field(description="The message of that DGD.")
    graphs: tuple[GraphAdvice, ...] = Field(default=(), description="One entry for each DGD.")
    live: LiveSummary | None = Field(default=None, description="Under `Live`, the sum of all DGDs.")

    def live_reason(self, policy: PolicyRef, graph: Key) -> TuningReason | None:
        """A full list omits the DGDs that least need attention, so its last speaks for them."""
        last = self.graphs[-1] if len(self.graphs) >= MAX_REPORTS else None
        own = next((each for each in self.graphs if each.key(policy) == graph), last)
        # Without a model, such a reason is the tuner's, from before the mode became `Live`.
        return own.reason if own and (own.models or not own.reason.thresholds_bind) else None

    @classmethod
    def of(cls, graphs: Sequence[GraphAdvice]) -> Self:
        first = min(graphs, key=lambda graph: graph.reason.precedence)
        message = f"{Key(first.namespace or '', first.name)}: {first.message}"
        return cls(reason=first.reason, message=message, graphs=tuple(graphs))
