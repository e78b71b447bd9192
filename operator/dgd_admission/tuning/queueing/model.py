"""Predicts what becomes of a graph's requests under any limits, at any load."""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from dgd_admission.tuning.histogram import NORMAL
from dgd_admission.tuning.observation import Observation
from dgd_admission.tuning.queueing.points import Point, itl_variation, variation_at
from dgd_admission.tuning.queueing.station import Delay, Engine, Flow, flow
from dgd_admission.tuning.subject import GateLimits, Subject, TunedPool

Gates = Mapping[str, GateLimits]
"""By component."""

_BACK_OFF_SECONDS = 1.0
"""How long Dynamo's routers, other than `kv`, avoid a prefill worker that has rejected."""
_FELT = 0.5
"""The part of a swing in concurrency that is left in a mean over one request's life."""
_LEAST_VARIATION, _ASSUMED_VARIATION, _MOST_VARIATION = 0.015, 0.05, 0.25
"""Of inter-token latency between requests, relative to the mean."""
_DOUBT = 0.08
"""The error of the curve of ITL, for each factor of e from the nearest measurement."""
_GREATEST_REACH = 2.5
"""How far above the highest measured concurrency the curves are trusted."""
_ROUNDS = 3
_OPEN = 0.9
"""A gate that accepts more than this share is not what sheds the load."""
_PAUSES = [twentieths / 20 for twentieths in range(41)]
_DISPERSIONS = [2 ** (halves / 2) for halves in range(-6, 7)]


class Prediction(NamedTuple):
    goodput: float
    rejected: float
    """A share of the offered requests."""
    late: float
    """The share of the accepted requests that miss the objective for the first token."""


@dataclass(frozen=True)
class QueueModel:
    subject: Subject
    engines: Mapping[str, Engine]
    pause: float
    dispersion: float = 1.0
    """The variance of the time to first token, relative to that of the chain."""

    def predict(self, gates: Gates, offered: float) -> Prediction:
        subject, stages = self.subject, self._stages(gates, offered)
        arrivals = offered * math.prod(stage.accepted for stage in stages)
        prompt = sum(
            self._in_time(delays) for delays in itertools.product(*(s.delays for s in stages))
        )
        goodput = arrivals * prompt * self._fluent(stages[-1])
        if subject.prefill and subject.migration_limit and stages[0].accepted > _OPEN:
            # A request that decode turns away returns through prefill, unless that is shedding,
            # and takes the place of a punctual one.
            goodput *= stages[-1].accepted
        return Prediction(goodput, 1 - arrivals / offered, 1 - prompt)

    def is_measured(self, gates: Gates, offered: float) -> bool:
        """Whether each pool has been seen near the concurrency that these limits would give it."""
        return all(
            self.engines[pool.component].is_measured(stage.running / pool.ranks)
            for pool, stage in zip(self.subject.pools, self._stages(gates, offered), strict=True)
        )

    def ceiling(self, pool: TunedPool) -> int:
        """The highest request limit that is allowed, of any use, and within the evidence."""
        points = self.engines[pool.component].points
        room = next((point.room for point in points if point.room), math.inf)
        reach = _GREATEST_REACH * max(point.load for point in points) + 2
        reach = min(reach, max(room, points[0].load))
        return max(pool.lowest, min(pool.highest, round(reach)))

    def present_gates(self) -> dict[str, GateLimits] | None:
        """The limits in force, unless they are so wide that the model has no view of them."""
        gates = {
            pool.component: pool.gate
            for pool in self.subject.pools
            if pool.gate
            and pool.lowest <= pool.gate.request <= self.ceiling(pool)
            and pool.gate.queue <= 16 * pool.gate.request
        }
        return gates if len(gates) == len(self.subject.pools) else None

    def _stages(self, gates: Gates, arrivals: float) -> list[Flow]:
        stages = []
        for pool in self.subject.pools:
            stages.append(self._flow(pool, gates[pool.component], arrivals / pool.gate_count))
            arrivals *= stages[-1].accepted
        return stages

    def _flow(self, pool: TunedPool, gate: GateLimits, arrivals: float) -> Flow:
        engine = self.engines[pool.component]
        result = flow(engine, gate, arrivals, self.pause if pool is self.subject.prefill else 0.0)
        tries = (
            1 if self.subject.prefill else min(self.subject.migration_limit + 1, pool.gate_count)
        )
        if tries == 1:
            return result
        # Each pod is also offered what the others have rejected, and so stays fuller.
        for _ in range(_ROUNDS):
            offers = sum((1 - result.accepted) ** earlier for earlier in range(tries))
            result = flow(engine, gate, arrivals * offers)
        return replace(result, accepted=min(result.accepted * offers, 1.0))

    def _in_time(self, delays: Sequence[Delay]) -> float:
        """The share of requests that has these delays, one after another, and is in time."""
        mean = sum(delay.mean for delay in delays)
        variance = self.dispersion * sum(delay.variance for delay in delays)
        share = _share_within(self.subject.objective.ttft, mean, math.sqrt(variance) / mean)
        return math.prod(delay.share for delay in delays) * share

    def _fluent(self, stage: Flow) -> float:
        """The share of requests that meets the objective for inter-token latency."""
        engine = self.engines[self.subject.generating.component]
        load = max(stage.running / engine.ranks, 1)
        measured = min(variation_at(engine.points, load), _MOST_VARIATION) or _ASSUMED_VARIATION
        swings = _FELT * math.sqrt(stage.itl_variance) / stage.itl
        # Goodput falls off a cliff above the right limit and gently below it, so a step up to
        # where nothing was measured stops short.
        unknown = min(abs(math.log(load / point.load)) for point in engine.points)
        doubt = _DOUBT * unknown if load > engine.points[0].load else 0.0
        variation = math.hypot(max(measured, swings, _LEAST_VARIATION), doubt)
        return _share_within(self.subject.objective.itl, stage.itl, variation)


