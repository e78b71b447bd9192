"""Which objectives even a lone request misses, and which field of the policy states each."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dgd_admission.admission.objectives import GraphClass, Objective, Objectives
from dgd_admission.shedding.claim import Claim
from dgd_admission.shedding.estimate import Estimate
from dgd_admission.shedding.floor import Floor


class Miss(NamedTuple):
    message: str
    governs: bool
    """Whether it decides how the whole pool runs, and not only what a lower class gets."""
    bars_demand: bool
    """Whether the replicas are sized for this objective, which no number of them would meet."""


def misses(
    model: str, objectives: Objectives, estimate: Estimate, claims: Sequence[Claim]
) -> Iterator[Miss]:
    """`claims` go from the highest class on, and so do the misses of each half."""
    for half, floor in (("ttft", estimate.prefill.floor), ("itl", estimate.decode.floor)):
        for spec in _concerned(half, claims) if claims else (None,):
            stated = _half(spec.objective if spec else objectives.strictest_for(model), half)
            if not (stated and floor.misses(stated)):
                continue
            # All classes share one step time, but a lower class does not shorten the others' queue.
            governs = not spec or half == "itl" or objectives.is_highest(spec)
            where = _where(model, objectives, spec, half)
            message = _message(half, stated, floor, spec, governs, where)
            yield Miss(
                f"{model}: {message}", governs, governs or bool(spec and spec.counts_as_demand)
            )


def _concerned(half: str, claims: Sequence[Claim]) -> Iterator[GraphClass]:
    """The classes of which the floor tells: those that had traffic when the pool last had any."""
    latest = max(claim.seen_at for claim in claims)
    for claim in claims:
        # The floor may be that of another class's long prompts.
        late = claim.traffic.ttft.value > (claim.spec.objective.ttft or math.inf)
        if claim.is_present(latest) and (late or half == "itl"):
            yield claim.spec


def _where(model: str, objectives: Objectives, spec: GraphClass | None, half: str) -> str:
    own = (each for each in objectives.classes if spec and each.name == spec.name)
    if stating := next((each for each in own if _half(each.objective, half)), None):
        return f" for {stating.name} in `tuning.classes`"
    if _half(objectives.models.get(model, Objective()), half):
        return f" for {model} in `tuning.models`"
    return " in `tuning`" if objectives.classes or objectives.models else ""


def _message(
    half: str, stated: float, floor: Floor, spec: GraphClass | None, governs: bool, where: str
) -> str:
    idle, goal = (math.ceil(1000 * seconds) for seconds in floor.span(stated))
    whose = f" for the class {spec.name}" if spec else ""
    held = "the pool at full use and" if governs else "that class to"
    return (
        f"the `{half}` of {1000 * stated:g} ms is out of reach{whose}, since a request takes "
        f"{idle} ms with no other before it. Live holds {held} {goal} ms instead. "
        f"Set `{half}: {goal}ms`{where}, or use faster workers"
    )


def _half(objective: Objective, half: str) -> float | None:
    return objective.ttft if half == "ttft" else objective.itl
