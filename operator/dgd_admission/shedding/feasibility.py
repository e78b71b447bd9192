"""Finds the objectives that even a lone request misses, and the policy field that states each."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dgd_admission.admission.objectives import GraphClass, Objective, Objectives
from dgd_admission.shedding.class_state import ClassState
from dgd_admission.shedding.estimate import Estimate
from dgd_admission.shedding.floor import Floor


class Miss(NamedTuple):
    message: str
    governs: bool
    """Whether the objective decides how the whole pool runs, and not only a lower class."""
    blocks_demand: bool
    """Whether demand is computed for this objective, which no number of replicas would meet."""


def misses(
    model: str, objectives: Objectives, estimate: Estimate, classes: Sequence[ClassState]
) -> Iterator[Miss]:
    """Yields each infeasible `ttft` and then each infeasible `itl`, in the order of `classes`."""
    for latency, floor in (("ttft", estimate.prefill.floor), ("itl", estimate.decode.floor)):
        for spec in _affected(latency, classes) if classes else (None,):
            stated = getattr(spec.objective if spec else objectives.strictest_for(model), latency)
            if not (stated and floor.misses(stated)):
                continue
            # All classes share one step time, but a lower class does not shorten the others' queue.
            governs = not spec or latency == "itl" or objectives.is_highest(spec)
            where = _where(model, objectives, spec, latency)
            message = f"{model}: {_message(latency, stated, floor, spec, governs, where)}"
            yield Miss(message, governs, governs or bool(spec and spec.counts_as_demand))


def _affected(latency: str, classes: Sequence[ClassState]) -> Iterator[GraphClass]:
    """Yields the classes that the floor applies to: those with traffic when it was measured."""
    latest = max(class_.seen_at for class_ in classes)
    for class_ in classes:
        # The floor may be that of another class's long prompts.
        late = class_.traffic.ttft.value > (class_.spec.objective.ttft or math.inf)
        if class_.is_present(latest) and (late or latency == "itl"):
            yield class_.spec


def _where(model: str, objectives: Objectives, spec: GraphClass | None, latency: str) -> str:
    own = (each for each in objectives.classes if spec and each.name == spec.name)
    if stating := next((each for each in own if getattr(each.objective, latency)), None):
        return f" for {stating.name} in `tuning.classes`"
    if getattr(objectives.models.get(model, Objective()), latency):
        return f" for {model} in `tuning.models`"
    return " in `tuning`" if objectives.classes or objectives.models else ""


def _message(
    latency: str, stated: float, floor: Floor, spec: GraphClass | None, governs: bool, where: str
) -> str:
    idle, goal = (math.ceil(1000 * seconds) for seconds in floor.span(stated))
    whose = f" for the class {spec.name}" if spec else ""
    who = "Live keeps the pool at full use and" if governs else "For that class, Live"
    return (
        f"the `{latency}` of {1000 * stated:g} ms is infeasible{whose}, because a request takes "
        f"{idle} ms even when it runs alone. {who} aims for {goal} ms instead. "
        f"Set `{latency}: {goal}ms`{where}, or use faster workers"
    )
