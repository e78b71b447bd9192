"""Which policy governs a graph."""

from collections.abc import Iterable
from typing import NamedTuple

from dgd_admission.api.names import Json
from dgd_admission.api.policy import Policy
from dgd_admission.graph.model import Graph


class Choice(NamedTuple):
    winner: Policy | None
    losers: tuple[Policy, ...]
    """The other policies that target the graph, strongest first."""


def identity_of(dgd: Json) -> Graph:
    """As much of a graph as decides its policy. It can be had of a DGD that cannot be read."""
    metadata = dgd["metadata"]
    name = metadata.get("name", "")  # A DGD that uses `generateName` is admitted without one.
    return Graph(metadata["namespace"], name, metadata.get("labels") or {}, {}, "v1beta1", ())


def targets(policy: Policy, graph: Graph) -> bool:
    target = policy.spec.target
    if policy.metadata.namespace != graph.namespace:
        return False
    return target.selector.matches(graph.labels) if target.selector else target.name == graph.name


def choose_policy(graph: Graph, policies: Iterable[Policy]) -> Choice:
    """A policy that names the graph beats one that selects it; among equals the oldest wins."""
    ranked = sorted((policy for policy in policies if targets(policy, graph)), key=_rank)
    return Choice(ranked[0] if ranked else None, tuple(ranked[1:]))


def _rank(policy: Policy) -> tuple[bool, bool, str, str]:
    # A policy that is not stored yet has no timestamp, and will be the youngest.
    created = policy.metadata.creation_timestamp
    return policy.spec.target.name is None, created is None, created or "", policy.metadata.name
