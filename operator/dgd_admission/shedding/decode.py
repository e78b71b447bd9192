"""The block threshold, which governs inter-token latency.

The cost model says how many requests of the present shape a rank can run within the objective. The
threshold is the KV cache that they fill. Two slow corrections follow what the model cannot know:
`margin`, how far single requests stray from the mean, and `trim`, how the engine counts its blocks.
"""

import math
from dataclasses import dataclass, field, replace
from statistics import fmean

from dgd_admission.shedding.cost import Cost, Vector
from dgd_admission.shedding.sample import FLUSH_TOKENS, chance_above
from dgd_admission.shedding.traffic import REQUESTS, Mean, Tick, clamp

LATE_SHARE = 0.02
"""The share of admitted requests that may miss each half of the objective."""
MARGINS = (0.6, 1.1)
TRIMS = (1 / 32, 4.0)

_FIRST_SHARES = (0.4, 0.2, 0.2, 0.1, 0.1)
"""What each of `_terms` is taken to explain of the first observation."""
TERMS = len(_FIRST_SHARES)
_HISTORY_TICKS = 120
_MODEL_ERROR = 0.05
_UNSTEADY_ERROR = 0.15
_CAUTION = 0.5
"""Standard errors of the model that are kept in hand."""
_LEAST_SPREAD = 0.02
_MARGIN_GAIN = 0.02
_TRIM_GAIN = 0.15
_TOLERANCE = 1.3
"""How far the load may be from what was asked for before the threshold is taken to be off."""
_STORM = 1.3
"""Demand over capacity from which a peak is no longer expected to pass."""
_PEAK = 1.6
"""How far above capacity a passing peak may go."""
_FULL = 0.95
"""The share of a batch's places that may be taken, where no request should wait for one."""


@dataclass(frozen=True, slots=True)
class Occupancy:
    """What the mean rank held at a moment."""

    at: float
    requests: float
    kv_share: float
    allowed: float
    """The requests that the threshold was meant to let in."""
    gap: float

    @property
    def excessive(self) -> bool:
        return self.requests > _TOLERANCE * self.allowed + 1


@dataclass(frozen=True, slots=True)
class Decode:
    cost: Cost | None = None
    margin: float = 0.95
    trim: float = 1.0
    size: Mean = field(default_factory=Mean)
    """The share of a rank's KV cache that one request fills, halfway through its answer."""
    variation: Mean = field(default_factory=Mean)
    """Of the latency from token to token. Prefills between the steps make it large."""
    history: tuple[Occupancy, ...] = ()
    allowed: float = 0.0
    threshold: float = 1.0


def step(state: Decode, tick: Tick, objective: float | None, no_queue: bool) -> Decode:
    """`no_queue`: time to first token matters, so no request should wait for a place in a batch."""
    sample = tick.sample
    state = _observe(state, tick)
    if sample.itl.seconds and (window := _window(state, tick)):
        state = _learn(state, tick, window)
        if objective and sample.enforced and not any(held.excessive for held in window):
            state = _adjust_margin(state, tick, objective)
    if not state.size.value:
        return state
    if sample.enforced:
        state = _adjust_trim(state, tick)
    allowed = math.inf
    if objective and state.cost:
        allowed = _allowed(state, state.cost, tick, objective)
    elif objective and sum(held.gap for held in state.history[-2:]) > 2 * objective:
        # A storm before the first count of tokens: let it grow no further.
        allowed = max(min(held.requests for held in state.history[-2:]), 1)
    if no_queue and (sample.pool.prefill_ranks or not sample.bookings):
        # The token threshold does not see this queue.
        allowed = min(allowed, _FULL * sample.pool.sequences)
    # The frontend compares the load before it adds the request.
    threshold = max(allowed - 1, 0.5) * _present_size(state, tick, allowed) * state.trim
    return replace(state, allowed=allowed, threshold=min(threshold, 1.0))


