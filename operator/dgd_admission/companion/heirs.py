"""What a new component takes over, where `Audit` or `suspend` keeps a policy from giving it."""

from dgd_admission.admission.enforced import inherited_limits
from dgd_admission.admission.plan import Plan, make_plan
from dgd_admission.api.names import Json
from dgd_admission.companion.wanted import component_of, held_limits
from dgd_admission.graph.model import Graph
from dgd_admission.injection.record import Injected, items_of, only
from dgd_admission.injection.wanted import is_for_live, wanted_record


def with_heirs(held: Injected, old_base: Json, old: Graph, base: Json, plan: Plan) -> Injected:
    """`held`, with entries for the components that the edit from `old_base` to `base` names."""
    before = make_plan(old, None)
    roles = {pool.component.name: pool.role for pool in before.pools}
    limits = inherited_limits(plan, roles, held_limits(old_base, before, held))
    was_live, known = any(map(is_for_live, items_of(held))), {c.name for c in old.components}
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
