"""Steers the share of requests that are on time to the objective's percentile.

The control law aims at a mean latency. Caution moves that aim towards the floor, separately for
`ttft` and `itl`. It rises by a step for each late request, and falls by a much smaller step for
each request on time. The error budget is the share of the requests that may be late.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from dgd_admission.admission.objectives import Objective, strictest
from dgd_admission.shedding.late_answers import Gaps
from dgd_admission.shedding.late_first_tokens import late_first_tokens
from dgd_admission.shedding.sample import Sample
from dgd_admission.shedding.traffic import Mean, Tick, clamp

USUAL_BUDGET = 0.05
"""The error budget down to which the control law starts with no caution."""
START = 0.16
"""The initial caution for each factor of e by which the error budget is below `USUAL_BUDGET`."""
MAX_ADDED = 1.2
"""The most caution that late requests add. Beyond it, refusals cost far more than they save."""
AHEAD_RELIEF = 0.4
"""The caution that applies only to the classes that are served later, so that they yield first."""

GAIN = 3.0
"""The caution that a whole window of late requests adds."""
WINDOW_SECONDS, WINDOW_REQUESTS = 10.0, 20
"""A window covers the requests of this time, and at least this many requests."""
MAX_RISE = 0.4
"""The most caution that is added in one second."""
SPENT, LEAST_SPENT = 0.4, 0.2
"""The share of the error budget to aim at, and the least share that `ttft` and `itl` each get."""
LATE_REQUESTS = 5
"""How many late requests the late share and `Caution.late_cost` remember."""

QUIET_SECONDS = 30.0
"""A pool is quiet after this long with no late request, if its error budget allowed for one."""
HICCUP_SECONDS = 6.0
"""The first seconds with late requests on a quiet pool add no caution."""
# That period is extended while the mean is late too, since the thresholds have yet to take effect.
FADE_SECONDS, QUIET_FADE_SECONDS = 600.0, 15.0
"""The time in which caution fades by itself: usually, and on a quiet pool."""
MILDER, MILDER_SECONDS = 2.5, 5.0
"""Caution fades in this time once a request costs this many times less than when it was added."""


class ClassSample(NamedTuple):
    """The requests of one class whose lateness adds caution, and that class's objective."""

    sample: Sample
    objective: Objective


class _Count(NamedTuple):
    """One tick's requests, compared with either `ttft` or `itl`."""

    requests: float
    late: float
    avoidable: bool
    """Whether more caution could have kept the late requests on time."""
    mean_is_late: bool


@dataclass(frozen=True, slots=True)
class LatencyCaution:
    overspent: float = -math.inf
    """Above 0, the caution that late requests have added. Below 0, the unspent error budget."""
    rate: Mean = Mean()
    """The requests that are counted in a second."""
    late_share: Mean = Mean()
    on_time_streak: float = 0.0
    suspected: float = 0.0
    """The sum of the streak's chances of having been late. At 0.5, one request counts as late."""
    late_at: float = -math.inf
    excused_until: float = -math.inf


@dataclass(frozen=True, slots=True)
class Caution:
    start: float = 0.0
    """The initial caution, which follows from the percentile alone."""
    first_tokens: LatencyCaution = LatencyCaution()
    answers: LatencyCaution = LatencyCaution()
    late_cost: Mean = Mean()
    """What one more request added to a step, when answers were late."""
    gaps: Mapping[str, Gaps] = field(default_factory=dict)
    """By class, the recent gaps between tokens."""

    @property
    def ttft(self) -> float:
        """The factor on the aim's distance from the floor for `ttft`. `itl` is its counterpart."""
        return self._aim_factor(self.first_tokens)

    @property
    def itl(self) -> float:
        return self._aim_factor(self.answers)

    @property
    def exhausted(self) -> bool:
        return max(self.first_tokens.overspent, self.answers.overspent) > 0.9 * MAX_ADDED

    def ahead_of_others(self) -> "Caution":
        return replace(self, start=self.start - AHEAD_RELIEF)

    def _aim_factor(self, latency: LatencyCaution) -> float:
        return math.exp(-max(self.start + max(latency.overspent, 0), 0))