def _present_size(state: Decode, tick: Tick, allowed: float) -> float:
    """Long answers fill the cache only later. So with too many requests, count only prompts."""
    size, tokens = state.size.value, tick.traffic.answer_tokens
    outputs = min(tokens / 2 / tick.sample.pool.kv_tokens, 0.99 * size)
    excess = max(state.history[-1].requests / allowed - 1, 0)
    ticks = tokens * tick.traffic.itl.value / tick.seconds
    return size - outputs * (1 - math.exp(-excess * ticks / 2))


def _observe(state: Decode, tick: Tick) -> Decode:
    sample, traffic, pool = tick.sample, tick.traffic, tick.sample.pool
    prefilling = sample.waiting if pool.prefill_ranks else 0.0
    if sample.bookings and (fresh := traffic.prompt.value * (1 - sample.cached_share)):
        # The others have been prefilled, and wait at a decode worker.
        prefilling = min(prefilling, sample.bookings.backlog * pool.prefill_ranks / fresh)
    requests = max(sample.active - prefilling, 0) / pool.ranks
    each = requests / pool.kv_tokens
    prompts = sample.bookings.kv_share if sample.bookings else each * traffic.prompt.value
    kv_share = prompts + each * (traffic.progress + min(traffic.answer_tokens, FLUSH_TOKENS) / 2)
    held = Occupancy(
        tick.now, requests, kv_share, state.allowed, sample.last_gap if requests else 0
    )
    itl = sample.itl
    return replace(
        state,
        history=(*state.history[-_HISTORY_TICKS:], held),
        size=state.size.add(
            prompts + each * traffic.answer_tokens / 2,
            requests,
            max(requests, REQUESTS / pool.ranks),
        ),
        variation=state.variation.add(
            itl.variation * itl.count, itl.count, 2 * REQUESTS * traffic.answer_tokens
        ),
    )


def _window(state: Decode, tick: Tick) -> list[Occupancy]:
    """What ran while the tokens that have just been counted were made."""
    span = min(tick.traffic.answer_tokens, FLUSH_TOKENS) * tick.sample.itl.mean + tick.seconds
    return [held for held in state.history if held.at >= tick.now - span and held.requests]


def _terms(tick: Tick, requests: float, kv_share: float) -> Vector:
    """A step's own cost, its batch, its KV use, and the prefills and their tokens between steps."""
    turnover = 0.0 if tick.sample.pool.prefill_ranks else 1 / tick.traffic.answer_tokens
    return (1.0, requests, kv_share, requests * turnover, kv_share * turnover)


def _learn(state: Decode, tick: Tick, window: list[Occupancy]) -> Decode:
    itl, batches = tick.sample.itl, [held.requests for held in window]
    # A larger batch made more of the tokens. A rank that made any ran one request at least.
    requests = sum(batch**2 for batch in batches) / sum(batches)
    kv_share = sum(held.requests * held.kv_share for held in window) / sum(batches)
    running = requests
    if tick.traffic.answer_tokens * itl.mean < tick.seconds:
        # Requests come and go between two looks, so Little's law tells more than those do.
        others = itl.seconds / tick.seconds / tick.sample.pool.ranks
        running = (requests + 2 * (others + 1)) / 3
    running = clamp(running, 1, tick.sample.pool.sequences)
    terms = _terms(tick, running, kv_share * running / requests)
    if not kv_share:
        return state
    if state.cost is None or not state.cost.covers(terms):
        return replace(state, cost=Cost.guess(terms, itl.mean, _FIRST_SHARES))
    noise = math.hypot(
        _MODEL_ERROR,
        state.variation.value / math.sqrt(itl.count),
        _UNSTEADY_ERROR * (max(batches) - min(batches)) / requests,
    )
    return replace(state, cost=state.cost.learn(terms, itl.mean, noise))


def _spread(state: Decode, tick: Tick) -> float:
    """The standard deviation of one request's mean latency, as a share of it."""
    # Where answers differ in length, the short ones stray most.
    tokens = tick.traffic.answer_tokens / (1 + tick.traffic.output_variance.value)
    return state.variation.value / math.sqrt(max(tokens - 1, 1))


