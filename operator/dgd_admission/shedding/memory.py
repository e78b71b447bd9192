"""What the law reports of a model, and how it goes on from such a report."""

import math

from dgd_admission.api.live_status import Learned, LiveModel
from dgd_admission.shedding import decode, prefill
from dgd_admission.shedding.cost import Cost
from dgd_admission.shedding.decode import Decode
from dgd_admission.shedding.law import State
from dgd_admission.shedding.prefill import Prefill
from dgd_admission.shedding.traffic import Mean, Traffic, clamp


def report(name: str, state: State) -> LiveModel:
    traffic, thresholds = state.traffic, state.thresholds
    values = {
        "promptTokens": traffic.prompt.value,
        "outputTokens": traffic.output.value,
        "outputVariance": traffic.output_variance.value,
        "itlVariation": state.decode.variation.value,
        "margin": state.decode.margin,
        "kvTrim": state.decode.trim,
        "prefillRate": state.prefill.rate.value,
        "prefillTrim": state.prefill.trim,
    }
    learned = None
    if cost := state.decode.cost:
        rounded = {name: _short(value) for name, value in values.items()}
        learned = Learned(step_cost=tuple(map(_short, cost.weights)), values=rounded)
    return LiveModel(
        name=name,
        kv_threshold=_short(thresholds.kv_share),
        prefill_tokens_threshold=thresholds.token_limit,
        offered=round(traffic.offered.value, 2),
        shed_share=round(traffic.shed_share, 3),
        mean_ttft_seconds=_short(traffic.ttft.value) or None,
        mean_itl_seconds=_short(traffic.itl.value) or None,
        learned=learned,
    )


def recall(model: LiveModel) -> State:
    """Starts afresh from a report that this release cannot use."""
    learned = model.learned or Learned()
    weights, values = learned.step_cost, learned.values
    if len(weights) != decode.TERMS or min(weights) < 0 or not all(weights[:3]):
        return State()

    def mean(name: str) -> Mean:
        return Mean(values[name], 1) if values.get(name, 0) > 0 else Mean()

    tokens = model.prefill_tokens_threshold
    return State(
        Traffic(mean("promptTokens"), mean("outputTokens"), mean("outputVariance")),
        Decode(
            Cost.recall(weights),
            margin=clamp(values.get("margin", 1), *decode.MARGINS),
            trim=clamp(values.get("kvTrim", 1), *decode.TRIMS),
            variation=mean("itlVariation"),
            threshold=clamp(model.kv_threshold, 0, 1),
        ),
        Prefill(
            mean("prefillRate"),
            trim=clamp(values.get("prefillTrim", 1), *prefill.TRIMS),
            threshold=math.inf if tokens is None else max(tokens, 0),
        ),
    )


def _short(value: float) -> float:
    return float(f"{value:.3g}")
