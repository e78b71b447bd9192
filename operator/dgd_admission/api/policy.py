"""The DynamoAdmissionPolicy. Its CRD and its reference page are generated from these models."""

import re
from collections.abc import Mapping
from enum import StrEnum
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, StrictBool, StrictInt, model_validator
from pydantic.alias_generators import to_camel

MAX_LIMIT = 1_000_000
MAX_CLASSES = 16
MIN_PERCENTILE, MAX_PERCENTILE = 50, 99.9
MAX_MODELS = 64
ZERO_OBJECTIVE = "no request can meet a `ttft` or `itl` of zero; raise it, or leave it out"
ONLY_UNDER_LIVE = "only `Live` holds the objectives of `classes` and `models`; set `mode: Live`"
_CLUSTER_PREFIX = "cdap/"
_SECONDS_PER_UNIT = {"ms": 0.001, "s": 1.0, "m": 60.0, "h": 3600.0}
_DURATION_PART = r"([0-9]+(?:\.[0-9]+)?)(ms|s|m|h)"

Duration = Annotated[str, Field(pattern=f"^({_DURATION_PART})+$", max_length=32)]
Positive = Annotated[StrictInt, Field(ge=1, le=MAX_LIMIT)]
NonNegative = Annotated[StrictInt, Field(ge=0, le=MAX_LIMIT)]
Auto = Literal["auto"]


def seconds(duration: str) -> float:
    """The length of a validated duration such as `100ms` or `1h30m`."""
    parts = re.findall(_DURATION_PART, duration)
    return sum(float(number) * _SECONDS_PER_UNIT[unit] for number, unit in parts)


def require_above_zero(*latencies: str | None) -> None:
    if not all(seconds(latency) for latency in latencies if latency):
        raise ValueError(ZERO_OBJECTIVE)


class Model(BaseModel):
    """A part of a custom resource: camelCase on the wire, immutable, with no unknown fields."""

    model_config = ConfigDict(
        alias_generator=to_camel, extra="forbid", frozen=True, defer_build=True
    )


class Requirement(Model):
    """One condition on a label."""

    key: str = Field(description="The label's key.")
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"] = Field(
        description="How the label relates to `values`."
    )
    values: tuple[str, ...] = Field(default=(), description="The values, for `In` and `NotIn`.")

    @model_validator(mode="after")
    def _values_suit_operator(self) -> Self:
        if bool(self.values) != (self.operator in ("In", "NotIn")):
            raise ValueError("`In` and `NotIn` need values; `Exists` and `DoesNotExist` take none")
        return self

    def matches(self, labels: Mapping[str, str]) -> bool:
        found = labels.get(self.key) in self.values if self.values else self.key in labels
        return found == (self.operator in ("In", "Exists"))


class Selector(Model):
    """A Kubernetes label selector. An empty one selects everything."""

    match_labels: dict[str, str] = Field(default={}, description="Labels that must all match.")
    match_expressions: tuple[Requirement, ...] = Field(
        default=(), description="Conditions that must all hold."
    )

    def matches(self, labels: Mapping[str, str]) -> bool:
        return self.match_labels.items() <= labels.items() and all(
            requirement.matches(labels) for requirement in self.match_expressions
        )


class Target(Model):
    """The DGDs that a policy governs, always in its own namespace."""

    name: str | None = Field(
        default=None, min_length=1, max_length=253, description="The name of one DGD."
    )
    selector: Selector | None = Field(
        default=None,
        description="A label selector over DGDs. A pool takes its limits from the strongest "
        "policy that sets any for it: one that names the DGD, then the oldest that selects it.",
    )

    @model_validator(mode="after")
    def _exactly_one(self) -> Self:
        if (self.name is None) == (self.selector is None):
            raise ValueError("set exactly one of `name` and `selector`")
        return self


