"""What one class asks of a pool, and the order in which the classes are served."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import groupby

from dgd_admission.admission.objectives import GraphClass, Objective
from dgd_admission.shedding.choice import UNDERUSE, Choice, Standing, choose
from dgd_admission.shedding.estimate import Estimate
from dgd_admission.shedding.pace import Costs, Shape
from dgd_admission.shedding.sample import FLUSH_TOKENS, Sample
from dgd_admission.shedding.traffic import Mean, Tick, Traffic, clamp

PRESENT_SECONDS = 60.0
"""How long after its last request a class still has traffic, and so is left room."""
OFFERED_SECONDS = 15.0
BURST = 0.6
"""The share of a burst that counts at once as what a class asks for."""
USE_SECONDS = 30.0
"""How long its use of the pool is remembered, and so how soon a share is made up for."""
SHAPE_REQUESTS = 100
"""How many requests the shape remembers that a class is charged for."""
KNOWN_ANSWERS = (3, 50)
"""The short answers end first, so as many must have ended as are open, within this range."""


@dataclass(frozen=True, slots=True, eq=False)
class Claim:
    spec: GraphClass
    choice: Choice = field(default_factory=Choice)
    """It has the class's thresholds."""
    traffic: Traffic = field(default_factory=Traffic)
    offered: Mean = Mean()
    """Requests a second, for longer than `traffic` remembers. So is `admitted`."""
    admitted: Mean = Mean()
    prompt: Mean = Mean()
    uncached: Mean = Mean()
    output: Mean = Mean(FLUSH_TOKENS, 1)
    made: float = 0.0
    """The tokens of its mean open answer so far."""
    active: float = 0.0
    """Its open requests."""
    usually_active: Mean = Mean()
    known: bool = False
    """Whether enough of its answers have ended to show how long they are."""
    costs: Costs = field(default_factory=Costs)
    held_back: bool = False
    """Whether its KV threshold is far below the law's choice, so that its refusals show nothing."""
    debt: float = 0.0
    """The seconds by which answers have fallen behind the latency that it may fill."""
    seen_at: float = -math.inf
    refused_at: float = -math.inf

    @property
    def shape(self) -> Shape:
        """Long answers show in the open ones well before any of them ends."""
        answer = max(self.output.value, 1 if self.known else self.made, 1)
        return Shape(self.prompt.value, max(self.uncached.value, 0), answer)

    @property
    def cost(self) -> float:
        """The share of the fuller pool that one of its requests a second takes, or 0 if unknown."""
        return max(self.costs)

    @property
    def use(self) -> float:
        """The share of the pool that it has lately been granted."""
        return max(self.admitted.value, 0) * self.cost

    @property
    def asked(self) -> float:
        """The share of the pool that it asks for."""
        return max(self.offered.value, BURST * self.traffic.surely_offered) * self.cost

    @property
    def wanted(self) -> float:
        """The same where that wins it precedence, which unknown answers must not."""
        return self.asked if self.known else math.inf

    @property
    def fits(self) -> bool:
        """Whether the pool could serve all of it."""
        return self.offered.value * self.cost < 1

    def is_present(self, now: float) -> bool:
        return now - self.seen_at < PRESENT_SECONDS

    def choosing(
        self, estimate: Estimate, tick: Tick, objective: Objective, standing: Standing
    ) -> "Claim":
        """With the thresholds that the law chooses for the traffic of `tick`."""
        if self.held_back:
            tick = replace(tick, sample=replace(tick.sample, enforced=False))
        estimate = replace(estimate, traffic=tick.traffic)
        if standing is Standing.AHEAD:
            estimate = replace(estimate, caution=estimate.caution.ahead_of_others())
        chosen = choose(self.choice, estimate, tick, objective, standing)
        return replace(self, choice=chosen, held_back=False)

    def below(self, kv_share: float, tokens: float) -> "Claim":
        own = self.choice
        lowered = replace(own, kv_share=min(own.kv_share, kv_share), tokens=min(own.tokens, tokens))
        return replace(
            self, choice=lowered, held_back=self.held_back or kv_share < UNDERUSE * own.kv_share
        )

    def add(self, sample: Sample, now: float, seconds: float) -> "Claim":
        traffic, started, ended = (
            self.traffic.add(sample, seconds),
            sample.ttft.count,
            sample.finished,
        )
        uncached, age = sample.prompt_tokens - sample.cached_tokens, seconds / USE_SECONDS
        return replace(
            self,
            traffic=traffic,
            offered=self.offered.add(sample.offered, seconds, seconds / OFFERED_SECONDS),
            admitted=self.admitted.add(sample.offered - sample.refused, seconds, age),
            prompt=self.prompt.add(sample.prompt_tokens, started, started / SHAPE_REQUESTS),
            uncached=self.uncached.add(uncached, started, started / SHAPE_REQUESTS),
            output=self.output.add(sample.output_tokens, ended, ended / SHAPE_REQUESTS),
            made=traffic.open_tokens / max(sample.active, 1),
            active=sample.active,
            usually_active=self.usually_active.add(sample.active * seconds, seconds, age),
            known=self.output.weight > clamp(sample.active, *KNOWN_ANSWERS),
            seen_at=self.seen_at if sample.idle else now,
            refused_at=now if sample.refused else self.refused_at,
        )


def in_turn(claims: Iterable[Claim], now: float) -> list[list[Claim]]:
    """Groups of classes, each of which gets what the groups before it leave.

    Within a priority, those that ask for less than their share come first, together. The others
    follow one by one, from the one that has had the least for its weight.
    """
    turns, left = [], 1.0
    for _, each in groupby(claims, lambda claim: claim.spec.priority):
        tier = list(each)
        present = [claim for claim in tier if claim.is_present(now)]
        weights = sum(claim.spec.weight for claim in present)
        greedy = [claim for claim in present if claim.wanted > left * claim.spec.weight / weights]
        modest = [claim for claim in tier if claim not in greedy]
        greedy.sort(key=lambda claim: claim.use / claim.spec.weight)
        turns += [group for group in (modest, *([claim] for claim in greedy)) if group]
        left = max(left - sum(claim.use for claim in tier), 0)
    return turns
