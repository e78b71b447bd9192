"""Steers the share of requests on time to the percentile.

The law aims at a mean latency. For each half of the objective, caution moves that aim towards the
floor: by a step for each late request, and back by a much smaller step for each request on time.
So it rests where the late share is the one that the percentile allows.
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
"""The share of late requests for which the law needs no caution to start with."""
START = 0.13
"""The caution with no evidence, for each factor of e by which the budget is below that."""
MOST = 1.2
"""The most that late requests add to that. Beyond it, refusals cost far more than they cure."""
GAIN = 2.0
"""What a whole window of late requests adds."""
WINDOW_SECONDS, WINDOW_REQUESTS = 10.0, 20
"""A window has the requests of that time, and at least so many."""
FASTEST = 0.2
"""The most that a second adds, so that a hiccup of the engine is soon made up for."""
SPENT, LEAST_SHARE = 0.65, 0.3
"""The share of the budget that is aimed at, and the least of it that a half may spend."""
LATE_REQUESTS = 5
"""How many late requests are remembered, for their share and for their lengths."""
FADE_SECONDS = 300.0
"""How long caution lasts on a pool with too little traffic to earn it back."""
MILDER, MILDER_SECONDS = 2.0, 5.0
"""It fades that soon once answers are so many times longer for their prompts than the late were."""
AHEAD = 0.4
"""So much caution falls only on the classes that come later, since they should yield first."""


class Judged(NamedTuple):
    """Requests whose lateness counts, and what they are promised."""

    sample: Sample
    objective: Objective


@dataclass(frozen=True, slots=True)
class Half:
    overspent: float = -math.inf
    """Above 0, the caution that late requests have added. Below, the budget that is saved up."""
    rate: Mean = Mean()
    """The requests that are judged in a second."""
    late_share: Mean = Mean()


@dataclass(frozen=True, slots=True)
class Caution:
    start: float = 0.0
    """What the percentile asks for by itself."""
    first_tokens: Half = Half()
    answers: Half = Half()
    late_shape: Mean = Mean()
    """The prompt tokens for each token of an answer, when answers were late."""
    at: float = -math.inf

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
    """`curable` says for `ttft` and `itl` whether refusals could have helped the late requests."""
    budget, seconds = 1 - percentile / 100, tick.seconds
    lateness = [lateness_of(*each, tick.traffic) for each in judged]
    late_first_tokens = sum(each.first_tokens for each in lateness) * curable[0]
    late_answers = sum(each.answers for each in lateness) * curable[1]

    def moved(half: Half, other: Half, late: float, count: float) -> Half:
        rate = half.rate.add(count, seconds, seconds / WINDOW_SECONDS)
        window = max(rate.value * WINDOW_SECONDS, WINDOW_REQUESTS)
        allowed = max(SPENT * budget - other.late_share.value, LEAST_SHARE * budget)
        change = min(GAIN * (late - count * allowed) / window, FASTEST * seconds)
        least = -GAIN * budget  # A window's budget can be saved up.
        before = max(_faded(half, (tick.now - state.at) / FADE_SECONDS).overspent, least)
        return Half(
            clamp(before + change, least, MOST),
            rate,
            half.late_share.add(late, count, count * budget / LATE_REQUESTS),
        )

    first_tokens = sum(each.sample.ttft.count for each in judged)
    ended = sum(each.sample.finished for each in judged)
    answers, shape = state.answers, tick.traffic.prompt.value / tick.traffic.answer_tokens
    if MILDER * shape < state.late_shape.value:
        answers = _faded(answers, seconds / MILDER_SECONDS)
    return Caution(
        START * max(math.log(USUAL_BUDGET / budget), 0),
        moved(state.first_tokens, answers, late_first_tokens, first_tokens),
        moved(answers, state.first_tokens, late_answers, ended),
        state.late_shape.add(shape * late_answers, late_answers, late_answers / LATE_REQUESTS),
        tick.now,
    )


def _faded(half: Half, age: float) -> Half:
    return replace(half, overspent=half.overspent * math.exp(-age)) if half.overspent > 0 else half
