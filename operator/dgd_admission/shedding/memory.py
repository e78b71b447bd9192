"""What the law reports of a model, and how it goes on from such a report.

The estimate looks back only seconds, so a new leader learns it again. What takes longer is
kept: the floors, which show only on a quiet pool, the lengths, and how the engine counts blocks.
"""

import math
from collections.abc import Iterator, Mapping, Sequence

from dgd_admission.api.live_status import Learned, LiveClass, LiveModel, PromptSize, Thresholds
from dgd_admission.shedding import tally
from dgd_admission.shedding.choice import Choice
from dgd_admission.shedding.claim import Claim
from dgd_admission.shedding.decode import Decode
from dgd_admission.shedding.estimate import Estimate
from dgd_admission.shedding.floor import Floor
from dgd_admission.shedding.law import State
from dgd_admission.shedding.prefill import Prefill
from dgd_admission.shedding.sample import SizeCount
from dgd_admission.shedding.traffic import REQUESTS, Mean, Traffic

_IDLE_USE = 0.001
IDLE_RATE = 0.001
"""Below so many requests a second, a mean tells only of requests that are long gone."""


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
        classes=tuple(classes(list(state.sharing.claims.values()), state.by_class)) or None,
        learned=Learned(values=values) if traffic.prompt.value else None,
    )


def classes(claims: Sequence[Claim], by_class: Mapping[str, Thresholds]) -> Iterator[LiveClass]:
    for claim in claims:
        traffic, thresholds = claim.traffic, by_class[claim.spec.name]
        share = pool_share(claim, claims)
        yield LiveClass(
            name=claim.spec.name,
            priority=claim.spec.priority,
            kv_threshold=_short(thresholds.kv_share),
            prefill_tokens_threshold=thresholds.token_limit,
            offered=round(traffic.offered.value, 2),
            shed_share=round(shed_share(claim), 3),
            pool_share=share and round(share, 2),
            mean_ttft_seconds=_short(traffic.ttft.value) or None,
            mean_itl_seconds=_short(traffic.itl.value) or None,
        )


def shed_share(claim: Claim) -> float:
    """0 once a class sends nothing, as after the end of a batch job."""
    return claim.traffic.shed_share if claim.traffic.offered.value > IDLE_RATE else 0.0


def pool_share(claim: Claim, every: Sequence[Claim]) -> float | None:
    used = sum(each.use for each in every)
    return claim.use / used if used > _IDLE_USE else None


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
