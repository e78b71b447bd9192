"""Everything that samples have shown about one model's pool. The estimate sets no threshold."""

from dataclasses import dataclass, field, replace

from dgd_admission.admission.objectives import Objective
from dgd_admission.shedding import budget, decode, prefill, rate
from dgd_admission.shedding.budget import AdvisedBudget, Stalls
from dgd_admission.shedding.caution import Caution
from dgd_admission.shedding.decode import Decode
from dgd_admission.shedding.prefill import Prefill
from dgd_admission.shedding.rate import RateEstimate
from dgd_admission.shedding.sample import RouterLoad, Sample
from dgd_admission.shedding.traffic import Tick, Traffic


@dataclass(frozen=True, slots=True)
class Estimate:
    traffic: Traffic = field(default_factory=Traffic)
    decode: Decode = field(default_factory=Decode)
    prefill: Prefill = field(default_factory=Prefill)
    rate: RateEstimate = field(default_factory=RateEstimate)
    stalls: Stalls = field(default_factory=Stalls)
    leftover: RouterLoad = field(default_factory=RouterLoad)
    """Router load that belongs to no open request, such as that left by a frontend that died."""
    caution: Caution = field(default_factory=Caution)
    last: Sample | None = None
    """The latest sample, without the leftover router load."""

    def advised_budget(self, objective: float | None, lowest: int) -> AdvisedBudget | None:
        if not (objective and self.last and (measured := self.rate.latest())):
            return None
        batch_tokens, floor = self.last.pool.batch_tokens, self.decode.floor.seconds
        return budget.advise(self.stalls, batch_tokens, measured, floor, objective, lowest)


def step(
    state: Estimate, sample: Sample, objective: Objective, now: float, seconds: float
) -> tuple[Estimate, Tick]:
    leftover = state.leftover
    if tracked := sample.router_load:
        leftover = RouterLoad(
            min(leftover.kv_share, tracked.kv_share) if sample.active else tracked.kv_share,
            min(leftover.backlog, tracked.backlog) if sample.waiting else tracked.backlog,
        )
        real = RouterLoad(tracked.kv_share - leftover.kv_share, tracked.backlog - leftover.backlog)
        sample = replace(sample, router_load=real)
    tick = Tick(sample, state.last or sample, state.traffic.add(sample, seconds), now, seconds)
    if sample.idle and tick.before.idle:
        return replace(state, traffic=tick.traffic, leftover=leftover, last=sample), tick
    decoding = decode.step(_recovered(state.decode, tick, objective.itl), tick, objective.itl)
    prefilling = prefill.step(state.prefill, tick, objective.ttft)
    measured = rate.step(state.rate, tick, prefilling.wait, objective.ttft)
    stalls = budget.step(state.stalls, decoding, tick, objective.itl)
    learned = tick.traffic, decoding, prefilling, measured, stalls
    return Estimate(*learned, leftover, state.caution, sample), tick


def _recovered(state: Decode, tick: Tick, objective: float | None) -> Decode:
    """Scales the estimate to the engine's new speed when a cold start or a slow period ends."""
    slow, itl = state.floor.least_slow, tick.sample.itl
    if not (objective and itl.count and itl.mean <= objective < slow):
        return state
    if tick.traffic.shed_share >= 0.5:
        # The slow period may have hidden the cost of load, and an overload needs a threshold now.
        return replace(state, seconds=min(state.seconds, 2 * objective * state.steps))
    return replace(state, seconds=state.seconds * itl.mean / slow)
