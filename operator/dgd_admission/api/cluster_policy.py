"""The ClusterDynamoAdmissionPolicy: a policy for many namespaces, with a ceiling."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Self

from pydantic import Field, model_validator

from dgd_admission.api.limits import Limit
from dgd_admission.api.names import NAMESPACE_LABEL
from dgd_admission.api.policy import (
    Duration,
    Model,
    NonNegative,
    Policy,
    PolicyRef,
    PolicySpec,
    Positive,
    Selector,
    Target,
    TuningMode,
    optional,
    require_above_zero,
)


class ClusterTarget(Target):
    """The DGDs that a cluster policy governs. With no field set, it governs all DGDs."""

    name: str | None = Field(
        default=None, min_length=1, max_length=253, description="Matches only DGDs of this name."
    )
    selector: Selector | None = optional("Matches only DGDs with these labels.")
    namespace_selector: Selector | None = optional(
        "Matches only DGDs in namespaces with these labels."
    )

    @model_validator(mode="after")
    def _exactly_one(self) -> Self:
        if self.name is not None and self.selector is not None:
            raise ValueError("set at most one of `name` and `selector`")
        return self


class Maximum(Model):
    """The highest value of each limit, counted as in a policy, and the most lenient objective."""

    request_limit: Positive | None = optional("The highest `requestLimit`, per rank.")
    waiting_limit: Positive | None = optional("The highest `waitingLimit`, per rank.")
    queue_limit: NonNegative | None = optional("The highest `queueLimit`, per rank.")
    max_num_seqs: Positive | None = optional("The highest `maxNumSeqs`, as the engine counts it.")
    max_num_active_seqs: Positive | None = optional("The highest `maxNumActiveSeqs`, per engine.")
    max_num_queued_reqs: Positive | None = optional("The highest `maxNumQueuedReqs`, across ranks.")
    max_num_batched_tokens: Positive | None = optional(
        "The highest `maxNumBatchedTokens`, as the engine counts it."
    )
    ttft: Duration | None = optional(
        "The longest time to first token that an objective may allow. If no policy gives a DGD an "
        "objective, `Live` meets this value, which replaces the DGD's frontend pods once."
    )
    itl: Duration | None = optional(
        "The longest inter-token latency that an objective may allow. It applies like `ttft`."
    )

    _above_zero = model_validator(mode="after")(require_above_zero)

    @property
    def values(self) -> dict[Limit, int]:
        return {Limit[name.upper()]: value for name, value in self if isinstance(value, int)}


class ClusterPolicySpec(PolicySpec):
    """Limits for pools that get none from a policy in their own namespace, and a ceiling."""

    target: ClusterTarget = Field(
        default_factory=ClusterTarget, description="The DGDs to govern. Unset: all."
    )
    maximum: Maximum | None = optional(
        "A ceiling on every targeted pool, whichever policy governs it. A DGD or a policy that "
        "sets a higher value is refused. Derived, tuned and unset limits are lowered to the "
        "ceiling."
    )

    @model_validator(mode="after")
    def _apply_names_one_graph(self) -> Self:
        if self.tuning and self.tuning.mode == TuningMode.APPLY:
            raise ValueError("`tuning.mode: Apply` tunes one DGD; use a policy in its namespace")
        return self


class ClusterPolicy(Policy):
    """Default limits and a ceiling for the DynamoGraphDeployments of many namespaces."""

    spec: ClusterPolicySpec

    @property
    def ref(self) -> PolicyRef:
        return PolicyRef("", self.metadata.name)

    @property
    def graph_name(self) -> None:
        return None

    def covers(self, namespace: str, labels: Mapping[str, str]) -> bool:
        selector = self.spec.target.namespace_selector
        return selector is None or selector.matches({**labels, NAMESPACE_LABEL: namespace})

    @property
    def reads_namespace_labels(self) -> bool:
        """Whether the policy's scope depends on more of a namespace than its name."""
        selector = self.spec.target.namespace_selector or Selector()
        keys = {*selector.match_labels, *(each.key for each in selector.match_expressions)}
        return bool(keys - {NAMESPACE_LABEL})


def maximums_of(policies: Iterable[Policy], audited: bool) -> Iterator[tuple[Policy, Maximum]]:
    """Yields each `maximum` of the cluster policies under `Audit`, or else under `Enforce`."""
    for policy in policies:
        if isinstance(policy, ClusterPolicy) and policy.spec.maximum and policy.audits == audited:
            yield policy, policy.spec.maximum
