"""The safety check that every step of a rollout must pass before it is written.

A pod that has served is removed only when its replacement serves, to make room one pod at a time,
or because fewer pods are wanted.
"""

from collections.abc import Sequence

from dgd_admission.standalone.revision import Revision
from dgd_admission.standalone.rollout.pool import PoolRollout
from dgd_admission.standalone.rollout.targets import RevisionsByComponent


class UnsafeStepError(Exception):
    """A bug in the rollout would have removed a pod that is needed. Nothing is written."""


def check_step(
    existing: RevisionsByComponent, pools: Sequence[PoolRollout], kept: Sequence[Revision]
) -> None:
    """Raises `UnsafeStepError` unless `existing` can safely become `pools` and `kept`."""
    before = {r.record.id: r for revisions in existing.values() for r in revisions}
    kept_ids = {revision.record.id for revision in kept}
    for id_, revision in before.items():
        if id_ not in kept_ids and revision.placed:
            raise UnsafeStepError(f"{revision.record.deployment_name} would go before its pods")
    for pool in pools:
        outgoing = [
            r for r in (pool.revisions if pool.removed else pool.old) if r.record.id in before
        ]
        had = sum(r.scaled(before[r.record.id].replicas).served for r in outgoing)
        needed = min(had, _unreplaced(pool, pools))
        if sum(r.served for r in outgoing) < needed - pool.made_room:
            raise UnsafeStepError(f"{pool.name} would lose a pod that has no replacement")


def _unreplaced(pool: PoolRollout, pools: Sequence[PoolRollout]) -> int:
    """Counts the desired pods that do not serve yet, for which this pool's old pods must stay."""
    if not pool.removed:
        return pool.replicas - pool.target.serving
    return sum(max(0, other.missing - other.made_room) for other in pool.replacements(pools))
