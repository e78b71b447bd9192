"""Chooses the two thresholds from an estimate of the pool.

Each threshold is the lowest of a few bounds. A bound is infinite until the pool has been seen near
the latency that the bound holds. No state of the pool switches a bound off.
"""

import math
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from dgd_admission.admission.objectives import Objective
from dgd_admission.shedding.decode import Decode, Load, load_of
from dgd_admission.shedding.estimate import Estimate
from dgd_admission.shedding.floor import FULL_USE
from dgd_admission.shedding.sample import Pool
from dgd_admission.shedding.traffic import Tick, clamp

STALL_MARGIN = 0.48
"""How far the mean inter-token latency stays below the goal, for the root of its spread."""
TTFT_AIM = 0.4
"""Where the mean time to first token belongs, from the floor to the goal."""
SIZED_TTFT_AIM = 0.9
"""The same where the router admits by size, and the threshold only backs that up."""
LONG_STALL = 2.0
"""In goals, the full step from which the sizes' long backlog would make every answer late."""

ITL_TRUST = 6.0
"""A capacity counts only within this many times the load that it was learned at."""
ITL_EVIDENCE = 20
"""It also needs that many shared tokens behind it, so that one slow answer teaches nothing."""
TTFT_TRUST = 2.0
"""A backlog counts only within this many times the wait that it was learned at."""
SURGE = 2.5
"""In standard deviations of random arrivals, how far above the recent load a surge begins."""
SURGE_REQUESTS = 12
"""Fewer requests on a rank are a clump, which passes."""
SURGE_GAP = 3.0
"""In goals, the longest gap that is put down to a surge."""
STORM_GAPS = 4
"""After so many slow gaps on end the load may grow no further: a storm's tokens count late."""

LENIENCE = 2.5
"""How far above capacity a passing peak may go."""
PRESSURE_SECONDS = 6.0
"""How long pressure lasts, so that the pause between two clumps is not taken for a calm."""

OPENING = 1.5
"""How much a bound may rise in a tick in which requests were refused."""

OPAQUE = 6
"""With more requests on a rank, or with refusals, only a probe can show the floor."""

PACE_GAIN = 0.25
"""The share of a rank's free places that may be prefilled in one go."""
PACE_ROOM = 1.8
"""In capacities, the load at which no place counts as free, if prefills stall no answer."""
PACE_SPREAD = 2.0
"""How many spreads that load is lower where they do."""
STALL_CAUTION, STALL_PROMPTS = 0.1, 0.3
"""The caution from which the backlog is bounded further, and that bound's scale."""
FULL = 0.95
"""The share of a rank's batch or cache that may be taken, where no request should wait for it."""

EXCESS = 1.2
UNDERUSE = 0.75
"""In allowed loads, where the KV threshold is taken to let in too much and too little."""
SCALE_STEP = 1.5
"""How far the scale moves in a tick that shows either."""


@dataclass(frozen=True, slots=True)
class Choice:
    kv_share: float = math.inf
    tokens: float = math.inf
    allowed: float = math.inf
    """The share of a rank's KV cache that its requests may fill, by our estimate."""
    timely: float = math.inf
    """The backlog that time to first token allows."""
    scale: float = 1.0
    """How many times our estimate of its KV use a rank turns out to report."""
    pressure: float = 0.0
    """The recent peak of the demand for decoding, in capacities."""
    short_of_prefill: bool = False
    """Whether the time to first token limits the backlog while decoding has room."""


class Standing(Enum):
    """How the requests that a choice is for relate to those of other classes."""

    ALONE = auto()
    AHEAD = auto()
    """They fit the pool, and others fill the rest. Those make room, so a peak is no overload."""
    BEHIND = auto()
    """Not even a passing peak may take a rank above its capacity."""


class Capacity(NamedTuple):
    """Of one decoding rank."""

    requests: float
    itl: float
    """Their mean inter-token latency."""
    full_step: float | None = None
    """The time of a step that uses up the token budget, where even such steps are on time."""


