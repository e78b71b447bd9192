"""Steers the share of requests on time to the percentile.

The law aims at a mean latency. For each half of the objective, caution moves that aim towards the
floor: by a step for each late request, and back by a much smaller step for each request on time.
So it rests where the late requests use up their budget, which is the share that may be late.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from dgd_admission.admission.objectives import Objective
from dgd_admission.shedding.lateness import lateness_of
from dgd_admission.shedding.sample import Sample
from dgd_admission.shedding.traffic import Mean, Tick, clamp

USUAL_BUDGET = 0.08
"""The budget for which the law needs no caution to start with."""
START = 0.13
"""The caution with no evidence, for each factor of e by which the budget is below that."""
MOST = 1.2
"""The most that late requests add to that. Beyond it, refusals cost far more than they cure."""
AHEAD = 0.4
"""So much caution falls only on the classes that come later, since they should yield first."""

GAIN = 2.0
"""What a whole window of late requests adds."""
WINDOW_SECONDS, WINDOW_REQUESTS = 10.0, 20
"""A window has the requests of that time, and at least so many."""
FASTEST = 0.3
"""The most that a second adds."""
SPENT, LEAST_SPENT = 0.55, 0.25
"""The share of the budget that is aimed at, and the least that the other half leaves to one."""
LATE_REQUESTS = 5
"""How many late requests are remembered, for their share and for their lengths."""

QUIET_SECONDS, HICCUP_SECONDS = 30.0, 6.0
"""After that long with no late request, the first seconds with any are no evidence."""
FADE_SECONDS = 600.0
"""How long caution lasts on a pool with too little traffic to earn it back."""
STREAK, STREAK_SECONDS = 2.0, 15.0
"""It fades that soon after a streak on time whose budget would have allowed so many late."""
MILDER, MILDER_SECONDS = 2.0, 5.0
"""It fades that soon once answers are so many times longer for their prompts than the late were."""


class Judged(NamedTuple):
    """Requests whose lateness counts, and what they are promised."""

    sample: Sample
    objective: Objective


class _Count(NamedTuple):
    """Of one half in one tick."""

    requests: float
    late: float
    curable: bool


@dataclass(frozen=True, slots=True)
class Half:
    overspent: float = -math.inf
    """Above 0, the caution that late requests have added. Below, the budget that is saved up."""
    rate: Mean = Mean()
    """The requests that are judged in a second."""
    late_share: Mean = Mean()
    streak: float = 0.0
    """The requests on time since the last late one."""
    late_since: float = -math.inf
    late_at: float = -math.inf
    """The first and the last tick of the latest spell with late requests."""


@dataclass(frozen=True, slots=True)
class Caution:
    start: float = 0.0
    """What the percentile asks for by itself."""
    first_tokens: Half = Half()
    answers: Half = Half()
    late_shape: Mean = Mean()
    """The prompt tokens for each token of an answer, when answers were late."""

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
    judged: Sequence[Judged],
    tick: Tick,
    percentile: float,
    curable: tuple[bool, bool],
) -> Caution:
    """`curable` says for `ttft` and `itl` whether more caution could have helped the late ones."""
    budget = 1 - percentile / 100
    late = [lateness_of(*each, tick.traffic) for each in judged]
    began = _Count(
        sum(each.sample.ttft.count for each in judged),
        sum(each.first_tokens for each in late),
        curable[0],
    )
    ended = _Count(
        sum(each.sample.finished for each in judged), sum(each.answers for each in late), curable[1]
    )
    answers, shape = state.answers, tick.traffic.prompt.value / tick.traffic.answer_tokens
    if MILDER * shape < state.late_shape.value:
        answers = _faded(answers, tick.seconds / MILDER_SECONDS)
    return Caution(
        START * max(math.log(USUAL_BUDGET / budget), 0),
        _moved(state.first_tokens, began, answers.late_share.value, budget, tick),
        _moved(answers, ended, state.first_tokens.late_share.value, budget, tick),
        state.late_shape.add(shape * ended.late, ended.late, ended.late / LATE_REQUESTS),
    )


def _moved(half: Half, count: _Count, others_share: float, budget: float, tick: Tick) -> Half:
    """`others_share` is the share of requests that the other half makes late."""
    seconds, now = tick.seconds, tick.now
    if count.late >= 0.5:
        since = now if now - half.late_at > QUIET_SECONDS else half.late_since
        half = replace(half, late_since=since, late_at=now)
    late = count.late if count.curable and now - half.late_since >= HICCUP_SECONDS else 0.0
    rate = half.rate.add(count.requests, seconds, seconds / WINDOW_SECONDS)
    window = max(rate.value * WINDOW_SECONDS, WINDOW_REQUESTS)
    allowed = count.requests * max(SPENT * budget - others_share, LEAST_SPENT * budget)
    change = min(GAIN * (late - allowed) / window, FASTEST * seconds)
    lasts = STREAK_SECONDS if half.streak * SPENT * budget > STREAK else FADE_SECONDS
    saved = -GAIN * budget  # One window's budget.
    return replace(
        half,
        overspent=clamp(max(_faded(half, seconds / lasts).overspent, saved) + change, saved, MOST),
        rate=rate,
        late_share=half.late_share.add(
            late, count.requests, count.requests * budget / LATE_REQUESTS
        ),
        streak=0 if count.late >= 0.5 else half.streak + count.requests,
    )


def _faded(half: Half, age: float) -> Half:
    return replace(half, overspent=half.overspent * math.exp(-age)) if half.overspent > 0 else half
