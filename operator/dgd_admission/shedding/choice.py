"""Chooses the two thresholds from an estimate of the pool.

Each threshold is the lowest of a few bounds. A bound is infinite until the pool has been seen near
the latency that the bound protects. No state of the pool switches a bound off.
"""

import math
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from dgd_admission.admission.objectives import Objective
from dgd_admission.shedding.decode import Decode, RankLoad, load_of
from dgd_admission.shedding.estimate import Estimate
from dgd_admission.shedding.floor import FULL_USE
from dgd_admission.shedding.sample import Pool
from dgd_admission.shedding.traffic import Tick, clamp

STALL_MARGIN = 0.48
"""How far the mean inter-token latency stays below the goal, per square root of its spread."""
TTFT_AIM = 0.4
"""The aim for the mean time to first token, as a share of the way from the floor to the goal."""
SIZED_TTFT_AIM = 0.9
"""Replaces `TTFT_AIM` where the router admits by size, so that the threshold is only a backstop."""
LONG_STALL = 2.0
"""If a full step takes this many times `itl`, a long backlog makes every answer late."""

ITL_TRUST = 6.0
"""A capacity is trusted only up to this many times the load at which it was learned."""
ITL_EVIDENCE = 20
"""The tokens from shared ranks that a capacity needs, so that one slow answer sets no threshold."""
TTFT_TRUST = 2.0
"""A backlog bound is trusted only up to this many times the wait at which it was learned."""
SURGE = 2.5
"""How far above the recent load a surge begins, in standard deviations of random arrivals."""
SURGE_REQUESTS = 12
"""The requests on a rank that a surge needs. Fewer are a short burst, which passes by itself."""
SURGE_GAP = 3.0
"""The longest gap between tokens that is attributed to a surge, as a multiple of the goal."""
OVERLOAD_GAPS = 4
"""After this many slow gaps in a row the load may not grow, since slow tokens are counted late."""

PEAK_ALLOWANCE = 2.5
"""The factor by which a short peak may exceed the capacity."""
PRESSURE_SECONDS = 6.0
"""How long pressure lasts, so that the pause between two bursts is not taken for low load."""

MAX_OPENING = 1.5
"""The factor by which a bound may rise in a tick in which requests were refused."""

PROBE_REQUESTS = 6
"""With more requests than this on a rank, or with refusals, only a probe can show the floor."""

PACE_GAIN = 0.25
"""The share of a rank's free places whose prompts may be in the backlog at once."""
PACE_ROOM = 1.8
"""The load, as a multiple of the capacity, at which no place is free if the spread is 0."""
PACE_SPREAD = 2.0
"""How strongly the spread of inter-token latency lowers `PACE_ROOM`."""
STALL_CAUTION, STALL_PROMPTS = 0.1, 0.3
"""The caution from which the backlog has a further bound, and that bound's scale in prompts."""
FULL = 0.95
"""The share of a rank's batch or cache that may be filled if no request is to wait for a place."""

EXCESS = 1.2
UNDERUSE = 0.75
"""The multiples of the allowed load that show the KV threshold to be too high, and too low."""
SCALE_STEP = 1.5
"""The factor by which `Choice.scale` moves in a tick that shows either error."""


@dataclass(frozen=True, slots=True)
class Choice:
    kv_share: float = math.inf
    tokens: float = math.inf
    allowed: float = math.inf
    """The share of a rank's KV cache that its requests may fill, by our estimate."""
    timely: float = math.inf
    """The backlog that `ttft` allows, in prompt tokens."""
    scale: float = 1.0
    """The ratio of the KV use that a rank turns out to report to our estimate of that use."""
    pressure: float = 0.0
    """The recent peak of the demand for decoding, as a multiple of the capacity."""
    short_of_prefill: bool = False
    """Whether the time to first token limits the backlog while decoding has room."""


class Position(Enum):
    """Where the classes that a choice is for stand in the serving order."""

    ALONE = auto()
    AHEAD = auto()
    """The classes fit the pool. Later classes make room for them, so a peak is no overload."""
    BEHIND = auto()
    """Other classes come first, so not even a short peak may take a rank above its capacity."""


class Capacity(NamedTuple):
    """The requests that one decoding rank can run within the objective."""

    requests: float
    itl: float
    """The mean inter-token latency at that load."""
    full_step: float | None = None
    """The time of a step that uses up the token budget. None unless such a step is on time."""


def capacity_of(estimate: Estimate, pool: Pool, objective: float) -> Capacity:
    floor, goal = estimate.decode.floor.span(objective)
    spread = estimate.traffic.spread
    # Stalls by prefills give a long tail. To cover the whole tail would cost more than it saves.
    aim = goal / (1 + (spread if pool.prefill_ranks else STALL_MARGIN * math.sqrt(spread)))
    aim = floor + estimate.caution.itl * (max(aim, (floor + goal) / 2) - floor)
    by_mean = Capacity(estimate.decode.capacity(floor, aim), aim)
    in_full_steps = _capacity_in_full_steps(estimate, pool, floor, goal)
    return max(by_mean, in_full_steps or by_mean, key=_order)


