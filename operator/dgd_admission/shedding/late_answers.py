"""Estimates how many of the answers that ended in a tick missed `itl`.

A frontend's histogram counts the gaps between tokens, and not answers. An answer is taken to be a
sample of the gaps that were counted while it ran: most are plain steps, and a few are stalls.
docs/reference/control-law.md has the method.
"""

import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import NormalDist, fmean
from typing import NamedTuple

from dgd_admission.shedding.sample import FLUSH_TOKENS, Bucket, Latencies, Sample
from dgd_admission.shedding.traffic import Mean, clamp

MEMORY_SECONDS = 60.0
OTHER_STEPS = 12
"""The gaps counted during an answer also include about this many steps that the answer missed."""
FIRST_STALLS = 8.0
"""Beside long answers, an answer's start among prefills adds the stalls of this many gaps."""
DRIFT = 0.01
"""How far an answer's plain steps differ from those of other answers, as a share."""
SHORT_SPREAD = 0.6
"""How far the shortest answers' lengths lie from their mean, as the logarithm of a factor."""
_SHORT_ANSWERS = 20
"""How many of the shortest answers their mean length remembers."""
_THIRDS = (-1.1, 0.0, 1.1)
"""The mean of each third of a normal distribution."""
_OPEN_BUCKET = 4.0
"""The last bucket has no upper edge, and is taken to span this factor."""
_NORMAL = NormalDist()


class _Sums(NamedTuple):
    """Sums over some gaps, and over the stalls among those gaps."""

    gaps: float = 0.0
    seconds: float = 0.0
    stalls: float = 0.0
    stall_seconds: float = 0.0
    stall_squares: float = 0.0


@dataclass(frozen=True, slots=True)
class Gaps:
    """The gaps between tokens that the frontends have recently counted."""

    ticks: tuple[tuple[float, _Sums], ...] = ()
    """The time and the sums of each tick, the latest first."""
    short: Mean = Mean(40, 1)
    """The tokens of an answer in the first bucket of lengths, which is wide."""

    def add(self, sample: Sample, now: float) -> "Gaps":
        if not sample.itl.count:
            return self
        kept = (tick for tick in self.ticks if now - tick[0] < MEMORY_SECONDS)
        short, ended = self.short, sample.finished
        if sample.lengths and not any(bucket.low for bucket in sample.lengths):
            short = short.add(sample.output_tokens, ended, ended / _SHORT_ANSWERS)
        return Gaps(((now, _sums_of(sample.itl)), *kept), short)

    def late_answers(self, sample: Sample, itl: float | None, ranks: float) -> float:
        """Returns how many answers were late. `sample` must be the sample that was added last."""
        if not (itl and sample.itl.count and sample.finished):
            return 0.0
        lengths = list(_lengths(sample, self.short.value))
        short = sum(gaps * answers for gaps, answers in lengths if gaps <= FLUSH_TOKENS)
        first_stalls = FIRST_STALLS * max(1 - short / sample.itl.count, 0)
        late = 0.0
        for gaps, answers in lengths:
            seen, factors = self._during(gaps), _factors(gaps, answers, sample.finished)
            chances = (_chance_late(seen, f * gaps, itl, ranks, first_stalls) for f in factors)
            late += answers * fmean(chances)
        return late

    def _during(self, gaps: float) -> _Sums:
        """Sums the ticks in which an answer was counted. A short answer is counted at its end."""
        (now, total), *earlier = self.ticks
        for at, sums in earlier if gaps > FLUSH_TOKENS else ():
            if (weight := min(gaps * total.seconds / total.gaps - (now - at), 1)) <= 0:
                break
            total = _Sums(*map(operator.add, total, (weight * each for each in sums)))
        return total


def _middle(bucket: Bucket) -> float:
    return math.sqrt(bucket.low * min(bucket.high, _OPEN_BUCKET * bucket.low))


def _sums_of(gaps: Latencies) -> _Sums:
    """Splits the gaps into plain steps and stalls, which lie two buckets above the median."""
    below = 0.0
    for median in gaps.buckets:
        if (below := below + median.observations) >= gaps.count / 2:
            break
    else:
        return _Sums(gaps.count, gaps.seconds)
    stalls = [(b.observations, _middle(b)) for b in gaps.buckets if b.low > median.high]
    if not stalls:
        return _Sums(gaps.count, gaps.seconds)
    count, seconds = sum(n for n, _ in stalls), sum(n * each for n, each in stalls)
    # The sum of all gaps narrows down where in their buckets the stalls lie.
    steps = gaps.count - count
    plain = clamp(gaps.seconds - seconds, steps * median.low, 1.3 * steps * median.high)
    scale = clamp((gaps.seconds - plain) / seconds, 0.7, 1.4)
    squares = sum(n * (scale * each) ** 2 for n, each in stalls)
    return _Sums(gaps.count, gaps.seconds, count, scale * seconds, squares)


def _lengths(sample: Sample, short: float) -> Iterator[tuple[float, float]]:
    """Yields, for each bucket of lengths, the mean gaps of its answers and their number."""
    buckets = sample.lengths or (Bucket(0, math.inf, sample.finished),)
    usual = [_middle(bucket) or short for bucket in buckets]
    # What the usual lengths leave of the total is given mostly to the wide buckets.
    left = sample.output_tokens - sum(map(operator.mul, usual, (b.observations for b in buckets)))
    variance = sum(b.observations * each**2 for b, each in zip(buckets, usual, strict=True))
    for (low, high, answers), each in zip(buckets, usual, strict=True):
        yield clamp(each + left * each**2 / variance, low, high) - 1, answers


def _factors(gaps: float, answers: float, ended: float) -> list[float]:
    """Returns factors that spread short answers around their mean. A lone length is exact."""
    if gaps > FLUSH_TOKENS or ended == 1:
        return [1.0]
    spread = SHORT_SPREAD * math.sqrt(1 - 1 / max(answers, 2))
    factors = [math.exp(z * spread) for z in _THIRDS]
    return [factor / fmean(factors) for factor in factors]


def _chance_late(seen: _Sums, gaps: float, itl: float, ranks: float, first_stalls: float) -> float:
    """Returns the chance that an answer of `gaps` gaps is late, taking stalls as log-normal."""
    if gaps < 1:
        return 0.0
    mean = seen.seconds / seen.gaps
    step = (seen.seconds - seen.stall_seconds) / (seen.gaps - seen.stalls)
    # Answers side by side see the same steps, so there are fewer to choose from than gaps.
    unseen = max(1 - gaps / min(seen.gaps, ranks * (gaps + OTHER_STEPS)), 0)
    squares = seen.stall_squares - 2 * step * seen.stall_seconds + seen.stalls * step**2
    more = 1 + first_stalls * unseen / gaps
    stalled, variance = more * (mean - step), more * unseen * max(squares, 0) / seen.gaps / gaps

    def chance(room: float) -> float:
        if min(room, stalled) <= 0 or (spread := math.log1p(variance / stalled**2)) <= 0:
            return float(stalled > room)
        return _NORMAL.cdf((math.log(stalled / room) - spread / 2) / math.sqrt(spread))

    drift = DRIFT * mean * (unseen > 0)
    return sum(chance(itl - step + z * drift) for z in _THIRDS) / 3
