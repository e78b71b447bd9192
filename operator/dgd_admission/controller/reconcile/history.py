"""The history of a graph's limits and `tuning`, found by comparing each result with the last."""

import heapq
import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from dgd_admission.admission.enforced import describe
from dgd_admission.api.enforced import Enforced, EnforcedTuning, acting_spec, stored_record
from dgd_admission.api.limits import GATE_LIMITS, Origin
from dgd_admission.api.meta import Key, last_writer, timestamp
from dgd_admission.api.names import Json
from dgd_admission.api.policy import Tuning
from dgd_admission.api.reasons import ReadyReason
from dgd_admission.api.status import (
    MAX_GRAPHS,
    MAX_HISTORY,
    Cause,
    LimitChange,
    LimitStatus,
    PoolChange,
    PoolStatus,
    TuningChange,
    changed_limits,
    history_in,
)
from dgd_admission.clients.kube.errors import ApiError
from dgd_admission.clients.kube.kinds import DGD, Kind, policy_kind
from dgd_admission.controller.context import Context
from dgd_admission.controller.memory.results import GraphResult
from dgd_admission.controller.reconcile.serialise import graph_status
from dgd_admission.controller.reconcile.stored_status import report_of


async def with_history(ctx: Context, dgd: Json, result: GraphResult) -> GraphResult:
    last = ctx.results.get(result.key)
    record = last.enforced if last and last.pools else stored_record(dgd)
    tuning = _tuning_change(record, result) if record else None
    if last and last.pools:
        history = last.history
        if not tuning and all(
            old.limits == new.limits for old, new in zip(last.pools, result.pools, strict=False)
        ):
            return replace(result, history=history) if history else result
        before = graph_status(last).pools
    else:
        # Continue from the last leader's report, which only policies have in companion mode.
        policies = [] if ctx.mode.runs_pods else ctx.cache.stored_policies(result.policies)
        before = report.pools if (report := report_of(dgd, policies)) else ()
        history = history_in([dgd] if ctx.mode.runs_pods else policies, result.key)
    old_pools = {pool.component: pool for pool in before}
    changes = (
        PoolChange(
            component=pool.component, old=_stated(old_pools[pool.component], pool), new=pool.stated
        )
        for pool in (graph_status(result).pools if old_pools else ())
        if pool.component in old_pools
    )
    pools = tuple(change for change in changes if changed_limits(change.old, change.new))
    if bare := [pool.component for pool in pools if _is_gated(pool.old) > _is_gated(pool.new)]:
        # The warning at apply can miss this: the webhook may be down, or a moment behind.
        message = f"the limits of {', '.join(bare)} are taken away"
        await ctx.event(dgd, "Warning", "LimitsRemoved", message)
    if record and (lost := _live(record.tuning)) and not _live(result.enforced.tuning):
        message = f"Live no longer enforces the objective ({describe(lost)})"
        await ctx.event(dgd, "Warning", "LiveRemoved", message)
    if pools:
        tuning = tuning or _ending(result)
    elif history and history[0].pools and history[0].tuning == tuning:
        tuning = None  # The last entry recorded it, with the limits of the same write.
    if pools or tuning:
        cause, source, writer = await _origin(ctx, result, pools)
        change = LimitChange(
            time=timestamp(ctx.now()),
            cause=cause,
            source=source,
            writer=writer,
            graphs=(str(result.key),),
            pools=pools,
            tuning=tuning,
            old_policies=_removed_policies(record, result, pools, bool(tuning)) if record else None,
        )
        history = (change, *history)[:MAX_HISTORY]
    return replace(result, history=history)


def _live(tuning: EnforcedTuning | None) -> Tuning | None:
    return tuning.live if tuning else None


def _ending(result: GraphResult) -> TuningChange | None:
    """Returns the coming end of an objective that stays in force until frontends are replaced."""
    policy, current = result.tuning_policy, result.enforced.tuning
    if not _live(current) or (policy and (policy.live or policy.audits)):
        return None
    new = (
        EnforcedTuning.of(policy.ref, policy.spec.tuning) if policy and policy.spec.tuning else None
    )
    return TuningChange(old=acting_spec(current), new=acting_spec(new))


def _tuning_change(before: Enforced, result: GraphResult) -> TuningChange | None:
    if before.tuning == result.enforced.tuning:
        return None
    old, new = (acting_spec(each.tuning) for each in (before, result.enforced))
    auditing = {policy.ref for policy in result.policies if policy.audits}
    follow = any(pool.pending and pool.policy not in auditing for pool in result.pools)
    return TuningChange(old=old, new=new, limits_follow=follow or None) if old != new else None


