"""What `tuning.mode: Live` reports of each model, and what it keeps there for the next leader."""

from enum import StrEnum
from typing import Self

from pydantic import Field

from dgd_admission.api.stored import Stored

_NO_TOKEN_LIMIT = 2**53
_NO_BATCH_LIMIT = 1e9


class Thresholds(Stored):
    """A frontend sends no request to a rank above any of these. The defaults refuse nothing."""

    kv_share: float = Field(default=1.0, ge=0, le=1, description="Its KV cache in use, 0 to 1.")
    prefill_tokens: int = Field(
        default=_NO_TOKEN_LIMIT, ge=0, description="Its prompt tokens that are not yet prefilled."
    )
    prefill_batches: float = Field(
        default=_NO_BATCH_LIMIT, ge=0, description="The same, in batches of the engine."
    )

    @classmethod
    def of(cls, kv_share: float | None, tokens: float | None, batches: float | None) -> Self:
        """A frontend cannot unset a threshold, so none is a value that is never reached."""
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
        """The same limits, for a frontend that counts prompt tokens only in batches."""
        batches = self.prefill_batches
        if self.token_limit is not None:
            batches = min(batches, round(self.token_limit / batch_tokens, 9))
        return Thresholds(kv_share=self.kv_share, prefill_batches=batches)


class Learned(Stored):
    """The loop's estimates. They are no interface: a release may start again without them."""

    values: dict[str, float] = Field(default={}, description="The estimates, by name.")
    step_cost: tuple[float, ...] | None = Field(
        default=None,
        description="The weights of a decode step's cost, which release 7f6e618 stored. They are "
        "read once after an upgrade, and are never written.",
    )


class PromptSize(Stored):
    """One of the sizes by which the router admits prompts."""

    min_tokens: int = Field(description="The shortest prompt of this size.")
    refused_share: float | None = Field(
        default=None,
        description="The share of such prompts that the router refused for their size in about "
        "the last minute, 0 to 1. Absent where it counted none.",
    )


class BudgetAdvice(Stored):
    """A token budget with which prefills would no longer make answers late. It is never applied."""

    max_num_batched_tokens: int = Field(description="The value for the pool's limit of this name.")
    prefill_rate_cost: float = Field(
        description="The share of its prefill rate that the pool would lose, 0 to 1. An estimate."
    )


class RefusalCause(StrEnum):
    """Who refused a request. Dynamo counts only some of these apart, so the rest is inferred."""

    OBJECTIVE = "objective"
    """Live's thresholds."""
    SIZE = "size"
    """The router, by Live's sizes."""
    LIMIT = "limit"
    """A worker's gate."""
    FOREIGN = "foreign"
    """Thresholds that somebody else had set."""
    OTHER = "other"


class LiveTraffic(Stored):
    """What has lately become of some requests."""

    offered: float = Field(
        description="Requests a second in the last 15 seconds, refused ones included."
    )
    shed_share: float = Field(description="The share of them that was refused, 0 to 1.")
    refused_by: dict[str, float] | None = Field(
        default=None,
        description="The share of those refusals by cause: `objective` (Live's thresholds), `size` "
        "(the router's sizes), `limit` (a worker's gate), `foreign` (somebody else's thresholds) "
        "or `other`. Absent where there were none.",
    )
    on_time_share: float | None = Field(
        default=None,
        description="Of the admitted requests that ended in the last minute, the share that met "
        "the objective, 0 to 1. An estimate. Absent where none ended.",
    )
    mean_ttft_seconds: float | None = Field(
        default=None, description="Of the last minute. Absent where no answer began."
    )
    mean_itl_seconds: float | None = Field(default=None, description="The same.")


class LiveClass(LiveTraffic):
    """The requests of one class for one model."""

    name: str = Field(description="The class's name.")
    priority: int = Field(default=0, description="As in the policy.")
    kv_threshold: float = Field(description="The KV threshold of its frontends.")
    prefill_tokens_threshold: int | None = Field(
        default=None, description="Their token threshold. Absent where there is none."
    )
    pool_share: float | None = Field(
        default=None,
        description="Its share of the pool's time that all classes lately took, 0 to 1. An "
        "estimate. Absent while the pool is idle.",
    )


class LiveModel(LiveTraffic):
    """One served model under `Live`. Its figures cover all classes."""

    name: str = Field(description="The model's name, as clients send it.")
    kv_threshold: float = Field(
        description="The share of a rank's KV cache above which it takes no request. With "
        "classes, this and the next threshold are the highest class's."
    )
    prefill_tokens_threshold: int | None = Field(
        default=None,
        description="The prompt tokens waiting at a rank above which it takes no request. "
        "Absent where there is no such limit.",
    )
    would_shed_share: float | None = Field(
        default=None,
        description="Under `Audit`, the share of the offered requests that Live would refuse, 0 "
        "to 1. An estimate.",
    )
    idle_ttft_seconds: float | None = Field(
        default=None, description="The lowest time to first token seen, as on an idle pool."
    )
    idle_itl_seconds: float | None = Field(
        default=None, description="The lowest inter-token latency seen, as on an idle pool."
    )
    capacity: float | None = Field(
        default=None,
        description="How many requests like the recent ones the pool can serve in a second within "
        "the objective. An estimate, which is rough until the pool has been full.",
    )
    prefill_rate: int | None = Field(
        default=None, description="The uncached prompt tokens that a rank prefills in a second."
    )
    sizes: tuple[PromptSize, ...] | None = Field(
        default=None, description="Absent unless the frontends admit by size."
    )
    advice: BudgetAdvice | None = Field(
        default=None, description="Present where prefills have lately made answers late."
    )
    classes: tuple[LiveClass, ...] | None = Field(
        default=None, description="From the highest on. Absent unless the graph has classes."
    )
    learned: Learned | None = Field(default=None, description="What the next leader starts from.")
