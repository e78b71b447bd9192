"""Rolling with no spare GPU. The scheduler says whether there is one: we only ask it for a pod."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from dgd_admission.standalone.rollout.pool import PoolRollout

SCHEDULER_SECONDS = 15
"""How long the scheduler may take to try a pod again once a place has become free."""
_VERDICT_SECONDS = 2


@dataclass(frozen=True)
class Scarcity:
    pools: Sequence[PoolRollout]
    seconds_since_pod_left: float
    """Seconds since a pod of the graph last gave up its place."""
    allow_downtime: bool
    moving: bool = False
    new_pods_seen: bool = True
    """The frontends route to the pods of the target revisions."""

    def stuck(self, pool: PoolRollout) -> bool:
        """A new pod has no place, and none is about to become free."""
        frees_one = (p.loading and p.old_replicas and not p.short for p in self.pools)
        if pool.loading or (any(frees_one) and not self.moving):
            return False
        # A verdict from before the last pod left may be out of date.
        return not self._leaving and any(
            pod.age >= _VERDICT_SECONDS
            and self.seconds_since_pod_left >= min(pod.age, SCHEDULER_SECONDS)
            for pod in pool.unplaced
        )

    def stepped(self) -> list[PoolRollout]:
        """Let one pool give up one old pod for its successor, and keep the others off its place."""
        pools = list(self.pools)
        giver = next((pool for pool in pools if self._may_give_up_a_pod(pool)), None)
        if giver:
            pools[pools.index(giver)] = giver.keeping(giver.old_replicas - 1)
        elif giver := next((pool for pool in pools if self._may_make_room(pool)), None):
            pools[pools.index(giver)] = giver.shrunk(giver.leftover - 1)
        if giver or self._leaving or self.seconds_since_pod_left < SCHEDULER_SECONDS:
            owed = next((p for p in pools if p.old and p.short and p.unplaced), None)
            pools = [_yielding(pool, owed) if owed else pool for pool in pools]
        return pools

    @property
    def _leaving(self) -> bool:
        return any(revision.leaving for pool in self.pools for revision in pool.revisions)

    def _may_make_room(self, removed: PoolRollout) -> bool:
        """A removed component makes way for those that replace it, one pod at a time."""
        others = [pool for pool in self.pools if pool.replicas]
        taken_over = not self.moving and all(p.target.serving or p.old_serving for p in others)
        return removed.leftover > (0 if taken_over or self.allow_downtime else 1) and any(
            self.stuck(pool) and any(pod.crowded for pod in pool.unplaced) for pool in others
        )

    def _may_give_up_a_pod(self, pool: PoolRollout) -> bool:
        serving = pool.old_serving + (pool.target.serving if self.new_pods_seen else 0)
        # In a move, the last old pod of a pool keeps the whole old namespace answering.
        leaves_none = (pool.old_serving if self.moving else serving) <= 1
        return (
            pool.old_replicas > 0
            and serving >= pool.replicas
            and (not leaves_none or (self.allow_downtime and pool.replicas == 1))
            and any(pod.crowded for pod in pool.unplaced)
            and self.stuck(pool)
        )


def _yielding(pool: PoolRollout, owed: PoolRollout) -> PoolRollout:
    if pool.short or not pool.old_replicas or pool.target.placed >= pool.target.replicas:
        return pool
    return replace(pool.grown(most=pool.target.placed), waiting=f"{owed.name} gets the next GPU")
