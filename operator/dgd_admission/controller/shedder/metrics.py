"""The leader's metrics of each `Live` graph. They are made when scraped, so none goes stale."""

from collections.abc import Callable, Iterator, Mapping

from prometheus_client import REGISTRY, Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from dgd_admission.api.live_status import Thresholds
from dgd_admission.api.meta import Key
from dgd_admission.controller.shedder.task import GraphTask
from dgd_admission.shedding.law import State

_PREFIX = "dgd_admission_live_"
_IDLE_RATE = 0.001
_GRAPH = ("namespace", "graph")
_OF_MODELS: dict[str, tuple[str, Callable[[State, Thresholds], float | None]]] = {
    "kv_threshold": (
        "The share of a rank's KV cache above which it takes no request.",
        lambda _, thresholds: thresholds.kv_share,
    ),
    "prefill_tokens_threshold": (
        "The waiting prompt tokens above which a rank takes no request.",
        lambda _, thresholds: thresholds.token_limit,
    ),
    "ttft_seconds": (
        "The mean time to first token of the latest requests.",
        lambda state, _: _if_busy(state, state.estimate.traffic.ttft.value),
    ),
    "itl_seconds": (
        "The mean inter-token latency of the latest requests.",
        lambda state, _: _if_busy(state, state.estimate.traffic.itl.value),
    ),
    "shed_share": (
        "The share of requests that is refused.",
        lambda s, _: s.estimate.traffic.shed_share,
    ),
}


def _if_busy(state: State, seconds: float) -> float | None:
    """The latency of requests that are long gone would keep an alert firing."""
    return seconds if seconds and state.estimate.traffic.offered.value > _IDLE_RATE else None


class _LiveCollector(Collector):
    def __init__(self) -> None:
        self.graphs: Mapping[Key, GraphTask] = {}

    def collect(self) -> Iterator[Metric]:
        graphs = list(self.graphs.values())
        health = {graph.key: graph.situation.health for graph in graphs if graph.situation}
        for name, (text, read) in _OF_MODELS.items():
            family = GaugeMetricFamily(_PREFIX + name, text, labels=(*_GRAPH, "model"))
            for graph in graphs:
                for model, state in list(graph.shedder.states.items()):
                    known = health.get(graph.key, {}).get(model)
                    if known and (value := read(state, known.thresholds)) is not None:
                        family.add_metric((*graph.key, model), value)
            yield family
        objectives = GaugeMetricFamily(
            f"{_PREFIX}objective_seconds", "The policy's objective.", labels=(*_GRAPH, "latency")
        )
        unreachable = GaugeMetricFamily(
            f"{_PREFIX}unreachable_frontends", "Frontends that cannot be set.", labels=_GRAPH
        )
        foreign = CounterMetricFamily(
            f"{_PREFIX}foreign_writes", "Thresholds that somebody else had set.", labels=_GRAPH
        )
        for graph in graphs:
            objective = graph.setup.objectives.default
            for latency, seconds in (("ttft", objective.ttft), ("itl", objective.itl)):
                if seconds:
                    objectives.add_metric((*graph.key, latency), seconds)
            unreachable.add_metric(graph.key, len(graph.shedder.troubles))
            foreign.add_metric(graph.key, graph.shedder.foreign_writes)
        yield from (objectives, unreachable, foreign)


COLLECTOR = _LiveCollector()
REGISTRY.register(COLLECTOR)
