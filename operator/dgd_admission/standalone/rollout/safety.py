"""The check that every step passes before it is taken, whatever led to it.

A pod that has served goes only when its successor serves, to make room one at a time, or because
fewer pods are wanted.
"""

from collections.abc import Sequence

from dgd_admission.standalone.revision import Revision
from dgd_admission.standalone.rollout.pool import PoolRollout
from dgd_admission.standalone.rollout.targets import Fleet


class UnsafeStepError(Exception):
    """A bug of ours would have cost a pod. Nothing is written."""


def check_step(fleet: Fleet, pools: Sequence[PoolRollout], kept: Sequence[Revision]) -> None:
    """`pools` and `kept` are what is left of `fleet` after the step."""
    before = {r.record.id: r for revisions in fleet.values() for r in revisions}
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
            raise UnsafeStepError(f"{pool.name} would lose a pod that has no successor")


def _unreplaced(pool: PoolRollout, pools: Sequence[PoolRollout]) -> int:
    """The wanted pods that do not serve yet, and that this pool's outgoing ones stand in for."""
    if not pool.removed:
        return pool.replicas - pool.target.serving
    return sum(max(0, heir.missing - heir.made_room) for heir in pool.heirs(pools))
