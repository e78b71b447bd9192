"""What the law reports of a model, and how it goes on from such a report.

The estimate looks back only seconds, so a new leader learns it again. What takes longer is
kept: the floors, which show only on a quiet pool, the lengths, and how the engine counts blocks.
"""

import math
from collections.abc import Iterator

from dgd_admission.api.live_status import Learned, LiveClass, LiveModel, PromptSize
from dgd_admission.shedding import tally
from dgd_admission.shedding.choice import Choice
from dgd_admission.shedding.decode import Decode
from dgd_admission.shedding.estimate import Estimate
from dgd_admission.shedding.floor import Floor
from dgd_admission.shedding.law import State
from dgd_admission.shedding.prefill import Prefill
from dgd_admission.shedding.sample import SizeCount
from dgd_admission.shedding.traffic import REQUESTS, Mean, Traffic

_IDLE_USE = 0.001


def report(name: str, state: State) -> LiveModel:
    traffic, thresholds = state.estimate.traffic, state.thresholds
    lasting = {
        "promptTokens": traffic.prompt.value,
        "outputTokens": traffic.output.value,
        "kvScale": state.choice.scale,
        "itlFloor": state.estimate.decode.floor.seconds,
        "ttftFloor": state.estimate.prefill.floor.seconds,
    }
    values = {key: _short(value) for key, value in lasting.items() if value < math.inf}
    rate = state.estimate.rate.latest()
    return LiveModel(
        name=name,
        kv_threshold=_short(thresholds.kv_share),
        prefill_tokens_threshold=thresholds.token_limit,
        offered=round(traffic.offered.value, 2),
        shed_share=round(traffic.shed_share, 3),
        mean_ttft_seconds=_short(traffic.ttft.value) or None,
        mean_itl_seconds=_short(traffic.itl.value) or None,
        prefill_rate=round(_short(rate)) if rate else None,
        sizes=tuple(map(_size, state.sizes)) or None,
        classes=tuple(_classes(state)) or None,
        learned=Learned(values=values) if traffic.prompt.value else None,
    )


def _classes(state: State) -> Iterator[LiveClass]:
    claims = state.sharing.claims
    used = sum(claim.use for claim in claims.values())
    for name, thresholds in state.by_class.items():
        claim, traffic = claims[name], claims[name].traffic
        yield LiveClass(
            name=name,
            priority=claim.spec.priority,
            kv_threshold=_short(thresholds.kv_share),
            prefill_tokens_threshold=thresholds.token_limit,
            offered=round(traffic.offered.value, 2),
            shed_share=round(traffic.shed_share, 3),
            pool_share=round(claim.use / used, 2) if used > _IDLE_USE else None,
            mean_ttft_seconds=_short(traffic.ttft.value) or None,
            mean_itl_seconds=_short(traffic.itl.value) or None,
        )


def _size(size: SizeCount) -> PromptSize:
    share = tally.refused_share(size)
    return PromptSize(min_tokens=size.min_tokens, refused_share=share and round(share, 3))


def recall(model: LiveModel) -> State:
    """Values that are absent or make no sense are learned again."""
    values = {key: v for key, v in (model.learned or Learned()).values.items() if v > 0}
    itl, ttft = (Floor(values.get(key, math.inf)) for key in ("itlFloor", "ttftFloor"))
    traffic = Traffic()
    if "promptTokens" in values and "outputTokens" in values:
        prompt, output = (Mean(values[key], REQUESTS) for key in ("promptTokens", "outputTokens"))
        traffic = Traffic(prompt, output)
    return State(
        Estimate(traffic, Decode(itl), Prefill(ttft)),
        Choice(scale=max(values.get("kvScale", 1), 1)),
    )


def _short(value: float) -> float:
    return float(f"{value:.3g}")
