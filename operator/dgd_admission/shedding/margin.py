"""Chooses the thresholds of a class that is served after others, for which it must leave room."""

import math
from collections.abc import Sequence
from dataclasses import replace

from dgd_admission.admission.objectives import Objective
from dgd_admission.shedding.choice import TTFT_AIM, UNDERUSE, Position, capacity_of
from dgd_admission.shedding.class_state import ClassState
from dgd_admission.shedding.decode import load_of
from dgd_admission.shedding.estimate import Estimate
from dgd_admission.shedding.pace import Pace
from dgd_admission.shedding.sample import Pool
from dgd_admission.shedding.traffic import Tick, clamp

PEAK, LASTING_PEAK = 1.1, 1.6
"""The margin for the shortest and the longest answers, in standard deviations of others' load."""
SHORTEST_PEAK = 1.0
"""The shortest peak that a threshold can follow, in seconds."""
UNKNOWN_MARGIN = 0.12
"""The least margin of a class whose answer lengths are not known yet."""
MAX_MARGIN = 0.5
"""The widest margin, as a share of `itl`."""
DEBT_SHARE, LEAST_DEBT = 0.08, 0.3
"""The debt that closes the class: as a share of an answer's duration, and at least in seconds."""
LOW_LOAD = 0.5
"""While less than this share of the pool is requested, the class only keeps the queue short."""
MAX_FILL = 0.92
"""The share of a rank's batch and cache that the class may fill."""


def yielding(
    class_: ClassState,
    before: Sequence[ClassState],
    pace: Pace,
    estimate: Estimate,
    tick: Tick,
    objective: Objective,
) -> ClassState:
    """Returns the class with its thresholds. `before` has the earlier classes that have traffic."""
    pool, closed = tick.sample.pool, estimate.decode.size.value / 2
    rate = 1 / pace.per_token.value if pace.per_token.value else math.inf
    room = (objective.ttft or math.inf) * rate
    refused = [other for other in before if other.refused_at == tick.now]
    # A lower class that has only just appeared may be the start of a flood.
    watched = class_.is_present(tick.now) or class_.spec.priority == before[0].spec.priority
    if (
        watched
        and not refused
        and class_.requested + sum(each.requested for each in before) < LOW_LOAD
    ):
        class_ = replace(class_.choosing(estimate, tick, objective, Position.ALONE), debt=0)
        return class_.below(fill_limit(class_, estimate, tick), room / 2)
    # A class of equal priority that floods the pool needs no room, since the two alternate.
    others = [each for each in before if each.spec.priority > class_.spec.priority or each.fits]
    tokens, behind = math.inf, False
    if objective.itl:
        most = max(DEBT_SHARE * objective.itl * min(c.shape.answer for c in before), LEAST_DEBT)
        itl = objective.itl * (1 - _margin(class_, others, pace, objective.itl))
        capacity, objective = capacity_of(estimate, pool, itl), replace(objective, itl=itl)
        debt = clamp(class_.debt + pace.behind(capacity, tick.seconds), 0, 2 * most)
        class_, behind = replace(class_, debt=debt), debt >= most
        if not (pool.prefill_ranks or capacity.full_step):
            tokens = (most / 2 - debt) * rate if debt < most / 2 else 0
    class_ = class_.choosing(estimate, tick, objective, Position.BEHIND)
    reserve = sum(_reserve(class_, each, pool) for each in others)
    kv_share = min(
        fill_limit(class_, estimate, tick), max(class_.choice.kv_share - reserve, closed)
    )
    if not (refused or behind):
        timely = min(class_.choice.tokens, TTFT_AIM * room) / 2 ** len(before)
        return class_.below(kv_share, min(tokens, timely))
    # Beside a prefill pool, the KV threshold also refuses prompts that have been prefilled.
    if pool.prefill_ranks and not behind and all(c.choice.short_of_prefill for c in refused):
        return class_.below(kv_share, 0)
    return class_.below(closed, 0)


def fill_limit(class_: ClassState, estimate: Estimate, tick: Tick) -> float:
    """Returns the KV threshold that leaves a free place for a request of another class."""
    sequences, size = tick.sample.pool.sequences, estimate.decode.size.value
    if size and load_of(tick.sample, tick.traffic).requests > UNDERUSE * sequences:
        return MAX_FILL * min(sequences * size * class_.choice.scale, 1)
    return MAX_FILL


def _length_ratio(class_: ClassState, other: ClassState) -> float:
    """Compares answer lengths: 0 if the class's are far shorter than `other`'s, 1 if far longer."""
    own = class_.shape.answer
    return own / (own + other.shape.answer) if class_.lengths_known else 1


def _margin(class_: ClassState, others: Sequence[ClassState], pace: Pace, itl: float) -> float:
    """Returns the share of `itl` that is kept free for the random peaks of `others`."""
    variance = 0.0
    for other in others:
        peak = PEAK + (LASTING_PEAK - PEAK) * _length_ratio(class_, other)
        each, seconds = pace.room.value * other.cost, max(other.shape.answer * itl, SHORTEST_PEAK)
        variance += (peak * each) ** 2 * other.offered.value / seconds
    return clamp(math.sqrt(variance), 0 if class_.lengths_known else UNKNOWN_MARGIN, MAX_MARGIN)


def _reserve(class_: ClassState, other: ClassState, pool: Pool) -> float:
    """Returns the share of a rank's cache that `other` will need before the class's answers end."""
    absent = max(other.usually_active.value - other.active, 0)
    tokens = absent * (other.shape.prompt + other.shape.answer / 2) / pool.ranks
    return _length_ratio(class_, other) * tokens / pool.kv_tokens
