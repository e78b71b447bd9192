"""What `Live` reports of a graph's models, as a table."""

from collections.abc import Sequence

from dgd_admission.api.live_status import LiveModel
from dgd_admission.cli.terminal import printable, table

_HEADER = ["MODEL", "OFFERED/S", "SHED", "TTFT", "ITL", "KV THRESHOLD", "PREFILL THRESHOLD"]


def models_table(models: Sequence[LiveModel]) -> str:
    return table(_HEADER, [_row(model) for model in models])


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
