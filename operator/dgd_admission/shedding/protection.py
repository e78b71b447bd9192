"""Whether `Live` protects a graph, which it does only while its thresholds are set and can bind.

The verdict follows the loop's conclusions with a delay, so that a passing fault changes no status.
"""

from dataclasses import dataclass, replace

from dgd_admission.api.tuning_status import TuningReason

START_SECONDS = 5
"""An unreachable frontend is reported only after some ticks, and looks sound until then."""
FAULT_SECONDS = 30
"""Frontends keep their thresholds meanwhile. A fault of a moment is reported for half of this."""
ROLLOUT_SECONDS = 600
"""How long a rollout excuses a frontend that cannot be set."""
RECOVERY_SECONDS = 60
"""A new leader needs up to half of this to find a missing signal again."""


@dataclass(frozen=True, slots=True)
class Protection:
    holds: bool = False
    has_failed: bool = False
    doubted_at: float | None = None
    """Since when the loop's conclusions have contradicted `holds`."""


def step(state: Protection, reason: TuningReason, now: float) -> Protection:
    rolling_out = reason == TuningReason.ROLLOUT_IN_PROGRESS
    binds = False if rolling_out else reason.thresholds_bind
    if binds in (None, state.holds):
        return Protection(state.holds, state.has_failed or reason.needs_attention)
    if state.doubted_at is None:
        return replace(state, doubted_at=now)
    if state.holds:
        patience = ROLLOUT_SECONDS if rolling_out else FAULT_SECONDS
    else:
        patience = RECOVERY_SECONDS if state.has_failed else START_SECONDS
    if now - state.doubted_at < patience:
        return state
    return Protection(not state.holds, has_failed=reason.needs_attention)
