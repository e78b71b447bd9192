"""Chooses the thresholds of several classes from one estimate of their pool.

Each class gets the thresholds that the control law would choose if only that class and the classes
before it had traffic. Every class but the first also keeps a margin.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from dgd_admission.admission.objectives import GraphClass, Objective, strictest
from dgd_admission.shedding import margin, pace, tally
from dgd_admission.shedding.choice import Choice, Position
from dgd_admission.shedding.class_state import BURST, ClassState, serving_order
from dgd_admission.shedding.demand import Counted
from dgd_admission.shedding.estimate import Estimate
from dgd_admission.shedding.pace import Pace, Shape
from dgd_admission.shedding.sample import Sample
from dgd_admission.shedding.traffic import Mean, Tick

FITTING_SHARE = 0.85
"""While a class and the classes before it want less of the pool, only later classes yield."""


@dataclass(frozen=True, slots=True)
class Sharing:
    classes: Mapping[str, ClassState] = field(default_factory=dict)
    """The states by class name, starting with the highest class."""
    objective: Objective | None = None
    """The strictest objective among the classes with traffic."""
    pace: Pace = field(default_factory=Pace)

    @property
    def highest(self) -> list[ClassState]:
        """The classes of the highest priority."""
        every = list(self.classes.values())
        return [class_ for class_ in every if class_.spec.priority == every[0].spec.priority]

    @property
    def counted_names(self) -> set[str]:
        """The classes that count as demand for replicas."""
        return {name for name, class_ in self.classes.items() if class_.spec.counts_as_demand}


def watch(
    state: Sharing,
    specs: Sequence[GraphClass],
    start: Choice,
    sample: Sample,
    now: float,
    seconds: float,
) -> Sharing:
    """Adds each class's part of the sample. A new class begins with the choice `start`."""
    if not specs:
        return Sharing()
    classes = {}
    for spec in specs:
        known = state.classes.get(spec.name)
        class_ = replace(known, spec=spec) if known else ClassState(spec, start)
        own = sample.classes.get(spec.name)
        if not (own or class_.is_present(now)):
            own = Sample(sample.pool)  # The class's frontends have gone, not just one scrape.
        classes[spec.name] = class_.add(own, now, seconds) if own else class_
    present = [class_.spec for class_ in classes.values() if class_.is_present(now)]
    return Sharing(classes, strictest([spec.objective for spec in present or specs]), state.pace)


def step(state: Sharing, estimate: Estimate, tick: Tick, objective: Objective) -> Sharing:
    paced = pace.step(state.pace, estimate, tick, objective.itl)
    every = [_with_costs(class_, paced, tick) for class_ in state.classes.values()]
    present = sum(class_.is_present(tick.now) for class_ in every)
    classes, before = dict(state.classes), list[ClassState]()
    for group in serving_order(every, tick.now):
        served = before + [class_ for class_ in group if class_.is_present(tick.now)]
        seen, position = _as_offered_by(served, every, tick), _standing(before, served, present)
        if position is Position.AHEAD:
            seen = _steadied(seen, served, every)
        for class_ in group:
            own = Objective(_ttft(class_, every), objective.itl)
            has_objective = bool(own.ttft or own.itl)
            if has_objective and position is Position.BEHIND:
                chosen = margin.yielding(class_, before, paced, estimate, seen, own)
            else:
                chosen = class_.choosing(estimate, seen, own, position)
            if has_objective and class_.spec.priority < every[0].spec.priority:
                chosen = chosen.below(margin.fill_limit(chosen, estimate, tick), math.inf)
            classes[class_.spec.name] = chosen
        before = served
    return Sharing(classes, objective, paced)


def _standing(before: Sequence[ClassState], served: Sequence[ClassState], present: int) -> Position:
    """Returns the position of a group. `served` has that group and the classes `before` it."""
    followed = len(served) < present
    if before:
        fits = followed and sum(class_.wanted for class_ in served) < FITTING_SHARE
        return Position.AHEAD if fits else Position.BEHIND
    fits = sum(class_.requested for class_ in served) < 1
    return Position.AHEAD if followed and fits else Position.ALONE


