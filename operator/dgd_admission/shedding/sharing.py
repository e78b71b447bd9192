"""The thresholds of several classes, from one estimate of their pool.

Each class gets the thresholds that the law would choose if only it and the classes before it asked
for the pool. All but the first also keep a margin.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from dgd_admission.admission.objectives import GraphClass, Objective, strictest
from dgd_admission.shedding import margin, pace, tally
from dgd_admission.shedding.choice import Choice, Standing
from dgd_admission.shedding.claim import BURST, Claim, in_turn
from dgd_admission.shedding.demand import Counted
from dgd_admission.shedding.estimate import Estimate
from dgd_admission.shedding.pace import Pace, Shape
from dgd_admission.shedding.sample import Sample
from dgd_admission.shedding.traffic import Mean, Tick

SPARE = 0.85
"""While a class and those before it want less of the pool, only later classes yield."""


@dataclass(frozen=True, slots=True)
class Sharing:
    claims: Mapping[str, Claim] = field(default_factory=dict)
    """By class, from the highest on."""
    objective: Objective | None = None
    """The strictest among the classes with traffic."""
    pace: Pace = field(default_factory=Pace)

    @property
    def highest(self) -> list[Claim]:
        """The classes of the highest priority."""
        every = list(self.claims.values())
        return [claim for claim in every if claim.spec.priority == every[0].spec.priority]

    @property
    def counted_names(self) -> set[str]:
        """The classes that count as demand for replicas."""
        return {name for name, claim in self.claims.items() if claim.spec.counts_as_demand}


def watch(
    state: Sharing,
    classes: Sequence[GraphClass],
    start: Choice,
    sample: Sample,
    now: float,
    seconds: float,
) -> Sharing:
    """Adds each class's part of the sample. A new class has the choice `start`."""
    if not classes:
        return Sharing()
    claims = {}
    for spec in classes:
        known = state.claims.get(spec.name)
        claim = replace(known, spec=spec) if known else Claim(spec, start)
        own = sample.classes.get(spec.name)
        if not (own or claim.is_present(now)):
            own = Sample(sample.pool)  # Its frontends have gone, and were not only missed.
        claims[spec.name] = claim.add(own, now, seconds) if own else claim
    present = [claim.spec for claim in claims.values() if claim.is_present(now)]
    return Sharing(claims, strictest([spec.objective for spec in present or classes]), state.pace)


def step(state: Sharing, estimate: Estimate, tick: Tick, objective: Objective) -> Sharing:
    paced = pace.step(state.pace, estimate, tick, objective.itl)
    every = [_charged(claim, paced, tick) for claim in state.claims.values()]
    present = sum(claim.is_present(tick.now) for claim in every)
    claims, before = dict(state.claims), list[Claim]()
    for group in in_turn(every, tick.now):
        served = before + [claim for claim in group if claim.is_present(tick.now)]
        seen, standing = _as_asked_by(served, every, tick), _standing(before, served, present)
        if standing is Standing.AHEAD:
            seen = _steadied(seen, served, every)
        for claim in group:
            own = Objective(_ttft(claim, every), objective.itl)
            held = bool(own.ttft or own.itl)
            if held and standing is Standing.BEHIND:
                chosen = margin.yielding(claim, before, paced, estimate, seen, own)
            else:
                chosen = claim.choosing(estimate, seen, own, standing)
            if held and claim.spec.priority < every[0].spec.priority:
                chosen = chosen.below(margin.places(chosen, estimate, tick), math.inf)
            claims[claim.spec.name] = chosen
        before = served
    return Sharing(claims, objective, paced)


def _standing(before: Sequence[Claim], served: Sequence[Claim], present: int) -> Standing:
    """Of a group, which with the classes `before` it makes up `served`."""
    followed = len(served) < present
    if before:
        spare = followed and sum(claim.wanted for claim in served) < SPARE
        return Standing.AHEAD if spare else Standing.BEHIND
    fits = sum(claim.asked for claim in served) < 1
    return Standing.AHEAD if followed and fits else Standing.ALONE


