"""Precedence: which of a graph's policies gives each pool its limits, and `tuning` and `rollout`.

A policy under `Audit` is a preview, and the weaker policies stay in force. Only where it was itself
in force does it keep what it gave. With `preview`, each function answers as if all were enforced.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from dgd_admission.admission.required import bounded, required_objective, requiring
from dgd_admission.admission.wanted import wanted_limits
from dgd_admission.api.cluster_policy import ClusterPolicy
from dgd_admission.api.enforced import enforced_in
from dgd_admission.api.names import Json
from dgd_admission.api.policy import Policy, Tuning, TuningMode
from dgd_admission.graph.model import Component, Graph

Ranked: TypeAlias = tuple[Policy, ...]
"""The policies that apply to one graph, strongest first."""


class Override(NamedTuple):
    """Something that a policy sets, and a stronger one sets too."""

    what: str
    winner: Policy


def identity_of(dgd: Json) -> Graph:
    """As much of a graph as decides its policies. It can be had of a DGD that cannot be read."""
    metadata = dgd["metadata"]
    name = metadata.get("name", "")  # A DGD that uses `generateName` is admitted without one.
    labels = metadata.get("labels") or {}
    return Graph(metadata["namespace"], name, labels, {}, "v1beta1", (), enforced=enforced_in(dgd))


def targets(policy: Policy, graph: Graph) -> bool:
    """A cluster's policy is taken to reach the graph's namespace: see `Policy.reaches`."""
    target = policy.spec.target
    if policy.ref.namespace not in ("", graph.namespace) or target.name not in (None, graph.name):
        return False
    return target.selector is None or target.selector.matches(graph.labels)


def retains(policy: Policy, graph: Graph) -> bool:
    """A suspended policy keeps the graphs that it governed, whatever its target says now."""
    in_scope = policy.ref.namespace in ("", graph.namespace)
    return policy.spec.suspend and in_scope and graph.enforced.gave_anything(policy.ref)


def applies_to(policy: Policy, graph: Graph) -> bool:
    return targets(policy, graph) or retains(policy, graph)


def rank_policies(graph: Graph, policies: Iterable[Policy]) -> Ranked:
    """One that names the graph, then one that selects it, then the cluster's; the oldest first."""
    applying = [policy for policy in policies if applies_to(policy, graph)]
    names = {str(policy.ref) for policy in applying}

    def rank(policy: Policy) -> tuple[bool, int, bool, bool, str, str]:
        stands_in = policy.spec.stands_in_for
        # A policy that is not stored yet has no timestamp, and will be the youngest.
        created = policy.metadata.creation_timestamp
        age = created is None, created or "", policy.metadata.name
        return not names.isdisjoint(stands_in), reach(policy), bool(stands_in), *age

    return tuple(sorted(applying, key=rank))


def reach(policy: Policy) -> int:
    """A narrower policy is meant to override a wider one. Two of one reach are in conflict."""
    return 0 if policy.graph_name else 1 if policy.ref.namespace else 2


def suspending(policies: Ranked, winner: Policy | None) -> Policy | None:
    """The suspended policy that holds back what `winner` gives.

    A stronger one counts too: it may have given that up since it was suspended.
    """
    for policy in policies:
        if policy.spec.suspend:
            return policy
        if winner and policy.ref == winner.ref:
            break
    return None


def limits_policy(
    graph: Graph, policies: Sequence[Policy], pool: Component, preview: bool = False
) -> Policy | None:
    """One that lists the pool under `components` wins too, even to give it no limits."""
    for policy in policies:
        if policy.audits and str(policy.ref) in givers_of(graph, pool.name):
            return policy
        if (preview or not policy.audits) and _sets_limits(policy, pool):
            return policy
    return next((policy for policy in policies if _sets_limits(policy, pool)), None)


def givers_of(graph: Graph, pool: str) -> tuple[str, ...]:
    """The policies whose limits a pool has. A new name takes over from those that are gone."""
    known = graph.enforced.pools
    if pool in known:
        return known[pool]
    gone = known.keys() - {component.name for component in graph.components}
    return tuple(dict.fromkeys(giver for name in sorted(gone) for giver in known[name]))


