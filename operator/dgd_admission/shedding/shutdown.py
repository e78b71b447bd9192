"""The thresholds that a leader leaves in place at shutdown, since no replica may replace it.

A threshold of 0 admits requests only to an idle rank. The control law means that to be brief.
"""

from dgd_admission.api.live_status import Thresholds

_LOWER_SHARE = 0.5
"""A lower class gets this share of the highest's thresholds, which keeps the highest on time."""


def is_closed(thresholds: Thresholds) -> bool:
    return not (thresholds.kv_share and thresholds.prefill_tokens and thresholds.prefill_batches)


def reopened(thresholds: Thresholds, last_open: Thresholds, is_highest: bool) -> Thresholds:
    """Replaces each threshold of 0, from the highest class's last open thresholds `last_open`."""
    share, tokens = 1 if is_highest else _LOWER_SHARE, last_open.token_limit
    return Thresholds.of(
        thresholds.kv_share or share * last_open.kv_share,
        thresholds.prefill_tokens or (tokens and max(share * tokens, 1)),
        None,
    )
