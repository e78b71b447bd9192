"""The thresholds that a leader leaves behind, since nobody may come to change them.

A threshold of 0 lets only an idle rank take a request. The law means that for a moment.
"""

from dgd_admission.api.live_status import Thresholds

_LOWER_SHARE = 0.5
"""With fixed thresholds, half of the highest class's keeps that class on time."""


def is_closed(thresholds: Thresholds) -> bool:
    return not (thresholds.kv_share and thresholds.prefill_tokens and thresholds.prefill_batches)


def reopened(thresholds: Thresholds, last_open: Thresholds, is_highest: bool) -> Thresholds:
    """`last_open` is what the highest class last had while it was not closed."""
    share, tokens = 1 if is_highest else _LOWER_SHARE, last_open.token_limit
    return Thresholds.of(
        thresholds.kv_share or share * last_open.kv_share,
        thresholds.prefill_tokens or (tokens and max(share * tokens, 1)),
        None,
    )
