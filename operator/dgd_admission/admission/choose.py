"""Precedence: which policy sets each pool's limits, and a graph's `tuning` and `rollout`.

A policy under `Audit` is a preview, so the policies of lower precedence stay in force. If that
policy was in force before it turned to `Audit`, its earlier settings stay pinned. With `preview`,
each function answers as if all policies were enforced.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from dgd_admission.admission.required import Required, bounded, required_objective, requiring
from dgd_admission.admission.wanted import wanted_limits
from dgd_admission.api.cluster_policy import ClusterPolicy
from dgd_admission.api.enforced import enforced_in
from dgd_admission.api.meta import digest
from dgd_admission.api.names import Json
from dgd_admission.api.policy import Policy, Tuning, TuningMode
from dgd_admission.graph.model import Component, Graph

Ranked: TypeAlias = tuple[Policy, ...]
"""The policies that apply to one graph, highest precedence first."""


class Override(NamedTuple):
    """A setting of one policy that a policy of higher precedence overrides."""

    what: str
    winner: Policy


def identity_of(dgd: Json) -> Graph:
    """Returns as much of a graph as selects its policies, even if its spec cannot be read."""
    metadata = dgd["metadata"]
    name = metadata.get("name", "")  # A DGD that uses `generateName` is admitted without one.
    labels = metadata.get("labels") or {}
    return Graph(metadata["namespace"], name, labels, {}, "v1beta1", (), enforced=enforced_in(dgd))


def targets(policy: Policy, graph: Graph) -> bool:
    """Whether `target` matches the graph. `Policy.covers` checks a `namespaceSelector`."""
    target = policy.spec.target
    if policy.ref.namespace not in ("", graph.namespace) or target.name not in (None, graph.name):
        return False
    return target.selector is None or target.selector.matches(graph.labels)


def retains(policy: Policy, graph: Graph) -> bool:
    """Whether a suspended policy keeps a graph that it governed, whatever its target is now."""
    in_scope = policy.ref.namespace in ("", graph.namespace)
    return policy.spec.suspend and in_scope and graph.enforced.gave_anything(policy.ref)


def applies_to(policy: Policy, graph: Graph) -> bool:
    return targets(policy, graph) or retains(policy, graph)


def rank_policies(graph: Graph, policies: Iterable[Policy]) -> Ranked:
    """Orders the graph's policies by `scope_rank`, and then with the oldest first."""
    applying = [policy for policy in policies if applies_to(policy, graph)]
    names = {str(policy.ref) for policy in applying}

    def rank(policy: Policy) -> tuple[bool, int, bool, bool, str, str]:
        stands_in = policy.spec.stands_in_for
        # A policy that is not stored yet has no timestamp, and will be the youngest.
        created = policy.metadata.creation_timestamp
        age = created is None, created or "", policy.metadata.name
        return not names.isdisjoint(stands_in), scope_rank(policy), bool(stands_in), *age

    return tuple(sorted(applying, key=rank))


def scope_rank(policy: Policy) -> int:
    """Returns 0 for a policy that names its graph, 1 for a selector, and 2 for a cluster policy.

    A narrower policy is meant to override a wider policy. Two of equal scope are in conflict.
    """
    return 0 if policy.graph_name else 1 if policy.ref.namespace else 2


def suspending(policies: Ranked, winner: Policy | None) -> Policy | None:
    """Returns the suspended policy, if any, that blocks the changes that `winner` asks for.

    A policy of higher precedence than `winner` counts too, because it may have dropped its own
    setting after it was suspended.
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
    """Returns the policy that sets a pool's limits. An empty entry in `components` counts."""
    for policy in policies:
        if policy.audits and str(policy.ref) in limit_sources_of(graph, pool.name):
            return policy
        if (preview or not policy.audits) and _sets_limits(policy, pool):
            return policy
    return next((policy for policy in policies if _sets_limits(policy, pool)), None)


def limit_sources_of(graph: Graph, pool: str) -> tuple[str, ...]:
    """Returns the policies that set a pool's limits. A new pool inherits from removed pools."""
    known = graph.enforced.pools
    if pool in known:
        return known[pool]
    gone = known.keys() - {component.name for component in graph.components}
    return tuple(dict.fromkeys(source for name in sorted(gone) for source in known[name]))


