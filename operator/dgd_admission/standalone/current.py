"""What a graph's revisions have from their policies, and what a plan would change of that."""

from collections.abc import Hashable

from dgd_admission.admission.overrides import values_of
from dgd_admission.admission.plan import Plan
from dgd_admission.admission.router_file import RouterFile
from dgd_admission.api.limits import Limits
from dgd_admission.api.policy import Policy
from dgd_admission.standalone.revision import RevisionRecord
from dgd_admission.standalone.rollout.targets import RevisionsByComponent


def changing_components(plan: Plan, revisions: RevisionsByComponent) -> dict[str, Policy | None]:
    """Returns the existing components that have no revision with the plan's settings yet."""
    limits = {pool.component.name: pool.wanted for pool in plan.pools}
    files = plan.by_size.files
    return {
        c.name: plan.policy_over(c.name)
        for c in plan.graph.components
        if (own := revisions.get(c.name))
        and _settings(limits.get(c.name, {}), plan.live and c.is_frontend, files.get(c.name))
        not in {policy_settings(revision.record) for revision in own}
    }


def lagging_pools(plan: Plan, revisions: RevisionsByComponent) -> set[str]:
    """Returns the pools that still have a revision with other limits, under any earlier name."""
    names = {component.name for component in plan.graph.components}
    return {
        pool.component.name
        for pool in plan.pools
        for name in (pool.component.name, *(revisions.keys() - names))
        for revision in revisions.get(name, ())
        if values_of(revision.record.limits) != values_of(pool.wanted)
    }


def policy_settings(record: RevisionRecord) -> Hashable:
    """Returns what a revision has from its policies, as a value that can be compared."""
    return _settings(record.limits, record.live, record.router_file)


def _settings(limits: Limits, live: bool, file: RouterFile | None) -> Hashable:
    return values_of(limits), live, file.effect if file else None


def is_live(revisions: RevisionsByComponent) -> bool:
    return any(own[-1].record.live for own in revisions.values())