def fit(subject: Subject, seen: Observation, points: Mapping[str, Sequence[Point]]) -> QueueModel:
    """A model from each pool's points, made to agree with what the present limits gave."""
    now = seen.current
    engines = {
        pool.component: Engine(
            points[pool.component], pool.ranks, now.output_tokens, subject.objective
        )
        for pool in subject.pools
    }
    model = QueueModel(
        subject,
        engines,
        pause=0.0 if subject.router_mode == "kv" else _BACK_OFF_SECONDS,
    )
    gates = model.present_gates()
    if gates is None:
        return model
    if (pool := subject.prefill) and now.rejected > now.offered / 10:
        engine, gate = engines[pool.component], gates[pool.component]
        arrivals = now.offered / pool.gate_count
        accepted = now.pools[pool.component].admitted / arrivals
        if accepted < _OPEN:
            pause = _closest(
                _PAUSES, model.pause, accepted, lambda p: flow(engine, gate, arrivals, p).accepted
            )
            model = replace(model, pause=pause)
    dispersion = _closest(
        _DISPERSIONS,
        model.dispersion,
        1 - seen.ttft_share(subject.objective.ttft),
        lambda value: replace(model, dispersion=value).predict(gates, now.offered).late,
    )
    return replace(model, dispersion=dispersion)


def observed(subject: Subject, seen: Observation) -> Prediction:
    """TTFT and ITL are separate histograms, so even today's goodput is an estimate."""
    now, objective = seen.current, subject.objective
    prompt = seen.ttft_share(objective.ttft)
    variation = max(itl_variation(seen, subject), _LEAST_VARIATION)
    fluent = _share_within(objective.itl, now.itl, variation)
    served = min(now.completed, now.offered)
    return Prediction(served * prompt * fluent, min(now.rejected / now.offered, 1.0), 1 - prompt)


def _share_within(limit: float, mean: float, variation: float) -> float:
    """Of a log-normal distribution with this mean and this deviation over its mean."""
    sigma = math.sqrt(math.log1p(variation**2))
    return NORMAL.cdf(math.log(limit / mean) / sigma + sigma / 2)


def _closest(
    values: Iterable[float], prior: float, target: float, share: Callable[[float], float]
) -> float:
    """The value whose share is nearest the target. Within two points, the prior decides."""
    return min(values, key=lambda v: (max(abs(share(v) - target), 0.02), abs(v - prior)))
