"""Finds the limits for which a model predicts the most goodput."""

import math
from collections.abc import Iterator

from dgd_admission.tuning.queueing.model import Gates, QueueModel
from dgd_admission.tuning.subject import GateLimits, TunedPool

_OVERLOAD = 2.0
"""Limits are also scored at this multiple of capacity, so that they still work when load rises."""
_LOW_LOAD = 0.7
_LOW_LOAD_REJECTIONS = 0.01
"""At `_LOW_LOAD` times capacity, bursts should lose no more than this share."""
_LOW_LOAD_PRICE = 0.04
"""The share of goodput that may be given up to meet `_LOW_LOAD_REJECTIONS`."""
_NO_DIFFERENCE = 0.005
_QUEUE_PER_REQUEST = 4
"""A longer queue would cause the warning `long-queue`."""
_GREATEST_CUT = 16


def best_gates(model: QueueModel, offered: float) -> dict[str, GateLimits]:
    """Finds the best limits one pool at a time. Prefill is first, as it sets decode's load."""
    pools = model.subject.pools
    gates = {pool.component: fullest_gate(model, pool) for pool in pools}
    for _ in pools:
        for pool in pools:
            gates[pool.component] = _best_gate(model, pool, gates, offered)
    return gates


def capacity(model: QueueModel, gates: Gates) -> float:
    """Returns the requests a second that these limits can pass, whatever their latency."""
    return min(pool_capacity(model, pool, gates[pool.component]) for pool in model.subject.pools)


def pool_capacity(model: QueueModel, pool: TunedPool, gate: GateLimits) -> float:
    running = gate.request * pool.ranks
    return pool.gate_count * running / model.engines[pool.component].service(running)


def bounded(model: QueueModel, gates: Gates) -> dict[str, GateLimits]:
    """Keeps one step from cutting a request limit to a small fraction of the current load."""
    result = dict(gates)
    for pool in model.subject.pools:
        load = model.engines[pool.component].points[0].load
        least = min(math.floor(load / _GREATEST_CUT), pool.highest)
        gate = gates[pool.component]
        result[pool.component] = gate._replace(request=max(gate.request, least))
    return result


def fullest_gate(model: QueueModel, pool: TunedPool) -> GateLimits:
    """Returns the highest limit at which a full engine meets the objective."""
    engine, objective = model.engines[pool.component], model.subject.objective
    meeting = (
        limit
        for limit in _ladder(pool.lowest, model.highest_limit(pool), 1.04)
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
    top = min(model.highest_limit(pool), 2 * fullest + 2)
    # Prefill may need a limit far below its own capacity, to protect decode.
    bottom = pool.lowest if pool is model.subject.prefill else max(pool.lowest, fullest // 4)
    scores = {}
    for request in _ladder(bottom, top, 1.04):
        highest = 0.0
        longest = min(max(_QUEUE_PER_REQUEST * request, 2), pool.longest_queue)
        for queue in _ladder(pool.shortest_queue, max(longest, pool.shortest_queue), 1.4):
            score = scores[GateLimits(request, queue)] = goodput(GateLimits(request, queue))
            highest = max(highest, score)
            if score <= highest * (1 - _LOW_LOAD_PRICE):
                break  # A longer queue would only make more requests late.
    most = max(scores.values())
    low_load = _LOW_LOAD * max(most, 1e-6)
    losses = {
        gate: max(
            model.predict({**gates, pool.component: gate}, low_load).rejected, _LOW_LOAD_REJECTIONS
        )
        for gate, score in scores.items()
        if score >= most * (1 - _LOW_LOAD_PRICE)
    }
    least_lossy = [gate for gate, loss in losses.items() if loss <= min(losses.values()) * 1.1]
    most = max(scores[gate] for gate in least_lossy)
    # Where it makes no difference, a pool gets the room that it may need later.
    return min(
        (gate for gate in least_lossy if scores[gate] >= most * (1 - _NO_DIFFERENCE)),
        key=lambda gate: (abs(gate.request - fullest), gate.queue),
    )


def _ladder(first: int, last: int, ratio: float) -> Iterator[int]:
    value = first
    while value < last:
        yield value
        value = max(value + 1, int(value * ratio))
    yield last
