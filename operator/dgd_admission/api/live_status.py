"""What `tuning.mode: Live` reports for each model, and what it stores for the next leader."""

from enum import StrEnum
from typing import Self

from pydantic import Field

from dgd_admission.api.policy import optional
from dgd_admission.api.stored import Stored

_NO_TOKEN_LIMIT = 2**53
_NO_BATCH_LIMIT = 1e9


class Thresholds(Stored):
    """A frontend sends no request to a rank above any of these. The defaults refuse nothing."""

    kv_share: float = Field(default=1.0, ge=0, le=1, description="KV cache in use, 0 to 1.")
    prefill_tokens: int = Field(
        default=_NO_TOKEN_LIMIT, ge=0, description="Prompt tokens that wait for prefill."
    )
    prefill_batches: float = Field(
        default=_NO_BATCH_LIMIT, ge=0, description="The waiting prompt tokens, in engine batches."
    )

    @classmethod
    def of(cls, kv_share: float | None, tokens: float | None, batches: float | None) -> Self:
        """Turns each None into a value that is never reached, as a frontend cannot unset one."""
        return cls(
            kv_share=1.0 if kv_share is None else round(kv_share, 6),
            prefill_tokens=_NO_TOKEN_LIMIT if tokens is None else int(min(tokens, _NO_TOKEN_LIMIT)),
            prefill_batches=_NO_BATCH_LIMIT if batches is None else batches,
        )

    @property
    def token_limit(self) -> int | None:
        return self.prefill_tokens if self.prefill_tokens < _NO_TOKEN_LIMIT else None

    @property
    def can_refuse(self) -> bool:
        return (
            self.kv_share < 1
            or self.token_limit is not None
            or self.prefill_batches < _NO_BATCH_LIMIT
        )

    def in_batches(self, batch_tokens: float) -> "Thresholds":
        """Converts the thresholds for a frontend that counts prompt tokens only in batches."""
        batches = self.prefill_batches
        if self.token_limit is not None:
            batches = min(batches, round(self.token_limit / batch_tokens, 9))
        return Thresholds(kv_share=self.kv_share, prefill_batches=batches)


class Learned(Stored):
    """The control loop's estimates. They are internal, and a later release may discard them."""

    values: dict[str, float] = Field(default={}, description="The estimates, by name.")
    step_cost: tuple[float, ...] | None = Field(
        default=None,
        description="The weights of a decode step's cost, which release 7f6e618 stored. They are "
        "read once after an upgrade, and are never written.",
    )


class PromptSize(Stored):
    """One of the size buckets by which the router admits prompts."""

    min_tokens: int = Field(description="The tokens of the shortest prompt in this bucket.")
    refused_share: float | None = optional(
        "The share of this bucket's prompts that the router refused for their size in about the "
        "last minute, 0 to 1. Absent if the router counted no such prompt."
    )


class BudgetAdvice(Stored):
    """A token budget at which prefills would not make responses late. It is only advice."""

    max_num_batched_tokens: int = Field(description="The recommended `maxNumBatchedTokens`.")
    prefill_rate_cost: float = Field(
        description="The estimated share of its prefill rate that the pool would lose, 0 to 1."
    )


class RefusalCause(StrEnum):
    """What refused a request. Dynamo counts only some causes separately; the rest are inferred."""

    OBJECTIVE = "objective"
    """Live's thresholds."""
    SIZE = "size"
    """The router, by the size buckets that Live gave it."""
    LIMIT = "limit"
    """A worker's gate."""
    FOREIGN = "foreign"
    """Thresholds that somebody else had set."""
    OTHER = "other"


class LiveTraffic(Stored):
    """The recent outcomes of a set of requests."""

    offered: float = Field(
        description="Requests per second in the last 15 seconds, including refused requests."
    )
    shed_share: float = Field(description="The share of offered requests that was refused, 0 to 1.")
    refused_by: dict[str, float] | None = optional(
        "The share of the refusals by cause: `objective` (Live's thresholds), `size` (the router's "
        "size buckets), `limit` (a worker's gate), `foreign` (thresholds that somebody else set) "
        "or `other`. Absent if no request was refused."
    )
    on_time_share: float | None = optional(
        "The estimated share of admitted requests that met the objective, 0 to 1, among those that "
        "ended in the last minute. Absent if no request ended."
    )
    mean_ttft_seconds: float | None = optional(
        "The mean time to first token in the last minute. Absent if no response began."
    )
    mean_itl_seconds: float | None = optional("The mean inter-token latency in the last minute.")


class LiveClass(LiveTraffic):
    """The requests of one class for one model."""

    name: str = Field(description="The class's name.")
    priority: int = Field(default=0, description="The class's priority in the policy.")
    kv_threshold: float = Field(description="The KV threshold of the class's frontends.")
    prefill_tokens_threshold: int | None = optional(
        "The threshold of the class's frontends on waiting prompt tokens. Absent if there is none."
    )
    pool_share: float | None = optional(
        "The class's estimated share of the pool time that all classes recently used, 0 to 1. "
        "Absent while the pool is idle."
    )


class LiveModel(LiveTraffic):
    """One served model under `Live`. Its figures cover all classes."""

    name: str = Field(description="The model's name, as clients send it.")
    kv_threshold: float = Field(
        description="The share of a rank's KV cache in use above which the rank gets no request. "
        "With classes, this and `prefillTokensThreshold` are those of the highest class."
    )
    prefill_tokens_threshold: int | None = optional(
        "The number of waiting prompt tokens above which a rank gets no request. Absent if there "
        "is no such threshold."
    )
    would_shed_share: float | None = optional(
        "Under `Audit`, the estimated share of offered requests that Live would refuse, 0 to 1."
    )
    idle_ttft_seconds: float | None = optional(
        "The latency floor for `ttft`: the lowest time to first token seen, as on an idle pool."
    )
    idle_itl_seconds: float | None = optional(
        "The latency floor for `itl`: the lowest inter-token latency seen, as on an idle pool."
    )
    capacity: float | None = optional(
        "The estimated requests per second that the pool can serve within the objective, for "
        "traffic like the recent traffic. The estimate is rough until the pool has been full."
    )
    prefill_rate: int | None = optional(
        "The uncached prompt tokens that a rank prefills per second."
    )
    sizes: tuple[PromptSize, ...] | None = optional(
        "The router's size buckets. Absent unless the frontends admit by size."
    )
    advice: BudgetAdvice | None = optional(
        "A lower token budget. Present if prefills have recently made responses late."
    )
    classes: tuple[LiveClass, ...] | None = optional(
        "The classes, highest priority first. Absent unless the graph has classes."
    )
    learned: Learned | None = optional("The estimates that the operator's next leader starts from.")
