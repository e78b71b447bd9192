"""The thresholds of one model, as a function of what was learned, a sample and the time.

docs/reference/control-law.md has the equations and their assumptions.
"""

import math
from dataclasses import dataclass, field, replace

from dgd_admission.admission.objectives import Objective
from dgd_admission.api.live_status import Thresholds
from dgd_admission.shedding import choice, demand, estimate, tally
from dgd_admission.shedding.choice import Choice
from dgd_admission.shedding.demand import Demand
from dgd_admission.shedding.estimate import Estimate
from dgd_admission.shedding.sample import Sample, SizeCount


@dataclass(frozen=True, slots=True)
class State:
    estimate: Estimate = field(default_factory=Estimate)
    choice: Choice = field(default_factory=Choice)
    demand: Demand = field(default_factory=Demand)
    sizes: tuple[SizeCount, ...] = ()
    refused_at: float = -math.inf
    sampled_at: float = -math.inf
    at: float | None = None

    @property
    def thresholds(self) -> Thresholds:
        """They lie above any leftover bookings, so an idle rank always takes a request."""
        leftover = self.estimate.leftover
        # Posting rounds the share, which must not bring it below the leftover.
        kv_share = self.choice.kv_share + math.ceil(leftover.kv_share * 1e6) / 1e6
        return Thresholds.of(
            min(kv_share, 1), self.choice.tokens + math.ceil(leftover.backlog), None
        )


def step(state: State, sample: Sample, objective: Objective, now: float) -> State:
    if state.at is None or now <= state.at:
        return replace(state, at=now)
    known, tick = estimate.step(state.estimate, sample, objective, now, now - state.at)
    chosen = choice.choose(state.choice, known, tick, objective)
    return State(
        known,
        chosen,
        demand.step(state.demand, known, chosen, tick, objective),
        tally.step(state.sizes, sample.sizes, tick.seconds),
        refused_at=now if sample.refused else state.refused_at,
        sampled_at=now,
        at=now,
    )
