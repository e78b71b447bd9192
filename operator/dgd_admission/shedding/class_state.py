"""What one traffic class requests of a pool, and the order in which the classes are served."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import groupby

from dgd_admission.admission.objectives import GraphClass, Objective
from dgd_admission.shedding.choice import UNDERUSE, Choice, Position, choose
from dgd_admission.shedding.estimate import Estimate
from dgd_admission.shedding.pace import Costs, Shape
from dgd_admission.shedding.sample import FLUSH_TOKENS, Sample
from dgd_admission.shedding.traffic import Mean, Tick, Traffic, clamp

PRESENT_SECONDS = 60.0
"""How long after its last request a class counts as having traffic, and so has room kept for it."""
OFFERED_SECONDS = 15.0
BURST = 0.6
"""The share of a burst that counts at once towards what a class requests."""
USE_SECONDS = 30.0
"""How long a class's use of the pool is remembered, and so how soon shares are evened out."""
SHAPE_REQUESTS = 100
"""How many requests a class's mean lengths remember."""
KNOWN_ANSWERS = (3, 50)
"""Short answers end first, so lengths need as many ended answers as are open, in this range."""


@dataclass(frozen=True, slots=True, eq=False)
class ClassState:
    spec: GraphClass
    choice: Choice = field(default_factory=Choice)
    traffic: Traffic = field(default_factory=Traffic)
    offered: Mean = Mean()
    """Requests a second, like `admitted`. Both remember for longer than `traffic` does."""
    admitted: Mean = Mean()
    prompt: Mean = Mean()
    uncached: Mean = Mean()
    output: Mean = Mean(FLUSH_TOKENS, 1)
    open_tokens: float = 0.0
    """The tokens that the class's mean open answer has made so far."""
    active: float = 0.0
    """The class's open requests."""
    usually_active: Mean = Mean()
    lengths_known: bool = False
    costs: Costs = field(default_factory=Costs)
    throttled: bool = False
    """Whether its KV threshold is far below the choice, so that its refusals are no evidence."""
    debt: float = 0.0
    """The seconds by which answers have fallen behind the latency that this class may cause."""
    seen_at: float = -math.inf
    refused_at: float = -math.inf

    @property
    def shape(self) -> Shape:
        """The mean lengths. Until enough answers have ended, the open answers count too."""
        answer = max(self.output.value, 1 if self.lengths_known else self.open_tokens, 1)
        return Shape(self.prompt.value, max(self.uncached.value, 0), answer)

    @property
    def cost(self) -> float:
        """The share of the fuller pool that one request a second takes, or 0 if unknown."""
        return max(self.costs)

    @property
    def use(self) -> float:
        """The share of the pool that the class has recently used."""
        return max(self.admitted.value, 0) * self.cost

    @property
    def requested(self) -> float:
        """The share of the pool that the class's offered requests would take."""
        return max(self.offered.value, BURST * self.traffic.surely_offered) * self.cost

    @property
    def wanted(self) -> float:
        """`requested`, or infinity while unknown lengths must not win the class an early place."""
        return self.requested if self.lengths_known else math.inf

    @property
    def fits(self) -> bool:
        """Whether the pool could serve all requests of the class."""
        return self.offered.value * self.cost < 1

    def is_present(self, now: float) -> bool:
        return now - self.seen_at < PRESENT_SECONDS

    def choosing(
        self, estimate: Estimate, tick: Tick, objective: Objective, position: Position
    ) -> "ClassState":
        """Returns the class with the thresholds that the control law chooses for `tick`."""
        if self.throttled:
            tick = replace(tick, sample=replace(tick.sample, enforced=False))
        estimate = replace(estimate, traffic=tick.traffic)
        if position is Position.AHEAD:
            estimate = replace(estimate, caution=estimate.caution.ahead_of_others())
        chosen = choose(self.choice, estimate, tick, objective, position)
        return replace(self, choice=chosen, throttled=False)

    def below(self, kv_share: float, tokens: float) -> "ClassState":
        own = self.choice
        lowered = replace(own, kv_share=min(own.kv_share, kv_share), tokens=min(own.tokens, tokens))
        return replace(
            self, choice=lowered, throttled=self.throttled or kv_share < UNDERUSE * own.kv_share
        )

    def add(self, sample: Sample, now: float, seconds: float) -> "ClassState":
        traffic = self.traffic.add(sample, seconds)
        started, ended = sample.ttft.count, sample.finished
        uncached, age = sample.prompt_tokens - sample.cached_tokens, seconds / USE_SECONDS
        return replace(
            self,
            traffic=traffic,
            offered=self.offered.add(sample.offered, seconds, seconds / OFFERED_SECONDS),
            admitted=self.admitted.add(sample.offered - sample.refused, seconds, age),
            prompt=self.prompt.add(sample.prompt_tokens, started, started / SHAPE_REQUESTS),
            uncached=self.uncached.add(uncached, started, started / SHAPE_REQUESTS),
            output=self.output.add(sample.output_tokens, ended, ended / SHAPE_REQUESTS),
            open_tokens=traffic.open_tokens / max(sample.active, 1),
            active=sample.active,
            usually_active=self.usually_active.add(sample.active * seconds, seconds, age),
            lengths_known=self.output.weight > clamp(sample.active, *KNOWN_ANSWERS),
            seen_at=self.seen_at if sample.idle else now,
            refused_at=now if sample.refused else self.refused_at,
        )


def serving_order(classes: Iterable[ClassState], now: float) -> list[list[ClassState]]:
    """Orders the classes into groups, each of which gets what the earlier groups leave.

    Within a priority, the classes that request less than their share come first, as one group. The
    others follow one by one, starting with the class that has used the least for its weight.
    """
    groups, left = [], 1.0
    for _, each in groupby(classes, lambda class_: class_.spec.priority):
        tier = list(each)
        present = [class_ for class_ in tier if class_.is_present(now)]
        weights = sum(class_.spec.weight for class_ in present)
        greedy = [
            class_ for class_ in present if class_.wanted > left * class_.spec.weight / weights
        ]
        modest = [class_ for class_ in tier if class_ not in greedy]
        greedy.sort(key=lambda class_: class_.use / class_.spec.weight)
        groups += [group for group in (modest, *([class_] for class_ in greedy)) if group]
        left = max(left - sum(class_.use for class_ in tier), 0)
    return groups
