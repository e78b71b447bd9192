"""Finds the limits for which a model predicts the most goodput."""

import math
from collections.abc import Iterator

from dgd_admission.tuning.queueing.model import Gates, QueueModel
from dgd_admission.tuning.subject import GateLimits, TunedPool

_OVERLOAD = 2.0
"""Limits are also judged at this multiple of capacity, so that they hold when load rises."""
_CALM = 0.7
_CALM_REJECTIONS = 0.01
"""At `_CALM` times capacity, bursts should lose no more than this share."""
_PRICE_OF_CALM = 0.04
"""The share of goodput that may be given up for that."""
_NO_DIFFERENCE = 0.005
_QUEUE_PER_REQUEST = 4
"""Anything longer draws the warning `long-queue`."""
_GREATEST_CUT = 16


def best_gates(model: QueueModel, offered: float) -> dict[str, GateLimits]:
    """Improves one pool at a time, prefill first: what it lets through is decode's load."""
    pools = model.subject.pools
    gates = {pool.component: fullest_gate(model, pool) for pool in pools}
    for _ in pools:
        for pool in pools:
            gates[pool.component] = _best_gate(model, pool, gates, offered)
    return gates


def capacity(model: QueueModel, gates: Gates) -> float:
    """The requests a second that these limits can pass, whatever their latency."""
    return min(pool_capacity(model, pool, gates[pool.component]) for pool in model.subject.pools)


def pool_capacity(model: QueueModel, pool: TunedPool, gate: GateLimits) -> float:
    running = gate.request * pool.ranks
    return pool.gate_count * running / model.engines[pool.component].service(running)


def bounded(model: QueueModel, gates: Gates) -> dict[str, GateLimits]:
    """Keeps one step from cutting a pool to a sliver of what it runs now."""
    result = dict(gates)
    for pool in model.subject.pools:
        load = model.engines[pool.component].points[0].load
        least = min(math.floor(load / _GREATEST_CUT), pool.highest)
        gate = gates[pool.component]
        result[pool.component] = gate._replace(request=max(gate.request, least))
    return result


def fullest_gate(model: QueueModel, pool: TunedPool) -> GateLimits:
    """The highest limit at which a full engine meets the objective."""
    engine, objective = model.engines[pool.component], model.subject.objective
    meeting = (
        limit
        for limit in _ladder(pool.lowest, model.ceiling(pool), 1.04)
        if engine.itl(limit * pool.ranks) <= objective.itl
        and engine.first(limit * pool.ranks) <= objective.ttft
    )
    return GateLimits(max(meeting, default=pool.lowest), pool.shortest_queue)


def _best_gate(model: QueueModel, pool: TunedPool, gates: Gates, offered: float) -> GateLimits:
    guess = {p.component: fullest_gate(model, p) for p in model.subject.pools}
    loads = {offered, max(offered, _OVERLOAD * capacity(model, guess))}

    def goodput(gate: GateLimits) -> float:
        trial = {**gates, pool.component: gate}
        return sum(model.predict(trial, load).goodput for load in loads) / len(loads)

    fullest = guess[pool.component].request
    top = min(model.ceiling(pool), 2 * fullest + 2)
    # Prefill may have to be held far below what it could do, to spare decode.
    bottom = pool.lowest if pool is model.subject.prefill else max(pool.lowest, fullest // 4)
    scores = {}
    for request in _ladder(bottom, top, 1.04):
        highest = 0.0
        longest = min(max(_QUEUE_PER_REQUEST * request, 2), pool.longest_queue)
        for queue in _ladder(pool.shortest_queue, max(longest, pool.shortest_queue), 1.4):
            score = scores[GateLimits(request, queue)] = goodput(GateLimits(request, queue))
            highest = max(highest, score)
            if score <= highest * (1 - _PRICE_OF_CALM):
                break  # A longer queue is only later still.
    most = max(scores.values())
    calm = _CALM * max(most, 1e-6)
    losses = {
        gate: max(model.predict({**gates, pool.component: gate}, calm).rejected, _CALM_REJECTIONS)
        for gate, score in scores.items()
        if score >= most * (1 - _PRICE_OF_CALM)
    }
    calmest = [gate for gate, loss in losses.items() if loss <= min(losses.values()) * 1.1]
    most = max(scores[gate] for gate in calmest)
    # Where it makes no difference, a pool gets the room that it may need later.
    return min(
        (gate for gate in calmest if scores[gate] >= most * (1 - _NO_DIFFERENCE)),
        key=lambda gate: (abs(gate.request - fullest), gate.queue),
    )


def _ladder(first: int, last: int, ratio: float) -> Iterator[int]:
    value = first
    while value < last:
        yield value
        value = max(value + 1, int(value * ratio))
    yield last