def counted(state: Sharing, tick: Tick) -> Counted:
    """Returns the requests that count as demand for replicas."""
    every = list(state.classes.values())
    some = [class_ for class_ in every if class_.spec.counts_as_demand]
    sample = _combined(tick.sample, [(class_, 1) for class_ in some])

    def relative_cost(prefill: bool) -> float:
        usual = _mean([(c.costs.of(prefill), c.admitted.value) for c in every])
        own = _mean([(c.costs.of(prefill), c.offered.value) for c in some])
        return own / usual if own and usual else 1

    return Counted(sample, relative_cost(prefill=False), relative_cost(prefill=True))


def demanded(state: Sharing, now: float) -> Objective:
    """Returns the objective that demand is computed for. Only counted classes set its `ttft`."""
    present = [class_.spec for class_ in state.classes.values() if class_.is_present(now)]
    ttft = strictest([spec.objective for spec in present if spec.counts_as_demand]).ttft
    return Objective(ttft, strictest([spec.objective for spec in present]).itl)


def _with_costs(class_: ClassState, paced: Pace, tick: Tick) -> ClassState:
    """Updates a class's costs. A class with no answer yet is assumed to have the mean lengths."""
    prompt = tick.traffic.prompt.value
    shape = (
        class_.shape if class_.prompt.value else Shape(prompt, prompt, tick.traffic.answer_tokens)
    )
    return replace(class_, costs=paced.costs(shape, tick))


def _relative_cost(class_: ClassState, every: Sequence[ClassState]) -> float:
    """Returns the cost of the class's request, relative to the mean admitted request."""
    usual = _mean([(each.cost, each.admitted.value) for each in every])
    return class_.cost / usual if usual else 1


def _mean(values_and_rates: Sequence[tuple[float, float]]) -> float:
    """Returns a mean by rate. A refusal can be counted a tick late, so a rate can be below 0."""
    pairs = [(value, rate) for value, rate in values_and_rates if rate > 0]
    total = sum(rate for _, rate in pairs)
    return sum(value * rate for value, rate in pairs) / total if total else 0


def _combined(sample: Sample, weights: Sequence[tuple[ClassState, float]]) -> Sample:
    """Returns the sample with the requests of these classes only, each class with its weight."""
    parts = [(own, weight) for c, weight in weights if (own := sample.classes.get(c.spec.name))]
    return replace(
        sample,
        offered=sum(own.offered * weight for own, weight in parts),
        refused=sum(own.refused * weight for own, weight in parts),
        sizes=tally.total(sample.sizes, [own.sizes for own, _ in parts]),
    )


def _as_offered_by(some: Sequence[ClassState], every: Sequence[ClassState], tick: Tick) -> Tick:
    costs = [(class_, _relative_cost(class_, every)) for class_ in some]
    answer = _mean([(class_.shape.answer, class_.admitted.value) for class_ in every])
    traffic = replace(
        tick.traffic,
        output=Mean(answer) if answer else tick.traffic.output,
        offered=Mean(sum(class_.traffic.offered.value * each for class_, each in costs)),
        refused=Mean(sum(class_.traffic.refused.value * each for class_, each in costs)),
    )
    return replace(tick, sample=_combined(tick.sample, costs), traffic=traffic)


def _steadied(tick: Tick, first: Sequence[ClassState], every: Sequence[ClassState]) -> Tick:
    recent = sum(class_.offered.value * _relative_cost(class_, every) for class_ in first)
    now = tick.traffic.offered.value
    offered = Mean(min(now, max(recent, BURST * now)))
    return replace(tick, traffic=replace(tick.traffic, offered=offered))


def _ttft(class_: ClassState, every: Sequence[ClassState]) -> float | None:
    """Returns the strictest `ttft` of this priority and above, since all classes share a queue."""
    specs = (other.spec for other in every if other.spec.priority >= class_.spec.priority)
    return strictest([spec.objective for spec in specs]).ttft