class PoolLimits(Model):
    """The limits of a worker pool. Changing any of them restarts that pool's pods."""

    request_limit: Positive | Auto | None = Field(
        default=None,
        description="Requests that the gate lets into the engine at once, per data-parallel "
        "rank. `auto`, or unset beside another limit on requests: the smaller of the active "
        "cap and the engine's capacity.",
    )
    waiting_limit: Positive | Auto | None = Field(
        default=None,
        description="Admitted requests that may be waiting for their first token, per rank. "
        "`auto`, or unset beside another limit: the request limit.",
    )
    queue_limit: NonNegative | Auto | None = Field(
        default=None,
        description="Requests that may queue at the gate, per rank; the next gets HTTP 529. "
        "0 means no queue. `auto`, or unset beside another limit: twice the request limit.",
    )
    max_num_seqs: Positive | None = Field(
        default=None,
        description="The engine's capacity in sequences: `--max-num-seqs` or its equivalent, "
        "counted as that engine counts it. Unset: the engine's own.",
    )
    max_num_active_seqs: Positive | None = Field(
        default=None,
        description="vLLM 0.31 or later: sequences that run at once, per engine. It must not "
        "exceed `maxNumSeqs`. Unset: no cap.",
    )
    max_num_queued_reqs: Positive | None = Field(
        default=None,
        description="vLLM 0.30 or later: running plus waiting requests per API server, across "
        "its ranks. Its rejections reach clients as HTTP 500. Unset: no cap.",
    )
    max_num_batched_tokens: Positive | None = Field(
        default=None,
        description="The engine's token budget for one step: `--max-num-batched-tokens` or its "
        "equivalent, counted as that engine counts it. It bounds how long a prefill stalls "
        "running answers. It refuses no request, and no other limit follows from it. Unset: the "
        "engine's own.",
    )


class Rollout(Model):
    """How a change of limits reaches the pods."""

    allow_downtime: StrictBool = Field(
        default=False,
        description="Standalone mode: replace a pool's only pod when there is no spare GPU for "
        "its successor. The model is unavailable until the new pod is ready.",
    )
    drain: StrictBool = Field(
        default=False,
        description="Companion mode and `render`: also drain workers, by a preStop hook and a "
        "grace period in the DGD, which restarts them once. Standalone mode always drains.",
    )
    together: StrictBool = Field(
        default=False,
        description="Standalone mode: on any change to a worker, start a second copy of the whole "
        "graph and switch the frontends over, as a change of model does. It needs GPUs for that "
        "copy.",
    )
    ready_timeout: Duration | None = Field(
        default=None,
        description="Standalone mode: how long a new pod may take to serve before its rollout "
        "is halted. Unset: one hour, or what the DGD's own startup probe allows if that is longer.",
    )
    max_concurrent_graphs: Positive = Field(
        default=1, description="How many of the selected DGDs take a policy change at one time."
    )


class Bounds(Model):
    """The range within which the tuner may move one pool's limits."""

    min_request_limit: Positive | None = Field(
        default=None, description="The lowest request limit, per rank. Unset: 1."
    )
    max_request_limit: Positive | None = Field(
        default=None, description="The highest request limit, per rank. Unset: the capacity."
    )

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if (self.min_request_limit or 1) > (self.max_request_limit or MAX_LIMIT):
            raise ValueError("`minRequestLimit` is above `maxRequestLimit`; swap them")
        return self


class RoleBounds(Model):
    """The tuner's bounds by role."""

    prefill: Bounds | None = Field(default=None, description="Bounds for prefill pools.")
    decode: Bounds | None = Field(default=None, description="Bounds for decode pools.")
    aggregated: Bounds | None = Field(default=None, description="Bounds for aggregated pools.")


class TuningMode(StrEnum):
    DISABLED = "Disabled"
    RECOMMEND = "Recommend"
    APPLY = "Apply"
    LIVE = "Live"


class ModelObjective(Model):
    """The objective of one model. What it leaves unset is the policy's."""

    ttft: Duration | None = Field(default=None, description="The longest time to first token.")
    itl: Duration | None = Field(
        default=None, description="The longest mean inter-token latency of a request."
    )

    @model_validator(mode="after")
    def _above_zero(self) -> Self:
        require_above_zero(self.ttft, self.itl)
        return self


