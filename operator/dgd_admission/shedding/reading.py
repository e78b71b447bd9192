"""Parses a scrape of one frontend's metrics, into the same names for every release of Dynamo."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from dgd_admission.admission.sizes import min_tokens_of

TTFT, ITL = "time_to_first_token_seconds", "inter_token_latency_seconds"
BLOCKS, TOKENS = "worker_active_decode_blocks", "worker_active_prefill_tokens"
TRACKED_REQUESTS = "worker_active_requests"
LAST_GAP, LAST_TTFT = f"worker_last_{ITL}", f"worker_last_{TTFT}"
LAST_PROMPT = "worker_last_input_sequence_tokens"
STARTED, REJECTED = "requests_started_total", "model_rejection_total"
CACHE, BLOCK_SIZE = "model_total_kv_blocks", "model_kv_cache_block_size"
SEQUENCES, BATCH_TOKENS = "model_max_num_seqs", "model_max_num_batched_tokens"
READY = "model_ready"
OPEN, WAITING = "inflight_requests", "queued_requests"
OVERLOAD, ANSWERED, FAILED, CANCELLED = "overload", "answered", "failed", "cancelled"
UNAVAILABLE = "unavailable"
"""These are our names for the parts of `requests_total`."""
PROMPT_TOKENS, CACHED = "input_sequence_tokens_sum", "cached_tokens_sum"
SIZE_OFFERED, SIZE_REFUSED = "router_admission_received_total", "router_queue_backpressure_total"
OUTPUT = "output_sequence_tokens"
MIGRATIONS, MIGRATED = "model_migration_total", "model_migration_duration_seconds_count"
"""How often a worker refused or failed a request, and how often another worker then took it."""

_ROUTED, _ENDED = "router_worker_state", "requests_total"
_ACTIVE, _AWAITING, _STAGES = "active_requests", "awaiting_first_token_requests", "stage_requests"
_BEFORE_FIRST_TOKEN = ("preprocess", "route", "dispatch")
_MAKES_TOKENS = ("completions", "responses", "messages")
_ERRORS = {name: name for name in (OVERLOAD, CANCELLED, UNAVAILABLE)}
_ERRORS |= {"internal": FAILED, "response_timeout": FAILED}
"""Our names, by Dynamo's `error_type`. The other types are the client's mistakes."""
_BUCKETS = {f"{name}_bucket": name for name in (TTFT, ITL, OUTPUT)}

NAMES = (
    *(f"{histogram}_{part}" for histogram in (TTFT, ITL, OUTPUT) for part in ("sum", "count")),
    *(BLOCKS, TOKENS, TRACKED_REQUESTS, LAST_GAP, LAST_TTFT, LAST_PROMPT, _ROUTED),
    *(STARTED, REJECTED, _ENDED, OPEN, WAITING, _ACTIVE, _AWAITING, _STAGES),
    *(CACHE, BLOCK_SIZE, SEQUENCES, BATCH_TOKENS, READY, CACHED, SIZE_OFFERED, SIZE_REFUSED),
    *(PROMPT_TOKENS, MIGRATIONS, MIGRATED, *_BUCKETS),
)
"""The series that are read from a frontend's metrics, without their prefix."""


class MetricSeries(NamedTuple):
    name: str
    labels: Mapping[str, str]
    value: float


class Rank(NamedTuple):
    worker: str
    number: str
    prefill: bool


class SizeSeries(NamedTuple):
    model: str
    name: str
    min_tokens: int
    prefill: bool
    """Whether the series comes from the router of a prefill pool."""


Totals = dict[str, float]
"""Values by the name of their series."""
Cumulative = dict[float, float]
"""By a bucket's upper edge, the observations up to that edge."""


@dataclass(frozen=True)
class Scrape:
    """One scrape of one frontend's metrics."""

    totals: Mapping[str, Totals] = field(default_factory=dict)
    """By the name of a model or an adapter."""
    ranks: Mapping[str, Mapping[Rank, float]] = field(default_factory=dict)
    """By a series' name. A rank has no series until the frontend has sent it a request."""
    workers: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """By model, the role of each routable worker. Frontends before 1.7 do not report this."""
    sizes: Mapping[SizeSeries, float] = field(default_factory=dict)
    """The series of the prompt sizes in our policy file. Other router classes are left out."""
    buckets: Mapping[tuple[str, str], Cumulative] = field(default_factory=dict)
    """By the name of a model or an adapter, and the name of a histogram."""
    body_bytes: float | None = None
    """The bytes of all admitted requests, or None if the frontend's guard was not scraped."""

    def value(self, model: str, name: str) -> float:
        return self.totals.get(model, {}).get(name, 0.0)

    def without(self, workers: Collection[str]) -> "Scrape":
        ranks = {
            name: {rank: value for rank, value in values.items() if rank.worker not in workers}
            for name, values in self.ranks.items()
        }
        return replace(self, ranks=ranks)


class ScrapePair(NamedTuple):
    """The scrapes of one frontend process at the last tick and at this tick."""

    earlier: Scrape
    later: Scrape

    def gained(self, model: str, name: str) -> float:
        return max(self.later.value(model, name) - self.earlier.value(model, name), 0.0)

    def changed(self, name: str) -> dict[Rank, float]:
        """Returns the ranks whose gauge of that name has a new value."""
        before, now = self.earlier.ranks.get(name, {}), self.later.ranks.get(name, {})
        return {rank: value for rank, value in now.items() if value != before.get(rank)}


