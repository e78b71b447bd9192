"""Ceilings: the `maximum` of cluster policies, which applies whichever policy governs a pool."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from dgd_admission.admission.findings import Finding, Rule, Severity
from dgd_admission.admission.required import required_objective, too_lenient
from dgd_admission.api.cluster_policy import ClusterTarget, maximums_of
from dgd_admission.api.limits import Limit
from dgd_admission.api.meta import FieldPath
from dgd_admission.api.policy import Policy, PolicyRef, PoolLimits, Selector
from dgd_admission.graph.model import Graph


class Ceiling(NamedTuple):
    value: int
    policy: PolicyRef

    def __str__(self) -> str:
        return f"the maximum of {self.value} that policy {self.policy} sets"


Ceilings: TypeAlias = Mapping[Limit, Ceiling]


def ceilings_of(policies: Iterable[Policy], audited: bool = False) -> Ceilings:
    """Returns each limit's lowest ceiling, from the enforcing or else the `audited` policies."""
    found: dict[Limit, Ceiling] = {}
    for policy, maximum in maximums_of(policies, audited):
        for limit, value in maximum.values.items():
            ceiling = Ceiling(value, policy.ref)
            found[limit] = min(ceiling, found.get(limit, ceiling))
    return found


def ceilings_in_force(graph: Graph, policies: Sequence[Policy]) -> Ceilings:
    """The enforced ceilings, and those that gave a limit before their switch to `Audit`.

    The latter refuse nothing. They only keep the pools' next restart from lifting that limit.
    """
    found, audited = dict(ceilings_of(policies)), {p.ref for p in policies if p.audits}
    for limit, ceiling in recorded_ceilings(graph).items():
        if ceiling.policy in audited:
            found[limit] = min(ceiling, found.get(limit, ceiling))
    return found


def recorded_ceilings(graph: Graph) -> Ceilings:
    """The ceilings from which a pool has a limit, even if they have been changed or deleted."""
    return {
        limit: Ceiling(stored.value, PolicyRef.parse(stored.policy, graph.namespace))
        for limit in Limit
        if (stored := graph.enforced.maximum.get(limit))
    }


def above_maximum(policy: Policy, others: Iterable[Policy]) -> Iterator[Finding]:
    """Finds the policy's values that exceed a ceiling on all of its DGDs, among `others` too."""
    binding = [policy, *(p for p in others if p.ref != policy.ref and _targets_all_of(p, policy))]
    ceilings = {} if policy.audits else ceilings_of(binding)
    for path, section in _sections(policy) if ceilings else ():
        for limit, ceiling in ceilings.items():
            value = getattr(section, limit.name.lower())
            if isinstance(value, int) and value > ceiling.value:
                message = f"{value} is above {ceiling}; set it to {ceiling.value} or less"
                rule, subject = Rule.LIMIT_ABOVE_MAXIMUM, (*path, limit, value)
                yield Finding(rule, Severity.ERROR, "", (*path, limit), message, subject=subject)
    if (tuning := policy.spec.tuning) and not policy.audits:
        for path, duration, longest in too_lenient(tuning, required_objective(binding)):
            message = f"{duration} is above {longest}; set it to {longest.duration} or less"
            rule, subject = Rule.LIMIT_ABOVE_MAXIMUM, (*path, duration)
            yield Finding(rule, Severity.ERROR, "", path, message, subject=subject)


def _targets_all_of(wide: Policy, narrow: Policy) -> bool:
    outer, inner = wide.spec.target, narrow.spec.target
    pairs = [(outer.name, inner.name), (outer.selector, inner.selector)]
    if isinstance(outer, ClusterTarget) and isinstance(inner, ClusterTarget):
        pairs.append((outer.namespace_selector, inner.namespace_selector))
    return all(wider in (None, Selector(), own) for wider, own in pairs)


def _sections(policy: Policy) -> Iterator[tuple[FieldPath, PoolLimits]]:
    for name, section in policy.spec:
        if isinstance(section, PoolLimits):
            yield ("spec", name), section
    for name, section in policy.spec.components.items():
        yield ("spec", "components", name), section