def capacity_of(estimate: Estimate, pool: Pool, objective: float) -> Capacity:
    floor, goal = estimate.decode.floor.span(objective)
    spread = estimate.traffic.spread
    # Stalls by prefills give a long tail. To cover all of it would cost more than it saves.
    aim = goal / (1 + (spread if pool.prefill_ranks else STALL_MARGIN * math.sqrt(spread)))
    aim = floor + estimate.caution.itl * (max(aim, (floor + goal) / 2) - floor)
    by_mean = Capacity(estimate.decode.capacity(floor, aim), aim)
    in_full_steps = _capacity_in_full_steps(estimate, pool, floor, goal)
    return max(by_mean, in_full_steps or by_mean, key=_order)


def _order(capacity: Capacity) -> tuple[float, float]:
    """Leaves out `full_step`, which cannot be compared where it is None."""
    return capacity.requests, capacity.itl


def _capacity_in_full_steps(
    estimate: Estimate, pool: Pool, floor: float, goal: float
) -> Capacity | None:
    """No answer is slower than a step that uses up the token budget, however long the backlog."""
    decode, rate = estimate.decode, estimate.rate.latest()
    if not rate or (full := max(pool.batch_tokens / rate, floor)) >= goal:
        return None
    # What the full steps explain of the mean does not grow with the requests.
    slope = decode.slope(floor + decode.prefilling.value * (full - floor))
    room = estimate.caution.itl * (goal - full)
    return Capacity(1 + room / slope if slope else math.inf, goal, full)


def choose(
    last: Choice,
    estimate: Estimate,
    tick: Tick,
    objective: Objective,
    standing: Standing = Standing.ALONE,
) -> Choice:
    decode, sample = estimate.decode, tick.sample
    load, size = load_of(sample, estimate.traffic), decode.size.value
    pressure, requests = _timely_requests(last, estimate, tick, objective.itl, standing)
    requests *= 1 if standing is Standing.BEHIND else _lenience(pressure)
    allowed = (
        min(requests, _unqueued_requests(estimate, tick, objective)) * size if size else math.inf
    )
    if decode.slow_gaps >= STORM_GAPS and (pressure >= 1 or not size):
        allowed = min(allowed, last.allowed, load.share)
    timely = _timely_backlog(estimate, tick, objective, pressure, standing)
    if sample.refused and sample.enforced:
        # Whatever the estimate says, no bound goes at once while requests press on it.
        allowed = min(allowed, OPENING * (max(last.allowed, load.share) + size))
        timely = min(timely, OPENING * (last.timely + estimate.traffic.prompt.value))
    paced = math.inf
    stalls = objective.itl and not capacity_of(estimate, sample.pool, objective.itl).full_step
    if pressure >= 1 and requests < math.inf and stalls:
        paced = _paced_backlog(estimate, tick, requests - load.requests, requests)
    if stalls and not sample.pool.prefill_ranks and (pressure >= 1 or estimate.caution.start > 0):
        paced = min(paced, _cautious_backlog(estimate) * _lenience(pressure))
    scale = _scale(last, tick, load, size)
    kv_share = _kv_threshold(allowed, load, size, scale)
    return Choice(
        0 if _is_probing(estimate, tick, objective.itl) else kv_share,
        0 if estimate.prefill.floor.probes(objective.ttft, tick.now) else min(timely, paced),
        allowed,
        timely,
        scale,
        pressure,
        short_of_prefill=timely < math.inf and decode.requests * size < UNDERUSE * allowed,
    )


def _is_probing(estimate: Estimate, tick: Tick, objective: float | None) -> bool:
    decode, traffic = estimate.decode, estimate.traffic
    hidden = decode.requests > OPAQUE or tick.sample.refused > 0
    # Answers of one token have no inter-token latency, so a probe with those would never end.
    return decode.floor.probes(objective, tick.now) and hidden and traffic.output.value > 2


