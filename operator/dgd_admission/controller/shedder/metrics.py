"""The leader's metrics of each `Live` graph, computed at each scrape so that none goes stale."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from prometheus_client import REGISTRY, Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from dgd_admission.admission.objectives import Objective
from dgd_admission.api.live_status import Thresholds
from dgd_admission.api.meta import Key
from dgd_admission.controller.shedder.task import GraphTask
from dgd_admission.shedding.figures import pool_shares
from dgd_admission.shedding.ledger import LATENCY_SECONDS, RATE_SECONDS, Ledger, together
from dgd_admission.shedding.report import class_states_of

_PREFIX = "dgd_admission_live_"
_GRAPH = ("namespace", "graph")
_CLASS = (*_GRAPH, "model", "class")


class _Figures(NamedTuple):
    """The figures of a model, or of one of its classes."""

    labels: tuple[str, ...]
    thresholds: Thresholds
    ledgers: Collection[Ledger]
    pool_share: float | None = None
    objective: Objective = Objective()


_GAUGES: dict[str, tuple[str, Callable[[_Figures], float | None]]] = {
    "kv_threshold": (
        "The share of a rank's KV cache above which it takes no request.",
        lambda each: each.thresholds.kv_share,
    ),
    "prefill_tokens_threshold": (
        "The waiting prompt tokens above which a rank takes no request.",
        lambda each: each.thresholds.token_limit,
    ),
    "ttft_seconds": (
        "The mean time to first token of the last minute.",
        lambda each: together(each.ledgers, LATENCY_SECONDS).mean_ttft,
    ),
    "itl_seconds": (
        "The mean inter-token latency of the last minute.",
        lambda each: together(each.ledgers, LATENCY_SECONDS).mean_itl,
    ),
    "shed_share": (
        "The share of requests that was refused in the last 15 seconds.",
        lambda each: together(each.ledgers, RATE_SECONDS).shed_share if each.ledgers else None,
    ),
}
_CLASS_GAUGES = _GAUGES | {
    "pool_share": (
        "A class's share of the pool's time that all classes lately took. An estimate.",
        lambda each: each.pool_share,
    ),
}


def _gauges(
    prefix: str,
    gauges: Mapping[str, tuple[str, Callable[[_Figures], float | None]]],
    labels: Sequence[str],
    every: Sequence[_Figures],
) -> Iterator[Metric]:
    for name, (text, read) in gauges.items():
        family = GaugeMetricFamily(prefix + name, text, labels=labels)
        for each in every:
            if (value := read(each)) is not None:
                family.add_metric(each.labels, value)
        yield family


def _models(graph: GraphTask) -> Iterator[_Figures]:
    if not (situation := graph.situation):
        return
    for model, health in situation.health.items():
        ledgers = _current(health.ledgers.values(), situation.now)
        yield _Figures((*graph.key, model), health.thresholds, ledgers)


def _current(ledgers: Iterable[Ledger], now: float) -> list[Ledger]:
    """Drops stale ledgers. A gauge shows no age, so it is absent while frontends are unread."""
    return [ledger for ledger in ledgers if ledger.is_current(now)]


def _classes(graph: GraphTask) -> Iterator[_Figures]:
    if not (situation := graph.situation):
        return
    for model, health in situation.health.items():
        claims = class_states_of(model, graph.setup.objectives, situation.states[model])
        shares = pool_shares(claims, health)
        for spec in (claim.spec for claim in claims):
            labels, thresholds = (*graph.key, model, spec.name), health.of_class(spec.name)
            ledgers = _current(health.ledgers_of([spec.name]), situation.now)
            yield _Figures(labels, thresholds, ledgers, shares.get(spec.name), spec.objective)


def _of_classes(graphs: Sequence[GraphTask]) -> Iterator[Metric]:
    classes = [each for graph in graphs for each in _classes(graph)]
    yield from _gauges(f"{_PREFIX}class_", _CLASS_GAUGES, _CLASS, classes)
    family = _objectives("class_", "A class's effective objective.", _CLASS)
    for each in classes:
        _add_objective(family, each.labels, each.objective)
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
        models = [each for graph in graphs for each in _models(graph)]
        yield from _gauges(_PREFIX, _GAUGES, (*_GRAPH, "model"), models)
        percentile = GaugeMetricFamily(
            f"{_PREFIX}objective_percentile",
            "The percentage of admitted requests that must meet their objective.",
            labels=_GRAPH,
        )
        replicas = GaugeMetricFamily(
            f"{_PREFIX}replicas", "The replicas that a pool has.", labels=(*_GRAPH, "component")
        )
        objectives = _objectives("", "The policy's objective.", _GRAPH)
        unreachable = GaugeMetricFamily(
            f"{_PREFIX}unreachable_frontends", "Frontends that cannot be set.", labels=_GRAPH
        )
        foreign = CounterMetricFamily(
            f"{_PREFIX}foreign_writes", "Thresholds that somebody else had set.", labels=_GRAPH
        )
        for graph in graphs:
            _add_objective(objectives, graph.key, graph.setup.objectives.default)
            percentile.add_metric(graph.key, graph.setup.objectives.percentile)
            for pool in graph.setup.pools:
                replicas.add_metric((*graph.key, pool.component), pool.replicas)
            unreachable.add_metric(graph.key, len(graph.shedder.troubles.keys() - graph.excused))
            foreign.add_metric(graph.key, graph.shedder.foreign_writes)
        yield from (objectives, percentile, replicas, unreachable, foreign)
        yield from (_model_objectives(graphs), _frontend_classes(graphs), *_of_classes(graphs))


COLLECTOR = _LiveCollector()
REGISTRY.register(COLLECTOR)
