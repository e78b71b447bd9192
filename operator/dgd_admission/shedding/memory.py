"""Stores what the control law has learned in the status, and restores it for the next leader.

Most of the estimate is learned again within seconds. Only the slow parts are stored: the floors,
which show only on a quiet pool, the mean lengths, and the scale of the engine's KV use.
"""

import math

from dgd_admission.api.live_status import Learned, LiveModel
from dgd_admission.shedding.choice import Choice
from dgd_admission.shedding.decode import Decode
from dgd_admission.shedding.estimate import Estimate
from dgd_admission.shedding.floor import Floor
from dgd_admission.shedding.law import ControlState
from dgd_admission.shedding.prefill import Prefill
from dgd_admission.shedding.traffic import REQUESTS, Mean, Traffic, rounded


def learned(state: ControlState) -> Learned | None:
    traffic = state.estimate.traffic
    lasting = {
        "promptTokens": traffic.prompt.value,
        "outputTokens": traffic.output.value,
        "kvScale": state.choice.scale,
        "itlFloor": state.estimate.decode.floor.seconds,
        "ttftFloor": state.estimate.prefill.floor.seconds,
    }
    values = {key: rounded(value) for key, value in lasting.items() if value < math.inf}
    return Learned(values=values) if traffic.prompt.value else None


def recall(model: LiveModel) -> ControlState:
    """Restores a model's state from its status. Absent or invalid values are learned again."""
    values = {key: v for key, v in _migrated(model.learned or Learned()).items() if v > 0}
    itl, ttft = (Floor(values.get(key, math.inf)) for key in ("itlFloor", "ttftFloor"))
    traffic = Traffic()
    if "promptTokens" in values and "outputTokens" in values:
        prompt, output = (Mean(values[key], REQUESTS) for key in ("promptTokens", "outputTokens"))
        traffic = Traffic(prompt, output)
    return ControlState(
        Estimate(traffic, Decode(itl), Prefill(ttft)),
        Choice(scale=max(values.get("kvScale", 1), 1)),
    )


def _migrated(stored: Learned) -> dict[str, float]:
    """Derives the floors from the cost model that release 7f6e618 stored.

    Under overload no request runs alone, so the floors could not be measured again. Both values
    err on the low side, which keeps the thresholds tight until lone requests correct them.
    """
    values = dict(stored.values)
    if stored.step_cost:
        values["itlFloor"] = stored.step_cost[0]
    if (rate := values.get("prefillRate", 0)) > 0:
        values["ttftFloor"] = values.get("promptTokens", 0) / rate
    return values