def _timely_requests(
    last: Choice, estimate: Estimate, tick: Tick, objective: float | None, standing: Standing
) -> tuple[float, float]:
    """The pressure, and the requests that a rank may run for the sake of inter-token latency."""
    traffic, pool = estimate.traffic, tick.sample.pool
    pressure = last.pressure * math.exp(-tick.seconds / PRESSURE_SECONDS)
    if not (objective and estimate.decode.size.value):
        return pressure, math.inf
    capacity = capacity_of(estimate, pool, objective)
    trusted = _is_trusted(estimate.decode, capacity)
    surge = _capacity_in_a_surge(estimate, tick, objective, capacity)
    if surge and standing is not Standing.AHEAD:
        capacity, trusted = min(capacity, surge, key=_order), True
    demand = traffic.surely_offered * traffic.answer_tokens * capacity.itl / pool.ranks
    pressure = max(pressure, min(demand / capacity.requests, LENIENCE))
    if trusted or (last.allowed < math.inf and pressure >= 1):
        return pressure, capacity.requests
    return pressure, math.inf


def _capacity_in_a_surge(
    estimate: Estimate, tick: Tick, objective: float, known: Capacity
) -> Capacity | None:
    """By the latest gap, where the load has left the estimate behind. Histograms lag by seconds."""
    usual, gap = estimate.decode.requests, tick.sample.last_gap
    requests = load_of(tick.sample, estimate.traffic).requests
    floor, goal = estimate.decode.floor.span(objective)
    floor, aim = known.full_step or floor, known.itl
    # A much longer gap is one long prefill, and says nothing of the load.
    surging = requests > max(usual + 1 + SURGE * math.sqrt(usual), SURGE_REQUESTS)
    if surging and (floor + goal) / 2 < gap < SURGE_GAP * goal:
        return Capacity(1 + (requests - 1) * (aim - floor) / (gap - floor), aim)
    return None


def _unqueued_requests(estimate: Estimate, tick: Tick, objective: Objective) -> float:
    """The requests that fit a rank's batch and cache, where no other bound sees a queue there."""
    pool, decode = tick.sample.pool, estimate.decode
    unbooked = pool.prefill_ranks or not tick.sample.bookings
    late = unbooked and _ttft_room(estimate, objective.ttft) < TTFT_TRUST
    if late or decode.floor.misses(objective.itl):
        return FULL * min(pool.sequences, 1 / decode.size.value)
    return math.inf


def _is_trusted(decode: Decode, capacity: Capacity) -> bool:
    """A slow gap right now confirms a capacity, however far from here that was learned."""
    near = capacity.requests - 1 < ITL_TRUST * decode.others.value
    return (near and decode.evidence >= ITL_EVIDENCE) or decode.slow_gaps > 0


def _lenience(pressure: float) -> float:
    """An objective is a mean over a whole answer, so the quiet around a peak pays for the peak."""
    return 1 / clamp(pressure**2, 1 / LENIENCE, 1)


def _paced_backlog(estimate: Estimate, tick: Tick, free: float, allowed: float) -> float:
    """The backlog that fills the `free` places of a decoding rank.

    Beside a prefill pool, this refuses before its prefill what decode would refuse afterwards.
    Otherwise it fills the places by degrees, since prefills in a row stall the running answers.
    """
    pool, traffic = tick.sample.pool, estimate.traffic
    if pool.prefill_ranks:
        prompts = (free + 1) * pool.ranks / pool.prefill_ranks
    else:
        prompts = PACE_GAIN * (
            free + allowed * (PACE_ROOM / (1 + PACE_SPREAD * traffic.spread) - 1)
        )
    return max(prompts, 0) * traffic.prompt.value


