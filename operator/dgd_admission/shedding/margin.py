"""The thresholds of a class that comes after others: it keeps a margin, and yields when need be."""

import math
from collections.abc import Sequence
from dataclasses import replace

from dgd_admission.admission.objectives import Objective
from dgd_admission.shedding.choice import TTFT_AIM, UNDERUSE, Standing, capacity_of
from dgd_admission.shedding.claim import Claim
from dgd_admission.shedding.decode import load_of
from dgd_admission.shedding.estimate import Estimate
from dgd_admission.shedding.pace import Pace
from dgd_admission.shedding.sample import Pool
from dgd_admission.shedding.traffic import Tick, clamp

PEAK, LASTING_PEAK = 1.1, 1.6
"""In standard deviations of the others' load, the margin of the shortest and longest answers."""
SHORTEST_PEAK = 1.0
"""In seconds. No threshold follows a shorter one."""
WARY = 0.12
"""The least margin of a class whose answers may turn out to be of any length."""
WIDEST = 0.5
"""The widest margin, as a share of the inter-token objective."""
DEBT_SHARE, LEAST_DEBT = 0.08, 0.3
"""How far answers may fall behind before the class is closed: of their time, and in seconds."""
CALM = 0.5
"""While less of the pool is asked for, the class only keeps the queue short."""
PLACES = 0.92
"""The share of a rank's batch and cache that the class may fill."""


def yielding(
    claim: Claim,
    before: Sequence[Claim],
    pace: Pace,
    estimate: Estimate,
    tick: Tick,
    objective: Objective,
) -> Claim:
    """`before` has the classes with traffic that are served first."""
    pool, closed = tick.sample.pool, estimate.decode.size.value / 2
    rate = 1 / pace.per_token.value if pace.per_token.value else math.inf
    room = (objective.ttft or math.inf) * rate
    refused = [other for other in before if other.refused_at == tick.now]
    # The first second of a lower class may be that of a flood.
    watched = claim.is_present(tick.now) or claim.spec.priority == before[0].spec.priority
    if watched and not refused and claim.asked + sum(each.asked for each in before) < CALM:
        claim = replace(claim.choosing(estimate, tick, objective, Standing.ALONE), debt=0)
        return claim.below(places(claim, estimate, tick), room / 2)
    # An equal that floods the pool needs no room, since the two take turns.
    others = [each for each in before if each.spec.priority > claim.spec.priority or each.fits]
    tokens, behind = math.inf, False
    if objective.itl:
        most = max(DEBT_SHARE * objective.itl * min(c.shape.answer for c in before), LEAST_DEBT)
        itl = objective.itl * (1 - _margin(claim, others, pace, objective.itl))
        capacity, objective = capacity_of(estimate, pool, itl), replace(objective, itl=itl)
        debt = clamp(claim.debt + pace.behind(capacity, tick.seconds), 0, 2 * most)
        claim, behind = replace(claim, debt=debt), debt >= most
        if not (pool.prefill_ranks or capacity.full_step):
            tokens = (most / 2 - debt) * rate if debt < most / 2 else 0
    claim = claim.choosing(estimate, tick, objective, Standing.BEHIND)
    lull = sum(_lull(claim, each, pool) for each in others)
    kv_share = min(places(claim, estimate, tick), max(claim.choice.kv_share - lull, closed))
    if not (refused or behind):
        timely = min(claim.choice.tokens, TTFT_AIM * room) / 2 ** len(before)
        return claim.below(kv_share, min(tokens, timely))
    # Beside a prefill pool, the KV threshold also refuses prompts that have been prefilled.
    if pool.prefill_ranks and not behind and all(c.choice.short_of_prefill for c in refused):
        return claim.below(kv_share, 0)
    return claim.below(closed, 0)


def places(claim: Claim, estimate: Estimate, tick: Tick) -> float:
    """The KV threshold at which a request of another class need not wait for a place."""
    sequences, size = tick.sample.pool.sequences, estimate.decode.size.value
    if size and load_of(tick.sample, tick.traffic).requests > UNDERUSE * sequences:
        return PLACES * min(sequences * size * claim.choice.scale, 1)
    return PLACES


def _lasting(claim: Claim, other: Claim) -> float:
    """From 0 to 1, how much longer its answers are than the other's. Nothing preempts them."""
    own = claim.shape.answer
    return own / (own + other.shape.answer) if claim.known else 1


def _margin(claim: Claim, others: Sequence[Claim], pace: Pace, itl: float) -> float:
    """The share of the inter-token objective that is left for the others' random peaks."""
    variance = 0.0
    for other in others:
        peak = PEAK + (LASTING_PEAK - PEAK) * _lasting(claim, other)
        each, seconds = pace.room.value * other.cost, max(other.shape.answer * itl, SHORTEST_PEAK)
        variance += (peak * each) ** 2 * other.offered.value / seconds
    return clamp(math.sqrt(variance), 0 if claim.known else WARY, WIDEST)


def _lull(claim: Claim, other: Claim, pool: Pool) -> float:
    """The share of a rank's cache that the other will want back before these answers end."""
    absent = max(other.usually_active.value - other.active, 0)
    tokens = absent * (other.shape.prompt + other.shape.answer / 2) / pool.ranks
    return _lasting(claim, other) * tokens / pool.kv_tokens