def counted(state: Sharing, tick: Tick) -> Counted:
    """The requests that count as demand for replicas."""
    every = list(state.claims.values())
    some = [claim for claim in every if claim.spec.counts_as_demand]
    samples = [own for claim in some if (own := tick.sample.classes.get(claim.spec.name))]
    sample = replace(
        tick.sample,
        offered=sum(own.offered for own in samples),
        refused=sum(own.refused for own in samples),
        sizes=tally.total(tick.sample.sizes, [own.sizes for own in samples]),
    )

    def worth(prefill: bool) -> float:
        usual = _mean([(c.costs.of(prefill), c.admitted.value) for c in every])
        own = _mean([(c.costs.of(prefill), c.offered.value) for c in some])
        return own / usual if own and usual else 1

    return Counted(sample, worth(prefill=False), worth(prefill=True))


def demanded(state: Sharing, now: float) -> Objective:
    """What replicas are asked for. No number of them is needed for another class's `ttft`."""
    present = [claim.spec for claim in state.claims.values() if claim.is_present(now)]
    ttft = strictest([spec.objective for spec in present if spec.counts_as_demand]).ttft
    return Objective(ttft, strictest([spec.objective for spec in present]).itl)


def _charged(claim: Claim, paced: Pace, tick: Tick) -> Claim:
    """A class that has had no answer yet is taken to be like the rest."""
    prompt = tick.traffic.prompt.value
    shape = claim.shape if claim.prompt.value else Shape(prompt, prompt, tick.traffic.answer_tokens)
    return replace(claim, costs=paced.costs(shape, tick))


def _worth(claim: Claim, every: Sequence[Claim]) -> float:
    """One of its requests, in the usual admitted ones that the estimate has learned from."""
    usual = _mean([(each.cost, each.admitted.value) for each in every])
    return claim.cost / usual if usual else 1


def _mean(values_and_rates: Sequence[tuple[float, float]]) -> float:
    """A refusal can be counted a tick after its request, so an admitted rate can be below 0."""
    pairs = [(value, rate) for value, rate in values_and_rates if rate > 0]
    total = sum(rate for _, rate in pairs)
    return sum(value * rate for value, rate in pairs) / total if total else 0


def _as_asked_by(some: Sequence[Claim], every: Sequence[Claim], tick: Tick) -> Tick:
    worth = [(claim, _worth(claim, every)) for claim in some]
    samples = [(s, each) for c, each in worth if (s := tick.sample.classes.get(c.spec.name))]
    sample = replace(
        tick.sample,
        offered=sum(own.offered * each for own, each in samples),
        refused=sum(own.refused * each for own, each in samples),
        sizes=tally.total(tick.sample.sizes, [own.sizes for own, _ in samples]),
    )
    answer = _mean([(claim.shape.answer, claim.admitted.value) for claim in every])
    traffic = replace(
        tick.traffic,
        output=Mean(answer) if answer else tick.traffic.output,
        offered=Mean(sum(claim.traffic.offered.value * each for claim, each in worth)),
        refused=Mean(sum(claim.traffic.refused.value * each for claim, each in worth)),
    )
    return replace(tick, sample=sample, traffic=traffic)


def _steadied(tick: Tick, first: Sequence[Claim], every: Sequence[Claim]) -> Tick:
    lately = sum(claim.offered.value * _worth(claim, every) for claim in first)
    now = tick.traffic.offered.value
    offered = Mean(min(now, max(lately, BURST * now)))
    return replace(tick, traffic=replace(tick.traffic, offered=offered))


def _ttft(claim: Claim, every: Sequence[Claim]) -> float | None:
    """All wait in one queue, which the next request of an equal or higher class must bear too."""
    specs = (other.spec for other in every if other.spec.priority >= claim.spec.priority)
    return strictest([spec.objective for spec in specs]).ttft
