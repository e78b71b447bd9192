"""Sorts the names in the frontends' metrics into models and adapters, and finds their workers."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from dgd_admission.shedding.reading import (
    BLOCK_SIZE,
    BLOCKS,
    CACHE,
    LAST_GAP,
    LAST_TTFT,
    OPEN,
    READY,
    TTFT,
    Scrape,
    ScrapePair,
)

Owners = Mapping[str, frozenset[str]]
"""By worker, the models that the worker may serve."""


@dataclass(frozen=True)
class ModelCatalog:
    names: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """By model, the names that its requests count under: its own, and those of its adapters."""
    adapters: frozenset[str] = frozenset()
    """LoRA adapters share their base model's thresholds, so a post for an adapter changes them."""
    owners: Owners = field(default_factory=dict)

    def candidates(self, worker: str) -> Collection[str]:
        return self.owners.get(worker, self.names.keys())


def catalog_of(
    scrapes: Sequence[Scrape],
    pairs: Iterable[ScrapePair] = (),
    written: Collection[str] = (),
    owners: Owners | None = None,
) -> ModelCatalog:
    """Builds the catalog from scrapes, the models `written` in the DGD and the last `owners`."""
    served: set[str] = set()
    adapters: set[str] = set()
    for scrape in scrapes:
        listed = _served(scrape)
        served.update(listed)
        adapters.update(name for name in _adapters(scrape, listed) if name not in written)
    models = sorted(served - adapters)
    # No metric names an adapter's base model, so the base is known only if there is one model.
    names = {m: (m, *sorted(adapters)) if len(models) == 1 else (m,) for m in models}
    seen = {rank.worker for r in scrapes for ranks in r.ranks.values() for rank in ranks}
    if len(models) < 2:
        known = dict.fromkeys(seen, frozenset(models))
    else:
        known = {w: m & served for w, m in (owners or {}).items() if w in seen and m & served}
        for pair in pairs:
            if not pair.later.workers:
                _narrow(known, pair, models)
    for scrape in scrapes:
        for model, workers in scrape.workers.items():
            known |= dict.fromkeys(workers, frozenset([model]))
    return ModelCatalog(names, frozenset(adapters), known)


def tracked_workers(scrape: Scrape) -> frozenset[str]:
    return frozenset(rank.worker for rank in scrape.ranks.get(BLOCKS, ()))


def _served(scrape: Scrape) -> list[str]:
    """Returns the names of the models and adapters that the frontend serves now."""
    # A block size marks a registered name, since clients can add other names to the metrics. The
    # block size outlasts a model's last worker, but the readiness series does not.
    registered = [name for name, totals in scrape.totals.items() if BLOCK_SIZE in totals]
    return [name for name in registered if READY in scrape.totals[name]] or registered


def _adapters(scrape: Scrape, served: Sequence[str]) -> list[str]:
    """Returns the names with no worker in the router's table or, before 1.7, with no cache."""
    models = [
        name
        for name in served
        if (name in scrape.workers if scrape.workers else CACHE in scrape.totals[name])
    ]
    return [name for name in served if name not in models] if models else []


def _narrow(owners: dict[str, frozenset[str]], pair: ScrapePair, models: Sequence[str]) -> None:
    """Matches workers to models by their latencies, since no label does so before Dynamo 1.7."""
    firsts = {m: (pair.gained(m, f"{TTFT}_count"), pair.gained(m, f"{TTFT}_sum")) for m in models}
    active = frozenset(m for m in models if firsts[m][0] or any(r.value(m, OPEN) for r in pair))
    evidence = [(rank.worker, active) for rank in pair.changed(LAST_GAP)]
    for rank, last in pair.changed(LAST_TTFT).items():
        fitting = (
            model
            for model, (count, seconds) in firsts.items()
            if (seconds > last if count > 1 else math.isclose(seconds, last, abs_tol=1e-6))
        )
        evidence.append((rank.worker, frozenset(fitting)))
    for worker, possible in evidence:
        if possible:
            # A scrape is not atomic, so a match can be wrong. A newer match then replaces it.
            owners[worker] = owners.get(worker, possible) & possible or possible
