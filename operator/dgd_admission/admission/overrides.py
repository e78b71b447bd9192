"""Overrides what the policies want with what a graph's pods already run, in both modes.

`Audit`, `suspend`, an error in the wanted limits and a deferral each pin some pools to their
current limits. `injection.drift` pins the pools that have drifted, which takes the DGD too.
"""

from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass

from dgd_admission.admission.plan import Plan
from dgd_admission.api.limits import Limit, Limits
from dgd_admission.api.reasons import Readiness, ReadyReason


@dataclass(frozen=True)
class CurrentLimits:
    """What a graph's pods have from their policies now."""

    by_pool: Mapping[str, Limits]
    live: bool
    """Whether the frontends are set up for `Live`."""
    roles: Mapping[str, str]
    """The role of each component that exists already. A new component has nothing to keep."""

    def pin(self, plan: Plan, but: Set[str] = frozenset(), frontends: bool = False) -> Plan:
        """Returns the plan with the current limits in all pools `but` the named ones.

        With `frontends`, the frontends also stay in or out of `Live`.
        """
        limits = {name: each for name, each in self.by_pool.items() if name not in but}
        return plan.with_limits(limits, self.live if frontends else None)

    def under_audit(self, plan: Plan) -> Plan:
        return plan.enforced(self.by_pool, self.live)

    def under_suspension(self, plan: Plan) -> Plan:
        """Pins the components whose policy is suspended."""
        names = plan.suspended.keys() & self.roles.keys()
        frontends = any(c.is_frontend and c.name in names for c in plan.graph.components)
        limits = self.of_replacements(plan) | dict(self.by_pool)
        pinned = {name: limits[name] for name in plan.suspended.keys() & limits.keys()}
        return plan.with_limits(pinned, self.live if frontends else None)

    def of_replacements(self, plan: Plan) -> dict[str, Limits]:
        """Returns the limits that each audited or suspended new pool takes over from removed pools.

        The removed pools must have its role and agree on the values.
        """
        removed = sorted(self.roles.keys() - {each.name for each in plan.graph.components})
        inherited, suspended = {}, plan.suspended
        for pool in plan.pools:
            found = [self.by_pool[name] for name in removed if self.roles[name] == pool.role]
            is_new = pool.component.name not in self.by_pool
            keeps = pool.audited or pool.component.name in suspended
            if keeps and is_new and len(set(map(values_of, found))) == 1:
                inherited[pool.component.name] = found[0]
        return inherited


def values_of(limits: Limits) -> frozenset[tuple[Limit, int | None]]:
    """Returns the limits without their origins, which no pod can see."""
    return frozenset((limit, resolved.value) for limit, resolved in limits.items())


def suspension(plan: Plan, changing: Iterable[str], effect: str = "") -> Readiness | None:
    """Returns `Suspended` if a suspended policy governs one of the `changing` components."""
    suspended = plan.suspended
    if not (blocked := sorted(suspended.keys() & set(changing))):
        return None
    effect = effect or f"its change is not applied to {', '.join(blocked)}"
    message = f"policy {suspended[blocked[0]].ref} is suspended, so {effect}"
    return Readiness(ReadyReason.SUSPENDED, message)
