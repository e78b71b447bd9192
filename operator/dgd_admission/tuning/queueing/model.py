"""Predicts what becomes of a graph's requests under any limits, at any load."""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from dgd_admission.tuning.histogram import NORMAL
from dgd_admission.tuning.observation import GraphObservation
from dgd_admission.tuning.queueing.points import Point, itl_variation, variation_at
from dgd_admission.tuning.queueing.station import Delay, Engine, PodFlow, flow
from dgd_admission.tuning.subject import GateLimits, Subject, TunedPool

Gates = Mapping[str, GateLimits]
"""The limits by component."""

_BACK_OFF_SECONDS = 1.0
"""How long Dynamo's routers, other than `kv`, avoid a prefill worker that has rejected."""
_FELT = 0.5
"""The part of a swing in concurrency that remains in a mean over one request's lifetime."""
_LEAST_VARIATION, _ASSUMED_VARIATION, _MOST_VARIATION = 0.015, 0.05, 0.25
"""The deviation of inter-token latency between requests, relative to the mean."""
_CURVE_ERROR = 0.08
"""The error of the curve of ITL, for each factor of e from the nearest measurement."""
_MAX_EXTRAPOLATION = 2.5
"""How far above the highest measured concurrency the curves are trusted."""
_ROUNDS = 3
_OPEN = 0.9
"""A gate that accepts more than this share is not the gate that sheds the load."""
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
    """The variance of the time to first token, relative to what the Markov chain predicts."""

    def predict(self, gates: Gates, offered: float) -> Prediction:
        subject, stages = self.subject, self._stages(gates, offered)
        arrivals = offered * math.prod(stage.accepted for stage in stages)
        within_ttft = sum(
            self._within_ttft(delays) for delays in itertools.product(*(s.delays for s in stages))
        )
        goodput = arrivals * within_ttft * self._within_itl(stages[-1])
        if subject.prefill and subject.migration_limit and stages[0].accepted > _OPEN:
            # A request that decode rejects returns through prefill, unless prefill is shedding, and
            # displaces a request that would have been on time.
            goodput *= stages[-1].accepted
        return Prediction(goodput, 1 - arrivals / offered, 1 - within_ttft)

    def is_measured(self, gates: Gates, offered: float) -> bool:
        """Whether each pool has been seen near the concurrency that these limits would give it."""
        return all(
            self.engines[pool.component].is_measured(stage.running / pool.ranks)
            for pool, stage in zip(self.subject.pools, self._stages(gates, offered), strict=True)
        )

    def highest_limit(self, pool: TunedPool) -> int:
        """Returns the highest request limit that is allowed, useful and near a measurement."""
        points = self.engines[pool.component].points
        room = next((point.room for point in points if point.room), math.inf)
        trusted = _MAX_EXTRAPOLATION * max(point.load for point in points) + 2
        trusted = min(trusted, max(room, points[0].load))
        return max(pool.lowest, min(pool.highest, round(trusted)))

    def present_gates(self) -> dict[str, GateLimits] | None:
        """Returns the current limits, or None if they lie outside what the model can predict."""
        gates = {
            pool.component: pool.gate
            for pool in self.subject.pools
            if pool.gate
            and pool.lowest <= pool.gate.request <= self.highest_limit(pool)
            and pool.gate.queue <= 16 * pool.gate.request
        }
        return gates if len(gates) == len(self.subject.pools) else None

    def _stages(self, gates: Gates, arrivals: float) -> list[PodFlow]:
        stages = []
        for pool in self.subject.pools:
            stages.append(self._flow(pool, gates[pool.component], arrivals / pool.gate_count))
            arrivals *= stages[-1].accepted
        return stages

    def _flow(self, pool: TunedPool, gate: GateLimits, arrivals: float) -> PodFlow:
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

    def _within_ttft(self, delays: Sequence[Delay]) -> float:
        """Returns the share of requests that has these delays in a row and still meets `ttft`."""
        mean = sum(delay.mean for delay in delays)
        variance = self.dispersion * sum(delay.variance for delay in delays)
        share = _share_within(self.subject.objective.ttft, mean, math.sqrt(variance) / mean)
        return math.prod(delay.share for delay in delays) * share

    def _within_itl(self, stage: PodFlow) -> float:
        """Returns the share of requests that meets `itl`."""
        engine = self.engines[self.subject.generating.component]
        load = max(stage.running / engine.ranks, 1)
        measured = min(variation_at(engine.points, load), _MOST_VARIATION) or _ASSUMED_VARIATION
        swings = _FELT * math.sqrt(stage.itl_variance) / stage.itl
        # Goodput drops sharply above the right limit and gently below it, so a step up to an
        # unmeasured concurrency is kept short.
        unknown = min(abs(math.log(load / point.load)) for point in engine.points)
        error = _CURVE_ERROR * unknown if load > engine.points[0].load else 0.0
        variation = math.hypot(max(measured, swings, _LEAST_VARIATION), error)
        return _share_within(self.subject.objective.itl, stage.itl, variation)


def fit(
    subject: Subject, seen: GraphObservation, points: Mapping[str, Sequence[Point]]
) -> QueueModel:
    """Builds a model from each pool's points, and calibrates it on the current limits' results."""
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


def observed(subject: Subject, seen: GraphObservation) -> Prediction:
    """Estimates the current goodput, which no metric has: TTFT and ITL are separate histograms."""
    now, objective = seen.current, subject.objective
    within_ttft = seen.ttft_share(objective.ttft)
    variation = max(itl_variation(seen, subject), _LEAST_VARIATION)
    within_itl = _share_within(objective.itl, now.itl, variation)
    served = min(now.completed, now.offered)
    return Prediction(
        served * within_ttft * within_itl, min(now.rejected / now.offered, 1.0), 1 - within_ttft
    )


def _share_within(limit: float, mean: float, variation: float) -> float:
    """Returns the share within `limit` of a log-normal with this mean and relative deviation."""
    sigma = math.sqrt(math.log1p(variation**2))
    return NORMAL.cdf(math.log(limit / mean) / sigma + sigma / 2)


def _closest(
    values: Iterable[float], prior: float, target: float, share: Callable[[float], float]
) -> float:
    """Returns the value whose share is nearest `target`. Within 0.02, `prior` breaks the tie."""
    return min(values, key=lambda v: (max(abs(share(v) - target), 0.02), abs(v - prior)))
