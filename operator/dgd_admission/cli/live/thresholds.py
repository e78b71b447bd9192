"""What `Live` reports of a graph's models, as a table."""

from collections.abc import Iterator, Sequence

from dgd_admission.api.live_status import LiveModel
from dgd_admission.cli.terminal import printable, table

_HEADER = ["MODEL", "OFFERED/S", "SHED", "TTFT", "ITL", "KV THRESHOLD", "PREFILL THRESHOLD"]


def models_table(models: Sequence[LiveModel]) -> str:
    notes = (f"{printable(model.name)}: {note}" for model in models for note in _notes(model))
    return "\n".join([table(_HEADER, [_row(model) for model in models]), *notes])


def _notes(model: LiveModel) -> Iterator[str]:
    counted = [size for size in model.sizes or () if size.refused_share is not None]
    if any(size.refused_share for size in counted):
        shares = (f"{size.refused_share:.0%} from {size.min_tokens}" for size in counted)
        yield f"refused by the prompt's tokens: {', '.join(shares)}"
    if advice := model.advice:
        yield (
            f"prefills make answers late. `maxNumBatchedTokens: {advice.max_num_batched_tokens}` "
            f"would stop that, and cost about {advice.prefill_rate_cost:.0%} of the prefill rate"
        )


def _row(model: LiveModel) -> list[str]:
    latencies = (model.mean_ttft_seconds, model.mean_itl_seconds)
    tokens = model.prefill_tokens_threshold
    return [
        printable(model.name),
        f"{model.offered:.1f}",
        f"{model.shed_share:.0%}",
        *(f"{1000 * seconds:.0f} ms" if seconds else "-" for seconds in latencies),
        f"{model.kv_threshold:.0%}" if model.kv_threshold < 1 else "-",
        "-" if tokens is None else f"{tokens} tokens",
    ]
