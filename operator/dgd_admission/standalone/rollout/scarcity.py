"""Rolling with no spare GPU. The scheduler says whether there is one: we only ask it for a pod."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from dgd_admission.api.names import Json
from dgd_admission.in_force.pod_state import PLACED, Phase
from dgd_admission.in_force.scheduling import obstacle, outgrown
from dgd_admission.standalone.rollout.pool import PoolRollout

SCHEDULER_SECONDS = 15
"""How long the scheduler may take to try a pod again once a place has become free."""
_VERDICT_SECONDS = 2
_UNREADY_SECONDS = 300
"""When a pod that has served counts as broken. Kubernetes waits as long for a silent node."""


@dataclass(frozen=True)
class Scarcity:
    pools: Sequence[PoolRollout]
    seconds_since_pod_left: float
    """Seconds since a pod of the graph last gave up its place."""
    allow_downtime: bool
    moving: bool = False
    new_pods_seen: bool = True
    """The frontends route to the pods of the target revisions."""
    nodes: Mapping[str, Json] = field(default_factory=dict)
    """Those that old pods run on, as far as we may read them."""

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
            smaller = giver.keeping(giver.old_replicas - 1)
            pools[pools.index(giver)] = replace(smaller, made_room=True)
        elif giver := next((pool for pool in pools if self._may_make_room(pool)), None):
            pools[pools.index(giver)] = replace(giver.shrunk(giver.leftover - 1), made_room=True)
        if giver or self._leaving or self.seconds_since_pod_left < SCHEDULER_SECONDS:
            owed = next((p for p in pools if p.old and p.short and p.unplaced), None)
            pools = [_yielding(pool, owed) if owed else pool for pool in pools]
        return pools

    def no_room(self, giver: PoolRollout, taker: PoolRollout) -> str:
        """Why the place of one of `giver`'s pods may be of no use to `taker`.

        Kubernetes picks the pod that goes, so each one's node must do.
        """
        wanted = taker.target.record
        for revision in giver.revisions if giver.removed else giver.old:
            alike = revision.record.placement == wanted.placement
            for pod in revision.pods_in(*PLACED) if revision.replicas else ():
                specs = revision.record.template["spec"], wanted.template["spec"]
                if more := next(
                    filter(None, (outgrown(*specs, n.cause) for n in taker.unplaced)), ""
                ):
                    return f"a new pod asks for more {more} than pod {pod.name} would free"
                if node := self.nodes.get(pod.node):
                    if why := obstacle(node, wanted.template["spec"]):
                        return why
                elif any(
                    new.refusal.closed_nodes or (new.refusal.mismatched_nodes and not alike)
                    for new in taker.unplaced
                ):
                    return f"the node of pod {pod.name} may not take a new pod"
        return ""

    def _could_help(self, giver: PoolRollout, taker: PoolRollout) -> bool:
        crowded = any(pod.crowded for pod in taker.unplaced)
        return crowded and self.stuck(taker) and not self.no_room(giver, taker)

    @property
    def _leaving(self) -> bool:
        return any(revision.leaving for pool in self.pools for revision in pool.revisions)

    def _may_make_room(self, removed: PoolRollout) -> bool:
        """A removed component makes way for those that replace it, one pod at a time."""
        others = [pool for pool in self.pools if pool.replicas]
        taken_over = not self.moving and all(p.target.serving or p.old_serving for p in others)
        # The place that the last pod gave up may have gone to somebody else, or to one that fails.
        heirs = removed.heirs(self.pools)
        missing = sum(max(0, p.replicas - p.target.serving - p.old_replicas) for p in heirs)
        return (
            removed.leftover > (0 if taken_over or self.allow_downtime else 1)
            and removed.leftover >= missing
            and any(self._could_help(removed, pool) for pool in others)
        )

    def _may_give_up_a_pod(self, pool: PoolRollout) -> bool:
        serving = pool.old_serving + (pool.target.serving if self.new_pods_seen else 0)
        # In a move, the last old pod of a pool keeps the whole old namespace answering.
        leaves_none = (pool.old_serving if self.moving else serving) <= 1
        spares_one = serving >= pool.replicas and (
            not leaves_none or (self.allow_downtime and pool.replicas == 1)
        )
        return (
            pool.old_replicas > 0
            and not pool.frozen
            and (spares_one or _has_broken_old_pod(pool))
            and self._could_help(pool, pool)
        )


def _has_broken_old_pod(pool: PoolRollout) -> bool:
    """Such a pod serves nobody, and the new revision may be what mends it."""
    idle = [
        pod
        for old in pool.old
        if old.replicas > old.serving
        for pod in old.pods_in(Phase.FAILING, Phase.STARTING, Phase.JOINING)
    ]
    # One that is only unready for a moment might be the one that Kubernetes picks.
    return bool(idle) and all(
        pod.phase == Phase.FAILING
        or (pod.phase == Phase.STARTING and pod.age > _UNREADY_SECONDS and not pool.short)
        for pod in idle
    )


def _yielding(pool: PoolRollout, owed: PoolRollout) -> PoolRollout:
    asks_for_a_place = not pool.removed and pool.target.placed < pool.target.replicas
    if pool.short or not (pool.old_replicas and asks_for_a_place):
        return pool
    return replace(pool.grown(most=pool.target.placed), waiting=f"{owed.name} gets the next GPU")
