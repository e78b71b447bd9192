"""What a graph's revisions have from their policies, and what a policy would change of that."""

from collections.abc import Hashable

from dgd_admission.admission.live import formerly_routable
from dgd_admission.admission.plan import Plan
from dgd_admission.admission.router_file import RouterFile
from dgd_admission.api.limits import Limits
from dgd_admission.api.policy import Policy
from dgd_admission.standalone.revision import RevisionRecord
from dgd_admission.standalone.rollout.targets import Fleet
from dgd_admission.standalone.routers import has_kv_router


def changing_of(plan: Plan, fleet: Fleet) -> dict[str, Policy | None]:
    """The running components that would get from a policy what none of their revisions has."""
    limits = {pool.component.name: pool.wanted for pool in plan.pools}
    files = plan.by_size.files
    return {
        c.name: plan.policy_over(c.name)
        for c in plan.graph.components
        if (revisions := fleet.get(c.name))
        and _given(limits.get(c.name, {}), plan.live and c.is_frontend, files.get(c.name))
        not in {given_to(revision.record) for revision in revisions}
    }


def lagging_pools(plan: Plan, fleet: Fleet) -> set[str]:
    """Those with a revision whose limits are not the plan's, also under an earlier name."""
    names = {component.name for component in plan.graph.components}
    return {
        pool.component.name
        for pool in plan.pools
        for name in (pool.component.name, *(fleet.keys() - names))
        for revision in fleet.get(name, ())
        if _given(revision.record.limits, False, None) != _given(pool.wanted, False, None)
    }


def given_to(record: RevisionRecord) -> Hashable:
    """Equal for two revisions that have the same from their policies."""
    return _given(record.limits, record.live, record.router_file)


def _given(limits: Limits, live: bool, file: RouterFile | None) -> Hashable:
    values = frozenset((limit, resolved.value) for limit, resolved in limits.items())
    return values, live, file.effect if file else None


def kept_routers(plan: Plan, fleet: Fleet) -> frozenset[str]:
    """The frontends that still run with a kv router which they would no longer get."""
    names = formerly_routable(plan.graph) & fleet.keys() if plan.live else ()
    return frozenset(name for name in names if has_kv_router(fleet[name][-1].record))


def is_live(fleet: Fleet) -> bool:
    return any(revisions[-1].record.live for revisions in fleet.values())
