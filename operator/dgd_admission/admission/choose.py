"""Which of a graph's policies has the say, for each pool and for `tuning` and `rollout`."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from dgd_admission.admission.wanted import wanted_limits
from dgd_admission.api.cluster_policy import ClusterPolicy
from dgd_admission.api.names import Json
from dgd_admission.api.policy import Policy
from dgd_admission.graph.model import Graph, Worker

Ranked: TypeAlias = tuple[Policy, ...]
"""The policies that target one graph, strongest first."""


class Override(NamedTuple):
    """Something that a policy sets, and a stronger one sets too."""

    what: str
    winner: Policy


def identity_of(dgd: Json) -> Graph:
    """As much of a graph as decides its policies. It can be had of a DGD that cannot be read."""
    metadata = dgd["metadata"]
    name = metadata.get("name", "")  # A DGD that uses `generateName` is admitted without one.
    return Graph(metadata["namespace"], name, metadata.get("labels") or {}, {}, "v1beta1", ())


def targets(policy: Policy, graph: Graph) -> bool:
    """A cluster's policy is taken to reach the graph's namespace: see `Policy.reaches`."""
    target = policy.spec.target
    if policy.ref.namespace not in ("", graph.namespace) or target.name not in (None, graph.name):
        return False
    return target.selector is None or target.selector.matches(graph.labels)


def rank_policies(graph: Graph, policies: Iterable[Policy]) -> Ranked:
    """One that names the graph, then one that selects it, then the cluster's; the oldest first."""
    return tuple(sorted((policy for policy in policies if targets(policy, graph)), key=_rank))


def reach(policy: Policy) -> int:
    """A narrower policy is meant to override a wider one. Two of one reach are in conflict."""
    return 0 if policy.graph_name else 1 if policy.ref.namespace else 2


def suspending(policies: Ranked, winner: Policy | None) -> Policy | None:
    """The suspended policy that holds back what `winner` has the say over.

    A stronger one counts too: it may have given that up since it was suspended.
    """
    for policy in policies:
        if policy.spec.suspend:
            return policy
        if policy is winner:
            break
    return None


def limits_policy(policies: Sequence[Policy], name: str, worker: Worker) -> Policy | None:
    """One that lists the pool under `components` has the say, even to give it no limits."""
    setting = (
        p for p in policies if name in p.spec.components or wanted_limits(p, name, worker, {})
    )
    return next(setting, None)


def tuning_policy(policies: Sequence[Policy]) -> Policy | None:
    return next((policy for policy in policies if policy.spec.tuning), None)


def rollout_policy(policies: Sequence[Policy]) -> Policy | None:
    return next((policy for policy in policies if "rollout" in policy.spec.model_fields_set), None)


def overrides(graph: Graph, policies: Ranked, policy: Policy) -> list[Override]:
    """What `policy`, which is one of `policies`, sets for this graph in vain."""
    contests = zip(_winners(graph, (policy,)), _winners(graph, policies), strict=True)
    return [
        Override(what, winner)
        for (what, sets_it), (_, winner) in contests
        if sets_it and winner and winner.ref != policy.ref
    ]


def has_a_say(graph: Graph, policies: Ranked, policy: Policy) -> bool:
    """The strongest has it over all that nobody sets, and a ceiling always has."""
    if isinstance(policy, ClusterPolicy) and policy.spec.maximum:
        return True
    winners = (policies[0], *(winner for _, winner in _winners(graph, policies)))
    return any(winner and winner.ref == policy.ref for winner in winners)


def _winners(graph: Graph, policies: Ranked) -> Iterator[tuple[str, Policy | None]]:
    for c in graph.components:
        if c.worker:
            yield f"the limits of {c.name}", limits_policy(policies, c.name, c.worker)
    yield "`tuning`", tuning_policy(policies)
    yield "`rollout`", rollout_policy(policies)


def _rank(policy: Policy) -> tuple[int, bool, str, str]:
    # A policy that is not stored yet has no timestamp, and will be the youngest.
    created = policy.metadata.creation_timestamp
    return reach(policy), created is None, created or "", policy.metadata.name