class TrafficClass(Model):
    """The requests that arrive at some of a graph's frontend components."""

    name: str = Field(
        pattern="^[a-z0-9]([-a-z0-9]*[a-z0-9])?$",
        max_length=63,
        description="Its name in the status and in metrics.",
    )
    frontends: tuple[str, ...] = Field(
        min_length=1,
        max_length=MAX_CLASSES,
        description="The names of its frontend components. A frontend that no class lists belongs "
        "to the highest class.",
    )
    priority: StrictInt = Field(
        default=0,
        ge=-MAX_LIMIT,
        le=MAX_LIMIT,
        description="A higher priority is served first, and a lower one gets what is left.",
    )
    weight: Positive = Field(
        default=1,
        description="Classes of one priority share the pool's time in proportion to their weights. "
        "What one of them leaves unused, the others take.",
    )
    ttft: Duration | None = Field(
        default=None,
        description="Its longest time to first token. Unset: the model's, or else the policy's.",
    )
    itl: Duration | None = Field(
        default=None,
        description="Its longest mean inter-token latency. Unset: the model's, or else the "
        "policy's. All classes share one step time, so the strictest with traffic governs.",
    )
    counts_as_demand: StrictBool = Field(
        default_factory=bool,
        description="Also ask autoscalers for replicas for this class. Classes of the highest "
        "priority always count.",
    )

    @model_validator(mode="after")
    def _above_zero(self) -> Self:
        require_above_zero(self.ttft, self.itl)
        return self


class Tuning(Model):
    """A latency objective, and what to do about it."""

    mode: TuningMode = Field(
        default=TuningMode.LIVE,
        description="`Live` holds the objective by the frontends' thresholds, and restarts no "
        "worker. `Recommend` reports limits in the status, and leaves a weaker policy's `Live` in "
        "force. `Apply` also sets them, which restarts pods, and needs `target.name`. These two "
        "need Prometheus. `Disabled` lifts the thresholds at once, also those of a weaker policy.",
    )
    ttft: Duration | None = Field(default=None, description="The longest time to first token.")
    itl: Duration | None = Field(
        default=None, description="The longest mean inter-token latency of a request."
    )
    percentile: float | None = Field(
        default=None,
        strict=True,
        ge=MIN_PERCENTILE,
        le=MAX_PERCENTILE,
        description="`Live`: the percentage of admitted requests that must meet both `ttft` and "
        "`itl`. A higher one refuses more. Changing it restarts nothing. Unset: 95.",
    )
    models: dict[str, ModelObjective] = Field(
        default_factory=dict,
        max_length=MAX_MODELS,
        description="`Live`: objectives by the name under which a model is served. They beat "
        "`ttft` and `itl`.",
    )
    classes: tuple[TrafficClass, ...] = Field(
        default_factory=tuple,
        max_length=MAX_CLASSES,
        description="`Live`: who is served first, by the frontend that takes the request. Changing "
        "a priority or a weight restarts nothing.",
    )
    by_size: StrictBool | None = Field(
        default=None,
        description="`Live` with a `ttft`: also admit by prompt size, which replaces the frontends "
        "once the prefill rate is measured, and when `ttft` or that rate changes. Unset: on, but "
        "frontends that an earlier release put under `Live` wait for their next rollout.",
    )
    cooldown: Duration = Field(
        default="30m", description="The shortest time between two steps of `Apply`."
    )
    bounds: RoleBounds | None = Field(default=None, description="Bounds on the tuned limits.")

    @model_validator(mode="after")
    def _has_objective(self) -> Self:
        objectives = [seconds(half) for p in self._parts for half in (p.ttft, p.itl) if half]
        if self.mode != TuningMode.DISABLED and not (objectives and all(objectives)):
            raise ValueError("tuning needs an objective above zero: set `ttft`, `itl` or both")
        return self

    @model_validator(mode="after")
    def _mode_reads_objective(self) -> Self:
        if self.mode in (TuningMode.RECOMMEND, TuningMode.APPLY) and not (self.ttft or self.itl):
            raise ValueError(ONLY_UNDER_LIVE)
        return self

    @model_validator(mode="after")
    def _class_names_differ(self) -> Self:
        if len({each.name for each in self.classes}) < len(self.classes):
            raise ValueError("two of `classes` have the same name; rename one")
        return self

    @property
    def _parts(self) -> "tuple[Tuning | ModelObjective | TrafficClass, ...]":
        return self, *self.models.values(), *self.classes

    @property
    def acts(self) -> bool:
        """Whether it changes what a graph admits."""
        return self.mode in (TuningMode.LIVE, TuningMode.APPLY)

    @property
    def holds_ttft(self) -> bool:
        """For any model or class."""
        return any(part.ttft for part in self._parts)

    @property
    def holds_itl(self) -> bool:
        return any(part.itl for part in self._parts)


