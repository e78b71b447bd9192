"""Rollouts with no spare GPU. We learn that there is none when a new pod is unschedulable."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from dgd_admission.api.names import Json
from dgd_admission.in_force.pod_state import PLACED, Phase
from dgd_admission.in_force.scheduling import obstacle, outgrown
from dgd_admission.standalone.rollout.pool import PoolRollout

SCHEDULER_SECONDS = 15
"""How long the scheduler may take to retry a pod once resources have become free."""
_VERDICT_SECONDS = 2
_UNREADY_SECONDS = 300
"""A pod that is unready this long counts as broken. Kubernetes waits as long for a lost node."""


@dataclass(frozen=True)
class Scarcity:
    pools: Sequence[PoolRollout]
    seconds_since_pod_left: float
    """Seconds since a pod of the graph last left its node."""
    allow_downtime: bool
    moving: bool = False
    new_pods_seen: bool = True
    """The frontends route to the pods of the target revisions."""
    nodes: Mapping[str, Json] = field(default_factory=dict)
    """The nodes that old pods run on, as far as we may read them."""

    def stuck(self, pool: PoolRollout) -> bool:
        """Whether a new pod is unschedulable, and no pod is about to free its resources."""
        frees_one = (p.loading and p.old_replicas and not p.short for p in self.pools)
        if pool.loading or (any(frees_one) and not self.moving):
            return False
        # A scheduling failure from before the last pod left may be out of date.
        return not self._leaving and any(
            pod.age >= _VERDICT_SECONDS
            and self.seconds_since_pod_left >= min(pod.age, SCHEDULER_SECONDS)
            for pod in pool.unplaced
        )

    def stepped(self) -> list[PoolRollout]:
        """Removes at most one old pod to make room, and keeps other pools from taking that room."""
        pools = list(self.pools)
        donor = next((pool for pool in pools if self._may_give_up_a_pod(pool)), None)
        if donor:
            smaller = donor.keeping(donor.old_replicas - 1)
            pools[pools.index(donor)] = replace(smaller, made_room=True)
        elif donor := next((pool for pool in pools if self._may_make_room(pool)), None):
            pools[pools.index(donor)] = replace(donor.shrunk(donor.leftover - 1), made_room=True)
        if donor or self._leaving or self.seconds_since_pod_left < SCHEDULER_SECONDS:
            owed = next((p for p in pools if p.old and p.short and p.unplaced), None)
            pools = [_yielding(pool, owed) if owed else pool for pool in pools]
        return pools

    def no_room(self, donor: PoolRollout, recipient: PoolRollout) -> str:
        """Returns why removing a pod of `donor` may not make room for a pod of `recipient`.

        Kubernetes picks the pod to remove, so every candidate's node must be suitable.
        """
        wanted = recipient.target.record
        for revision in donor.revisions if donor.removed else donor.old:
            alike = revision.record.placement == wanted.placement
            for pod in revision.pods_in(*PLACED) if revision.replicas else ():
                specs = revision.record.template["spec"], wanted.template["spec"]
                lacking = (outgrown(*specs, new.cause) for new in recipient.unplaced)
                if more := next(filter(None, lacking), ""):
                    return f"a new pod asks for more {more} than pod {pod.name} would free"
                if node := self.nodes.get(pod.node):
                    if why := obstacle(node, wanted.template["spec"]):
                        return why
                elif any(
                    new.scheduling_failure.closed_nodes
                    or (new.scheduling_failure.mismatched_nodes and not alike)
                    for new in recipient.unplaced
                ):
                    return f"the node of pod {pod.name} may not take a new pod"
        return ""

    def _could_help(self, donor: PoolRollout, recipient: PoolRollout) -> bool:
        lacking = any(pod.lacks_resources for pod in recipient.unplaced)
        return lacking and self.stuck(recipient) and not self.no_room(donor, recipient)

    @property
    def _leaving(self) -> bool:
        return any(revision.leaving for pool in self.pools for revision in pool.revisions)

    def _may_make_room(self, removed: PoolRollout) -> bool:
        """Whether a removed component may lose one pod to make room for its replacement pools."""
        others = [pool for pool in self.pools if pool.replicas]
        taken_over = not self.moving and all(p.target.serving or p.old_serving for p in others)
        # The place that the last pod gave up may have gone to a foreign or a failing pod.
        replacements = removed.replacements(self.pools)
        missing = sum(max(0, p.replicas - p.target.serving - p.old_replicas) for p in replacements)
        return (
            removed.leftover > (0 if taken_over or self.allow_downtime else 1)
            and removed.leftover >= missing
            and any(self._could_help(removed, pool) for pool in others)
        )

    def _may_give_up_a_pod(self, pool: PoolRollout) -> bool:
        serving = pool.old_serving + (pool.target.serving if self.new_pods_seen else 0)
        # In a move, the last old pod of a pool keeps the whole old namespace answering.
        leaves_none = (pool.old_serving if self.moving else serving) <= 1
        has_surplus = serving >= pool.replicas and (
            not leaves_none or (self.allow_downtime and pool.replicas == 1)
        )
        return (
            pool.old_replicas > 0
            and not (pool.frozen or pool.removed)
            and (has_surplus or _has_broken_old_pod(pool))
            and self._could_help(pool, pool)
        )


def _has_broken_old_pod(pool: PoolRollout) -> bool:
    """Whether an old pod is broken. It serves nobody, and the new revision may be the fix."""
    idle = [
        pod
        for old in pool.old
        if old.replicas > old.serving
        for pod in old.pods_in(Phase.FAILING, Phase.STARTING, Phase.JOINING)
    ]
    # Kubernetes picks the pod to remove, and might pick a pod that is only briefly unready.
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