def _order(capacity: Capacity) -> tuple[float, float]:
    """Returns a sort key without `full_step`, which cannot be compared where it is None."""
    return capacity.requests, capacity.itl


def _capacity_in_full_steps(
    estimate: Estimate, pool: Pool, floor: float, goal: float
) -> Capacity | None:
    """Returns the capacity if every step used up the token budget, which is the worst case."""
    decode, rate = estimate.decode, estimate.rate.latest()
    if not rate or (full := max(pool.batch_tokens / rate, floor)) >= goal:
        return None
    # The part of the mean latency that full steps explain does not grow with the requests.
    slope = decode.slope(floor + decode.prefilling.value * (full - floor))
    room = estimate.caution.itl * (goal - full)
    return Capacity(1 + room / slope if slope else math.inf, goal, full)


def choose(
    last: Choice,
    estimate: Estimate,
    tick: Tick,
    objective: Objective,
    position: Position = Position.ALONE,
) -> Choice:
    decode, sample = estimate.decode, tick.sample
    load, size = load_of(sample, estimate.traffic), decode.size.value
    pressure, requests = _timely_requests(last, estimate, tick, objective.itl, position)
    requests *= 1 if position is Position.BEHIND else _peak_allowance(pressure)
    allowed = (
        min(requests, _unqueued_requests(estimate, tick, objective)) * size if size else math.inf
    )
    if decode.slow_gaps >= OVERLOAD_GAPS and (pressure >= 1 or not size):
        allowed = min(allowed, last.allowed, load.share)
    timely = _timely_backlog(estimate, tick, objective, pressure, position)
    if sample.refused and sample.enforced:
        # Whatever the estimate is, no bound disappears at once while requests are being refused.
        allowed = min(allowed, MAX_OPENING * (max(last.allowed, load.share) + size))
        timely = min(timely, MAX_OPENING * (last.timely + estimate.traffic.prompt.value))
    paced = math.inf
    stalls = objective.itl and not capacity_of(estimate, sample.pool, objective.itl).full_step
    if pressure >= 1 and requests < math.inf and stalls:
        paced = _paced_backlog(estimate, tick, requests - load.requests, requests)
    if stalls and not sample.pool.prefill_ranks and (pressure >= 1 or estimate.caution.start > 0):
        paced = min(paced, _cautious_backlog(estimate) * _peak_allowance(pressure))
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
    hidden = decode.requests > PROBE_REQUESTS or tick.sample.refused > 0
    # Answers of one token have no inter-token latency, so they would never end a probe.
    return decode.floor.probes(objective, tick.now) and hidden and traffic.output.value > 2


def _timely_requests(
    last: Choice, estimate: Estimate, tick: Tick, objective: float | None, position: Position
) -> tuple[float, float]:
    """Returns the pressure, and the requests that `itl` allows on a rank."""
    traffic, pool = estimate.traffic, tick.sample.pool
    pressure = last.pressure * math.exp(-tick.seconds / PRESSURE_SECONDS)
    if not (objective and estimate.decode.size.value):
        return pressure, math.inf
    capacity = capacity_of(estimate, pool, objective)
    trusted = _is_trusted(estimate.decode, capacity)
    surge = _capacity_in_a_surge(estimate, tick, objective, capacity)
    if surge and position is not Position.AHEAD:
        capacity, trusted = min(capacity, surge, key=_order), True
    demand = traffic.surely_offered * traffic.answer_tokens * capacity.itl / pool.ranks
    pressure = max(pressure, min(demand / capacity.requests, PEAK_ALLOWANCE))
    if trusted or (last.allowed < math.inf and pressure >= 1):
        return pressure, capacity.requests
    return pressure, math.inf


def _capacity_in_a_surge(
    estimate: Estimate, tick: Tick, objective: float, known: Capacity
) -> Capacity | None:
    """Returns the capacity by the latest gap, if the load has outrun the lagging histograms."""
    usual, gap = estimate.decode.requests, tick.sample.last_gap
    requests = load_of(tick.sample, estimate.traffic).requests
    floor, goal = estimate.decode.floor.span(objective)
    floor, aim = known.full_step or floor, known.itl
    # A much longer gap comes from one long prefill, and shows nothing about the load.
    surging = requests > max(usual + 1 + SURGE * math.sqrt(usual), SURGE_REQUESTS)
    if surging and (floor + goal) / 2 < gap < SURGE_GAP * goal:
        return Capacity(1 + (requests - 1) * (aim - floor) / (gap - floor), aim)
    return None


def _unqueued_requests(estimate: Estimate, tick: Tick, objective: Objective) -> float:
    """Returns the requests that fit a rank's batch and cache, if no other bound sees that queue."""
    pool, decode = tick.sample.pool, estimate.decode
    untracked = pool.prefill_ranks or not tick.sample.router_load
    late = untracked and _ttft_room(estimate, objective.ttft) < TTFT_TRUST
    if late or decode.floor.misses(objective.itl):
        return FULL * min(pool.sequences, 1 / decode.size.value)
    return math.inf


