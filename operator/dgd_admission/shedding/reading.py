"""Turns the frontends' metrics into a sample for each model."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

from dgd_admission.shedding.sample import Bookings, Latencies, Pool, Sample

_TTFT, _ITL = "time_to_first_token_seconds", "inter_token_latency_seconds"
_BLOCKS, _TOKENS = "worker_active_decode_blocks", "worker_active_prefill_tokens"
_LAST_GAP = f"worker_last_{_ITL}"
_ROUTED = "router_worker_state"
_STARTED = "requests_started_total"
_CACHE = "model_total_kv_blocks"

NAMES = (
    *(_TTFT, _ITL, _BLOCKS, _TOKENS, _LAST_GAP, _ROUTED, _STARTED, _CACHE),
    *("model_rejection_total", "model_kv_cache_block_size", "model_max_num_seqs"),
    *("inflight_requests", "queued_requests", "cached_tokens_sum", "input_sequence_tokens_sum"),
    *("output_sequence_tokens_sum", "output_sequence_tokens_count"),
)
"""What is read of a frontend's page, after its prefix."""


class Series(NamedTuple):
    name: str
    labels: Mapping[str, str]
    value: float


class Rank(NamedTuple):
    worker: str
    number: str
    prefill: bool


Totals = Counter[str | tuple[str, str]]
"""By a series' name, and by name and edge for a histogram's buckets."""


@dataclass(frozen=True)
class Reading:
    """One frontend's page."""

    totals: dict[str, Totals] = field(default_factory=lambda: defaultdict(Counter))
    """By model."""
    ranks: dict[str, dict[Rank, float]] = field(default_factory=lambda: defaultdict(dict))
    """By a series' name."""
    workers: dict[str, dict[str, bool]] = field(default_factory=lambda: defaultdict(dict))
    """By model, whether each of its workers only prefills. Frontends before 1.7 do not say."""

    @property
    def models(self) -> list[str]:
        """Those that a worker has registered. Clients can name others."""
        return [
            model for model, totals in self.totals.items() if "model_kv_cache_block_size" in totals
        ]


@dataclass(frozen=True)
class Layout:
    """What the DGD says of a graph, where the frontends do not."""

    workers: int = 1
    """Those that decode."""
    prefill_workers: int = 0
    ranks_per_worker: int = 1
    shared_bookings: bool = True
    """Whether each frontend also counts what the others have sent."""
    decode_sequences: int | None = None
    """How many requests a decode rank runs at once, where the DGD sets that."""
    decode_kv_blocks: int | None = None
    """The blocks in a decode rank's KV cache, where the DGD sets that."""
    prefill_kv_blocks: int | None = None
    """The blocks in a prefill rank's KV cache, where the DGD sets that."""


def read(page: Iterable[Series]) -> Reading:
    reading = Reading()
    for name, labels, value in page:
        prefill = labels.get("worker_type") == "prefill"
        if "worker_id" in labels:
            reading.ranks[name][Rank(labels["worker_id"], labels.get("dp_rank", ""), prefill)] = (
                value
            )
        elif name == _ROUTED:
            if value and labels.get("state") != "pending":
                reading.workers[labels.get("model", "")][labels.get("router_worker_id", "")] = (
                    prefill
                )
        elif "model" in labels:
            key = (name, labels["le"]) if "le" in labels else name
            reading.totals[labels["model"]][key] += value  # type: ignore[assignment]
    return reading


def continues(earlier: Reading, later: Reading) -> bool:
    """False if the frontend has restarted between them."""
    return all(
        later.totals.get(model, Counter())[_STARTED] >= totals[_STARTED]
        for model, totals in earlier.totals.items()
    )


def sample_of(
    model: str, pairs: Sequence[tuple[Reading, Reading]], frontends: int, layout: Layout
) -> Sample:
    """From an earlier and a later reading of some of the `frontends`, which stand for them all."""
    readings = [later for _, later in pairs]
    now, gained = Counter[str | tuple[str, str]](), Counter[str | tuple[str, str]]()
    for earlier, later in pairs:
        totals = later.totals.get(model, Counter())
        now.update(totals)
        gained.update(totals - earlier.totals.get(model, Counter()))
    whole = frontends / len(pairs)
    blocks, tokens, gaps = (
        _by_rank(model, readings, name, whole if add else None)
        for name, add in (
            (_BLOCKS, not layout.shared_bookings),
            (_TOKENS, not layout.shared_bookings),
            (_LAST_GAP, False),
        )
    )
    pool = _pool(model, readings, blocks, layout)
    booked = [value for rank, value in blocks.items() if not rank.prefill]
    backlog = [value for rank, value in tokens.items() if rank.prefill == bool(pool.prefill_ranks)]
    cache = _largest(model, readings, _CACHE) or math.inf
    prompts = gained["input_sequence_tokens_sum"]
    return Sample(
        pool,
        active=whole * now["inflight_requests"],
        waiting=whole * now["queued_requests"],
        bookings=Bookings(fmean(booked) / cache, fmean(backlog or [0])) if booked else None,
        offered=whole * gained[_STARTED],
        refused=whole * gained["model_rejection_total"],
        ttft=_latencies(_TTFT, now, gained),
        prompt_tokens=prompts,
        cached_share=min(now["cached_tokens_sum"] / (now["input_sequence_tokens_sum"] or 1), 0.95),
        itl=_latencies(_ITL, now, gained),
        last_gap=fmean(gaps.values() or [0]),
        finished=gained["output_sequence_tokens_count"],
        output_tokens=gained["output_sequence_tokens_sum"],
    )


def _largest(model: str, readings: Sequence[Reading], name: str) -> float:
    return max(reading.totals.get(model, Counter())[name] for reading in readings)


def _by_rank(
    model: str, readings: Sequence[Reading], name: str, scale: float | None
) -> dict[Rank, float]:
    """The frontends' sum times `scale`, or without one their largest value."""
    found: dict[Rank, list[float]] = defaultdict(list)
    for reading in readings:
        alone = not reading.workers and reading.models == [model]
        for rank, value in reading.ranks.get(name, {}).items():
            if alone or rank.worker in reading.workers.get(model, ()):
                found[rank].append(value)
    return {rank: scale * sum(values) if scale else max(values) for rank, values in found.items()}


def _pool(model: str, readings: Sequence[Reading], booked: Iterable[Rank], layout: Layout) -> Pool:
    ranks = Counter(rank.prefill for rank in booked)
    workers = {w: role for r in readings for w, role in r.workers.get(model, {}).items()}
    roles = Counter(workers.values())
    models = max(len(reading.models) for reading in readings) or 1
    decoding, prefilling = layout.workers / models, layout.prefill_workers / models
    if workers:
        decoding, prefilling = roles[False], roles[True]
    cache = _largest(model, readings, _CACHE) * _largest(
        model, readings, "model_kv_cache_block_size"
    )
    return Pool(
        ranks=ranks[False] or max(decoding, 1) * layout.ranks_per_worker,
        prefill_ranks=ranks[True] or prefilling,
        kv_tokens=cache or math.inf,
        sequences=_largest(model, readings, "model_max_num_seqs") or math.inf,
    )


def _latencies(name: str, now: Totals, gained: Totals) -> Latencies:
    count, seconds = gained[f"{name}_count"], gained[f"{name}_sum"]
    if not (count and seconds):
        return Latencies()
    keys = [key for key in now if isinstance(key, tuple) and key[0] == f"{name}_bucket"]
    return Latencies(count, seconds, tuple(sorted((float(key[1]), gained[key]) for key in keys)))