class Mode(StrEnum):
    ENFORCE = "Enforce"
    AUDIT = "Audit"


class PolicySpec(Model):
    """The limits that the targeted DGDs' workers should run with."""

    target: Target = Field(description="The DGDs to govern: by `name` or by `selector`.")
    mode: Mode = Field(
        default=Mode.ENFORCE,
        description="`Audit` reports what would change and changes nothing: the limits and the "
        "objective that were in force stay in force.",
    )
    suspend: StrictBool = Field(
        default_factory=bool,  # No default in the CRD, so a stored policy reads back unchanged.
        description="Replace no pod because of this policy: a rollout of its limits stops where "
        "it is, and the tuner takes no step. Repairs, scaling and the thresholds of `Live` go on. "
        "It keeps the DGDs that it governed, even if `target` no longer matches them.",
    )
    stands_in_for: tuple[Annotated[str, Field(max_length=258)], ...] = Field(
        default_factory=tuple,
        max_length=MAX_CLASSES,
        description="Set by `undo`: the policies that are gone, and whose settings this one "
        "repeats. Once one of them targets the DGD again, this policy is the weakest of all.",
    )
    defaults: PoolLimits | None = Field(
        default=None, description="Limits for every prefill, decode and aggregated pool."
    )
    prefill: PoolLimits | None = Field(default=None, description="Limits for prefill pools.")
    decode: PoolLimits | None = Field(default=None, description="Limits for decode pools.")
    aggregated: PoolLimits | None = Field(
        default=None, description="Limits for pools that do both prefill and decode."
    )
    components: dict[str, PoolLimits] = Field(
        default={},
        description="Limits by component name. They beat the role's, which beat `defaults`.",
    )
    rollout: Rollout = Field(
        default_factory=Rollout, description="How a change of limits reaches the pods."
    )
    tuning: Tuning | None = Field(default=None, description="A latency objective to hold.")

    @model_validator(mode="after")
    def _apply_names_one_graph(self) -> Self:
        if self.tuning and self.tuning.mode == TuningMode.APPLY and self.target.name is None:
            raise ValueError("`tuning.mode: Apply` tunes one DGD; set `target.name`")
        return self


class Metadata(Model):
    """The fields of a policy's metadata that decide where and whether it applies."""

    model_config = ConfigDict(extra="ignore")

    name: str
    namespace: str = "default"
    creation_timestamp: str | None = None
    generation: int = 0


class PolicyRef(NamedTuple):
    """Identifies a policy. The cluster's have no namespace."""

    namespace: str
    name: str

    def __str__(self) -> str:
        """As messages and statuses name it, in a form that kubectl takes."""
        return self.name if self.namespace else f"{_CLUSTER_PREFIX}{self.name}"

    @classmethod
    def parse(cls, shown: str, namespace: str) -> "PolicyRef":
        """The inverse of `str`, for a graph in `namespace`."""
        name = shown.removeprefix(_CLUSTER_PREFIX)
        return cls(namespace if name == shown else "", name)


class Policy(Model):
    """Admission limits for the workers of one or more DynamoGraphDeployments."""

    model_config = ConfigDict(extra="ignore")

    metadata: Metadata
    spec: PolicySpec

    @property
    def ref(self) -> PolicyRef:
        return PolicyRef(self.metadata.namespace, self.metadata.name)

    @property
    def graph_name(self) -> str | None:
        """The one DGD that it is for. None if it can govern many."""
        return self.spec.target.name

    def reaches(self, namespace: str, labels: Mapping[str, str]) -> bool:
        """Whether it applies in the namespace that has these labels."""
        return namespace == self.metadata.namespace

    def with_rollout(self, rollout: Rollout) -> Self:
        return self.model_copy(update={"spec": self.spec.model_copy(update={"rollout": rollout})})

    def with_tuning(self, tuning: Tuning) -> Self:
        return self.model_copy(update={"spec": self.spec.model_copy(update={"tuning": tuning})})

    @property
    def audits(self) -> bool:
        """Whether it only reports what it would change."""
        return self.spec.mode == Mode.AUDIT

    @property
    def live(self) -> Tuning | None:
        """Its objective, if that is to be held live."""
        tuning = self.spec.tuning
        return tuning if tuning and tuning.mode == TuningMode.LIVE else None
