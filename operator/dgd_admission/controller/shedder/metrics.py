"""The leader's metrics of each `Live` graph. They are made when scraped, so none goes stale."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from prometheus_client import REGISTRY, Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from dgd_admission.admission.objectives import Objective
from dgd_admission.api.live_status import Thresholds
from dgd_admission.api.meta import Key
from dgd_admission.controller.shedder.task import GraphTask
from dgd_admission.shedding import memory
from dgd_admission.shedding.claim import Claim
from dgd_admission.shedding.law import State
from dgd_admission.shedding.report import claims_of

_PREFIX = "dgd_admission_live_"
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
    return seconds if seconds and state.estimate.traffic.offered.value > memory.IDLE_RATE else None


class _Class(NamedTuple):
    labels: tuple[str, ...]
    claim: Claim
    thresholds: Thresholds
    pool_share: float | None

    def if_served(self, seconds: float) -> float | None:
        """A class that is wholly refused has no latency, however slow its last request was."""
        traffic = self.claim.traffic
        admitted = traffic.offered.value - traffic.refused.value
        return seconds if seconds and admitted > memory.IDLE_RATE else None


_CLASS = (*_GRAPH, "model", "class")
_OF_CLASSES: dict[str, tuple[str, Callable[[_Class], float | None]]] = {
    "kv_threshold": ("The KV threshold of a class's frontends.", lambda c: c.thresholds.kv_share),
    "prefill_tokens_threshold": (
        "The token threshold of a class's frontends.",
        lambda c: c.thresholds.token_limit,
    ),
    "ttft_seconds": (
        "The mean time to first token of a class's latest requests.",
        lambda c: c.if_served(c.claim.traffic.ttft.value),
    ),
    "itl_seconds": (
        "The mean inter-token latency of a class's latest requests.",
        lambda c: c.if_served(c.claim.traffic.itl.value),
    ),
    "shed_share": (
        "The share of a class's requests that is refused.",
        lambda c: memory.shed_share(c.claim),
    ),
    "pool_share": (
        "A class's share of the pool's time that all classes lately took. An estimate.",
        lambda c: c.pool_share,
    ),
}


def _classes(graph: GraphTask) -> Iterator[_Class]:
    if not (situation := graph.situation):
        return
    for model, health in situation.health.items():
        claims = claims_of(model, graph.setup.objectives, situation.states[model])
        for claim in claims:
            name, share = claim.spec.name, memory.pool_share(claim, claims)
            yield _Class((*graph.key, model, name), claim, health.of_class(name), share)


def _of_classes(graphs: Sequence[GraphTask]) -> Iterator[Metric]:
    classes = [each for graph in graphs for each in _classes(graph)]
    for name, (text, read) in _OF_CLASSES.items():
        family = GaugeMetricFamily(f"{_PREFIX}class_{name}", text, labels=_CLASS)
        for each in classes:
            if (value := read(each)) is not None:
                family.add_metric(each.labels, value)
        yield family
    family = _objectives("class_", "A class's effective objective.", _CLASS)
    for each in classes:
        _add_objective(family, each.labels, each.claim.spec.objective)
    yield family


def _frontend_classes(graphs: Sequence[GraphTask]) -> Metric:
    family = GaugeMetricFamily(
        f"{_PREFIX}frontend_class",
        "Always 1. It gives the class of a frontend component, to join with Dynamo's metrics.",
        labels=(*_GRAPH, "component", "class", "highest"),
    )
    for graph in graphs:
        objectives = graph.setup.objectives
        for each in objectives.classes:
            highest = str(objectives.is_highest(each)).lower()
            for component in each.frontends:
                family.add_metric((*graph.key, component, each.name, highest), 1)
    return family


def _model_objectives(graphs: Sequence[GraphTask]) -> Metric:
    text = "The effective objective of a model that has its own, in a graph with no classes."
    family = _objectives("model_", text, (*_GRAPH, "model"))
    for graph in graphs:
        objectives = graph.setup.objectives
        for model in () if objectives.classes else objectives.models:
            if model in graph.shedder.states:
                _add_objective(family, (*graph.key, model), objectives.strictest_for(model))
    return family


def _objectives(whose: str, text: str, labels: Sequence[str]) -> GaugeMetricFamily:
    name = f"{_PREFIX}{whose}objective_seconds"
    return GaugeMetricFamily(name, text, labels=(*labels, "latency"))


def _add_objective(family: GaugeMetricFamily, labels: Sequence[str], objective: Objective) -> None:
    for latency, seconds in (("ttft", objective.ttft), ("itl", objective.itl)):
        if seconds:
            family.add_metric((*labels, latency), seconds)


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
        objectives = _objectives("", "The policy's objective.", _GRAPH)
        unreachable = GaugeMetricFamily(
            f"{_PREFIX}unreachable_frontends", "Frontends that cannot be set.", labels=_GRAPH
        )
        foreign = CounterMetricFamily(
            f"{_PREFIX}foreign_writes", "Thresholds that somebody else had set.", labels=_GRAPH
        )
        for graph in graphs:
            _add_objective(objectives, graph.key, graph.setup.objectives.default)
            unreachable.add_metric(graph.key, len(graph.shedder.troubles.keys() - graph.excused))
            foreign.add_metric(graph.key, graph.shedder.foreign_writes)
        yield from (objectives, unreachable, foreign)
        yield from (_model_objectives(graphs), _frontend_classes(graphs), *_of_classes(graphs))


COLLECTOR = _LiveCollector()
REGISTRY.register(COLLECTOR)