def _removed_policies(
    before: Enforced, result: GraphResult, pools: Sequence[PoolChange], retuned: bool
) -> tuple[str, ...] | None:
    sources = {source for pool in pools for source in before.pools.get(pool.component, ())}
    sources |= {before.tuning.policy} if retuned and before.tuning else set()
    return tuple(sorted(sources - {str(policy.ref) for policy in result.policies})) or None


def _stated(before: PoolStatus, now: PoolStatus) -> dict[str, LimitStatus]:
    """Returns the earlier limits, plus hand-written limits that an older release did not report."""
    unread = {
        name: limit
        for name, limit in now.limits.items()
        if name not in before.limits and limit.origin == Origin.MANIFEST
    }
    return before.stated | unread


def _is_gated(limits: Mapping[str, LimitStatus]) -> bool:
    return any(limit in limits for limit in GATE_LIMITS)


def merged(stored: Sequence[LimitChange], results: Iterable[GraphResult]) -> list[LimitChange]:
    """Returns a policy's history, with one entry for all graphs that took the same change."""
    every = (change for result in results for change in result.history)
    recent = heapq.nlargest(MAX_GRAPHS * MAX_HISTORY, every, key=_order)
    history = list(stored)
    for change in reversed(recent):
        at = next((i for i, known in enumerate(history) if _is_same(known, change)), None)
        if at is None:
            history.insert(0, change)
            continue
        known = history[at]
        graphs = tuple(dict.fromkeys((*known.graphs, *change.graphs)))[:MAX_GRAPHS]
        history[at] = known.model_copy(
            update={"graphs": graphs, "time": max(known.time, change.time)}
        )
    return sorted(history, key=_order, reverse=True)[:MAX_HISTORY]


def _order(change: LimitChange) -> tuple[object, ...]:
    """A total order. With ties, entries of the same second would keep displacing each other."""
    return (
        change.time,
        change.source,
        tuple(pool.component for pool in change.pools),
        json.dumps(change.tuning.to_json(), sort_keys=True) if change.tuning else "",
        change.graphs[:1],
    )


def _is_same(one: LimitChange, other: LimitChange) -> bool:
    """A policy's changes differ by generation, but the tuner's changes differ only by time."""
    shared = one.cause == Cause.POLICY or one.time == other.time
    same = (one.cause, one.source, one.pools) == (other.cause, other.source, other.pools)
    return shared and same and one.tuning == other.tuning


async def _origin(
    ctx: Context, result: GraphResult, pools: Sequence[PoolChange]
) -> tuple[Cause, str, str | None]:
    """Returns a change's cause, source and writer. With no `pools`, only `tuning` has changed."""
    cause, policy = _cause(result, pools) if pools else Cause.POLICY, result.tuning_policy
    if cause == Cause.MANIFEST:
        source = f"DGD {result.key.name}, generation {result.generation}"
        return cause, source, await _writer(ctx, DGD, result.key)
    if pools:
        if cause != Cause.TUNER:
            refs = {pool.policy for pool in result.pools if pool.component == pools[0].component}
            policy = next((policy for policy in result.policies if policy.ref in refs), None)
        if not policy or all(each.origin == Origin.MANIFEST for each in pools[0].new.values()):
            return cause, "no policy gives it limits any more", None
    elif not policy or policy.audits:
        return cause, "no policy gives it `tuning` any more", None
    kind, key = policy_kind(policy.ref), Key(*policy.ref)
    writer = await _writer(ctx, kind, key) if cause == Cause.POLICY else None
    return cause, f"policy {policy.ref}, generation {policy.metadata.generation}", writer


def _cause(result: GraphResult, pools: Sequence[PoolChange]) -> Cause:
    if result.readiness.reason == ReadyReason.ROLLOUT_HALTED:
        return Cause.ROLLOUT_HALTED
    changed = [(pool, limit) for pool in pools for limit in changed_limits(pool.old, pool.new)]
    old = {pool.old[limit].origin for pool, limit in changed if limit in pool.old}
    new = {pool.new[limit].origin for pool, limit in changed if limit in pool.new}
    if Origin.MANIFEST in old | new:
        return Cause.MANIFEST
    return Cause.TUNER if Origin.TUNED in new else Cause.POLICY


async def _writer(ctx: Context, kind: Kind, key: Key) -> str | None:
    """Returns who last wrote an object. It is fetched, as the cache drops managed fields."""
    with suppress(ApiError):
        if live := await ctx.api.get(kind, *key):
            return last_writer(live)
    return None
