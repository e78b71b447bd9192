"""Counts a pool that has only `Live` as protected while the loop says that `Live` works."""

from collections.abc import Iterator
from dataclasses import replace

from dgd_admission.api.meta import Key
from dgd_admission.api.names import Json
from dgd_admission.api.status import GraphStatus
from dgd_admission.controller.context import Context
from dgd_admission.controller.memory.results import GraphResult
from dgd_admission.controller.reconcile.policy import stored_advice
from dgd_admission.shedding.protection import Protection


def with_protection(ctx: Context, dgd: Json, result: GraphResult) -> GraphResult:
    known = ctx.results.protection
    if not (result.live or any(pool.relies_on_live for pool in result.pools)):
        known.pop(result.key, None)
        return result
    if result.key not in known:
        known[result.key] = _as_stored(ctx, dgd, result)
    holds = known[result.key].protects
    pools = [replace(p, protected=holds) if p.relies_on_live else p for p in result.pools]
    return replace(result, pools=pools)


def _as_stored(ctx: Context, dgd: Json, result: GraphResult) -> Protection:
    """A new leader goes on from the last one's verdict, until its own loop knows better."""
    policy = result.tuning_policy
    advice = stored_advice(ctx, policy) if policy else None
    reason = advice.live_reason(policy.ref, result.key) if policy and advice else None
    if reason is None:
        return Protection()
    relying = {pool.component for pool in result.pools if pool.relies_on_live}
    pools = (pool for status in _statuses(ctx, dgd, result) for pool in status.pools)
    stored = (pool.protected for pool in pools if pool.component in relying)
    holds = next(stored, reason.thresholds_bind)
    return Protection(bool(holds), has_failed=reason.needs_attention)


def _statuses(ctx: Context, dgd: Json, result: GraphResult) -> Iterator[GraphStatus]:
    """Beside NVIDIA's operator only policies have one, and each lists only some of its graphs."""
    found = [(dgd.get("status") or {}).get("admission")]
    for policy in result.policies:
        status = (ctx.cache.stored_policy(policy.ref) or {}).get("status") or {}
        found += (
            each
            for each in status.get("graphs") or ()
            if Key(each.get("namespace") or policy.ref.namespace, each.get("name")) == result.key
        )
    return filter(None, map(GraphStatus.or_none, found))
