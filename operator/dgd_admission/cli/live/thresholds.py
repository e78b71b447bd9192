"""What `Live` reports of a graph's models and classes, as a table."""

from collections.abc import Iterator, Sequence

from dgd_admission.api.live_status import LiveClass, LiveModel
from dgd_admission.cli.terminal import printable, table

_FIGURES = ["OFFERED/S", "SHED", "TTFT", "ITL", "KV THRESHOLD", "PREFILL THRESHOLD"]


def models_table(models: Sequence[LiveModel]) -> str:
    notes = (f"{printable(model.name)}: {note}" for model in models for note in _notes(model))
    if any(model.classes for model in models):
        header = ["MODEL", "CLASS", "PRIORITY", "POOL SHARE", *_FIGURES]
        rows = [row for model in models for row in _rows_by_class(model)]
    else:
        header = ["MODEL", *_FIGURES]
        rows = [[printable(model.name), *_figures(model)] for model in models]
    return "\n".join([table(header, rows), *notes])


def _rows_by_class(model: LiveModel) -> Iterator[list[str]]:
    name = printable(model.name)
    if not model.classes:
        yield [name, "-", "-", "-", *_figures(model)]
    for each in model.classes or ():
        share = "-" if each.pool_share is None else f"{each.pool_share:.0%}"
        yield [name, printable(each.name), str(each.priority), share, *_figures(each)]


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


def _figures(part: LiveModel | LiveClass) -> list[str]:
    latencies = (part.mean_ttft_seconds, part.mean_itl_seconds)
    tokens = part.prefill_tokens_threshold
    return [
        f"{part.offered:.1f}",
        f"{part.shed_share:.0%}",
        *(f"{1000 * seconds:.0f} ms" if seconds else "-" for seconds in latencies),
        f"{part.kv_threshold:.0%}" if part.kv_threshold < 1 else "-",
        "-" if tokens is None else f"{tokens} tokens",
    ]
