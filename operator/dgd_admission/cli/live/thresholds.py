"""What `Live` reports of a graph's models and classes, as a table."""

from collections.abc import Iterator, Sequence

from dgd_admission.api.live_status import LiveClass, LiveModel, RefusalCause
from dgd_admission.cli.terminal import printable, table

_FIGURES = ["OFFERED/S", "SHED", "ON TIME", "KV THRESHOLD", "PREFILL THRESHOLD"]
_CAUSES: dict[str, str] = {
    RefusalCause.OBJECTIVE: "Live's thresholds",
    RefusalCause.SIZE: "the router's sizes",
    RefusalCause.LIMIT: "a worker's limits",
    RefusalCause.FOREIGN: "somebody else's thresholds",
    RefusalCause.OTHER: "something else",
}


def models_table(models: Sequence[LiveModel], percentile: float | None = None) -> str:
    notes = (f"{printable(model.name)}: {note}" for model in models for note in _notes(model))
    if any(model.classes for model in models):
        header = ["MODEL", "CLASS", "PRIORITY", "POOL SHARE", *_FIGURES]
        rows = [row for model in models for row in _rows_by_class(model)]
    else:
        header = ["MODEL", *_FIGURES]
        rows = [[printable(model.name), *_figures(model)] for model in models]
    goal = [f"the objective is {percentile:g}% on time"] if percentile else []
    return "\n".join([table(header, rows), *goal, *notes])


def _rows_by_class(model: LiveModel) -> Iterator[list[str]]:
    name = printable(model.name)
    if not model.classes:
        yield [name, "-", "-", "-", *_figures(model)]
    for each in model.classes or ():
        share = "-" if each.pool_share is None else f"{each.pool_share:.0%}"
        yield [name, printable(each.name), str(each.priority), share, *_figures(each)]


def _notes(model: LiveModel) -> Iterator[str]:
    if causes := sorted((model.refused_by or {}).items(), key=lambda cause: -cause[1]):
        who = (f"{_CAUSES.get(cause, printable(cause))} ({_share(part)})" for cause, part in causes)
        yield f"refused by {', '.join(who)}"
    if model.would_shed_share is not None:
        yield f"Live would refuse about {_share(model.would_shed_share)} of the requests"
    if feasible := list(_feasibility(model)):
        yield "; ".join(feasible)
    counted = [size for size in model.sizes or () if size.refused_share is not None]
    if any(size.refused_share for size in counted):
        shares = (f"{size.refused_share:.0%} from {size.min_tokens}" for size in counted)
        yield f"refused by the prompt's tokens: {', '.join(shares)}"
    if advice := model.advice:
        yield (
            f"prefills make answers late. `maxNumBatchedTokens: {advice.max_num_batched_tokens}` "
            f"would stop that, and cost about {advice.prefill_rate_cost:.0%} of the prefill rate"
        )


def _feasibility(model: LiveModel) -> Iterator[str]:
    halves = {"ttft": model.idle_ttft_seconds, "itl": model.idle_itl_seconds}
    if idle := [f"{half} {1000 * seconds:.0f} ms" for half, seconds in halves.items() if seconds]:
        yield f"an idle pool achieves {' and '.join(idle)}"
    if model.capacity is not None:
        rate = f"{model.capacity:.1f} requests a second"
        yield f"the pool can serve about {rate} within the objective"


def _share(share: float) -> str:
    """Formats a share so that a few refusals do not read as 0%."""
    return "<1%" if 0 < share < 0.01 else f"{share:.0%}"


def _figures(part: LiveModel | LiveClass) -> list[str]:
    tokens = part.prefill_tokens_threshold
    return [
        f"{part.offered:.1f}",
        _share(part.shed_share),
        "-" if part.on_time_share is None else f"{part.on_time_share:.1%}",
        f"{part.kv_threshold:.0%}" if part.kv_threshold < 1 else "-",
        "-" if tokens is None else f"{tokens} tokens",
    ]
