"""Which names on the frontends' pages are models, and which adapters and workers each one has."""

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
    Pair,
    Reading,
)

Owners = Mapping[str, frozenset[str]]
"""By worker, the models that it may serve."""


@dataclass(frozen=True)
class Catalog:
    names: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """By model, the names that its requests count under: its own, and those of its adapters."""
    adapters: frozenset[str] = frozenset()
    """LoRA adapters share the thresholds of their base model, so a post for one changes those."""
    owners: Owners = field(default_factory=dict)

    def candidates(self, worker: str) -> Collection[str]:
        """The models that a worker may serve."""
        return self.owners.get(worker, self.names.keys())


def catalog_of(
    readings: Sequence[Reading],
    pairs: Iterable[Pair] = (),
    written: Collection[str] = (),
    owners: Owners | None = None,
) -> Catalog:
    """`written` has the models that the DGD names, and `owners` is that of the last tick."""
    served: set[str] = set()
    adapters: set[str] = set()
    for reading in readings:
        listed = _served(reading)
        served.update(listed)
        adapters.update(name for name in _adapters(reading, listed) if name not in written)
    models = sorted(served - adapters)
    # No page names an adapter's base model, so that is known only where there is one model.
    names = {m: (m, *sorted(adapters)) if len(models) == 1 else (m,) for m in models}
    seen = {rank.worker for r in readings for ranks in r.ranks.values() for rank in ranks}
    if len(models) < 2:
        known = dict.fromkeys(seen, frozenset(models))
    else:
        known = {w: m & served for w, m in (owners or {}).items() if w in seen and m & served}
        for pair in pairs:
            if not pair.later.workers:
                _narrow(known, pair, models)
    for reading in readings:
        for model, workers in reading.workers.items():
            known |= dict.fromkeys(workers, frozenset([model]))
    return Catalog(names, frozenset(adapters), known)


def booked_workers(reading: Reading) -> frozenset[str]:
    return frozenset(rank.worker for rank in reading.ranks.get(BLOCKS, ()))


def _served(reading: Reading) -> list[str]:
    """A model's sizes stay on the page after its last worker has gone, but its readiness does not.

    Clients can put other names on the page, which have no sizes.
    """
    registered = [name for name, totals in reading.totals.items() if BLOCK_SIZE in totals]
    return [name for name in registered if READY in reading.totals[name]] or registered


def _adapters(reading: Reading, served: Sequence[str]) -> list[str]:
    """An adapter has no worker in the router's table. Before 1.7 it shows by having no cache."""
    models = [
        name
        for name in served
        if (name in reading.workers if reading.workers else CACHE in reading.totals[name])
    ]
    return [name for name in served if name not in models] if models else []


def _narrow(owners: dict[str, frozenset[str]], pair: Pair, models: Sequence[str]) -> None:
    """Before 1.7 no series names a worker's model, but the latencies of both move together."""
    firsts = {m: (pair.gained(m, f"{TTFT}_count"), pair.gained(m, f"{TTFT}_sum")) for m in models}
    at_work = frozenset(m for m in models if firsts[m][0] or any(r.value(m, OPEN) for r in pair))
    evidence = [(rank.worker, at_work) for rank in pair.changed(LAST_GAP)]
    for rank, last in pair.changed(LAST_TTFT).items():
        fitting = (
            model
            for model, (count, seconds) in firsts.items()
            if (seconds > last if count > 1 else math.isclose(seconds, last, abs_tol=1e-6))
        )
        evidence.append((rank.worker, frozenset(fitting)))
    for worker, possible in evidence:
        if possible:
            # A page is not one instant, so evidence can be wrong. Newer evidence then replaces it.
            owners[worker] = owners.get(worker, possible) & possible or possible