def _cautious_backlog(estimate: Estimate) -> float:
    """Fewer requests do not save a short answer from the prompts that were admitted behind it."""
    caution, prompt = -math.log(estimate.caution.itl) - STALL_CAUTION, estimate.traffic.prompt.value
    return STALL_PROMPTS * prompt * max(1 / caution - 1, 0) if caution > 0 < prompt else math.inf


def _timely_backlog(
    estimate: Estimate, tick: Tick, objective: Objective, pressure: float, standing: Standing
) -> float:
    """The backlog at which the mean time to first token is where it belongs."""
    prefill, pool, ttft = estimate.prefill, tick.sample.pool, objective.ttft
    if not ttft and estimate.decode.floor.misses(objective.itl):
        ttft = FULL_USE * prefill.floor.seconds  # No answer is on time, so keep the queue short.
    # The sizes are the same for all classes, so they refuse one that is behind no sooner.
    sized = tick.sample.sizes and standing is not Standing.BEHIND
    sized = sized and (ttft or 0) >= tick.sample.sized_ttft
    backs_up = sized and not _stalls_for_long(estimate, pool, objective.itl)
    aim = SIZED_TTFT_AIM if backs_up else TTFT_AIM
    room = _ttft_room(estimate, ttft, aim)
    if room >= TTFT_TRUST or not prefill.backlog.value:
        return math.inf
    busy = (
        estimate.traffic.offered.value * prefill.rank_seconds / (pool.prefill_ranks or pool.ranks)
    )
    # In a calm, only a request that would wait for the whole objective is refused.
    fixed = {Standing.AHEAD: LENIENCE, Standing.BEHIND: 1}
    lenience = fixed.get(standing, _lenience(max(busy, pressure)))
    return prefill.backlog.value * room * min(lenience, 1 / aim)


def _stalls_for_long(estimate: Estimate, pool: Pool, objective: float | None) -> bool:
    """Stalled answers make few tokens, so their lateness is counted only many seconds later."""
    rate = estimate.rate.latest()
    if pool.prefill_ranks or not (objective and rate):
        return False
    return pool.batch_tokens / rate > LONG_STALL * objective


def _ttft_room(estimate: Estimate, objective: float | None, aim: float = TTFT_AIM) -> float:
    """How many times longer than lately a request may wait behind others."""
    prefill = estimate.prefill
    if not objective or prefill.waiting.value <= 1:
        return math.inf  # Requests that waited alone were not slowed by load, however slow.
    floor, goal = prefill.floor.span(objective)
    aim *= estimate.caution.ttft
    return aim * (goal - floor) / (prefill.wait - floor) if prefill.wait > floor else math.inf


def _kv_threshold(allowed: float, load: Load, size: float, scale: float) -> float:
    # The frontend compares the load before it adds the request.
    threshold = max(allowed - size / 2, allowed / 2)
    if load.share <= allowed or not allowed:
        return threshold * scale
    # Answers fill the cache only later, and some engines never report them. Prompts are booked.
    return threshold * load.prompts / load.share


def _scale(last: Choice, tick: Tick, load: Load, size: float) -> float:
    """Follows what the frontends do, since they do not show the KV use that engines report."""
    sample = tick.sample
    if not sample.enforced:
        return last.scale
    if load.share > EXCESS * last.allowed and sample.offered > sample.refused:
        return max(last.scale / SCALE_STEP, 1)
    share = max(load.share, load_of(tick.before, tick.traffic).share) + size
    backlogs = [each.bookings.backlog for each in (sample, tick.before) if each.bookings]
    by_tokens = backlogs and 2 * (max(backlogs) + tick.traffic.prompt.value) > last.tokens
    by_others = by_tokens or sample.at_gate or tick.before.at_gate
    by_kv_share = (
        sample.refused > sample.refused_by_size and not by_others and 0 < last.kv_share < 1
    )
    return (
        last.scale * SCALE_STEP if by_kv_share and share < UNDERUSE * last.allowed else last.scale
    )