def _binds(state: Decode, tick: Tick) -> bool:
    """Whether refusals are this threshold's doing, as far as the bookings tell."""
    sample, held = tick.sample, state.history[-1]
    near = held.kv_share + 2 * state.size.value >= 0.7 * state.threshold
    return sample.refused > 0 and (near or not sample.bookings)


def _adjust_margin(state: Decode, tick: Tick, objective: float) -> Decode:
    sample, tokens = tick.sample, tick.traffic.answer_tokens
    requests = max(sample.itl.count / tokens, sample.finished, 1)
    # Requests that ran side by side saw the same steps, so the tick's mean speaks for them all.
    apart = min(requests, sample.pool.ranks * max(1, tick.seconds / (tokens * sample.itl.mean)))
    unlike = min(tick.traffic.output_variance.value, 1) * (1 - 1 / requests)
    unseen = _LEAST_SPREAD + _spread(state, tick) * math.sqrt(max(1 - 1 / max(apart, 1), unlike))
    late = chance_above(objective, sample.itl.mean, unseen)
    if late < LATE_SHARE and not _binds(state, tick):
        return state
    answers = min(max(sample.itl.count / tokens, sample.finished), REQUESTS)
    # Lateness alone is too rare a signal to find its way up from far below.
    slack = math.log(objective / sample.itl.mean) - 4 * unseen if _binds(state, tick) else 0
    change = math.exp(_MARGIN_GAIN * answers * (LATE_SHARE - late + clamp(slack, 0, 0.1) / 2))
    return replace(state, margin=clamp(state.margin * change, *MARGINS))


def _adjust_trim(state: Decode, tick: Tick) -> Decode:
    sample, held = tick.sample, state.history[-1]
    # Too much load that is only draining says nothing about the threshold.
    too_high = held.excessive and sample.offered > sample.refused
    most = max(recent.requests for recent in state.history[-2:])
    too_low = (most + 1) * _TOLERANCE < held.allowed and state.threshold < 1 and _binds(state, tick)
    if not 0 < held.allowed < math.inf or not (too_high or too_low):
        return state
    error = clamp(math.log(held.allowed / max(held.requests, 1)), -1, 1)
    return replace(state, trim=clamp(state.trim * math.exp(_TRIM_GAIN * error), *TRIMS))


def sustained(state: Decode, cost: Cost, tick: Tick, objective: float) -> tuple[float, float]:
    """How many requests a rank can run for long, and the step time that it aims at then."""
    size, idle = state.size.value, cost.weights[0]
    each = cost.seconds(_terms(tick, 1, size)) - idle
    aim = objective * state.margin / (1 + _spread(state, tick))
    requests = max((aim - idle) / each, 1)
    aim /= 1 + _CAUTION * cost.error(_terms(tick, requests, requests * size))
    return max((aim - idle) / each, 1), aim


def rank_seconds(state: Decode, tick: Tick, objective: float | None) -> float | None:
    """How much of a full rank's time one answer takes."""
    if not (state.cost and (size := state.size.value)):
        return None
    batch = min(tick.sample.pool.sequences, max(1 / size, 1))
    if objective:
        batch = min(batch, sustained(state, state.cost, tick, objective)[0])
    return (
        tick.traffic.answer_tokens * state.cost.seconds(_terms(tick, batch, batch * size)) / batch
    )


def _allowed(state: Decode, cost: Cost, tick: Tick, objective: float) -> float:
    """How many requests a rank may run. Never fewer than one: the door does not close."""
    requests, aim = sustained(state, cost, tick, objective)
    life = tick.traffic.answer_tokens * aim
    if tick.traffic.offered.value * life / tick.sample.pool.ranks > _STORM * requests:
        return requests
    # The objective is a mean over a whole answer, so the quiet before a peak pays for it.
    usual = fmean(held.requests for held in state.history if held.at >= tick.now - 2 * life)
    return clamp(requests + 2 * (requests - usual), requests, _PEAK * requests)
