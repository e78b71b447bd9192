"""Decides whether `Live` protects a graph: whether its thresholds are set and can refuse.

The verdict follows the loop's conclusions with a delay, so that a brief fault changes no status.
"""

from dataclasses import dataclass, replace

from dgd_admission.api.tuning_status import TuningReason

START_SECONDS = 5
"""The delay of a first verdict, since an unreachable frontend is reported only after some ticks."""
FAULT_SECONDS = 30
"""How long a fault is tolerated. Thresholds stay set, and even a blip is reported for 15 s."""
ROLLOUT_SECONDS = 600
"""How long a frontend whose thresholds cannot be set is tolerated during a rollout."""
RECOVERY_SECONDS = 60
"""The delay after a fault. A new leader needs up to half of it to detect a missing signal again."""


@dataclass(frozen=True, slots=True)
class Protection:
    protects: bool = False
    has_failed: bool = False
    contradicted_since: float | None = None


def step(state: Protection, reason: TuningReason, now: float) -> Protection:
    rolling_out = reason == TuningReason.ROLLOUT_IN_PROGRESS
    binds = False if rolling_out else reason.thresholds_bind
    if binds in (None, state.protects):
        return Protection(state.protects, state.has_failed or reason.needs_attention)
    if state.contradicted_since is None:
        return replace(state, contradicted_since=now)
    if state.protects:
        delay = ROLLOUT_SECONDS if rolling_out else FAULT_SECONDS
    else:
        delay = RECOVERY_SECONDS if state.has_failed else START_SECONDS
    if now - state.contradicted_since < delay:
        return state
    return Protection(not state.protects, has_failed=reason.needs_attention)
