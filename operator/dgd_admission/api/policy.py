"""The DynamoAdmissionPolicy. Its CRD and its reference page are generated from these models."""

import re
from collections.abc import Mapping
from enum import StrEnum
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, StrictBool, StrictInt, model_validator
from pydantic.alias_generators import to_camel

MAX_LIMIT = 1_000_000
MAX_CLASSES = 16
MIN_PERCENTILE, MAX_PERCENTILE = 50, 99.9
MAX_MODELS = 64
ZERO_OBJECTIVE = "no request can meet a `ttft` or `itl` of zero; raise it, or leave it out"
ONLY_UNDER_LIVE = "only `Live` reads the objectives of `classes` and `models`; set `mode: Live`"
_CLUSTER_PREFIX = "cdap/"
_SECONDS_PER_UNIT = {"ms": 0.001, "s": 1.0, "m": 60.0, "h": 3600.0}
_DURATION_PART = r"([0-9]+(?:\.[0-9]+)?)(ms|s|m|h)"

Duration = Annotated[str, Field(pattern=f"^({_DURATION_PART})+$", max_length=32)]
Positive = Annotated[StrictInt, Field(ge=1, le=MAX_LIMIT)]
NonNegative = Annotated[StrictInt, Field(ge=0, le=MAX_LIMIT)]
Auto = Literal["auto"]


def seconds(duration: str) -> float:
    """Returns the seconds in a validated duration such as `100ms` or `1h30m`."""
    parts = re.findall(_DURATION_PART, duration)
    return sum(float(number) * _SECONDS_PER_UNIT[unit] for number, unit in parts)


def optional(description: str) -> Any:
    """Declares a field that is None unless it is set."""
    return Field(default=None, description=description)


def require_above_zero(part: Any) -> Any:
    """Validates that neither the `ttft` nor the `itl` of a model is zero."""
    if not all(seconds(latency) for latency in (part.ttft, part.itl) if latency):
        raise ValueError(ZERO_OBJECTIVE)
    return part


class Model(BaseModel):
    """A part of a custom resource: camelCase on the wire, immutable, with no unknown fields."""

    model_config = ConfigDict(
        alias_generator=to_camel, extra="forbid", frozen=True, defer_build=True
    )


class Requirement(Model):
    """A requirement that one label must meet."""

    key: str = Field(description="The key of the label.")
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
    """A Kubernetes label selector. An empty selector matches everything."""

    match_labels: dict[str, str] = Field(default={}, description="Labels that must all match.")
    match_expressions: tuple[Requirement, ...] = Field(
        default=(), description="Requirements that must all be met."
    )

    def matches(self, labels: Mapping[str, str]) -> bool:
        return self.match_labels.items() <= labels.items() and all(
            requirement.matches(labels) for requirement in self.match_expressions
        )


class Target(Model):
    """The DGDs that a policy governs, which are always in the policy's own namespace."""

    name: str | None = Field(
        default=None, min_length=1, max_length=253, description="The name of one DGD."
    )
    selector: Selector | None = optional(
        "A label selector for DGDs. If several policies set limits for a pool, a policy that names "
        "the DGD takes precedence, and then the oldest policy that selects it."
    )

    @model_validator(mode="after")
    def _exactly_one(self) -> Self:
        if (self.name is None) == (self.selector is None):
            raise ValueError("set exactly one of `name` and `selector`")
        return self


class PoolLimits(Model):
    """The limits of a worker pool. Changing any limit restarts that pool's pods."""

    request_limit: Positive | Auto | None = optional(
        "How many requests Dynamo's admission gate lets into the engine at once, per data-parallel "
        "rank. With `auto`, or if only other limits on requests are set, it is the smaller of "
        "`maxNumActiveSeqs` and the engine's capacity."
    )
    waiting_limit: Positive | Auto | None = optional(
        "How many admitted requests may wait for their first token, per rank. With `auto`, or if "
        "only other limits on requests are set, it equals the request limit."
    )
    queue_limit: NonNegative | Auto | None = optional(
        "How many requests may queue at the gate, per rank. Further requests get HTTP 529, and 0 "
        "means no queue. With `auto`, or if only other limits on requests are set, it is twice the "
        "request limit."
    )
    max_num_seqs: Positive | None = optional(
        "The engine's capacity in sequences: `--max-num-seqs` or its equivalent, counted as that "
        "engine counts it. Unset: the engine's default."
    )
    max_num_active_seqs: Positive | None = optional(
        "The active cap: how many sequences run at once, per engine. It needs vLLM 0.31 or later, "
        "and must not exceed `maxNumSeqs`. Unset: no cap."
    )
    max_num_queued_reqs: Positive | None = optional(
        "How many requests one vLLM API server takes, running or waiting, across its ranks. "
        "Further requests get HTTP 500. It needs vLLM 0.30 or later. Unset: no cap."
    )
    max_num_batched_tokens: Positive | None = optional(
        "The engine's token budget for one step: `--max-num-batched-tokens` or its equivalent, "
        "counted as that engine counts it. It bounds how long a prefill stalls running responses. "
        "It refuses no request, and no other limit is derived from it. Unset: the engine's "
        "default."
    )


