"""What a new component takes over, where `Audit` or `suspend` keeps a policy from giving it."""

from dgd_admission.admission.choose import Ranked
from dgd_admission.admission.enforced import inherited_limits
from dgd_admission.admission.plan import make_plan
from dgd_admission.api.names import Json
from dgd_admission.api.policy import Policy
from dgd_admission.companion.wanted import component_of, held_limits
from dgd_admission.graph.model import ConfigMaps, Graph
from dgd_admission.graph.read import read_graph
from dgd_admission.injection.record import Injected, items_of, only
from dgd_admission.injection.wanted import is_for_live, wanted_record


def with_heirs(
    held: Injected,
    old_base: Json,
    old: Graph,
    base: Json,
    new: Graph,
    policies: Ranked | Policy | None,
    config_maps: ConfigMaps | None,
) -> Injected:
    """`held`, with entries for the components that the edit from `old_base` to `base` adds."""
    known = {component.name for component in old.components}
    if not held or all(component.name in known for component in new.components):
        return held
    before = make_plan(read_graph(old_base, config_maps), None)
    plan = make_plan(read_graph(base, config_maps), policies)
    roles = {pool.component.name: pool.role for pool in before.pools}
    limits = inherited_limits(plan, roles, held_limits(old_base, before, held))
    was_live = any(map(is_for_live, items_of(held)))
    frontends = {
        c.name
        for c in plan.graph.components
        if c.is_frontend and was_live and c.name not in known
        if plan.tuning_audited or c.name in plan.suspended
    }
    kept = plan.holding(limits, was_live)
    heirs = frontends | (limits.keys() - {error.component for error in kept.errors})
    record = wanted_record(base, kept, {})
    return {**held, **only(record, {i for i in items_of(record) if component_of(i) in heirs})}
