"""Turns an observation into a recommendation, or into the reason why there is none."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from dgd_admission.admission.demand import desired_replicas
from dgd_admission.api.tuning_status import Evidence, GraphAdvice, PoolAdvice, Rates, TuningReason
from dgd_admission.tuning.observation import GraphObservation, WindowSample
from dgd_admission.tuning.queueing import search
from dgd_admission.tuning.queueing.model import Gates, Prediction, QueueModel, fit, observed
from dgd_admission.tuning.queueing.points import (
    Point,
    TrafficShape,
    merged,
    newest_points,
    points_of,
)
from dgd_admission.tuning.subject import Subject, TunedPool

DEAD_BAND = 0.04
"""The share of goodput that new limits must add to be worth a restart."""
_SATISFIED = 0.95
"""If this share of the requests meets the objective, nothing needs to change."""
_HOPELESS = 0.1
_NO_LOSS = 0.01
_UNEXPLAINED = 0.7
"""Goodput below this share of the prediction for the current limits refutes the model."""


@dataclass(frozen=True)
class Recommendation:
    report: GraphAdvice
    gates: Gates
    """Empty unless the reason is `Recommended`."""
    goodput: float
    points: Mapping[str, tuple[Point, ...]]


def advise(
    subject: Subject,
    seen: GraphObservation,
    known: Mapping[str, Sequence[Point]],
    dead_band: float = DEAD_BAND,
) -> Recommendation:
    """Recommends limits. `known` has the points measured under earlier limits on like traffic."""
    points = _points(subject, seen, known)
    model, offered = fit(subject, seen, points), seen.current.offered
    today = observed(subject, seen)
    report = GraphAdvice(
        name=subject.name,
        reason=TuningReason.NOTHING_TO_GAIN,
        message=f"{today.goodput / offered:.0%} of the requests meet the objective",
        evidence=_evidence(seen),
        observed=_rates(today),
        desired_replicas=_demand(model, offered, today),
    )

    def conclude(gates: Gates, **fields: object) -> Recommendation:
        return Recommendation(report.model_copy(update=fields), gates, today.goodput, points)

    must_move = any(pool.out_of_bounds for pool in subject.pools)
    if today.goodput >= _SATISFIED * offered and not must_move:
        return conclude({})
    best = search.best_gates(model, offered)
    peak = model.predict(best, offered)
    if obstacle := _obstacle(model, best, peak, offered):
        return conclude(
            {}, reason=TuningReason.OUT_OF_REACH, message=obstacle, desired_replicas=None
        )
    hints = tuple(_router_hints(model, peak, offered))
    shortage = _shortage(model, best, peak, offered)
    present = model.present_gates()
    # Two predictions of one model share its errors, so a gain must also beat the measurement.
    baseline = max(today.goodput, model.predict(present, offered).goodput if present else 0)
    gates = search.bounded(model, _fewest_restarts(model, best, offered))
    unchanged = all(pool.gate == gates[pool.component] for pool in subject.pools)
    if not must_move and (unchanged or baseline >= (1 - dead_band) * peak.goodput):
        if today.goodput < _UNEXPLAINED * baseline:
            message = (
                f"{report.message}, although steady traffic at this rate should do better; check "
                "for bursts, a backlog or a slow pod"
            )
            return conclude({}, reason=TuningReason.NOT_ENOUGH_DATA, message=message)
        if shortage:
            message = f"other limits would add almost no goodput, and {shortage}"
            return conclude({}, reason=TuningReason.ADD_CAPACITY, message=message, hints=hints)
        return conclude({}, message=f"{report.message}; no limits would do better", hints=hints)
    # Goodput drops sharply just above the right limit, so a prediction needs a point near it.
    is_measured = _is_level(seen.current) and model.is_measured(gates, offered)
    predicted = _rates(model.predict(gates, offered)) if is_measured else None
    return conclude(
        gates,
        reason=TuningReason.RECOMMENDED,
        message=f"{describe(gates)} (request/waiting/queue) {_outlook(today, predicted)}",
        predicted=predicted,
        pools=tuple(_pool_advice(model, pool, gates) for pool in subject.pools),
        hints=(shortage, *hints) if shortage else hints,
    )


def describe(gates: Gates) -> str:
    return " and ".join(f"{component} {gate}" for component, gate in gates.items())


def _outlook(today: Prediction, predicted: Rates | None) -> str:
    if predicted is None:
        return (
            "is a first estimate, as nothing has been measured near these limits; goodput is now "
            f"{today.goodput:.2f} requests a second"
        )
    return (
        f"should take goodput from {today.goodput:.2f} to {predicted.goodput:.2f} requests a "
        f"second, with {predicted.rejected_share:.0%} rejected"
    )


def _is_level(sample: WindowSample) -> bool:
    return all(pool.level for pool in sample.pools.values())


def _points(
    subject: Subject, seen: GraphObservation, known: Mapping[str, Sequence[Point]]
) -> dict[str, tuple[Point, ...]]:
    shape = TrafficShape.of(seen.current)
    alike = [
        sample
        for sample in reversed(seen.earlier)
        if TrafficShape.of(sample).resembles(shape) and _is_level(sample)
    ]
    earlier = [points_of(sample, subject) for sample in alike]
    return {
        name: merged(
            newest,
            [
                *(points[name] for points in earlier),
                # A pool can keep its name and change its role.
                *(point for point in known.get(name, ()) if bool(point.itl) == bool(newest.itl)),
            ],
        )
        for name, newest in newest_points(seen, subject).items()
    }


def _fewest_restarts(model: QueueModel, gates: Gates, offered: float) -> Gates:
    """Keeps a pool's current limits where changing them adds no goodput."""
    enough = (1 - _NO_LOSS) * model.predict(gates, offered).goodput
    for component, gate in (model.present_gates() or {}).items():
        if model.predict({**gates, component: gate}, offered).goodput >= enough:
            gates = {**gates, component: gate}
    return gates