class Rollout(Model):
    """How a change of limits reaches the pods."""

    allow_downtime: StrictBool = Field(
        default=False,
        description="In standalone mode, replaces a pool's only pod even when no GPU is free for "
        "the new pod. The model is unavailable until the new pod is ready.",
    )
    drain: StrictBool = Field(
        default=False,
        description="In companion mode and for `render`, adds a preStop hook and a grace period to "
        "the DGD so that workers drain. This restarts the workers once. Standalone mode always "
        "drains.",
    )
    together: StrictBool = Field(
        default=False,
        description="In standalone mode, handles any change to a worker like a change of model: a "
        "second copy of the whole graph starts, and the frontends switch to it. That copy needs "
        "GPUs.",
    )
    ready_timeout: Duration | None = optional(
        "In standalone mode, how long a new pod may take to serve before its rollout is halted. "
        "Unset: one hour, or the time that the DGD's startup probe allows if that is longer."
    )
    max_concurrent_graphs: Positive = Field(
        default=1, description="How many of the targeted DGDs roll out a policy change at once."
    )


class Bounds(Model):
    """The range within which the tuner may move one pool's limits."""

    min_request_limit: Positive | None = optional("The lowest request limit, per rank. Unset: 1.")
    max_request_limit: Positive | None = optional(
        "The highest request limit, per rank. Unset: the engine's capacity."
    )

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if (self.min_request_limit or 1) > (self.max_request_limit or MAX_LIMIT):
            raise ValueError("`minRequestLimit` is above `maxRequestLimit`; swap them")
        return self


class RoleBounds(Model):
    """The tuner's bounds by role."""

    prefill: Bounds | None = optional("Bounds for prefill pools.")
    decode: Bounds | None = optional("Bounds for decode pools.")
    aggregated: Bounds | None = optional("Bounds for aggregated pools.")


class TuningMode(StrEnum):
    DISABLED = "Disabled"
    RECOMMEND = "Recommend"
    APPLY = "Apply"
    LIVE = "Live"


class ModelObjective(Model):
    """The objective of one model. A latency that is unset here comes from `tuning`."""

    ttft: Duration | None = optional("The longest time to first token.")
    itl: Duration | None = optional("The longest mean inter-token latency of a request.")

    _above_zero = model_validator(mode="after")(require_above_zero)


class TrafficClass(Model):
    """The requests that arrive at some of a graph's frontend components."""

    name: str = Field(
        pattern="^[a-z0-9]([-a-z0-9]*[a-z0-9])?$",
        max_length=63,
        description="The name of the class in the status and in metrics.",
    )
    frontends: tuple[str, ...] = Field(
        min_length=1,
        max_length=MAX_CLASSES,
        description="The names of the frontend components whose requests are in this class. A "
        "frontend that no class lists belongs to the class of the highest priority.",
    )
    priority: StrictInt = Field(
        default=0,
        ge=-MAX_LIMIT,
        le=MAX_LIMIT,
        description="A class of higher priority is served first. Lower classes get what is left.",
    )
    weight: Positive = Field(
        default=1,
        description="Classes of equal priority share the pool's time in proportion to their "
        "weights. Time that one class leaves unused goes to the others.",
    )
    ttft: Duration | None = optional(
        "The longest time to first token. Unset: the model's `ttft`, or else `tuning.ttft`."
    )
    itl: Duration | None = optional(
        "The longest mean inter-token latency of a request. Unset: the model's `itl`, or else "
        "`tuning.itl`. All classes share the engine's steps, so the strictest `itl` among the "
        "classes that have traffic applies to all of them."
    )
    counts_as_demand: StrictBool = Field(
        default_factory=bool,
        description="Counts the load of this class in the replicas that autoscalers are asked for. "
        "Classes of the highest priority always count.",
    )

    _above_zero = model_validator(mode="after")(require_above_zero)


