"""One worker pod as a finite queue whose servers slow each other down.

Requests arrive at random. With `k` of them in the engine each takes `Engine.service(k)`, and the
number in the pod is a birth-death chain: M/M/c/K with rates that depend on the state.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from dgd_admission.tuning.queueing.curve import FIRST_TOKEN_GROWTH, STEP_GROWTH, Curve
from dgd_admission.tuning.queueing.points import Point
from dgd_admission.tuning.subject import GateLimits, TunerObjective

_QUEUE_CLASSES = 6
_NEAR = 1.25
_NEGLIGIBLE = 1e-6
_FIRST_TOKEN_VARIATION = 0.5
"""Midway between constant (0) and exponential (1) times. `QueueModel.dispersion` corrects it."""


class Engine:
    """How fast a pod of one pool is, by the number of requests in it."""

    def __init__(
        self, points: Sequence[Point], ranks: int, output_tokens: float, objective: TunerObjective
    ) -> None:
        newest, *older = points
        self.points = points
        self.ranks = ranks
        self._steps = max(output_tokens - 1, 0)
        self._first = Curve(
            (newest.load, newest.first),
            [(point.load, point.first) for point in older],
            FIRST_TOKEN_GROWTH if newest.itl else STEP_GROWTH,
            objective.ttft,
        )
        self.itl_curve = (
            Curve(
                (newest.load, newest.itl),
                [(p.load, p.itl) for p in older],
                STEP_GROWTH,
                objective.itl,
            )
            if newest.itl
            else None
        )
        self.first, self.itl = cache(self._first_at), cache(self._itl_at)

    def service(self, running: int) -> float:
        return self.first(running) + self._steps * self.itl(running)

    def is_measured(self, load: float) -> bool:
        """Whether a point lies near this concurrency of one rank."""
        return any(1 / _NEAR <= point.load / max(load, 1) <= _NEAR for point in self.points)

    def _first_at(self, running: int) -> float:
        return max(self._first(max(running / self.ranks, 1)), self.itl(running))

    def _itl_at(self, running: int) -> float:
        return self.itl_curve(max(running / self.ranks, 1)) if self.itl_curve else 0.0


class Delay(NamedTuple):
    """The time to the first token of one class of the accepted requests."""

    share: float
    mean: float
    variance: float


@dataclass(frozen=True)
class PodFlow:
    accepted: float
    """The share of arrivals that is not rejected."""
    delays: tuple[Delay, ...]
    running: float
    itl: float
    itl_variance: float
    """The last three fields are means over tokens. The variance comes from swings in `running`."""


def flow(engine: Engine, gate: GateLimits, arrivals: float, pause: float = 0.0) -> PodFlow:
    """Solves one pod's queue. After a rejection, the router sends it nothing for `pause` s."""
    servers = gate.request * engine.ranks
    places = servers + gate.queue * engine.ranks
    leaving = [0.0, *(k / engine.service(k) for k in range(1, servers + 1))]
    leaving += [leaving[-1]] * (places - servers)
    times, cycle = _times(leaving, arrivals, pause)
    accepting = sum(times[:-1])

    def delay(found: int) -> Delay:
        first = engine.first(min(found + 1, servers))
        ahead, gap = max(found + 1 - servers, 0), 1 / leaving[-1]
        variance = (first * _FIRST_TOKEN_VARIATION) ** 2 + ahead * gap**2
        return Delay(times[found] / accepting, first + ahead * gap, variance)

    width = max(math.ceil((places - servers) / _QUEUE_CLASSES), 1)
    classes = [range(servers)]
    classes += [range(k, min(k + width, places)) for k in range(servers, places, width)]
    likely = [[k for k in group if times[k] > _NEGLIGIBLE * accepting] for group in classes]
    tokens = [times[k] * leaving[k] for k in range(servers)]
    tokens.append(sum(times[servers:]) * leaving[-1])
    total = sum(tokens)
    steps = [(made / total, engine.itl(k)) for k, made in enumerate(tokens) if made]
    itl = sum(share * step for share, step in steps)
    return PodFlow(
        accepted=accepting / cycle,
        delays=tuple(_mixed([delay(k) for k in group]) for group in likely if group),
        running=sum(k * made for k, made in enumerate(tokens)) / total,
        itl=itl,
        itl_variance=sum(share * (step - itl) ** 2 for share, step in steps),
    )


def _times(leaving: Sequence[float], arrivals: float, pause: float) -> tuple[list[float], float]:
    """Returns the time in each state between two rejections, and the whole time, to one scale.

    The pod drains through the pause and fills again from there. On its way up to the next
    rejection it crosses each level once more than it does on the way down.
    """
    top = resumed = len(leaving) - 1
    left = pause
    while resumed and left * leaving[resumed] > 0.5:
        left -= 1 / leaving[resumed]
        resumed -= 1
    logs = [0.0] * top + [-math.log(arrivals)]  # Under light load the times overflow a float.
    for k in range(top - 1, -1, -1):
        down = logs[k + 1] + math.log(leaving[k + 1])
        crossings = max(down, 0) + math.log1p(math.exp(-abs(down))) if k >= resumed else down
        logs[k] = crossings - math.log(arrivals)
    scale = max(logs)
    times = [math.exp(value - scale) for value in logs]
    return times, sum(times) + pause * math.exp(-scale)


def _mixed(delays: Sequence[Delay]) -> Delay:
    share = sum(delay.share for delay in delays)
    mean = sum(delay.share * delay.mean for delay in delays) / share
    square = sum(delay.share * (delay.variance + (delay.mean - mean) ** 2) for delay in delays)
    return Delay(share, mean, square / share)