def tuning_policy(
    graph: Graph, policies: Sequence[Policy], preview: bool = False, ceilings: bool = True
) -> Policy | None:
    """The policy that gives `tuning`, with the `tuning` that counts in place of its own.

    That differs under a ceiling, and where a policy has turned to `Audit` since it gave it.
    """
    required = required_objective(policies) if ceilings else {}
    for policy in policies:
        if policy.audits and not preview:
            if not (kept := _kept_tuning(graph, policy)):
                continue
            policy = policy.with_tuning(kept) if kept.acts else policy
            if kept.acts or not required:
                return bounded(policy, required)
        elif (tuning := policy.spec.tuning) and (tuning.acts or _disables(tuning, bool(required))):
            return bounded(policy, required)
    return requiring(policies, required) if required else adviser(policies)


def adviser(policies: Sequence[Policy]) -> Policy | None:
    """The strongest policy with `tuning`, which reports even where another one's is in force."""
    return next((policy for policy in policies if policy.spec.tuning), None)


def only_advises(graph: Graph, policy: Policy) -> bool:
    """Of what `tuning_policy` returned: whether its `tuning` is a preview or advice."""
    tuning = _kept_tuning(graph, policy) if policy.audits else policy.spec.tuning
    return tuning is None or tuning.mode == TuningMode.RECOMMEND


def objective_in_force(graph: Graph, policy: Policy | None) -> Tuning | None:
    """Of what `tuning_policy` returned: the objective for which thresholds are set."""
    if policy is None or not policy.audits:
        return policy.live if policy else None
    kept = _kept_tuning(graph, policy)
    return policy.live if kept and kept.mode == TuningMode.LIVE else None


def rollout_policy(
    graph: Graph, policies: Sequence[Policy], preview: bool = False
) -> Policy | None:
    """One that has turned to `Audit` has the `rollout` that it gave, in place of its own."""
    for policy in policies:
        if (
            policy.audits
            and (record := graph.enforced.rollout)
            and record.policy == str(policy.ref)
        ):
            kept = None if preview else record.rollout
            return policy.with_rollout(kept) if kept else policy
        if (preview or not policy.audits) and "rollout" in policy.spec.model_fields_set:
            return policy
    return None


def overrides(graph: Graph, policies: Ranked, policy: Policy) -> list[Override]:
    """What `policy`, which is one of `policies`, sets for this graph in vain."""
    stronger = policies[: policies.index(policy)]
    alone = _winners(graph, (policy,), preview=True)
    contests = zip(alone, _winners(graph, policies, policy.audits), strict=True)
    return [
        Override(what, winner)
        for (what, sets_it), (_, winner) in contests
        if sets_it and winner and any(winner.ref == each.ref for each in stronger)
    ]


def has_a_say(graph: Graph, policies: Ranked, policy: Policy) -> bool:
    """The strongest has it over all that nobody sets, and a ceiling always has."""
    if isinstance(policy, ClusterPolicy) and policy.spec.maximum:
        return True
    winners = (winner for _, winner in _winners(graph, policies, policy.audits))
    return any(
        each and each.ref == policy.ref for each in (policies[0], adviser(policies), *winners)
    )


def _winners(graph: Graph, policies: Ranked, preview: bool) -> Iterator[tuple[str, Policy | None]]:
    for c in graph.components:
        if c.worker:
            yield f"the limits of {c.name}", limits_policy(graph, policies, c, preview)
    yield "`tuning`", tuning_policy(graph, policies, preview, ceilings=False)
    yield "`rollout`", rollout_policy(graph, policies, preview)


def _sets_limits(policy: Policy, pool: Component) -> bool:
    if pool.name in policy.spec.components:
        return True
    return bool(pool.worker and wanted_limits(policy, pool.name, pool.worker, {}))


def _kept_tuning(graph: Graph, policy: Policy) -> Tuning | None:
    record = graph.enforced
    return record.tuning.tuning if record.tuning and record.gave_tuning(policy.ref) else None


def _disables(tuning: Tuning, is_required: bool) -> bool:
    return tuning.mode == TuningMode.DISABLED and not is_required
