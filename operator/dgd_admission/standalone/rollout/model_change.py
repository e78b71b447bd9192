"""Moving all pools to a new Dynamo namespace, as a change of model needs.

Prefill and decode pair up only inside one namespace, and a frontend serves only the namespaces that
its prefix matches. So the new pods start unseen, and the frontends decide when they take over.
Where GPUs are too few for two copies, the frontends serve both namespaces while pods are traded.
"""

from collections.abc import Sequence, Set
from dataclasses import dataclass, replace

from dgd_admission.engines import Role
from dgd_admission.standalone.naming import GLOBAL_SCOPE
from dgd_admission.standalone.revision import Revision
from dgd_admission.standalone.rollout.pool import PoolRollout


@dataclass(frozen=True)
class Move:
    pools: Sequence[PoolRollout]
    scope: str
    no_use: Set[str] = frozenset()
    """The pools whose old pods have places that their new ones could not take."""

    def _is_elsewhere(self, revision: Revision) -> bool:
        return revision.record.scope not in (self.scope, GLOBAL_SCOPE)

    @property
    def under_way(self) -> bool:
        revisions = (revision for pool in self.pools for revision in pool.revisions)
        return any(revision.replicas and self._is_elsewhere(revision) for revision in revisions)

    @property
    def can_serve(self) -> bool:
        """The new namespace has a pod of every pool."""
        targets = [pool.target for pool in self.pools if pool.replicas]
        return all(target.serving and not self._is_elsewhere(target) for target in targets)

    @property
    def can_take_over(self) -> bool:
        """Every pool is at full strength there, or lacks only the GPU of its last old pod."""
        return self.can_serve and all(
            pool.target.serving >= pool.replicas - self._awaits_last_place(pool)
            for pool in self.pools
        )

    def _awaits_last_place(self, pool: PoolRollout) -> bool:
        return bool(pool.unplaced) and pool.old_replicas <= 1 and pool.name not in self.no_use

    def view(self, prefix: str) -> str | None:
        """What the frontends should serve now; None for whatever they do."""
        if not self.under_way or self.can_take_over:
            return self.scope
        trading = any(pool.unplaced or pool.old_replicas < pool.replicas for pool in self.pools)
        return prefix if self.can_serve and trading else None

    def most(self, pool: PoolRollout) -> int | None:
        """Until the new namespace can serve, no pool takes a GPU that another one needs.

        A pool of one pod has none to trade, so those get the first pick.
        """
        if not self.under_way or self.can_serve:
            return None
        singles_placed = all(other.target.placed for other in self.pools if other.replicas == 1)
        return max(pool.target.placed, 1 if pool.replicas == 1 or singles_placed else 0)

    @property
    def undecided(self) -> bool:
        """The old namespace is still the way back, though it may have given up all its pods."""
        left = (old for pool in self.pools for old in pool.old if self._is_elsewhere(old))
        return not self.can_serve and any(old.record.proven for old in left)

    def without_dead_scopes(self, all_known: bool) -> list[PoolRollout]:
        """Give up the old namespaces that are no way back.

        None is once the move is over, because their pools then go one by one. Nor is one that has
        never answered, which must not keep its GPUs from the pods that are to mend it. That
        can be told only if `all_known`: a Deployment with no readable record may be what answers.
        """
        over = not self.under_way and any(
            pool.target.record.proven and pool.target.record.scope == self.scope
            for pool in self.pools
        )
        crowded = all_known and any(pod.crowded for pool in self.pools for pod in pool.unplaced)

        def swept(old: Revision) -> Revision:
            if self._is_elsewhere(old) and (over or (crowded and self._is_mute(old.record.scope))):
                return old.scaled(0).noting(proven=False, served=0)
            return old

        return [replace(pool, old=tuple(map(swept, pool.old))) for pool in self.pools]

    def _is_mute(self, scope: str) -> bool:
        """It has pools for prefill or for decode, and none of them has ever served."""
        there = [r for pool in self.pools for r in pool.revisions if r.record.scope == scope]
        worked = {r.record.role for r in there if r.record.proven or r.record.served}
        idle = {r.record.role for r in there} - worked
        return Role.AGGREGATED not in worked and bool(idle & {Role.PREFILL, Role.DECODE})
