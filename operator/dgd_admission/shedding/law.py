"""The control law: a model's thresholds as a function of its state, a sample and the time.

docs/reference/control-law.md has the equations and their assumptions.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from dgd_admission.admission.objectives import DEFAULT_PERCENTILE, GraphClass, Objective
from dgd_admission.api.live_status import Thresholds
from dgd_admission.shedding import caution, choice, demand, estimate, sharing, tally
from dgd_admission.shedding.caution import Caution, ClassSample
from dgd_admission.shedding.choice import Choice
from dgd_admission.shedding.demand import Demand
from dgd_admission.shedding.estimate import Estimate
from dgd_admission.shedding.sample import Sample, SizeCount
from dgd_admission.shedding.sharing import Sharing
from dgd_admission.shedding.traffic import Tick


@dataclass(frozen=True, slots=True)
class ControlState:
    estimate: Estimate = field(default_factory=Estimate)
    choice: Choice = field(default_factory=Choice)
    """With classes, this is the choice for the highest class."""
    demand: Demand = field(default_factory=Demand)
    sizes: tuple[SizeCount, ...] = ()
    sharing: Sharing = field(default_factory=Sharing)
    refused_at: float = -math.inf
    sampled_at: float = -math.inf
    at: float | None = None

    @property
    def thresholds(self) -> Thresholds:
        return self._thresholds(self.choice)

    @property
    def by_class(self) -> dict[str, Thresholds]:
        return {name: self._thresholds(each.choice) for name, each in self.sharing.classes.items()}

    @property
    def capacity(self) -> float | None:
        """The requests a second that fit the objective. None until requests have shared a rank."""
        last, shared = self.estimate.last, self.estimate.decode.others.value >= 1
        return self.demand.capacity(last.pool) if last and shared else None

    def _thresholds(self, chosen: Choice) -> Thresholds:
        """Adds the leftover router load to a choice, so that an idle rank takes a request."""
        leftover = self.estimate.leftover
        # Posting rounds the share, and the rounded threshold must not fall below the leftover load.
        kv_share = chosen.kv_share + math.ceil(leftover.kv_share * 1e6) / 1e6
        return Thresholds.of(min(kv_share, 1), chosen.tokens + math.ceil(leftover.backlog), None)


def step(
    state: ControlState,
    sample: Sample,
    objective: Objective,
    now: float,
    classes: Sequence[GraphClass] = (),
    percentile: float = DEFAULT_PERCENTILE,
) -> ControlState:
    """Adds a sample. `classes` start with the highest, and their objectives replace `objective`."""
    if state.at is None or now <= state.at:
        return replace(state, at=now)
    shared = sharing.watch(state.sharing, classes, state.choice, sample, now, now - state.at)
    objective = shared.objective or objective
    known, tick = estimate.step(state.estimate, sample, objective, now, now - state.at)
    overloaded = state.choice.pressure >= 1
    known = replace(
        known, caution=_caution(known, tick, objective, classes, percentile, overloaded)
    )
    if classes:
        shared = sharing.step(shared, known, tick, objective)
        chosen, counted = shared.classes[classes[0].name].choice, sharing.counted(shared, tick)
        objective = sharing.demanded(shared, now)
    else:
        chosen, counted = choice.choose(state.choice, known, tick, objective), None
    same = shared.counted_names == state.sharing.counted_names
    return ControlState(
        known,
        chosen,
        demand.step(state.demand if same else Demand(), known, chosen, tick, objective, counted),
        tally.step(state.sizes, sample.sizes, tick.seconds),
        shared,
        refused_at=now if sample.refused else state.refused_at,
        sampled_at=now,
        at=now,
    )


def _caution(
    known: Estimate,
    tick: Tick,
    objective: Objective,
    classes: Sequence[GraphClass],
    percentile: float,
    overloaded: bool,
) -> Caution:
    """Updates caution from the highest classes only, so a late lower class costs them nothing."""
    sample, prefill, decode = tick.sample, known.prefill, known.decode
    samples = {
        each.name: ClassSample(own, each.objective)
        for each in classes
        if each.priority == classes[0].priority and (own := sample.classes.get(each.name))
    }
    avoidable = (
        sample.enforced and prefill.waiting.value > 1 and not prefill.floor.misses(objective.ttft),
        sample.enforced and decode.requests > 1 and not decode.floor.misses(objective.itl),
    )
    samples = samples if classes else {"": ClassSample(sample, objective)}
    return caution.step(
        known.caution,
        samples,
        tick,
        avoidable,
        percentile,
        overloaded,
        decode.slope(min(decode.floor.seconds, objective.itl or 0)),
    )
