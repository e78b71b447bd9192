"""Bounds how many graphs take one policy's change at a time, in both modes."""

from dgd_admission.api.meta import Key
from dgd_admission.api.policy import Policy, PolicyRef


class Turns:
    """A policy that names its graph needs none."""

    def __init__(self) -> None:
        self._holders: dict[PolicyRef, set[Key]] = {}

    def holds(self, graph: Key) -> bool:
        return any(graph in holders for holders in self._holders.values())

    def is_free(self, graph: Key, policy: Policy | None) -> bool:
        most = policy.spec.rollout.max_concurrent_graphs if policy else 1
        return len(self._holders.get(_queue(graph, policy), ())) < most

    def take(self, graph: Key, policy: Policy | None) -> None:
        if needs_turn(policy):
            self._holders.setdefault(_queue(graph, policy), set()).add(graph)

    def release(self, graph: Key) -> None:
        for queue, holders in list(self._holders.items()):
            holders.discard(graph)
            if not holders:
                del self._holders[queue]


def needs_turn(policy: Policy | None) -> bool:
    return not (policy and policy.spec.target.name)


def _queue(graph: Key, policy: Policy | None) -> PolicyRef:
    """The graphs of a namespace that have lost their policy share one queue."""
    return policy.ref if policy else PolicyRef(graph.namespace, "")