@dataclass(frozen=True)
class PoolLayout:
    """What the DGD tells about a graph's pools, for use where the frontends' metrics do not."""

    workers: int = 1
    """The workers that decode."""
    prefill_workers: int = 0
    ranks_per_worker: int = 1
    shared_load: bool = True
    """Whether each frontend also tracks the requests that the other frontends have sent."""
    decode_sequences: int | None = None
    """How many requests a decode rank runs at once, from its registration or from the DGD."""
    decode_kv_blocks: int | None = None
    """The blocks in a decode rank's KV cache, from the same sources."""
    token_budget: int | None = None
    """The most tokens in a step, if the frontends' metrics show a different number."""


def read(scrape: Iterable[MetricSeries]) -> Scrape:
    totals: dict[str, Totals] = defaultdict(dict)
    ranks: dict[str, dict[Rank, float]] = defaultdict(dict)
    workers: dict[str, dict[str, str]] = {}
    sizes: dict[SizeSeries, float] = defaultdict(float)
    buckets: dict[tuple[str, str], Cumulative] = defaultdict(dict)
    staged = 0.0
    for name, labels, value in scrape:
        if name in _BUCKETS:
            buckets[labels.get("model", ""), _BUCKETS[name]][float(labels.get("le", "inf"))] = value
        elif "worker_id" in labels:
            prefill = labels.get("worker_type") == "prefill"
            rank = Rank(labels["worker_id"], labels.get("dp_rank", ""), prefill)
            ranks[name][rank] = ranks[name].get(rank, 0.0) + value
        elif name == _ROUTED:
            roles = workers.setdefault(labels.get("model", ""), {})
            if value and labels.get("state") == "available":
                roles[labels.get("router_worker_id", "")] = labels.get("worker_type", "")
        elif name in (SIZE_OFFERED, SIZE_REFUSED):
            if (tokens := min_tokens_of(labels.get("policy_class", ""))) is not None:
                prefill = labels.get("worker_type") == "prefill"
                sizes[SizeSeries(labels.get("model", ""), name, tokens, prefill)] += value
        elif name == _STAGES:
            staged += value * (labels.get("stage") in _BEFORE_FIRST_TOKEN)
        elif "model" in labels and (name != MIGRATED or labels.get("outcome") == "success"):
            own, key = totals[labels["model"]], _outcome(labels) if name == _ENDED else name
            own[key] = own.get(key, 0.0) + value
    _fill_in_retired_gauges(totals.values(), staged)
    _fill_in_started(totals.values())
    return Scrape(dict(totals), dict(ranks), workers, dict(sizes), dict(buckets))


def continues(earlier: Scrape, later: Scrape) -> bool:
    """Whether both scrapes are of one process, so that the frontend has not restarted between."""
    return all(later.value(m, STARTED) >= earlier.value(m, STARTED) for m in earlier.totals)


def sent_tokens(pairs: Iterable[ScrapePair]) -> frozenset[str]:
    """Returns the workers that have sent a token since the last tick."""
    return frozenset(r.worker for p in pairs for n in (LAST_GAP, LAST_TTFT) for r in p.changed(n))


def gain(counted: Scrape, scrape: Scrape) -> tuple[ScrapePair, Scrape]:
    """Returns a pair that shows what `scrape` adds to `counted`, and the updated `counted`."""
    # A model whose count has fallen starts again. A model that `scrape` lacks may come back.
    gone = {
        m for m, totals in counted.totals.items() if m not in scrape.totals and BLOCK_SIZE in totals
    }
    same = {m for m in scrape.totals if scrape.value(m, STARTED) >= counted.value(m, STARTED)}
    kept = _only(counted, gone)
    after = Scrape(
        {**kept.totals, **scrape.totals},
        sizes={**kept.sizes, **scrape.sizes},
        buckets={**kept.buckets, **scrape.buckets},
    )
    return ScrapePair(_only(counted, same), scrape), after


def _only(scrape: Scrape, models: Collection[str]) -> Scrape:
    return Scrape(
        {model: totals for model, totals in scrape.totals.items() if model in models},
        sizes={key: value for key, value in scrape.sizes.items() if key.model in models},
        buckets={key: value for key, value in scrape.buckets.items() if key[0] in models},
    )


def _outcome(labels: Mapping[str, str]) -> str:
    if labels.get("status") == "success" and labels.get("endpoint", "").endswith(_MAKES_TOKENS):
        return ANSWERED
    return _ERRORS.get(labels.get("error_type", ""), _ENDED)


def _fill_in_started(models: Collection[Totals]) -> None:
    """Derives the started requests from the open and ended ones, for Dynamo before 1.3."""
    for own in (each for each in models if STARTED not in each):
        if started := sum(
            own.get(name, 0.0) for name in {OPEN, ANSWERED, _ENDED, *_ERRORS.values()}
        ):
            own[STARTED] = started


def _fill_in_retired_gauges(models: Collection[Totals], staged: float) -> None:
    """Derives the deprecated gauges of open and waiting requests from their replacements."""
    # The stage gauges name no model, so each model gets a part in proportion to its open requests.
    for own in models:
        own.setdefault(OPEN, own.get(_ACTIVE, 0.0))
    waiting_share = min(staged / (sum(own[OPEN] for own in models) or 1), 1)
    for own in models:
        own.setdefault(WAITING, own.get(_AWAITING, waiting_share * own[OPEN]))
