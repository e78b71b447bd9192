"""Steers the share of requests on time to the percentile.

The law aims at a mean latency. For each half of the objective, caution moves that aim towards the
floor: by a step for each late request, and back by a much smaller step for each request on time.
So it rests where the late requests use up their budget, which is the share that may be late.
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
"""The budget for which the law needs no caution to start with."""
START = 0.16
"""The caution with no evidence, for each factor of e by which the budget is below that."""
MOST = 1.2
"""The most that late requests add to that. Beyond it, refusals cost far more than they cure."""
AHEAD = 0.4
"""So much caution falls only on the classes that come later, since they should yield first."""

GAIN = 3.0
"""What a whole window of late requests adds."""
WINDOW_SECONDS, WINDOW_REQUESTS = 10.0, 20
"""A window has the requests of that time, and at least so many."""
FASTEST = 0.4
"""The most that a second adds."""
SPENT, LEAST_SPENT = 0.4, 0.2
"""The share of the budget that is aimed at, and the least that a half leaves the other."""
LATE_REQUESTS = 5
"""How many late requests are remembered, for their share and for their lengths."""

QUIET_SECONDS = 30.0
"""A pool is quiet after that long with no late request, if its budget would have allowed one."""
HICCUP_SECONDS = 6.0
"""The first seconds with late requests on a quiet pool are no evidence.

Nor are those that follow while the mean is late too, since the thresholds are yet to take hold.
"""
FADE_SECONDS, QUIET_FADE_SECONDS = 600.0, 15.0
"""How long caution lasts where no request earns it back, and on a quiet pool."""
MILDER, MILDER_SECONDS = 2.5, 5.0
"""It fades that soon once a request costs so many times less than when answers were late."""


class Judged(NamedTuple):
    """Requests whose lateness counts, and what they are promised."""

    sample: Sample
    objective: Objective


class _Count(NamedTuple):
    """Of one half in one tick."""

    requests: float
    late: float
    curable: bool
    """Whether more caution could have helped."""
    mean_is_late: bool


@dataclass(frozen=True, slots=True)
class Half:
    overspent: float = -math.inf
    """Above 0, the caution that late requests have added. Below, the budget that is saved up."""
    rate: Mean = Mean()
    """The requests that are judged in a second."""
    late_share: Mean = Mean()
    streak: float = 0.0
    """The requests on time since the last late one."""
    suspected: float = 0.0
    """The sum of their chances of having been late after all. At a half, one counts as late."""
    late_at: float = -math.inf
    excused_until: float = -math.inf


@dataclass(frozen=True, slots=True)
class Caution:
    start: float = 0.0
    """What the percentile asks for by itself."""
    first_tokens: Half = Half()
    answers: Half = Half()
    late_cost: Mean = Mean()
    """What one more request added to a step, when answers were late."""
    gaps: Mapping[str, Gaps] = field(default_factory=dict)
    """By class."""

    @property
    def ttft(self) -> float:
        """The share of its usual distance from the floor that the aim keeps. So is `itl`."""
        return self._kept(self.first_tokens)

    @property
    def itl(self) -> float:
        return self._kept(self.answers)

    @property
    def exhausted(self) -> bool:
        return max(self.first_tokens.overspent, self.answers.overspent) > 0.9 * MOST

    def ahead_of_others(self) -> "Caution":
        return replace(self, start=self.start - AHEAD)

    def _kept(self, half: Half) -> float:
        return math.exp(-max(self.start + max(half.overspent, 0), 0))


def step(
    state: Caution,
    judged: Mapping[str, Judged],
    tick: Tick,
    curable: tuple[bool, bool],
    percentile: float,
    overloaded: bool,
    cost: float,
) -> Caution:
    """`curable` says for `ttft` and `itl` whether more caution could have helped the late ones."""
    budget, traffic = (100 - percentile) / 100, tick.traffic
    every, ranks = judged.values(), tick.sample.pool.ranks
    gaps = {
        name: state.gaps.get(name, Gaps()).add(each.sample, tick.now)
        for name, each in judged.items()
    }
    objective = strictest([each.objective for each in every])
    began = _Count(
        sum(each.sample.ttft.count for each in every),
        sum(late_first_tokens(each.sample.ttft, each.objective.ttft) for each in every),
        curable[0],
        traffic.ttft.value > (objective.ttft or math.inf),
    )
    ended = _Count(
        sum(each.sample.finished for each in every),
        sum(gaps[n].late_answers(x.sample, x.objective.itl, ranks) for n, x in judged.items()),
        curable[1],
        traffic.itl.value > (objective.itl or math.inf),
    )
    start = START * max(math.log(USUAL_BUDGET / budget), 0)
    if not (overloaded or start):
        # In a calm, many refusals save one request. Only a high percentile asks for that.
        began, ended = began._replace(curable=False), ended._replace(curable=False)
    answers = state.answers
    if MILDER * cost < state.late_cost.value:
        answers = _faded(answers, tick.seconds / MILDER_SECONDS)

    def left_by(other: Half) -> float:
        return max(SPENT * budget - other.late_share.value, LEAST_SPENT * budget)

    return Caution(
        start,
        _moved(state.first_tokens, began, left_by(answers), budget, tick),
        _moved(answers, ended, left_by(state.first_tokens), budget, tick),
        state.late_cost.add(cost * ended.late, ended.late, ended.late / LATE_REQUESTS),
        gaps,
    )


def _moved(half: Half, count: _Count, allowed: float, budget: float, tick: Tick) -> Half:
    """`allowed` is the share of requests that this half may make late."""
    seconds, now, excused_until = tick.seconds, tick.now, half.excused_until
    quiet = now - half.late_at > QUIET_SECONDS and (
        half.streak * budget >= 1 or math.isinf(half.late_at)
    )
    likely = half.suspected + count.late >= 0.5
    if likely and quiet:
        excused_until = now + HICCUP_SECONDS
    elif count.mean_is_late and now < excused_until:
        excused_until = max(excused_until, now + HICCUP_SECONDS / 2)
    late = count.late if count.curable and now >= excused_until else 0.0
    rate = half.rate.add(count.requests, seconds, seconds / WINDOW_SECONDS)
    window = max(rate.value * WINDOW_SECONDS, WINDOW_REQUESTS)
    change = min(GAIN * (late - allowed * count.requests) / window, FASTEST * seconds)
    lasts = QUIET_FADE_SECONDS if quiet else FADE_SECONDS
    saved = -GAIN * budget  # One window's budget.
    return Half(
        clamp(max(_faded(half, seconds / lasts).overspent, saved) + change, saved, MOST),
        rate,
        half.late_share.add(late, count.requests, count.requests * budget / LATE_REQUESTS),
        0 if likely else half.streak + count.requests,
        0 if likely else half.suspected + count.late,
        now if likely else half.late_at,
        excused_until,
    )


def _faded(half: Half, age: float) -> Half:
    return replace(half, overspent=half.overspent * math.exp(-age)) if half.overspent > 0 else half
