"""Moving all pools to a new Dynamo namespace, as a change of model needs.

Prefill and decode pair up only inside one namespace, and a frontend serves only the namespaces that
its prefix matches. So the new pods get no traffic until the frontends switch to their namespace.
With too few GPUs for two copies, the frontends serve both namespaces while new pods replace old.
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
    cannot_reuse: Set[str] = frozenset()
    """The pools whose new pods could not use the nodes or GPUs that their old pods would free."""

    def _is_elsewhere(self, revision: Revision) -> bool:
        return revision.record.scope not in (self.scope, GLOBAL_SCOPE)

    @property
    def under_way(self) -> bool:
        revisions = (revision for pool in self.pools for revision in pool.revisions)
        return any(revision.replicas and self._is_elsewhere(revision) for revision in revisions)

    @property
    def can_serve(self) -> bool:
        """Whether every pool has a serving pod in the new namespace."""
        targets = [pool.target for pool in self.pools if pool.replicas]
        return all(target.serving and not self._is_elsewhere(target) for target in targets)

    @property
    def can_take_over(self) -> bool:
        """Whether every pool has all its new pods, or lacks only the GPU of its last old pod."""
        return self.can_serve and all(
            pool.target.serving >= pool.replicas - self._awaits_last_place(pool)
            for pool in self.pools
        )

    def _awaits_last_place(self, pool: PoolRollout) -> bool:
        return bool(pool.unplaced) and pool.old_replicas <= 1 and pool.name not in self.cannot_reuse

    def view(self, prefix: str) -> str | None:
        """Returns the namespace or prefix that the frontends should serve. None: no change."""
        if not self.under_way or self.can_take_over:
            return self.scope
        replacing = any(pool.unplaced or pool.old_replicas < pool.replicas for pool in self.pools)
        return prefix if self.can_serve and replacing else None

    def most(self, pool: PoolRollout) -> int | None:
        """Caps a pool's new pods until the new namespace can serve, so every pool gets a GPU.

        Single-pod pools come first, because they cannot remove an old pod to free a GPU.
        """
        if not self.under_way or self.can_serve:
            return None
        singles_placed = all(other.target.placed for other in self.pools if other.replicas == 1)
        return max(pool.target.placed, 1 if pool.replicas == 1 or singles_placed else 0)

    @property
    def undecided(self) -> bool:
        """Whether the move may still fall back to the old namespace, even if that has no pods."""
        left = (old for pool in self.pools for old in pool.old if self._is_elsewhere(old))
        return not self.can_serve and any(old.record.proven for old in left)

    def without_dead_scopes(self, all_known: bool) -> list[PoolRollout]:
        """Scales down the old namespaces that the graph cannot fall back to.

        Once the move is over that is all of them, because their pools are then removed one by one.
        A namespace that never served is also scaled down if new pods need its resources. That needs
        `all_known`, because a Deployment with an unreadable record may be serving there.
        """
        over = not self.under_way and any(
            pool.target.record.proven and pool.target.record.scope == self.scope
            for pool in self.pools
        )
        needs_room = any(pod.lacks_resources for pool in self.pools for pod in pool.unplaced)

        def swept(old: Revision) -> Revision:
            in_the_way = all_known and needs_room and self._never_served(old.record.scope)
            if self._is_elsewhere(old) and (over or in_the_way):
                return old.scaled(0).noting(proven=False, served=0)
            return old

        return [replace(pool, old=tuple(map(swept, pool.old))) for pool in self.pools]

    def _never_served(self, scope: str) -> bool:
        """Whether the namespace cannot answer, as its prefill or decode pools never served."""
        there = [r for pool in self.pools for r in pool.revisions if r.record.scope == scope]
        worked = {r.record.role for r in there if r.record.proven or r.record.served}
        idle = {r.record.role for r in there} - worked
        return Role.AGGREGATED not in worked and bool(idle & {Role.PREFILL, Role.DECODE})
