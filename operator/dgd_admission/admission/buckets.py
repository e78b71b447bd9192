"""Buckets for a frontend's histogram of the time to first token, with an edge at the objective.

Dynamo's default edges are 2.2 times apart, too coarse to count the late requests. A frontend
takes no list of edges. It spaces them evenly on a log scale between a minimum and a maximum, and
rounds each to two digits. So we search for the maximum and the count that put an edge there.

The minimum stays Dynamo's. Both values are then whole numbers, which every release of the
operator can read in the record of what was injected.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import product
from math import log

from dgd_admission.admission.dialects import Feature
from dgd_admission.admission.objectives import Objective, Objectives
from dgd_admission.admission.plan import Plan
from dgd_admission.admission.routing import release_in
from dgd_admission.admission.served import frontends_of, objectives_in, possible_models
from dgd_admission.graph.model import Graph

MIN_VARIABLE = "DYN_METRICS_TTFT_MIN"
MAX_VARIABLE = "DYN_METRICS_TTFT_MAX"
COUNT_VARIABLE = "DYN_METRICS_TTFT_COUNT"
_EARLIER_PREFIX = "DYN_HISTOGRAM_"
"""Earlier releases read the variables only under that prefix, whatever their documentation says."""
BUCKET_VARIABLES = frozenset(
    prefix + name
    for prefix in ("", _EARLIER_PREFIX)
    for name in (MIN_VARIABLE, MAX_VARIABLE, COUNT_VARIABLE)
)

_MIN_SECONDS = 0.001
_MAX_SECONDS = range(480, 800, 4)
"""The candidates start at Dynamo's default, so that no query loses any of its range."""
_COUNTS = range(48, 57)
"""These put the edges about 1.3 times apart, which also serves an objective that changes later."""
_MOST_OBJECTIVES = 3
"""A count and a maximum can seldom put edges at more objectives than this."""


def bucket_variables(objective: Objective, *others: Objective) -> dict[str, str]:
    """Returns variables that put an edge at the `ttft` of `objective`, and near the `others`."""
    wanted = tuple(dict.fromkeys(each.ttft for each in (objective, *others) if each.ttft))
    if not wanted:
        return {}
    count, maximum = _layout(wanted[:_MOST_OBJECTIVES])
    return {MAX_VARIABLE: str(maximum), COUNT_VARIABLE: str(count)}


def buckets_of(plan: Plan) -> dict[str, dict[str, str]]:
    """Returns the bucket variables by frontend. A frontend that is absent keeps its buckets."""
    tuning = plan.tuning_policy.live if plan.tuning_policy else None
    if not (plan.live and tuning) or plan.tuning_audited:
        return {}
    graph = plan.graph.bare or plan.graph
    objectives, models = objectives_in(graph, tuning), possible_models(graph, tuning)
    configurable, found = leaves_buckets_open(graph) - plan.suspended.keys(), {}
    for frontend in (each for each in frontends_of(graph) if each.name in configurable):
        release = release_in(frontend, plan.versions.get(frontend.name))
        prefix = _EARLIER_PREFIX if Feature.PLAIN_BUCKET_NAMES.is_not_in(release) else ""
        variables = bucket_variables(*_objectives_of_frontend(frontend.name, objectives, models))
        found[frontend.name] = {prefix + name: text for name, text in variables.items()}
    return found


def leaves_buckets_open(graph: Graph) -> set[str]:
    """Returns the frontends that set no bucket variable, and import no ConfigMap that may."""
    mains = {each.name: each.containers[0] for each in frontends_of(graph.bare or graph)}
    return {
        name
        for name, main in mains.items()
        if BUCKET_VARIABLES.isdisjoint(main.env) and not main.env_from
    }


def _objectives_of_frontend(
    frontend: str, objectives: Objectives, models: Sequence[str | None]
) -> list[Objective]:
    """Returns each model's objective, the strictest first. All models share the same buckets."""
    found = []
    for model in models:
        own = (c.objective for c in objectives.classes_for(model) if frontend in c.frontends)
        found.append(next(own, objectives.strictest_for(model)))
    return sorted(found, key=lambda objective: objective.ttft or 0)


@lru_cache(maxsize=1024)
def _layout(wanted: tuple[float, ...]) -> tuple[int, int]:
    layouts = list(product(_COUNTS, _MAX_SECONDS))
    for seconds in wanted:
        misses = [_miss(seconds, *layout) for layout in layouts]
        least = min(misses)
        layouts = [layout for layout, miss in zip(layouts, misses, strict=True) if miss == least]
    return layouts[0]


def _miss(seconds: float, count: int, maximum: int) -> float:
    """Returns the distance from `seconds` to the nearest edge."""
    span, steps = maximum / _MIN_SECONDS, count - 1
    nearest = min(max(round(steps * log(seconds / _MIN_SECONDS, span)), 1), steps)
    edge = _MIN_SECONDS * span ** (nearest / steps)
    return round(abs(float(f"{edge:.2g}") - seconds), 9)
