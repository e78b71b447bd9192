"""Turns the scrapes of a graph's frontends into a sample of one model."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from statistics import fmean
from typing import NamedTuple

from dgd_admission.shedding import reading as series
from dgd_admission.shedding.catalog import ModelCatalog
from dgd_admission.shedding.reading import PoolLayout, Rank, Scrape, ScrapePair, Totals, sent_tokens
from dgd_admission.shedding.sample import Bucket, Latencies, Pool, RouterLoad, Sample, SizeCount

_LEAST_TRACKED = 0.75
"""The share of the generating requests that must be tracked. A scrape is not atomic."""
_NO_POOL = Pool(1, 0, math.inf, math.inf)


@dataclass(frozen=True)
class GraphScrapes:
    """The scrapes that one tick made of a graph."""

    pairs: Sequence[ScrapePair]
    catalog: ModelCatalog
    layout: PoolLayout
    scale: float = 1.0
    """The ratio of all traffic to the traffic of `pairs`."""
    others: Sequence[Scrape] = ()
    """The latest scrapes of the frontends that carry the rest of the traffic."""
    leaving: Sequence[Scrape] = ()
    """The later scrapes of those `pairs` whose frontends get no new connections."""
    classes: Mapping[str, tuple[Sequence[ScrapePair], float]] = field(default_factory=dict)
    """`pairs` and `scale` for the frontends of each class that was seen."""
    sized_ttft: float = 0.0
    misses_a_class: bool = False
    """Whether a class may have requests although too few of its frontends were scraped."""


class WorkerActivity(NamedTuple):
    prefill: bool
    loaded: bool
    """Whether the router tracks any load for the worker right now."""
    answered: bool
    """Whether the worker has sent a token since the last tick."""


class ModelObservation(NamedTuple):
    sample: Sample
    workers: Mapping[str, WorkerActivity]
    """By instance ID, the workers that have ever had a request."""
    empty_cache: bool
    """Whether the workers registered a cache of no blocks."""


def observe(model: str, view: GraphScrapes, enforced: bool = True) -> ModelObservation:
    """Builds a model's sample, with every count and sum scaled up to all frontends."""
    names, scrapes = view.catalog.names[model], [pair.later for pair in view.pairs]
    gained = _gained(names, view)
    blocks, tokens = (_load_by_rank(model, view, name) for name in (series.BLOCKS, series.TOKENS))
    gaps = _by_rank(model, view.catalog, scrapes, series.LAST_GAP)
    pool, cache = _pool(model, view, blocks)
    counted = _counted(model, view, pool, gained)
    complete = _is_all_tracked(model, view, counted.active - counted.waiting)
    # A gauge keeps its last value, so only a gauge that has changed describes the present.
    changed = (item for pair in view.pairs for item in pair.changed(series.LAST_GAP).items())
    fresh = [gap for rank, gap in changed if rank in gaps]
    prefilling = {r: n for r, n in tokens.items() if r.prefill == bool(pool.prefill_ranks)}
    router_load = _router_load(pool, cache, blocks, tokens) if complete else None
    if view.misses_a_class and router_load and _unexplained(router_load, counted):
        router_load = None  # It would count as leftover load, which raises every threshold.
    parts = {name: replace(view, pairs=p, scale=s) for name, (p, s) in view.classes.items()}
    sample = replace(
        counted,
        router_load=router_load,
        busy_ranks=sum(backlog > 0 for backlog in prefilling.values()),
        prefillers=frozenset(rank.worker for rank in prefilling),
        sized_ttft=view.sized_ttft,
        quickest=_quickest(view, {*blocks, *tokens}),
        body_bytes=_body_bytes(view, gained[series.PROMPT_TOKENS]),
        last_gap=fmean(fresh or [0]),
        enforced=enforced,
        classes={
            name: _counted(model, part, pool, _gained(names, part)) for name, part in parts.items()
        },
    )
    workers = _workers(view, [*blocks.items(), *tokens.items()], gaps)
    return ModelObservation(sample, workers, 0 in _sizes(model, view, series.CACHE))


def counted_by(model: str, catalog: ModelCatalog, pairs: Sequence[ScrapePair]) -> Sample:
    """Returns a sample with only these frontends' request counts, and nothing about the pool."""
    if model not in catalog.names:
        return Sample(_NO_POOL)
    view = GraphScrapes(pairs, catalog, PoolLayout())
    return _counted(model, view, _NO_POOL, _gained(catalog.names[model], view))


def _unexplained(router_load: RouterLoad, seen: Sample) -> bool:
    return bool(
        (router_load.kv_share and not seen.active) or (router_load.backlog and not seen.waiting)
    )


