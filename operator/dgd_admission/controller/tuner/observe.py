"""Reads one graph's observation from Prometheus. What is missing is unknown, never zero."""

import math
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence

from dgd_admission.api.tuning_status import TuningReason
from dgd_admission.clients.prometheus import Prometheus, PrometheusError
from dgd_admission.tuning import histogram, queries, steadiness
from dgd_admission.tuning.observation import GraphObservation, PoolSample, WindowSample
from dgd_admission.tuning.subject import SkipTuningError, Subject

MIN_REQUESTS = 100
_SHORTEST_WINDOW = 30
_SHORTEST_AFTER_A_CHANGE = 60
_LONGEST_WINDOW = 3600
_EARLIER_WINDOWS = 23
_LONGEST_GAP = 90
_MOMENTS = 120
_SETTLED_SHARE = 0.8
"""The share of the time since a change of pods or traffic that counts. The start is unsettled."""

Table = dict[str, Mapping[float, float]]
"""Values by field, then by time."""


async def observe(
    prometheus: Prometheus, subject: Subject, wanted: int, now: float
) -> GraphObservation:
    """Observes the last `wanted` seconds: less after a change, and more if requests are few."""
    reader = _Reader(prometheus, subject, end=math.floor(now))
    available = int((now - subject.serving_since) * _SETTLED_SHARE)
    try:
        if available < _SHORTEST_WINDOW:
            # An outage matters more, so report it first.
            await prometheus.instant("vector(1)", now)
            raise _too_little_data("its pods have only just become ready")
        window = await reader.window(min(wanted, available), min(available, _LONGEST_WINDOW))
        window, drift = await reader.steady_part(window)
        earlier = min(available // window - 1, _EARLIER_WINDOWS)
        return await reader.observation(window, drift, earlier)
    except PrometheusError as error:
        raise SkipTuningError(TuningReason.PROMETHEUS_UNAVAILABLE, str(error)) from error


def _too_little_data(message: str) -> SkipTuningError:
    return SkipTuningError(TuningReason.NOT_ENOUGH_DATA, message)


class _Reader:
    def __init__(self, prometheus: Prometheus, subject: Subject, end: int) -> None:
        self._prometheus = prometheus
        self._subject = subject
        self._end = end
        self._frontends = queries.pods_selector(subject.namespace, subject.frontends)

    async def window(self, shortest: int, longest: int) -> int:
        """Returns the shortest window within the bounds that contains enough requests."""
        await self._scrape_interval(shortest)
        if not await self._frontend("offered", shortest):
            if await self._frontend("streams", shortest):
                raise _too_little_data("requests are open, but none has begun")
            raise SkipTuningError(TuningReason.IDLE, "no request has arrived lately")
        window = shortest
        while not await self._has_enough(window):
            if window >= longest:
                raise _too_little_data(
                    f"its present pods have completed fewer than {MIN_REQUESTS} recent requests",
                )
            window = min(window * 3 // 2, longest)
        return window

    async def steady_part(self, window: int) -> tuple[int, float]:
        """Returns the window, or its part after a traffic change if long enough, and the drift."""
        change, steady = await self._change(window)
        since = min(int((self._end - change.at) * _SETTLED_SHARE), window)
        if steady or since < _SHORTEST_AFTER_A_CHANGE or not await self._has_enough(since):
            return window, change.drift
        return since, (await self._change(since))[0].drift

    async def observation(self, window: int, drift: float, earlier: int) -> GraphObservation:
        interval = await self._scrape_interval(window)
        start = self._end - earlier * window
        frontend = await self._table(queries.frontend(self._frontends, window), start, window)
        pools = {
            pool.component: await self._table(
                queries.pool(queries.pods_selector(self._subject.namespace, pool.pods), window),
                start,
                window,
            )
            for pool in self._subject.pools
        }
        current = _sample(frontend, pools, self._end)
        if isinstance(current, str):
            raise _too_little_data(f"Prometheus has no value for {current}")
        past = [_sample(frontend, pools, at) for at in sorted(frontend["offered"])[:-1]]
        return GraphObservation(
            window=window,
            current=current,
            earlier=tuple(
                sample
                for sample in past
                if isinstance(sample, WindowSample)
                and sample.completed * window >= MIN_REQUESTS / 2
            ),
            ttft_buckets=await self._ttft_buckets(window),
            itl_moments=await self._itl_moments(window, interval),
            scrape_interval=interval,
            drift=drift,
        )

    async def _scrape_interval(self, window: int) -> float:
        """Returns the mean scrape interval. Raises unless each pod was scraped throughout."""
        subject, step = self._subject, min(window // 4, _LONGEST_GAP)
        slices = window // step
        groups: list[tuple[Sequence[str], Sequence[str], int]] = [
            (queries.FRONTEND_HEARTBEATS, subject.frontends, len(subject.frontends)),
            *((queries.WORKER_HEARTBEATS, pool.pods, pool.gate_count) for pool in subject.pools),
        ]
        counts: list[float] = []
        for heartbeats, pods, needed in groups:
            selector = queries.pods_selector(subject.namespace, pods)
            query = queries.scrapes(heartbeats, selector, step)
            found = await self._by_pod(query, self._end - (slices - 1) * step, step)
            whole = {pod: values for pod, values in found.items() if len(values) == slices}
            if len(whole) < needed:  # A pod that has no gate has no metrics.
                pod = min(set(pods) - whole.keys())
                raise _too_little_data(
                    f"the samples of pod {pod} are stale or have gaps"
                    if pod in found
                    else f"Prometheus has no recent {heartbeats[0]} with the labels "
                    f"namespace={subject.namespace} and pod={pod}; check that it scrapes this pod",
                )
            counts += [count for values in whole.values() for count in values.values()]
        return step / statistics.fmean(counts)

    async def _has_enough(self, window: int) -> bool:
        return (await self._frontend("completed", window) or 0) * window >= MIN_REQUESTS

    async def _change(self, window: int) -> tuple[steadiness.TrafficChange, bool]:
        """Returns the sharpest change in a window, and whether the window counts as steady."""
        offered = await self._frontend("offered", window) or MIN_REQUESTS / window
        interval = await self._scrape_interval(window)
        step = steadiness.slice_seconds(window, interval, offered)
        # A rate is taken between a range's first and last sample, so this spans the whole slice.
        span = step + round(interval)
        by_field = queries.frontend(self._frontends, span)
        traffic = {field: by_field[field] for field in ("offered", "input_tokens", "output_tokens")}
        table = await self._table(traffic, self._end - window + step, step)
        change = steadiness.sharpest_change(table.values())
        return change, steadiness.is_steady(change.drift, offered * window)

    async def _ttft_buckets(self, window: int) -> dict[float, float]:
        query = queries.ttft_buckets(self._frontends, window)
        by_pod: dict[str | None, dict[float, float]] = defaultdict(dict)
        for series in await self._prometheus.instant(query, self._end):
            by_pod[series.labels.get("pod")][float(series.labels["le"])] = series.value
        if not (buckets := histogram.summed(by_pod.values())):
            raise _too_little_data("Prometheus has no buckets of TTFT")
        return buckets

    async def _itl_moments(self, window: int, interval: float) -> tuple[tuple[float, float], ...]:
        step = math.ceil(max(interval, window / _MOMENTS))
        parts = {
            part: queries.latest_itl(part, self._frontends, math.ceil(3 * interval))
            for part in ("sum", "count")
        }
        table = await self._table(parts, self._end - (window // step - 1) * step, step)
        moments = tuple(
            (table["sum"][at] / count, count)
            for at, count in table["count"].items()
            if count and table["sum"].get(at)
        )
        if not moments:
            raise _too_little_data("Prometheus has no recent inter-token latency")
        return moments

    async def _frontend(self, field: str, window: int) -> float | None:
        query = queries.frontend(self._frontends, window)[field]
        found = await self._prometheus.instant(query, self._end)
        return found[0].value if found else None

    async def _table(self, by_field: Mapping[str, str], start: int, step: int) -> Table:
        return {
            field: (await self._by_pod(query, start, step)).get("", {})
            for field, query in by_field.items()
        }

    async def _by_pod(self, query: str, start: int, step: int) -> dict[str, dict[float, float]]:
        """Returns each pod's values at round times since `start`, and now. A total has no pod."""
        found = {
            history.labels.get("pod", ""): dict(history.values)
            for history in await self._prometheus.range(query, start, self._end, step)
        }
        for series in await self._prometheus.instant(query, self._end):
            found.setdefault(series.labels.get("pod", ""), {})[self._end] = series.value
        return found


_POSITIVE = {
    *("offered", "completed", "ttft", "itl", "input_tokens", "output_tokens", "admitted", "in_pod")
}
"""The fields that cannot be zero while requests are served."""


def _sample(frontend: Table, pools: Mapping[str, Table], at: float) -> WindowSample | str:
    """Returns the sample at a time, or else the name of the value that is missing."""
    for owner, table in (("the frontend", frontend), *pools.items()):
        for field, values in table.items():
            if at not in values or (field in _POSITIVE and values[at] <= 0):
                return f"`{field}` of {owner}"
    return WindowSample(
        **{field: values[at] for field, values in frontend.items()},
        pools={
            name: PoolSample(**{field: values[at] for field, values in table.items()})
            for name, table in pools.items()
        },
    )
