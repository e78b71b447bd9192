"""Parsed policies, indexed by target so that a lookup does not scan a whole namespace."""

from dgd_admission.api.meta import Key
from dgd_admission.api.policy import Policy

_ANY = ""
"""In an index key: the name where a policy has a selector, or a cluster policy's namespace."""


class Policies:
    def __init__(self) -> None:
        self._by_key: dict[Key, Policy] = {}
        self._by_target: dict[Key, dict[str, Policy]] = {}
        self.suspended: dict[Key, Policy] = {}

    def get(self, key: Key) -> Policy | None:
        return self._by_key.get(key)

    def candidates(self, graph: Key) -> list[Policy]:
        """Returns the policies that name the graph, and all in its namespace with a selector."""
        targets = dict.fromkeys((graph, Key(graph.namespace, _ANY)))
        return [p for target in targets for p in self._by_target.get(target, {}).values()]

    def of_cluster(self) -> list[Policy]:
        return list(self._by_target.get(Key(_ANY, _ANY), {}).values())

    def put(self, key: Key, policy: Policy) -> None:
        self.discard(key)
        self._by_key[key] = policy
        if policy.spec.suspend:
            self.suspended[key] = policy
        self._by_target.setdefault(_target(key, policy), {})[key.name] = policy

    def discard(self, key: Key) -> None:
        self.suspended.pop(key, None)
        if policy := self._by_key.pop(key, None):
            target = _target(key, policy)
            del self._by_target[target][key.name]
            if not self._by_target[target]:
                del self._by_target[target]


def _target(key: Key, policy: Policy) -> Key:
    return Key(key.namespace, policy.graph_name or _ANY)