def _counted(model: str, view: GraphScrapes, pool: Pool, gained: Totals) -> Sample:
    """Returns a sample with what the frontends count of their own requests."""
    names, scrapes = view.catalog.names[model], [pair.later for pair in view.pairs]

    def now(name: str) -> float:
        return view.scale * sum(r.value(own, name) for r in scrapes for own in names)

    at_gate = max(gained[series.MIGRATIONS] - gained[series.MIGRATED], 0)
    # With migration, the kv router ends a request that every gate has refused as unavailable.
    retried = min(gained[series.UNAVAILABLE], at_gate)
    return Sample(
        pool,
        active=now(series.OPEN),
        waiting=now(series.WAITING),
        offered=gained[series.STARTED],
        # The router's queue counts its refusals only among the requests that ended.
        refused=max(gained[series.REJECTED], gained[series.OVERLOAD]) + retried,
        at_gate=at_gate,
        sizes=_size_counts(model, view),
        ttft=_latencies(series.TTFT, gained, _buckets(series.TTFT, names, view)),
        prompt_tokens=gained[series.PROMPT_TOKENS],
        cached_tokens=gained[series.CACHED],
        itl=_latencies(series.ITL, gained, _buckets(series.ITL, names, view)),
        finished=gained[f"{series.OUTPUT}_count"],
        output_tokens=gained[f"{series.OUTPUT}_sum"],
        lengths=_buckets(series.OUTPUT, names, view),
        failed=gained[series.FAILED] + gained[series.UNAVAILABLE] - retried,
        cancelled=gained[series.CANCELLED],
        answered=gained[series.ANSWERED],
    )


def _gained(names: Iterable[str], view: GraphScrapes) -> Totals:
    gained: Totals = defaultdict(float)
    for earlier, later in view.pairs:
        for name in names:
            before = earlier.totals.get(name, {})
            for key, value in later.totals.get(name, {}).items():
                change = value - before.get(key, 0.0)
                gained[key] += view.scale * change if change > 0 else 0.0
    return gained


def _size_counts(model: str, view: GraphScrapes) -> tuple[SizeCount, ...]:
    gained: dict[int, Counter[tuple[str, bool]]] = defaultdict(Counter)
    for earlier, later in view.pairs:
        own = {key: value for key, value in later.sizes.items() if key.model == model}
        if not own and _open(model, view, later):
            return ()
        for key, value in own.items():
            change = max(value - earlier.sizes.get(key, 0.0), 0)
            gained[key.min_tokens][key.name, key.prefill] += round(change)
    return tuple(
        SizeCount(
            tokens,
            # Beside a prefill pool, a request passes two routers.
            view.scale * max(counts[series.SIZE_OFFERED, each] for each in (False, True)),
            view.scale * sum(counts[series.SIZE_REFUSED, each] for each in (False, True)),
        )
        for tokens, counts in sorted(gained.items())
    )


def _quickest(view: GraphScrapes, ranks: Collection[Rank]) -> tuple[float, float]:
    latest = (
        (seconds, pair.later.ranks.get(series.LAST_PROMPT, {}).get(rank, 0.0))
        for pair in view.pairs
        for rank, seconds in pair.changed(series.LAST_TTFT).items()
        if seconds and rank in ranks
    )
    return min(latest, default=(math.inf, 0.0))


def _body_bytes(view: GraphScrapes, prompt_tokens: float) -> float | None:
    """Returns a model's part of the guards' bytes, by its tokens, as guards know no models."""
    total = 0.0
    for earlier, later in view.pairs:
        if earlier.body_bytes is None or later.body_bytes is None:
            return None
        total += view.scale * max(later.body_bytes - earlier.body_bytes, 0)
    every = [name for names in view.catalog.names.values() for name in names]
    tokens = view.scale * sum(p.gained(m, series.PROMPT_TOKENS) for p in view.pairs for m in every)
    return total * (prompt_tokens / tokens if tokens else 1 / len(view.catalog.names))


def _latencies(name: str, gained: Totals, buckets: tuple[Bucket, ...]) -> Latencies:
    count, seconds = gained[f"{name}_count"], gained[f"{name}_sum"]
    return Latencies(count, seconds, buckets) if count and seconds else Latencies()


def _buckets(histogram: str, names: Iterable[str], view: GraphScrapes) -> tuple[Bucket, ...]:
    found: dict[tuple[float, float], float] = defaultdict(float)
    for name, pair in product(names, view.pairs):
        earlier, later = (scrape.buckets.get((name, histogram), {}) for scrape in pair)
        low = below = 0.0
        for high in sorted(later) if later != earlier else ():
            if (up_to := later[high] - earlier.get(high, 0.0)) > below:
                found[low, high] += view.scale * (up_to - below)
                below = up_to
            low = high
    return tuple(Bucket(*edges, count) for edges, count in sorted(found.items()))


def _by_rank(
    model: str, catalog: ModelCatalog, scrapes: Iterable[Scrape], name: str
) -> dict[Rank, list[float]]:
    """Returns each frontend's value for each rank that is known to serve the model."""
    found: dict[Rank, list[float]] = {}
    for scrape in scrapes:
        routed = scrape.workers.get(model, ()) if scrape.workers else None
        for rank, value in scrape.ranks.get(name, {}).items():
            if routed is None:
                candidates = catalog.candidates(rank.worker)
                ours = len(candidates) == 1 and model in candidates
            else:
                ours = rank.worker in routed
            if ours:
                found.setdefault(rank, []).append(value)
    return found


