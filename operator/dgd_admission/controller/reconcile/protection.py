"""Counts a pool that relies on `Live` as protected only while the shedder finds `Live` working."""

from dataclasses import replace

from dgd_admission.api.names import Json
from dgd_admission.controller.context import Context
from dgd_admission.controller.memory.results import GraphResult
from dgd_admission.controller.reconcile.policy import stored_advice
from dgd_admission.controller.reconcile.stored_status import report_of
from dgd_admission.shedding.protection import Protection


def with_protection(ctx: Context, dgd: Json, result: GraphResult) -> GraphResult:
    known = ctx.results.protection
    if not (result.live or any(pool.relies_on_live for pool in result.pools)):
        known.pop(result.key, None)
        return result
    if result.key not in known:
        known[result.key] = _as_stored(ctx, dgd, result)
    is_protected = known[result.key].protects
    pools = [replace(p, protected=is_protected) if p.relies_on_live else p for p in result.pools]
    return replace(result, pools=pools)


def _as_stored(ctx: Context, dgd: Json, result: GraphResult) -> Protection:
    """Returns the last leader's verdict, which a new leader uses until its shedder has one."""
    policy = result.tuning_policy
    advice = stored_advice(ctx, policy) if policy else None
    reason = advice.live_reason(policy.ref, result.key) if policy and advice else None
    if reason is None:
        return Protection()
    relying = {pool.component for pool in result.pools if pool.relies_on_live}
    report = report_of(dgd, ctx.cache.stored_policies(result.policies))
    stored = (p.protected for p in (report.pools if report else ()) if p.component in relying)
    is_protected = next(stored, reason.thresholds_bind)
    return Protection(bool(is_protected), has_failed=reason.needs_attention)
