"""The thresholds of several classes, from one estimate of their pool.

Each class gets the thresholds that the law would choose if only it and the classes before it asked
for the pool. All but the first also keep a margin, and yield as soon as answers fall behind.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from dgd_admission.admission.objectives import GraphClass, Objective, strictest
from dgd_admission.shedding import pace, tally
from dgd_admission.shedding.choice import Choice, choose
from dgd_admission.shedding.claim import Claim, in_turn
from dgd_admission.shedding.estimate import Estimate
from dgd_admission.shedding.pace import Pace
from dgd_admission.shedding.sample import Sample
from dgd_admission.shedding.traffic import Mean, Tick

MARGIN = 0.93
"""The share of the inter-token objective that a class may fill while it yields to another."""
DEBT = 1.0
"""The seconds that answers may fall behind before the second class is closed."""
STALL = 0.5
PLACES = 0.85
"""The share of a rank's batch and cache that a class may fill while another has precedence."""
RETURN_SECONDS = 8.0
"""The longest queue that a class may build while a higher one has no traffic."""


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
        claims[spec.name] = claim.add(own, now, seconds) if own else claim
    present = [claim.spec for claim in claims.values() if claim.is_present(now)]
    return Sharing(claims, strictest([spec.objective for spec in present or classes]), state.pace)


def step(state: Sharing, estimate: Estimate, tick: Tick, objective: Objective) -> Sharing:
    paced = pace.step(state.pace, estimate, tick, objective.itl and objective.itl * MARGIN)
    claims = {name: _charged(each, paced, estimate, tick) for name, each in state.claims.items()}
    every, before = list(claims.values()), list[Claim]()
    place = 0
    for group in in_turn(every, tick.now):
        seen = _as_asked_by([*before, *group], every, tick)
        for claim in group:
            own = Objective(_ttft(claim, every, tick.now), objective.itl)
            if place:
                chosen = _yielding(claim, before, place, paced, estimate, seen, own)
            else:
                chosen = _first(claim, every, estimate, seen, own)
            claims[claim.spec.name] = chosen
        before += group
        place += any(claim.is_present(tick.now) for claim in group)
    return Sharing(claims, objective, paced)


def counted(state: Sharing, tick: Tick) -> Tick:
    """The tick with only the requests that count as demand for replicas."""
    every = list(state.claims.values())
    return _as_asked_by([claim for claim in every if claim.spec.counts_as_demand], every, tick)


def _charged(claim: Claim, paced: Pace, estimate: Estimate, tick: Tick) -> Claim:
    """A class that has had no answer yet is taken to be like the rest."""
    traffic = estimate.traffic
    shape = claim.prompt.value, claim.uncached.value, claim.answer_tokens
    if not claim.prompt.value:
        shape = traffic.prompt.value, traffic.prompt.value, traffic.answer_tokens
    return replace(claim, cost=pace.cost(paced, estimate, tick, *shape))


def _as_asked_by(some: Sequence[Claim], every: Sequence[Claim], tick: Tick) -> Tick:
    """Counts their requests as so many of the usual one, which the estimate has learned from."""
    admitted = sum(claim.admitted.value for claim in every)
    usual = sum(claim.use for claim in every) / admitted if admitted > 0 else 0
    worth = [(claim, claim.cost / usual if usual > 0 else 1) for claim in some]
    samples = [(s, each) for c, each in worth if (s := tick.sample.classes.get(c.spec.name))]
    sample = replace(
        tick.sample,
        offered=sum(own.offered * each for own, each in samples),
        refused=sum(own.refused * each for own, each in samples),
        sizes=tally.total(tick.sample.sizes, [own.sizes for own, _ in samples]),
    )
    traffic = replace(
        tick.traffic,
        offered=Mean(sum(claim.traffic.offered.value * each for claim, each in worth)),
        refused=Mean(sum(claim.traffic.refused.value * each for claim, each in worth)),
    )
    return replace(tick, sample=sample, traffic=traffic)


def _ttft(claim: Claim, every: Sequence[Claim], now: float) -> float | None:
    """All wait in one queue, so the strictest of its own priority and above governs."""
    bounds = [
        ttft if other is claim or other.is_present(now) else max(ttft, RETURN_SECONDS)
        for other in every
        if (ttft := other.spec.objective.ttft) and other.spec.priority >= claim.spec.priority
    ]
    return min(bounds, default=None)


def _choice(claim: Claim, estimate: Estimate, tick: Tick, objective: Objective) -> Choice:
    if claim.held_back:
        tick = replace(tick, sample=replace(tick.sample, enforced=False))
    return choose(claim.choice, replace(estimate, traffic=tick.traffic), tick, objective)


def _first(
    claim: Claim, every: Sequence[Claim], estimate: Estimate, tick: Tick, objective: Objective
) -> Claim:
    chosen = _choice(claim, estimate, tick, objective)
    if claim.spec.priority == every[0].spec.priority:
        return replace(claim, choice=chosen, held_back=False)
    return _below(claim, chosen, _places(estimate, tick), math.inf)


def _yielding(
    claim: Claim,
    before: Sequence[Claim],
    place: int,
    paced: Pace,
    estimate: Estimate,
    tick: Tick,
    objective: Objective,
) -> Claim:
    tick = replace(tick, sample=replace(tick.sample, sized_ttft=math.inf))
    strict = replace(objective, itl=objective.itl and objective.itl * MARGIN)
    chosen = _choice(claim, estimate, tick, strict)
    chosen = replace(chosen, tokens=chosen.tokens / 2**place)
    slack = DEBT / place - paced.debt
    if slack <= 0 or any(other.refused_at == tick.now for other in before):
        return _below(claim, chosen, 0, 0)
    stalls = paced.per_request and paced.per_token and not tick.sample.pool.prefill_ranks
    tokens = max(slack - DEBT * (1 - STALL), 0) / paced.per_token if stalls else math.inf
    return _below(claim, chosen, _places(estimate, tick), tokens)


def _places(estimate: Estimate, tick: Tick) -> float:
    size = estimate.decode.size.value
    return PLACES * min(tick.sample.pool.sequences * size, 1) if size else PLACES


def _below(claim: Claim, chosen: Choice, kv_share: float, tokens: float) -> Claim:
    lowered = replace(
        chosen, kv_share=min(chosen.kv_share, kv_share), tokens=min(chosen.tokens, tokens)
    )
    return replace(claim, choice=lowered, held_back=kv_share < chosen.kv_share)
