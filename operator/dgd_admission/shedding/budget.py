"""Advises a token budget with which a prefill no longer makes running answers late."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from dgd_admission.shedding.decode import Decode
from dgd_admission.shedding.traffic import Tick

MEMORY_SECONDS = 900.0
LATE_TICKS = 3
"""The stalled ticks that advice needs. Fewer may come from a single burst."""
STEP_SHARE = 0.85
"""The share of the time between the floor and the objective that a step's prefill may take."""
HIGHEST_COST = 0.33
"""The share of the prefill rate beyond which a lower budget refuses more requests than it saves."""


@dataclass(frozen=True, slots=True)
class Stalls:
    late_ticks: float = 0.0
    """A fading count of the ticks whose answers were late only because of prefills."""


class AdvisedBudget(NamedTuple):
    tokens: int
    cost: float
    """The share of its prefill rate that a rank would lose."""


def step(state: Stalls, decode: Decode, tick: Tick, objective: float | None) -> Stalls:
    itl = tick.sample.itl
    late = bool(
        objective and itl.count and itl.mean * (1 - decode.prefilling.value) < objective < itl.mean
    )
    return Stalls(state.late_ticks * math.exp(-tick.seconds / MEMORY_SECONDS) + late)


def advise(
    stalls: Stalls, batch_tokens: float, rate: float, floor: float, objective: float, lowest: int
) -> AdvisedBudget | None:
    """Returns a budget of at least `lowest`, taking a step to last `floor` plus its prefill."""
    prefill_seconds = batch_tokens / rate - floor
    if stalls.late_ticks < LATE_TICKS or not 0 < objective - floor < prefill_seconds < math.inf:
        return None
    per_token = prefill_seconds / batch_tokens
    fitting = STEP_SHARE * (objective - floor) / per_token
    tokens = max(int(2 ** math.floor(math.log2(fitting))), lowest)
    cost = 1 - tokens / (floor + tokens * per_token) / rate
    return AdvisedBudget(tokens, cost) if tokens <= fitting and cost <= HIGHEST_COST else None