def tuning_policy(
    graph: Graph, policies: Sequence[Policy], preview: bool = False, ceilings: bool = True
) -> Policy | None:
    """Returns the policy that sets `tuning`, with the effective `tuning` in place of its own.

    The two differ under a ceiling, and if the policy has turned to `Audit` since it was in force.
    """
    required = required_in_force(graph, policies) if ceilings else {}
    for policy in policies:
        if policy.audits and not preview:
            if not (pinned := _pinned_tuning(graph, policy)):
                continue
            policy = policy.with_tuning(pinned) if pinned.acts else policy
            if pinned.acts or not required:
                return bounded(policy, required)
        elif (tuning := policy.spec.tuning) and (tuning.acts or _disables(tuning, bool(required))):
            return bounded(policy, required)
    return requiring(policies, required) if required else adviser(policies)


def required_in_force(graph: Graph, policies: Sequence[Policy]) -> Required:
    """Returns the objective that the ceilings require of a graph.

    A ceiling that was switched to `Audit` still counts, until the `tuning` beneath it is edited.
    """
    record = graph.enforced.tuning
    audited = record and any(p.audits and str(p.ref) in record.ceilings for p in policies)
    if record and audited and record.stated == stated_digest(graph, policies):
        return required_objective(policies, pinned=record.ceilings)
    return required_objective(policies)


def stated_digest(graph: Graph, policies: Sequence[Policy]) -> str:
    """Returns a digest of the `tuning` that would take precedence if there were no ceiling."""
    policy = tuning_policy(graph, policies, ceilings=False)
    tuning = policy.spec.tuning if policy else None
    return digest(tuning and tuning.model_dump(mode="json", exclude_defaults=True))


def adviser(policies: Sequence[Policy]) -> Policy | None:
    """Returns the first policy with `tuning`. It gets a report even if another is in force."""
    return next((policy for policy in policies if policy.spec.tuning), None)


def only_advises(graph: Graph, policy: Policy) -> bool:
    """Whether the `tuning` of a policy from `tuning_policy` is only a preview or advice."""
    tuning = _pinned_tuning(graph, policy) if policy.audits else policy.spec.tuning
    return tuning is None or tuning.mode == TuningMode.RECOMMEND


def objective_in_force(graph: Graph, policy: Policy | None) -> Tuning | None:
    """Returns the objective that `Live` steers to, for a policy from `tuning_policy`."""
    if policy is None or not policy.audits:
        return policy.live if policy else None
    pinned = _pinned_tuning(graph, policy)
    return policy.live if pinned and pinned.mode == TuningMode.LIVE else None


def rollout_policy(
    graph: Graph, policies: Sequence[Policy], preview: bool = False
) -> Policy | None:
    """Returns the policy that sets `rollout`. Under `Audit` it carries its pinned `rollout`."""
    for policy in policies:
        if (
            policy.audits
            and (record := graph.enforced.rollout)
            and record.policy == str(policy.ref)
        ):
            pinned = None if preview else record.rollout
            return policy.with_rollout(pinned) if pinned else policy
        if (preview or not policy.audits) and "rollout" in policy.spec.model_fields_set:
            return policy
    return None


def overrides(graph: Graph, policies: Ranked, policy: Policy) -> list[Override]:
    """Returns the settings of `policy` that others among `policies` override in this graph."""
    higher = policies[: policies.index(policy)]
    alone = _winners(graph, (policy,), preview=True)
    contests = zip(alone, _winners(graph, policies, policy.audits), strict=True)
    return [
        Override(what, winner)
        for (what, sets_it), (_, winner) in contests
        if sets_it and winner and any(winner.ref == each.ref for each in higher)
    ]


def has_precedence(graph: Graph, policies: Ranked, policy: Policy) -> bool:
    """Whether the policy takes precedence for any setting, or sets a ceiling.

    The first policy always does, because it decides the settings that no policy states.
    """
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


def _pinned_tuning(graph: Graph, policy: Policy) -> Tuning | None:
    record = graph.enforced
    return record.tuning.tuning if record.tuning and record.gave_tuning(policy.ref) else None


def _disables(tuning: Tuning, is_required: bool) -> bool:
    return tuning.mode == TuningMode.DISABLED and not is_required