def _is_trusted(decode: Decode, capacity: Capacity) -> bool:
    """Whether a capacity has evidence near it, or a slow gap confirms it right now."""
    near = capacity.requests - 1 < ITL_TRUST * decode.others.value
    return (near and decode.evidence >= ITL_EVIDENCE) or decode.slow_gaps > 0


def _peak_allowance(pressure: float) -> float:
    """Returns the factor by which the load may exceed the capacity at this pressure."""
    # An objective is a mean over a whole answer, so the quiet time around a peak makes up for it.
    return 1 / clamp(pressure**2, 1 / PEAK_ALLOWANCE, 1)


def _paced_backlog(estimate: Estimate, tick: Tick, free: float, allowed: float) -> float:
    """Returns the backlog that fills the `free` places of a decoding rank.

    Beside a prefill pool, this bound refuses a request before its prefill if decode would refuse it
    afterwards. Otherwise it fills the places gradually, since prefills in a row stall answers.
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
    """Returns a backlog bound from caution, since later prompts can stall a short answer."""
    caution, prompt = -math.log(estimate.caution.itl) - STALL_CAUTION, estimate.traffic.prompt.value
    return STALL_PROMPTS * prompt * max(1 / caution - 1, 0) if caution > 0 < prompt else math.inf


def _timely_backlog(
    estimate: Estimate, tick: Tick, objective: Objective, pressure: float, position: Position
) -> float:
    """Returns the backlog at which the mean time to first token is at its aim."""
    prefill, pool, ttft = estimate.prefill, tick.sample.pool, objective.ttft
    if not ttft and estimate.decode.floor.misses(objective.itl):
        ttft = FULL_USE * prefill.floor.seconds  # No answer is on time, so keep the queue short.
    # All classes share the prompt sizes, so the sizes do not refuse a later class any sooner.
    sized = tick.sample.sizes and position is not Position.BEHIND
    sized = sized and (ttft or 0) >= tick.sample.sized_ttft
    backs_up = sized and not _stalls_for_long(estimate, pool, objective.itl)
    aim = SIZED_TTFT_AIM if backs_up else TTFT_AIM
    room = _ttft_room(estimate, ttft, aim)
    if room >= TTFT_TRUST or not prefill.backlog.value:
        return math.inf
    busy = (
        estimate.traffic.offered.value * prefill.rank_seconds / (pool.prefill_ranks or pool.ranks)
    )
    # At low load, a request is refused only if it would wait for the whole of `ttft`.
    fixed = {Position.AHEAD: PEAK_ALLOWANCE, Position.BEHIND: 1}
    allowance = fixed.get(position, _peak_allowance(max(busy, pressure)))
    return prefill.backlog.value * room * min(allowance, 1 / aim)


def _stalls_for_long(estimate: Estimate, pool: Pool, objective: float | None) -> bool:
    """Whether a full step stalls answers so long that their lateness is counted seconds later."""
    rate = estimate.rate.latest()
    if pool.prefill_ranks or not (objective and rate):
        return False
    return pool.batch_tokens / rate > LONG_STALL * objective


def _ttft_room(estimate: Estimate, objective: float | None, aim: float = TTFT_AIM) -> float:
    """Returns the factor by which the recent wait behind other requests may grow."""
    prefill = estimate.prefill
    if not objective or prefill.waiting.value <= 1:
        return math.inf  # Requests that waited alone were not slowed by load, however slow.
    floor, goal = prefill.floor.span(objective)
    aim *= estimate.caution.ttft
    return aim * (goal - floor) / (prefill.wait - floor) if prefill.wait > floor else math.inf


def _kv_threshold(allowed: float, load: RankLoad, size: float, scale: float) -> float:
    # The frontend compares the load before it adds the request.
    threshold = max(allowed - size / 2, allowed / 2)
    if load.share <= allowed or not allowed:
        return threshold * scale
    # Answers fill the cache later, and some engines never report them. The router tracks prompts.
    return threshold * load.prompts / load.share


def _scale(last: Choice, tick: Tick, load: RankLoad, size: float) -> float:
    """Infers `Choice.scale` from the refusals, since frontends do not show engines' KV reports."""
    sample = tick.sample
    if not sample.enforced:
        return last.scale
    if load.share > EXCESS * last.allowed and sample.offered > sample.refused:
        return max(last.scale / SCALE_STEP, 1)
    share = max(load.share, load_of(tick.before, tick.traffic).share) + size
    backlogs = [each.router_load.backlog for each in (sample, tick.before) if each.router_load]
    by_tokens = backlogs and 2 * (max(backlogs) + tick.traffic.prompt.value) > last.tokens
    # A rank stays busy until its load changes, so an earlier threshold may still be refusing.
    unchanged = not sample.finished and sample.offered <= sample.refused
    by_others = by_tokens or unchanged or sample.at_gate or tick.before.at_gate
    by_kv_share = (
        sample.refused > sample.refused_by_size and not by_others and 0 < last.kv_share < 1
    )
    return (
        last.scale * SCALE_STEP if by_kv_share and share < UNDERUSE * last.allowed else last.scale
    )