def _open(model: str, view: GraphScrapes, scrape: Scrape) -> float:
    return sum(scrape.value(name, series.OPEN) for name in view.catalog.names[model])


def _load_by_rank(model: str, view: GraphScrapes, name: str) -> dict[Rank, float]:
    # A frontend that has left discovery no longer learns when the requests of its peers end.
    done = [id(scrape) for scrape in view.leaving if not _open(model, view, scrape)]
    scrapes = [pair.later for pair in view.pairs if id(pair.later) not in done]
    found = _by_rank(model, view.catalog, scrapes, name)
    if view.layout.shared_load:
        return {rank: max(values) for rank, values in found.items()}
    return {rank: view.scale * sum(values) for rank, values in found.items()}


def _is_all_tracked(model: str, view: GraphScrapes, generating: float) -> bool:
    """Whether the router load includes every open request of the model."""
    scrapes = [*(pair.later for pair in view.pairs), *view.others]
    busy = [scrape for scrape in scrapes if _open(model, view, scrape)]
    for scrape in busy:
        if not (blocks := scrape.ranks.get(series.BLOCKS)):
            return False  # Only the kv router tracks load.
        for rank, value in () if scrape.workers else blocks.items():
            candidates = view.catalog.candidates(rank.worker)
            if value and len(candidates) > 1 and model in candidates:
                return False
    # From 1.7 on the router counts its tracked requests, which reveals frontends that do not share.
    requests = _load_by_rank(model, view, series.TRACKED_REQUESTS) if len(busy) > 1 else {}
    decoding = sum(count for rank, count in requests.items() if not rank.prefill)
    return not requests or decoding + 1 >= _LEAST_TRACKED * generating


def _router_load(
    pool: Pool, cache: float, blocks: Mapping[Rank, float], tokens: Mapping[Rank, float]
) -> RouterLoad | None:
    if all(rank.prefill for rank in blocks):
        return None

    def mean(values: Mapping[Rank, float], prefill: bool) -> float:
        ranks = (pool.prefill_ranks if prefill else pool.ranks) or 1
        return sum(value for rank, value in values.items() if rank.prefill == prefill) / ranks

    return RouterLoad(
        kv_share=mean(blocks, prefill=False) / cache,
        backlog=mean(tokens, prefill=bool(pool.prefill_ranks)),
    )


def _sizes(model: str, view: GraphScrapes, name: str) -> list[float]:
    every = (pair.later.totals.get(model, {}).get(name) for pair in view.pairs)
    return [size for size in every if size is not None]


def _pool(model: str, view: GraphScrapes, loaded: Iterable[Rank]) -> tuple[Pool, float]:
    """Returns the pool, and the blocks in the cache of a rank that decodes."""
    layout, models = view.layout, len(view.catalog.names)
    ranks = Counter(rank.prefill for rank in loaded)
    routed = {w: r for pair in view.pairs for w, r in pair.later.workers.get(model, {}).items()}
    if routed:
        roles = Counter(routed.values())
        decoding = len(routed) - roles["prefill"] - roles["encode"]
        # A rank that has had no request yet has no series of router load.
        decode_ranks = max(ranks[False], max(decoding, 1) * layout.ranks_per_worker)
        prefill_ranks: float = max(ranks[True], roles["prefill"])
    else:
        decode_ranks = ranks[False] or max(layout.workers // models, 1) * layout.ranks_per_worker
        prefill_ranks = ranks[True] or layout.prefill_workers / models
    sizes = [size for size in _sizes(model, view, series.CACHE) if size]
    block_size = max(_sizes(model, view, series.BLOCK_SIZE), default=0) or math.inf
    if prefill_ranks or (layout.prefill_workers and models == 1):
        # The metrics have the sizes of whichever pool registered last. Assuming too small a cache
        # gives thresholds that refuse too little, which is the lesser harm.
        sequences = layout.decode_sequences
        batch = 0.0
        decode = layout.decode_kv_blocks or min(sizes, default=math.inf)
    else:
        sequences = int(max(_sizes(model, view, series.SEQUENCES), default=0))
        batch = layout.token_budget or max(_sizes(model, view, series.BATCH_TOKENS), default=0)
        decode = max(sizes, default=math.inf)
    limits = sequences or math.inf, batch or math.inf
    return Pool(decode_ranks, prefill_ranks, decode * block_size, *limits), decode


def _workers(
    view: GraphScrapes, router_load: Sequence[tuple[Rank, float]], timed: Iterable[Rank]
) -> dict[str, WorkerActivity]:
    loaded = {rank.worker for rank, value in router_load if value}
    answered = sent_tokens(view.pairs)
    return {
        rank.worker: WorkerActivity(rank.prefill, rank.worker in loaded, rank.worker in answered)
        for rank in (*timed, *(rank for rank, _ in router_load))
    }
