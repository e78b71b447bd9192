"""The leader's metrics of each pool. They are computed at each scrape, so none goes stale."""

from collections.abc import Callable, Iterator

from prometheus_client import REGISTRY, Metric
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from dgd_admission.api.limits import Origin
from dgd_admission.controller.memory.results import Results

_POOL = ("namespace", "graph", "component")


class _PoolCollector(Collector):
    def __init__(self) -> None:
        self.results: Callable[[], Results] = Results

    def collect(self) -> Iterator[Metric]:
        limits = GaugeMetricFamily(
            "dgd_admission_pool_limit", "A limit that is set in a pool.", labels=(*_POOL, "limit")
        )
        protected = GaugeMetricFamily(
            "dgd_admission_pool_protected",
            "1 if a limit or a working Live protects a pool.",
            labels=_POOL,
        )
        desired = GaugeMetricFamily(
            "dgd_admission_desired_replicas", "What the offered load needs.", labels=_POOL
        )
        graphs = GaugeMetricFamily(
            "dgd_admission_graph_ready", "1 if a DGD is ready.", labels=(*_POOL[:2], "reason")
        )
        results = self.results()
        demand = results.demand()
        for key, result in results.all().items():
            reason = result.readiness.reason
            graphs.add_metric((*key, reason), reason.ready)
            for pool in result.pools:
                if pool.protected is not None:
                    protected.add_metric((*key, pool.component), pool.protected)
                for limit, (value, origin) in pool.limits.items():
                    if value is not None and origin != Origin.DEFAULT:
                        limits.add_metric((*key, pool.component, limit), value)
            for component, replicas in demand.get(key, {}).items():
                desired.add_metric((*key, component), replicas)
        yield from (limits, protected, desired, graphs)


POOLS = _PoolCollector()
REGISTRY.register(POOLS)
