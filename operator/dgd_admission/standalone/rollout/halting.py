"""Halts a revision that fails, and falls back to the last good revision."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from dgd_admission.in_force.pod_state import Phase, Replica
from dgd_admission.standalone.rollout.pool import PoolRollout

_UNPLACED_PATIENCE_SECONDS = 30
_RETRY_SECONDS = 3
_EVICTIONS = 2


def halted_if_failing(
    pool: PoolRollout, ready_timeout: float, seconds_since_pod_left: float
) -> PoolRollout:
    """Halts a failing target if the pool has a last good revision. Other pools keep trying."""
    if pool.target.record.halted or not pool.last_good:
        return pool
    for pod, cause in _failures(pool, ready_timeout, seconds_since_pod_left):
        halted = pool.target.noting(halted=f"pod {pod.name} {cause}", halted_detail=pod.detail)
        return replace(pool, target=halted)
    return pool


def retried_if_refused(pool: PoolRollout, seconds_since_pod_left: float) -> PoolRollout:
    """Retries a pod that a quota refused, as Kubernetes backs off for minutes even with room."""
    for pod in pool.unplaced:
        waited = min(pod.age, seconds_since_pod_left)
        if pod.uncreated and pool.old and waited < _UNPLACED_PATIENCE_SECONDS:
            return replace(pool, target=pool.target.noting(attempt=int(waited // _RETRY_SECONDS)))
    return pool


def fallen_back(pools: Sequence[PoolRollout]) -> list[PoolRollout]:
    """Falls back after a halt. In a new Dynamo namespace all pools do, as none can serve alone."""
    for failed in pools:
        good = failed.last_good
        if failed.target.record.halted and good and good.record.scope != failed.target.record.scope:
            return [_back_to_scope(pool, failed, good.record.scope) for pool in pools]
    return [on_last_good(pool) for pool in pools]


def on_last_good(pool: PoolRollout) -> PoolRollout:
    if not pool.target.record.halted:
        return pool
    if good := pool.last_good:
        return replace(pool.heading_for(good), halted=pool.target)
    return replace(pool, target=pool.target.noting(halted="", halted_detail=""))


def _back_to_scope(pool: PoolRollout, failed: PoolRollout, scope: str) -> PoolRollout:
    if pool.target.record.scope != failed.target.record.scope:
        return on_last_good(pool)
    there = [old for old in pool.old if old.record.scope == scope]
    if there:
        best = max(there, key=lambda old: (old.record.proven, old.record.serial))
        return replace(pool.heading_for(best), halted=pool.target)
    return replace(pool, replicas=0, halted=pool.target)


def _failures(
    pool: PoolRollout, ready_timeout: float, seconds_since_pod_left: float
) -> Iterator[tuple[Replica, str]]:
    target = pool.target
    evicted = target.pods_in(Phase.EVICTED)
    for pod in target.pods_in(Phase.FAILING) or evicted[_EVICTIONS - 1 :]:
        yield pod, pod.cause
    # A pod that has long been ready may drop out of a frontend's view for a moment.
    late = target.pods_in(Phase.STARTING) + (
        [] if target.serving else target.pods_in(Phase.JOINING)
    )
    for pod in late:
        if pod.age > ready_timeout and not target.record.proven:
            yield pod, f"{pod.cause} after {ready_timeout:g} s"
    # Falling back does not help if the old pods need the same kind of node and resources.
    if pool.short and pool.last_good and pool.last_good.record.placement != target.record.placement:
        for pod in pool.unplaced:
            if min(pod.age, seconds_since_pod_left) > _UNPLACED_PATIENCE_SECONDS:
                yield pod, f"does not fit where the old one ran: {pod.cause}"