class Tuning(Model):
    """A latency objective, and how the operator meets it."""

    mode: TuningMode = Field(
        default=TuningMode.LIVE,
        description="`Live` meets the objective by shedding load at the frontends, and restarts no "
        "worker. `Recommend` reports better limits in the status, and leaves `Live` in force if a "
        "policy of lower precedence sets it. `Apply` also sets those limits, which restarts pods, "
        "and needs `target.name`. Both need Prometheus. `Disabled` stops `Live` at once, even if a "
        "policy of lower precedence sets it.",
    )
    ttft: Duration | None = optional("The longest time to first token.")
    itl: Duration | None = optional("The longest mean inter-token latency of a request.")
    percentile: float | None = Field(
        default=None,
        strict=True,
        ge=MIN_PERCENTILE,
        le=MAX_PERCENTILE,
        description="Under `Live`, the percentage of admitted requests that must meet both `ttft` "
        "and `itl`. A higher value refuses more requests. Changing it restarts nothing. Unset: 95.",
    )
    models: dict[str, ModelObjective] = Field(
        default_factory=dict,
        max_length=MAX_MODELS,
        description="Under `Live`, objectives for single models, by served model name. They take "
        "precedence over `ttft` and `itl`.",
    )
    classes: tuple[TrafficClass, ...] = Field(
        default_factory=tuple,
        max_length=MAX_CLASSES,
        description="Under `Live`, which traffic is served first. A request's class is that of the "
        "frontend that receives it. Changing a priority or a weight restarts nothing.",
    )
    by_size: StrictBool | None = optional(
        "Under `Live` with a `ttft`, also admits requests by prompt size, so that long prompts are "
        "refused first. The frontend pods are replaced once the prefill rate is measured, and when "
        "`ttft` or that rate changes. Unset: on, but frontends that an earlier release of the "
        "operator set up for `Live` wait for their next rollout."
    )
    cooldown: Duration = Field(
        default="30m", description="Under `Apply`, the shortest time between two changes of limits."
    )
    bounds: RoleBounds | None = optional("Bounds on the tuned limits.")

    @model_validator(mode="after")
    def _has_objective(self) -> Self:
        objectives = [seconds(each) for p in self._parts for each in (p.ttft, p.itl) if each]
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
        """Whether this mode changes what a graph admits, and does not only advise."""
        return self.mode in (TuningMode.LIVE, TuningMode.APPLY)

    @property
    def has_itl(self) -> bool:
        return any(part.itl for part in self._parts)


class Mode(StrEnum):
    ENFORCE = "Enforce"
    AUDIT = "Audit"


class PolicySpec(Model):
    """The limits that the targeted DGDs' workers should run with."""

    target: Target = Field(description="The DGDs to govern: by `name` or by `selector`.")
    mode: Mode = Field(
        default=Mode.ENFORCE,
        description="`Enforce` applies the policy. `Audit` only reports what would change: the "
        "limits and the objective that were in force stay in force.",
    )
    suspend: StrictBool = Field(
        default_factory=bool,  # No default in the CRD, so a stored policy reads back unchanged.
        description="Stops this policy from replacing pods: a rollout of its limits pauses, and "
        "the tuner changes no limit. Repairs, scaling and load shedding under `Live` continue. The "
        "policy keeps the DGDs that it governed, even if `target` no longer matches them.",
    )
    stands_in_for: tuple[Annotated[str, Field(max_length=258)], ...] = Field(
        default_factory=tuple,
        max_length=MAX_CLASSES,
        description="Set by `dgd-admission undo`: the policies that no longer apply, and whose "
        "settings this policy restores. Once any of them targets the DGD again, this policy has "
        "the lowest precedence.",
    )
    defaults: PoolLimits | None = optional("Limits for every prefill, decode and aggregated pool.")
    prefill: PoolLimits | None = optional("Limits for prefill pools.")
    decode: PoolLimits | None = optional("Limits for decode pools.")
    aggregated: PoolLimits | None = optional("Limits for pools that do both prefill and decode.")
    components: dict[str, PoolLimits] = Field(
        default={},
        description="Limits by component name. They take precedence over the limits for the pool's "
        "role, which take precedence over `defaults`.",
    )
    rollout: Rollout = Field(
        default_factory=Rollout, description="How a change of limits reaches the pods."
    )
    tuning: Tuning | None = optional("A latency objective, and how the operator meets it.")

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
    """Identifies a policy. A cluster policy has an empty namespace."""

    namespace: str
    name: str

    def __str__(self) -> str:
        """Returns the name that messages and statuses show, in a form that kubectl accepts."""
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
        """The name of the one DGD that the policy targets. None if it can govern many."""
        return self.spec.target.name

    def covers(self, namespace: str, labels: Mapping[str, str]) -> bool:
        """Whether a namespace with these labels is in the policy's scope."""
        return namespace == self.metadata.namespace

    def with_rollout(self, rollout: Rollout) -> Self:
        return self.model_copy(update={"spec": self.spec.model_copy(update={"rollout": rollout})})

    def with_tuning(self, tuning: Tuning) -> Self:
        return self.model_copy(update={"spec": self.spec.model_copy(update={"tuning": tuning})})

    @property
    def audits(self) -> bool:
        """Whether the policy only reports what it would change."""
        return self.spec.mode == Mode.AUDIT

    @property
    def live(self) -> Tuning | None:
        """The policy's `tuning`, if its mode is `Live`."""
        tuning = self.spec.tuning
        return tuning if tuning and tuning.mode == TuningMode.LIVE else None
