"""Reads the records of graphs from Prometheus."""

import json
from collections import defaultdict

from dgd_admission.cli.report.record import MINUTE, FlowId, Record, Values, Window
from dgd_admission.clients.prometheus import Prometheus

_LIVE = "dgd_admission_live_"
_PERCENTILE = f"{_LIVE}objective_percentile"
_LOOKBACK = 5 * MINUTE
_SLOWEST_SCRAPE = 90


async def read_records(
    prometheus: Prometheus, window: Window, namespace: str | None, name: str | None
) -> list[Record]:
    """Reads a record for each graph in `Live` mode. A `namespace` or `name` of None matches any."""
    span = f"{_selector(namespace, name)}[{window.seconds}s]"
    found = await prometheus.instant(
        f"count by (namespace, graph) (count_over_time({_PERCENTILE}{span}))", window.end
    )
    keys = sorted(
        (each.labels.get("namespace", ""), each.labels.get("graph", "")) for each in found
    )
    return [await _Reader(prometheus, window, *key).record() for key in keys]


def _selector(namespace: str | None, name: str | None, *more: str) -> str:
    given = (("namespace", namespace), ("graph", name))
    own = (f"{k}={json.dumps(v, ensure_ascii=False)}" for k, v in given if v is not None)
    return f"{{{','.join((*own, *more))}}}"


def _growth(counter: str, step: int) -> str:
    """Returns the PromQL for the growth of each series of a counter in one step.

    `increase` extrapolates, and so would miss or invent requests at each edge of a step. It is used
    only across a restart. A series that is new, or back after a gap, counts from its first sample.
    """
    last = f"last_over_time({counter}[{step}s])"
    return (
        f"(increase({counter}[{step}s]) and resets({counter}[{step + _LOOKBACK}s]) > 0)"
        f" or ({last} - last_over_time({counter}[{_LOOKBACK}s] offset {step}s) >= 0)"
        f" or ({last} - min_over_time({counter}[{step}s]))"
    )


class _Reader:
    def __init__(self, prometheus: Prometheus, window: Window, namespace: str, name: str) -> None:
        self._prometheus, self._window, self._key = prometheus, window, (namespace, name)
        self._graph = _selector(namespace, name)

    async def record(self) -> Record:
        step = self._window.step
        scraped = f"max(count_over_time({_PERCENTILE}{self._graph}[{_SLOWEST_SCRAPE}s]))"
        unreachable = f"max({_LIVE}unreachable_frontends{self._graph}) > 0"
        objectives = " or ".join(
            self._gauge("last", f"{_LIVE}{level}objective_seconds")
            for level in ("", "model_", "class_")
        )
        lower = _selector(*self._key, 'highest="false"')
        classes = f"count by (class) (count_over_time({_LIVE}frontend_class{lower}[{step}s]))"
        return Record(
            *self._key,
            self._window,
            observed=await self._seconds(scraped),
            unreachable=await self._seconds(unreachable),
            percentile=await self._one(f"max({self._gauge('last', _PERCENTILE)})"),
            offered=await self._counts("offered"),
            on_time=await self._counts("on_time"),
            late=await self._counts("late"),
            refused=await self._counts_by("refused", "cause"),
            size_offered=await self._counts_by("size_offered", "min_tokens"),
            size_refused=await self._counts_by("size_refused", "min_tokens"),
            objectives=await self._flows_by(
                f"max by (model, class, latency) ({objectives})", "latency"
            ),
            lower_classes=frozenset(name for (name,) in await self._series(classes, "class")),
            replicas=await self._pools("min", f"{_LIVE}replicas"),
            desired=await self._pools("max", "dgd_admission_desired_replicas"),
        )

    def _gauge(self, function: str, metric: str) -> str:
        return f"{function}_over_time({metric}{self._graph}[{self._window.step}s])"

    def _sum(self, name: str, *labels: str) -> str:
        """Sums a counter over pods. A pod that two jobs or replicas scrape counts once."""
        by = ", ".join(("model", "class", *labels))
        growth = _growth(f"{_LIVE}{name}_requests_total{self._graph}", self._window.step)
        return f"sum by ({by}) (max by (pod, instance, {by}) ({growth}))"

    async def _counts(self, name: str) -> dict[FlowId, Values]:
        found = await self._series(self._sum(name), "model", "class")
        return {FlowId(*key): values for key, values in found.items()}

    async def _counts_by(self, name: str, label: str) -> dict[FlowId, dict[str, Values]]:
        return await self._flows_by(self._sum(name, label), label)

    async def _flows_by(self, query: str, label: str) -> dict[FlowId, dict[str, Values]]:
        flows = defaultdict[FlowId, dict[str, Values]](dict)
        for (*flow, part), values in (await self._series(query, "model", "class", label)).items():
            flows[FlowId(*flow)][part] = values
        return dict(flows)

    async def _pools(self, function: str, metric: str) -> dict[str, Values]:
        query = f"{function} by (component) ({self._gauge(function, metric)})"
        return {
            name: values for (name,), values in (await self._series(query, "component")).items()
        }

    async def _seconds(self, condition: str) -> Values:
        """Returns the seconds of each step for which a query had a result, to the minute."""
        # A second short, since Prometheus 2 includes both ends of a range.
        minutes = f"({condition})[{self._window.step - 1}s:{MINUTE}s]"
        return await self._one(f"{MINUTE} * count_over_time({minutes})")

    async def _one(self, query: str) -> Values:
        return (await self._series(query)).get((), {})

    async def _series(self, query: str, *labels: str) -> dict[tuple[str, ...], Values]:
        """Runs a range query. A query looks back, so a value is filed under its step's start."""
        start, end, step = self._window
        return {
            tuple(each.labels.get(label, "") for label in labels): {
                int(at) - step: value for at, value in each.values.items()
            }
            for each in await self._prometheus.range(query, start + step, end + step, step)
        }
