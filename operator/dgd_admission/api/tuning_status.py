"""What the tuner reports: `status.tuning` of a policy, and the JSON of `recommend`."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Self

from pydantic import AwareDatetime, Field

from dgd_admission.api.live_status import LiveModel
from dgd_admission.api.meta import Key
from dgd_admission.api.policy import PolicyRef, optional
from dgd_admission.api.stored import Stored

MAX_REPORTS = 200
"""How many graphs one policy's status lists. Only their estimates survive a change of leader."""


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
        """Whether tuning stays stopped until somebody fixes the cause. These reasons come last."""
        order = list(TuningReason)
        return order.index(self) >= order.index(TuningReason.NOT_TUNABLE)

    @property
    def thresholds_bind(self) -> bool | None:
        """Whether Live's thresholds are set and can refuse a request. None if that is unknown."""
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
        """A sort key. A policy reports the reason of the DGD that sorts first."""
        return not self.needs_attention, list(TuningReason).index(self)


class Rates(Stored):
    """The outcomes of the offered requests."""

    goodput: float = Field(description="The estimated requests per second that meet the objective.")
    rejected_share: float = Field(description="The share of requests that is rejected, 0 to 1.")


class Evidence(Stored):
    """The traffic that a recommendation rests on, as the frontend saw it."""

    window_seconds: int = Field(description="How much history was read.")
    offered: float = Field(description="Requests per second, including rejected requests.")
    mean_ttft_seconds: float | None = optional("Mean time to first token.")
    mean_itl_seconds: float | None = optional("Mean inter-token latency.")
    input_tokens: float | None = optional("Mean prompt length.")
    output_tokens: float | None = optional("Mean output length.")


class PoolAdvice(Stored):
    """The recommended limits of one worker pool, per data-parallel rank."""

    component: str = Field(description="The pool's component.")
    request_limit: int = Field(description="The recommended `requestLimit`.")
    waiting_limit: int = Field(description="The recommended `waitingLimit`.")
    queue_limit: int = Field(description="The recommended `queueLimit`.")
    basis: str = Field(description="The measurements behind these numbers.")


class LastStep(Stored):
    """The tuner's latest change. It is stored here too, as GitOps may wipe the DGD's copy."""

    time: AwareDatetime = Field(description="When the change was made.")
    tuned: str = Field(
        description="The value that the tuner wrote to the DGD's `tuned` annotation."
    )
    policy_generation: int = Field(description="The generation of the policy at that time.")
    reverted_before: int = Field(description="How many earlier changes something else reverted.")


class GraphAdvice(Stored):
    """What `Live` or the tuner reports for one DGD."""

    name: str = Field(description="The DGD's name.")
    namespace: str | None = optional("The DGD's namespace, under a cluster policy.")
    reason: TuningReason = Field(description="The conclusion, in one word.")
    message: str = Field(description="The conclusion, and what to do about it.")
    evidence: Evidence | None = optional("The observed traffic.")
    observed: Rates | None = optional("The outcomes under the current limits.")
    predicted: Rates | None = optional(
        "The expected outcomes under the recommended limits, if similar limits have been measured."
    )
    pools: tuple[PoolAdvice, ...] = Field(default=(), description="The recommended limits.")
    hints: tuple[str, ...] = Field(
        default=(), description="Changes other than limits that would help."
    )
    desired_replicas: dict[str, int] | None = optional(
        "By pool, the replicas that the offered load needs, where known."
    )
    last_step: LastStep | None = optional("The latest change, if any.")
    models: tuple[LiveModel, ...] = Field(
        default=(), description="Under `Live`, each model's thresholds and traffic."
    )
    measured_at: AwareDatetime | None = optional(
        "Under `Live`, when the figures in `models` were measured. A running operator updates the "
        "figures soon after they change. Unchanged figures keep their time."
    )

    def key(self, policy: PolicyRef) -> Key:
        return Key(self.namespace or policy.namespace, self.name)

    def named_for(self, policy: PolicyRef, graph: Key) -> Self:
        """Returns this report with the graph's namespace, if the policy is a cluster policy."""
        return self if policy.namespace else self.model_copy(update={"namespace": graph.namespace})


class LiveSummary(Stored):
    """The traffic of all of a policy's DGDs under `Live`, for `kubectl get`."""

    offered: str = Field(description="Requests per second, including refused requests.")
    shed: str = Field(description="The percentage of offered requests that was refused.")
    on_time: str | None = optional("The percentage of admitted requests that met the objective.")
    measured_at: AwareDatetime = Field(description="The time of the newest of these figures.")


class TuningStatus(Stored):
    """What `Live` or the tuner reports for a policy's DGDs."""

    reason: TuningReason = Field(description="The reason of the DGD that most needs attention.")
    message: str = Field(description="The message of that DGD.")
    graphs: tuple[GraphAdvice, ...] = Field(default=(), description="One entry for each DGD.")
    live: LiveSummary | None = optional("Under `Live`, the traffic of all DGDs together.")

    def live_reason(self, policy: PolicyRef, graph: Key) -> TuningReason | None:
        """Returns the reason that `Live` reports for a graph, if any.

        A full list omits the DGDs that least need attention, so its last entry counts for them.
        """
        last = self.graphs[-1] if len(self.graphs) >= MAX_REPORTS else None
        own = next((each for each in self.graphs if each.key(policy) == graph), last)
        # A healthy reason without any model was written by the tuner, before `Live` began.
        return own.reason if own and (own.models or not own.reason.thresholds_bind) else None

    @classmethod
    def of(cls, graphs: Sequence[GraphAdvice]) -> Self:
        first = min(graphs, key=lambda graph: graph.reason.precedence)
        message = f"{Key(first.namespace or '', first.name)}: {first.message}"
        return cls(reason=first.reason, message=message, graphs=tuple(graphs))