def _obstacle(model: QueueModel, best: Gates, peak: Prediction, offered: float) -> str | None:
    """Returns why no limits can meet the objective, or None if some can."""
    subject = model.subject
    ttft = sum(engine.first(1) for engine in model.engines.values())
    itl = model.engines[subject.generating.component].itl(1)
    for name, alone, limit in zip(("ttft", "itl"), (ttft, itl), subject.objective, strict=True):
        if alone > limit:
            return (
                f"{name.upper()} would be about {_time(alone)} even for a request that ran alone, "
                f"so no limit gives {_time(limit)}; raise `tuning.{name}` or use a faster engine"
            )
    if peak.goodput < _HOPELESS * min(offered, search.capacity(model, best)):
        return (
            "even the lowest limits that `tuning.bounds` and the runtime allow would miss the "
            "objective; lower `minRequestLimit` or relax the objective"
        )
    return None


def _shortage(model: QueueModel, best: Gates, peak: Prediction, offered: float) -> str | None:
    """Describes the replicas to add, if even the best limits lose requests for lack of capacity."""
    if peak.goodput >= _SATISFIED * offered:
        return None
    needs = []
    for pool in model.subject.pools:
        served = search.pool_capacity(model, pool, search.fullest_gate(model, pool))
        now = math.ceil(pool.gate_count / pool.gates_per_replica)
        if (replicas := math.ceil(now * offered / served / _SATISFIED)) > now:
            needs.append(f"at least {replicas} replicas of {pool.component} (now {now})")
    if not needs:
        if peak.rejected < 1 - _SATISFIED:
            return None
        tightest = min(
            model.subject.pools, key=lambda p: search.pool_capacity(model, p, best[p.component])
        )
        needs.append(f"another replica of {tightest.component} for the bursts")
    return f"serving all {offered:.2f} requests a second takes {' and '.join(needs)}"


def _demand(model: QueueModel, offered: float, today: Prediction) -> dict[str, int]:
    """Returns the replicas that serve all offered requests on time under the current limits."""
    found = {}
    for pool in model.subject.pools:
        fullest = search.fullest_gate(model, pool)
        now = math.ceil(pool.gate_count / pool.gates_per_replica)
        busy = now * offered / search.pool_capacity(model, pool, min(fullest, pool.gate or fullest))
        found[pool.component] = desired_replicas(busy, now, today.goodput < _SATISFIED * offered)
    return found


def _router_hints(model: QueueModel, peak: Prediction, offered: float) -> Iterator[str]:
    if model.subject.prefill and model.subject.router_mode != "kv":
        steady = replace(model, pause=0.0)
        goodput = steady.predict(search.best_gates(steady, offered), offered).goodput
        if (1 - DEAD_BAND) * goodput > peak.goodput:
            yield (
                "`--router-mode kv` for the prefill pool or its frontend should raise goodput: "
                "other modes leave a prefill worker idle for a second after a rejection"
            )


def _pool_advice(model: QueueModel, pool: TunedPool, gates: Gates) -> PoolAdvice:
    gate, engine = gates[pool.component], model.engines[pool.component]
    newest, running = engine.points[0], gate.request * pool.ranks
    what, was, will = (
        ("ITL", newest.itl, engine.itl(running))
        if newest.itl
        else ("prefill time", newest.first, engine.first(running))
    )
    basis = (
        f"{what} was {_time(was)} with {newest.load:.0f} running per rank, and should be "
        f"{_time(will)} with {gate.request}"
    )
    loads = [point.load for point in engine.points]
    if not min(loads) / 1.25 <= gate.request <= max(loads) * 1.25:
        basis += " (extrapolated)"
    if gate.queue:
        basis += f"; a full queue adds {_time(gate.queue * engine.service(running) / gate.request)}"
    return PoolAdvice(
        component=pool.component,
        request_limit=gate.request,
        waiting_limit=gate.request,
        queue_limit=gate.queue,
        basis=basis,
    )


def _evidence(seen: GraphObservation) -> Evidence:
    now = seen.current
    return Evidence(
        window_seconds=seen.window,
        offered=round(now.offered, 2),
        mean_ttft_seconds=round(now.ttft, 3),
        mean_itl_seconds=round(now.itl, 4),
        input_tokens=round(now.input_tokens),
        output_tokens=round(now.output_tokens),
    )


def _rates(outcome: Prediction) -> Rates:
    return Rates(goodput=round(outcome.goodput, 2), rejected_share=round(outcome.rejected, 3))


def _time(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds >= 1 else f"{seconds * 1000:.0f} ms"
