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
    require_above_zero,
)


class ClusterTarget(Target):
    """The DGDs that a cluster's policy governs. With no field set: all of them."""

    name: str | None = Field(
        default=None, min_length=1, max_length=253, description="Only DGDs of this name."
    )
    selector: Selector | None = Field(default=None, description="Only DGDs with these labels.")
    namespace_selector: Selector | None = Field(
        default=None, description="Only DGDs in namespaces with these labels."
    )

    @model_validator(mode="after")
    def _exactly_one(self) -> Self:
        if self.name is not None and self.selector is not None:
            raise ValueError("set at most one of `name` and `selector`")
        return self


class Maximum(Model):
    """The highest value of each limit, counted as in a policy, and the most lenient objective."""

    request_limit: Positive | None = Field(default=None, description="Per rank.")
    waiting_limit: Positive | None = Field(default=None, description="Per rank.")
    queue_limit: NonNegative | None = Field(default=None, description="Per rank.")
    max_num_seqs: Positive | None = Field(default=None, description="As the engine counts it.")
    max_num_active_seqs: Positive | None = Field(default=None, description="Per engine.")
    max_num_queued_reqs: Positive | None = Field(default=None, description="Across ranks.")
    max_num_batched_tokens: Positive | None = Field(
        default=None, description="As the engine counts it."
    )
    ttft: Duration | None = Field(
        default=None,
        description="No objective may allow a longer time to first token. Where no policy holds "
        "one, `Live` holds this one, which replaces the frontends once.",
    )
    itl: Duration | None = Field(default=None, description="The same for the inter-token latency.")

    @model_validator(mode="after")
    def _above_zero(self) -> Self:
        require_above_zero(self.ttft, self.itl)
        return self

    @property
    def values(self) -> dict[Limit, int]:
        return {Limit[name.upper()]: value for name, value in self if isinstance(value, int)}


class ClusterPolicySpec(PolicySpec):
    """The limits of pools that no policy in their own namespace gives any, and a ceiling."""

    target: ClusterTarget = Field(
        default_factory=ClusterTarget, description="The DGDs to govern. Unset: all."
    )
    maximum: Maximum | None = Field(
        default=None,
        description="A ceiling, whichever policy governs a pool. A DGD or a policy above it is "
        "refused. Derived and tuned values, and a pool that sets nothing, stop at it.",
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

    def reaches(self, namespace: str, labels: Mapping[str, str]) -> bool:
        selector = self.spec.target.namespace_selector
        return selector is None or selector.matches({**labels, NAMESPACE_LABEL: namespace})

    @property
    def reads_namespace_labels(self) -> bool:
        """Whether a namespace's name is too little to tell if it applies there."""
        selector = self.spec.target.namespace_selector or Selector()
        keys = {*selector.match_labels, *(each.key for each in selector.match_expressions)}
        return bool(keys - {NAMESPACE_LABEL})


def maximums_of(policies: Iterable[Policy], audited: bool) -> Iterator[tuple[Policy, Maximum]]:
    """Those of the cluster's policies that enforce, or else of those that audit."""
    for policy in policies:
        if isinstance(policy, ClusterPolicy) and policy.spec.maximum and policy.audits == audited:
            yield policy, policy.spec.maximum
