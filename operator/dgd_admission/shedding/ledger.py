"""Counts what became of the requests of one model and class during the last minute."""

import bisect
import math
import operator
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple

from dgd_admission.admission.objectives import Objective
from dgd_admission.api.live_status import RefusalCause
from dgd_admission.shedding.causes import RefusalClues, causes_of
from dgd_admission.shedding.late_answers import Gaps
from dgd_admission.shedding.late_first_tokens import late_first_tokens
from dgd_admission.shedding.sample import Sample
from dgd_admission.shedding.traffic import clamp

RATE_SECONDS = 15.0
"""The time over which requests offered and refused are reported."""
LATENCY_SECONDS = 60.0
"""The time over which latencies and the share on time are reported. They need more requests."""
_DEVIATIONS, _LEAST_REQUESTS = 2.0, 3
"""What chance may explain, in standard deviations, and the fewest requests that are evidence."""
_JITTER_SECONDS, _STALE_SECONDS = 0.5, 5.0


class Outcomes(NamedTuple):
    """Counts of requests, and the sums behind their mean latencies."""

    offered: float = 0.0
    on_time: float = 0.0
    late: float = 0.0
    first_tokens: float = 0.0
    ttft_seconds: float = 0.0
    later_tokens: float = 0.0
    itl_seconds: float = 0.0
    by_objective: float = 0.0
    by_size: float = 0.0
    by_limit: float = 0.0
    by_foreign: float = 0.0
    by_other: float = 0.0
    failed: float = 0.0
    """Admitted requests that ended with a server error."""

    def plus(self, other: "Outcomes") -> "Outcomes":
        return Outcomes(*map(operator.add, self, other))

    def minus(self, other: "Outcomes") -> "Outcomes":
        return Outcomes(*map(operator.sub, self, other))

    @property
    def refused_by(self) -> dict[RefusalCause, float]:
        return {cause: getattr(self, f"by_{cause}") for cause in RefusalCause}

    @property
    def refused(self) -> float:
        return sum(self.refused_by.values())

    @property
    def shed_share(self) -> float:
        return min(self.refused / self.offered, 1) if self.offered else 0.0

    @property
    def on_time_share(self) -> float | None:
        return self.on_time / ended if (ended := self.on_time + self.late) else None

    def misses(self, percentile: float) -> bool:
        """Whether more requests were late than chance explains."""
        allowed = (self.on_time + self.late) * (1 - percentile / 100)
        return self.late >= max(allowed + _DEVIATIONS * math.sqrt(allowed), _LEAST_REQUESTS)

    @property
    def mostly_failed(self) -> bool:
        return self.failed >= _LEAST_REQUESTS and 2 * self.failed > self.offered - self.refused

    @property
    def mean_ttft(self) -> float | None:
        return self.ttft_seconds / self.first_tokens if self.first_tokens else None

    @property
    def mean_itl(self) -> float | None:
        return self.itl_seconds / self.later_tokens if self.later_tokens else None


NOTHING = Outcomes()


@dataclass(frozen=True, slots=True)
class Ledger:
    began: float
    now: float
    marks: tuple[tuple[float, Outcomes], ...] = ((-math.inf, NOTHING),)
    """The time and totals of each tick that changed them. Only the first is over a minute old."""
    latest: Outcomes = NOTHING
    """The outcomes of the last tick."""
    began_late: float = 0.0
    """The open answers whose first token was late."""
    overdue: float = 0.0
    """The open requests that have missed `ttft` and still have no first token."""
    gaps: Gaps = field(default_factory=Gaps)

    def is_current(self, now: float) -> bool:
        return now - self.now <= _STALE_SECONDS

    def last(self, seconds: float) -> Outcomes:
        return self.marks[-1][1].minus(self.marks[self._mark_before(seconds)][1])

    @property
    def offered_rate(self) -> float:
        return self.last(RATE_SECONDS).offered / clamp(self.now - self.began, 1, RATE_SECONDS)

    def add(
        self, sample: Sample, objective: Objective, ranks: float, clues: RefusalClues, now: float
    ) -> "Ledger":
        """Adds a tick. A request counts as on time or late when it ends."""
        gaps = self.gaps.add(sample, now)
        late_answers = gaps.late_answers(sample, objective.itl, ranks)
        answering, began_late = max(sample.active - sample.waiting, 0), self.began_late
        began_late += late_first_tokens(sample.ttft, objective.ttft)
        # No metric ties an answer to its first token, so `ttft` and `itl` count as independent.
        by_ttft = min(began_late / max(answering + sample.finished, 1), 1)
        by_itl = min(late_answers / max(sample.finished, 1), 1)
        unanswered = max(sample.finished - sample.answered, 0)
        cut_off = clamp(unanswered - sample.cancelled, 0, sample.failed)
        gave_up = clamp(sample.cancelled - unanswered, 0, self.overdue)
        on_time = (sample.finished - cut_off) * (1 - by_ttft) * (1 - by_itl)
        late = sample.finished - cut_off - on_time + sample.failed + gave_up
        timed = self.marks[-1][1].first_tokens or sample.ttft.count
        if not (timed or self.last(RATE_SECONDS).mostly_failed):
            late = 0  # Where no token is timed, one stray failure would decide the share on time.
        latest = Outcomes(
            sample.offered,
            on_time,
            late,
            sample.ttft.count,
            sample.ttft.seconds,
            sample.itl.count,
            sample.itl.seconds,
            **{f"by_{cause}": count for cause, count in causes_of(sample, clues).items()},
            failed=sample.failed,
        )
        marks = self.marks[self._mark_before(LATENCY_SECONDS) :]
        if any(latest):
            marks += ((now, marks[-1][1].plus(latest)),)
        overdue = 0.0
        if objective.ttft and sample.waiting:
            young = Ledger(self.began, now, marks).last(max(objective.ttft, 1))
            overdue = max(sample.waiting - max(young.offered - young.refused, 0), 0)
        began_late = clamp(began_late - by_ttft * sample.finished, 0, answering)
        return Ledger(self.began, now, marks, latest, began_late, overdue, gaps)

    def _mark_before(self, seconds: float) -> int:
        start = self.now - seconds + _JITTER_SECONDS
        return max(bisect.bisect(self.marks, start, key=operator.itemgetter(0)) - 1, 0)


def together(ledgers: Iterable[Ledger], seconds: float) -> Outcomes:
    return reduce(Outcomes.plus, (ledger.last(seconds) for ledger in ledgers), NOTHING)
