"""Rollout slots, which limit how many graphs roll out one policy's change at a time."""

from collections.abc import Callable, Iterable, Set
from typing import NamedTuple

from dgd_admission.api.meta import Key
from dgd_admission.api.policy import Policy, PolicyRef


class RolloutQueue(NamedTuple):
    """The queue in which graphs wait for one of a policy's `concurrency` rollout slots."""

    owner: PolicyRef
    concurrency: int = 1


def lost_policy_queue(namespace: str = "") -> RolloutQueue:
    """Returns the queue of the graphs that lost a policy of that namespace, or of the cluster."""
    return RolloutQueue(PolicyRef(namespace, ""))


def queue_of(graph: Key, policy: Policy | None) -> RolloutQueue | None:
    """Returns the queue for a policy's change, or None if the policy names a single graph."""
    if policy is None:
        return lost_policy_queue(graph.namespace)
    concurrency = policy.spec.rollout.max_concurrent_graphs
    return None if policy.graph_name else RolloutQueue(policy.ref, concurrency)


class RolloutSlots:
    """Tracks slots and queues. A free slot wakes only the first graph: a thousand may wait."""

    def __init__(self, wake: Callable[[Key], None]) -> None:
        self._wake = wake
        self._holders: dict[PolicyRef, set[Key]] = {}
        self._waiting: dict[PolicyRef, dict[Key, None]] = {}

    def holds(self, graph: Key) -> bool:
        return any(graph in holders for holders in self._holders.values())

    def waits(self, graph: Key) -> bool:
        return any(graph in waiting for waiting in self._waiting.values())

    def holders(self, queue: RolloutQueue) -> Set[Key]:
        return self._holders.get(queue.owner, set())

    def take(self, graph: Key, queues: Iterable[RolloutQueue]) -> None:
        for queue in queues:
            self._holders.setdefault(queue.owner, set()).add(graph)

    def release(self, graph: Key) -> None:
        for owner, holders in list(self._holders.items()):
            if graph in holders:
                holders.remove(graph)
                self._wake_first(owner)
            if not holders:
                del self._holders[owner]

    def wait(self, graph: Key, queue: RolloutQueue | None) -> bool:
        """Leaves the graph in this queue only, or in none. Returns whether the graph is first."""
        for owner, waiting in list(self._waiting.items()):
            if graph in waiting and not (queue and owner == queue.owner):
                was_first = next(iter(waiting)) == graph
                del waiting[graph]
                if not waiting:
                    del self._waiting[owner]
                elif was_first:
                    self._wake_first(owner)
        if queue is None:
            return False
        waiting = self._waiting.setdefault(queue.owner, {})
        waiting.setdefault(graph)
        return next(iter(waiting)) == graph

    def _wake_first(self, owner: PolicyRef) -> None:
        if waiting := self._waiting.get(owner):
            self._wake(next(iter(waiting)))
