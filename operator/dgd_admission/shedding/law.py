"""The thresholds of one model, as a function of what was learned, a sample and the time."""

import math
from dataclasses import dataclass, field, replace

from dgd_admission.api.live_status import Thresholds
from dgd_admission.shedding import decode, demand, prefill, reach
from dgd_admission.shedding.decode import Decode
from dgd_admission.shedding.demand import Demand
from dgd_admission.shedding.prefill import Prefill
from dgd_admission.shedding.reach import Reach
from dgd_admission.shedding.sample import Sample
from dgd_admission.shedding.traffic import Tick, Traffic

_STUCK_TICKS = 3


@dataclass(frozen=True, slots=True)
class Objective:
    """In seconds. None: that half is not held."""

    ttft: float | None
    itl: float | None


@dataclass(frozen=True, slots=True)
class State:
    traffic: Traffic = field(default_factory=Traffic)
    decode: Decode = field(default_factory=Decode)
    prefill: Prefill = field(default_factory=Prefill)
    demand: Demand = field(default_factory=Demand)
    ttft_reach: Reach = field(default_factory=Reach)
    itl_reach: Reach = field(default_factory=Reach)
    idle_refusals: int = 0
    """Ticks on end in which all was refused although nothing ran."""
    refused_at: float = -math.inf
    sampled_at: float = -math.inf
    at: float | None = None

    @property
    def stuck(self) -> bool:
        """Workers report only on change, so one that was last seen busy can stay so while idle."""
        return self.idle_refusals >= _STUCK_TICKS

    @property
    def thresholds(self) -> Thresholds:
        if self.stuck:
            return Thresholds()
        return Thresholds.of(self.decode.threshold, self.prefill.threshold, None)


def step(state: State, sample: Sample, objective: Objective, now: float) -> State:
    """A sample with no traffic changes no threshold."""
    if state.at is None or now <= state.at:
        return replace(state, at=now)
    seconds = now - state.at
    tick = Tick(sample, state.traffic.add(sample, seconds), now, seconds)
    state = replace(state, traffic=tick.traffic, at=now, sampled_at=now)
    if not (sample.active or sample.offered or sample.finished):
        return replace(state, demand=demand.step(state.demand, tick, None, None))
    state = _judge(replace(state, refused_at=now) if sample.refused else state, tick, objective)
    ttft = None if state.ttft_reach.misses(objective.ttft) else objective.ttft
    itl = None if state.itl_reach.misses(objective.itl) else objective.itl
    decoding = decode.step(state.decode, tick, itl, no_queue=ttft is not None)
    prefilling = prefill.step(state.prefill, tick, ttft)
    costs = decode.rank_seconds(decoding, tick, itl), prefill.rank_seconds(prefilling, tick)
    needs = demand.step(state.demand, tick, *costs)
    return replace(state, decode=decoding, prefill=prefilling, demand=needs)


def _judge(state: State, tick: Tick, objective: Objective) -> State:
    sample, prompt = tick.sample, tick.traffic.prompt.value
    ttft, itl = state.ttft_reach, state.itl_reach
    if objective.ttft and sample.ttft.count:
        alone = reach.least_idle_ttft(tick, state.prefill.threshold)
        ttft = reach.step(ttft, sample.ttft.mean, alone, prompt, objective.ttft)
    if objective.itl and sample.itl.count:
        itl = reach.step(itl, sample.itl.mean, reach.least_idle_itl(tick), prompt, objective.itl)
    served = sample.active or sample.finished or sample.ttft.count
    idle_refusals = 0 if served else state.idle_refusals + (sample.refused > 0)
    return replace(state, ttft_reach=ttft, itl_reach=itl, idle_refusals=idle_refusals)
