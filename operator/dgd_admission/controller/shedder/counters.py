"""The counters of requests under `Live`.

They last as long as the process. A replica that loses the lead keeps its counts, and the next
leader counts from 0, so the sum of the replicas' increases counts no request twice.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from prometheus_client import REGISTRY, Metric
from prometheus_client.core import CounterMetricFamily
from prometheus_client.registry import Collector

from dgd_admission.api.meta import Key
from dgd_admission.controller.shedder.accounts import CounterIncrement

_LABELS = ("namespace", "graph", "model", "class")
_FAMILIES = {
    "offered": ("Requests that reached a frontend, refused ones included.", ()),
    "refused": ("Requests that were refused, by who refused them.", ("cause",)),
    "on_time": ("Admitted requests that met their objective. An estimate.", ()),
    "late": ("Admitted requests that missed their objective or failed. An estimate.", ()),
    "size_offered": ("Requests that reached the router, by its sizes.", ("min_tokens",)),
    "size_refused": ("Requests that the router refused for their size.", ("min_tokens",)),
}


class _Counters(Collector):
    def __init__(self) -> None:
        self._graphs: dict[Key, dict[tuple[str, ...], float]] = {}
        """By graph, then by the family's name and its remaining label values."""

    def add(self, graph: Key, entries: Iterable[CounterIncrement]) -> None:
        counts = self._graphs.setdefault(graph, defaultdict(float))
        for model, name, outcomes, sizes in entries:
            counts["offered", model, name] += outcomes.offered
            counts["on_time", model, name] += outcomes.on_time
            counts["late", model, name] += outcomes.late
            for cause, refused in outcomes.refused_by.items():
                counts["refused", model, name, cause.value] += refused
            for size in sizes:
                counts["size_offered", model, name, str(size.min_tokens)] += size.offered
                counts["size_refused", model, name, str(size.min_tokens)] += size.refused

    def forget(self, graph: Key) -> None:
        self._graphs.pop(graph, None)

    def collect(self) -> Iterator[Metric]:
        families = {
            name: CounterMetricFamily(
                f"dgd_admission_live_{name}_requests", text, labels=(*_LABELS, *more)
            )
            for name, (text, more) in _FAMILIES.items()
        }
        for graph, counts in list(self._graphs.items()):
            for (name, *labels), count in list(counts.items()):
                families[name].add_metric((*graph, *labels), count)
        yield from families.values()


COUNTERS = _Counters()
REGISTRY.register(COUNTERS)