def step(
    state: Caution,
    samples: Mapping[str, ClassSample],
    tick: Tick,
    avoidable: tuple[bool, bool],
    percentile: float,
    overloaded: bool,
    cost: float,
) -> Caution:
    """Adds a tick. `avoidable` tells, for `ttft` and `itl`, whether more caution could help."""
    budget, traffic = (100 - percentile) / 100, tick.traffic
    every, ranks = samples.values(), tick.sample.pool.ranks
    gaps = {
        name: state.gaps.get(name, Gaps()).add(each.sample, tick.now)
        for name, each in samples.items()
    }
    objective = strictest([each.objective for each in every])
    began = _Count(
        sum(each.sample.ttft.count for each in every),
        sum(late_first_tokens(each.sample.ttft, each.objective.ttft) for each in every),
        avoidable[0],
        traffic.ttft.value > (objective.ttft or math.inf),
    )
    ended = _Count(
        sum(each.sample.finished for each in every),
        sum(gaps[n].late_answers(x.sample, x.objective.itl, ranks) for n, x in samples.items()),
        avoidable[1],
        traffic.itl.value > (objective.itl or math.inf),
    )
    start = START * max(math.log(USUAL_BUDGET / budget), 0)
    if not (overloaded or start):
        # At low load it takes many refusals to save one request. Only a high percentile needs that.
        began, ended = began._replace(avoidable=False), ended._replace(avoidable=False)
    answers = state.answers
    if MILDER * cost < state.late_cost.value:
        answers = _faded(answers, tick.seconds / MILDER_SECONDS)

    def left_by(other: LatencyCaution) -> float:
        return max(SPENT * budget - other.late_share.value, LEAST_SPENT * budget)

    return Caution(
        start,
        _updated(state.first_tokens, began, left_by(answers), budget, tick),
        _updated(answers, ended, left_by(state.first_tokens), budget, tick),
        state.late_cost.add(cost * ended.late, ended.late, ended.late / LATE_REQUESTS),
        gaps,
    )


def _updated(
    latency: LatencyCaution, count: _Count, allowed: float, budget: float, tick: Tick
) -> LatencyCaution:
    """Adds a tick to one latency, which may make the share `allowed` of the requests late."""
    seconds, now, excused_until = tick.seconds, tick.now, latency.excused_until
    quiet = now - latency.late_at > QUIET_SECONDS and (
        latency.on_time_streak * budget >= 1 or math.isinf(latency.late_at)
    )
    likely = latency.suspected + count.late >= 0.5
    if likely and quiet:
        excused_until = now + HICCUP_SECONDS
    elif count.mean_is_late and now < excused_until:
        excused_until = max(excused_until, now + HICCUP_SECONDS / 2)
    late = count.late if count.avoidable and now >= excused_until else 0.0
    rate = latency.rate.add(count.requests, seconds, seconds / WINDOW_SECONDS)
    window = max(rate.value * WINDOW_SECONDS, WINDOW_REQUESTS)
    change = min(GAIN * (late - allowed * count.requests) / window, MAX_RISE * seconds)
    lasts = QUIET_FADE_SECONDS if quiet else FADE_SECONDS
    saved = -GAIN * budget  # One window's budget.
    return LatencyCaution(
        clamp(max(_faded(latency, seconds / lasts).overspent, saved) + change, saved, MAX_ADDED),
        rate,
        latency.late_share.add(late, count.requests, count.requests * budget / LATE_REQUESTS),
        0 if likely else latency.on_time_streak + count.requests,
        0 if likely else latency.suspected + count.late,
        now if likely else latency.late_at,
        excused_until,
    )


def _faded(latency: LatencyCaution, age: float) -> LatencyCaution:
    if latency.overspent > 0:
        return replace(latency, overspent=latency.overspent * math.exp(-age))
    return latency
