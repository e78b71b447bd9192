"""Reads one graph's observation from Prometheus. What is missing is unknown, never zero."""

import math
import statistics
from collections.abc import Mapping

from dgd_admission.api.tuning_status import TuningReason
from dgd_admission.clients.prometheus import Prometheus, PrometheusError
from dgd_admission.tuning import queries
from dgd_admission.tuning.observation import Observation, PoolSample, Sample
from dgd_admission.tuning.subject import HoldError, Subject

MIN_REQUESTS = 100
_SHORTEST_WINDOW = 30
_LONGEST_WINDOW = 3600
_EARLIER_WINDOWS = 23
_LONGEST_GAP = 90
_MOMENTS = 120
_SETTLED_SHARE = 0.8
"""The rest of the time since the pods became ready is their warm-up."""

Table = dict[str, Mapping[float, float]]
"""Values by field, then by time."""


async def observe(prometheus: Prometheus, subject: Subject, wanted: int, now: float) -> Observation:
    """The last `wanted` seconds: fewer if the pods are younger, more if the traffic is thin."""
    reader = _Reader(prometheus, subject, end=math.floor(now))
    available = int((now - subject.serving_since) * _SETTLED_SHARE)
    try:
        if available < _SHORTEST_WINDOW:
            await prometheus.instant("vector(1)", now)  # An outage is the more useful news.
            raise HoldError(TuningReason.NOT_ENOUGH_DATA, "its pods have only just become ready")
        window = await reader.window(min(wanted, available), min(available, _LONGEST_WINDOW))
        return await reader.observation(window, min(available // window - 1, _EARLIER_WINDOWS))
    except PrometheusError as error:
        raise HoldError(TuningReason.PROMETHEUS_UNAVAILABLE, str(error)) from error


class _Reader:
    def __init__(self, prometheus: Prometheus, subject: Subject, end: int) -> None:
        self._prometheus = prometheus
        self._subject = subject
        self._end = end
        self._frontends = queries.pods_selector(subject.namespace, subject.frontends)

    async def window(self, shortest: int, longest: int) -> int:
        """A window that holds enough requests."""
        await self._scrape_interval(shortest)
        if not await self._frontend("offered", shortest):
            if await self._frontend("streams", shortest):
                raise HoldError(
                    TuningReason.NOT_ENOUGH_DATA, "requests are open, but none has begun"
                )
            raise HoldError(TuningReason.IDLE, "no request has arrived lately")
        window = shortest
        while (await self._frontend("completed", window) or 0) * window < MIN_REQUESTS:
            if window >= longest:
                raise HoldError(
                    TuningReason.NOT_ENOUGH_DATA,
                    f"its present pods have completed fewer than {MIN_REQUESTS} recent requests",
                )
            window = min(window * 3 // 2, longest)
        return window

    async def observation(self, window: int, earlier: int) -> Observation:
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
            raise HoldError(TuningReason.NOT_ENOUGH_DATA, f"Prometheus has no value for {current}")
        past = [_sample(frontend, pools, at) for at in range(start, self._end, window)]
        return Observation(
            window=window,
            current=current,
            earlier=tuple(
                sample
                for sample in past
                if isinstance(sample, Sample) and sample.completed * window >= MIN_REQUESTS / 2
            ),
            ttft_buckets=await self._ttft_buckets(window),
            itl_moments=await self._itl_moments(window, interval),
            scrape_interval=interval,
            drift=await self._drift(window),
        )

    async def _scrape_interval(self, window: int) -> float:
        """Makes sure that every pod was scraped all through the window, up to its end."""
        subject, step = self._subject, min(window // 4, _LONGEST_GAP)
        slices = window // step
        groups = [(queries.FRONTEND_HEARTBEAT, subject.frontends, len(subject.frontends))]
        groups += [(queries.WORKER_HEARTBEAT, pool.pods, pool.replicas) for pool in subject.pools]
        counts: list[float] = []
        for heartbeat, pods, needed in groups:
            query = queries.scrapes(heartbeat, queries.pods_selector(subject.namespace, pods), step)
            found = await self._prometheus.range(
                query, self._end - (slices - 1) * step, self._end, step
            )
            whole = {s.labels["pod"]: s.values for s in found if len(s.values) == slices}
            if len(whole) < needed:  # Of a replica that spans nodes, only the leader has metrics.
                pod = min(set(pods) - whole.keys())
                raise HoldError(
                    TuningReason.NOT_ENOUGH_DATA,
                    f"the samples of pod {pod} are stale or have gaps"
                    if any(series.labels["pod"] == pod for series in found)
                    else f"Prometheus has no recent {heartbeat} with the labels "
                    f"namespace={subject.namespace} and pod={pod}; check that it scrapes this pod",
                )
            counts += [count for values in whole.values() for count in values.values()]
        return step / statistics.fmean(counts)

    async def _drift(self, window: int) -> float:
        half = window // 2
        by_field = queries.frontend(self._frontends, half)
        traffic = {field: by_field[field] for field in ("offered", "input_tokens", "output_tokens")}
        table = await self._table(traffic, self._end - half, half)
        halves = [[value for value in values.values() if value > 0] for values in table.values()]
        return max(max(pair) / min(pair) if len(pair) == 2 else math.inf for pair in halves)

    async def _ttft_buckets(self, window: int) -> dict[float, float]:
        query = queries.ttft_buckets(self._frontends, window)
        found = await self._prometheus.instant(query, self._end)
        buckets = {float(series.labels["le"]): series.value for series in found}
        if not buckets.get(math.inf):
            raise HoldError(TuningReason.NOT_ENOUGH_DATA, "Prometheus has no buckets of TTFT")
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
            raise HoldError(
                TuningReason.NOT_ENOUGH_DATA, "Prometheus has no recent inter-token latency"
            )
        return moments

    async def _frontend(self, field: str, window: int) -> float | None:
        query = queries.frontend(self._frontends, window)[field]
        found = await self._prometheus.instant(query, self._end)
        return found[0].value if found else None

    async def _table(self, by_field: Mapping[str, str], start: int, step: int) -> Table:
        table: Table = {}
        for field, query in by_field.items():
            found = await self._prometheus.range(query, start, self._end, step)
            table[field] = found[0].values if found else {}
        return table


_POSITIVE = {
    *("offered", "completed", "ttft", "itl", "input_tokens", "output_tokens", "admitted", "held")
}
"""The fields that cannot be zero while requests are served."""


def _sample(frontend: Table, pools: Mapping[str, Table], at: int) -> Sample | str:
    """The sample at a time, or else what it lacks."""
    for owner, table in (("the frontend", frontend), *pools.items()):
        for field, values in table.items():
            if at not in values or (field in _POSITIVE and values[at] <= 0):
                return f"`{field}` of {owner}"
    return Sample(
        **{field: values[at] for field, values in frontend.items()},
        pools={
            name: PoolSample(**{field: values[at] for field, values in table.items()})
            for name, table in pools.items()
        },
    )
