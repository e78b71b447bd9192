"""Whether anything keeps overload from a pool."""

from collections.abc import Iterator

from dgd_admission.admission.dialects import Dialect
from dgd_admission.admission.findings import Finding, Rule, Severity
from dgd_admission.admission.live import with_kv_router
from dgd_admission.admission.plan import Plan, PoolPlan
from dgd_admission.admission.rules.live import can_shed
from dgd_admission.api.limits import Limit, Origin

# The others only size the engine's batch or the gate's queue: alone they refuse nothing.
_REFUSING = (Limit.REQUEST_LIMIT, Limit.WAITING_LIMIT, Limit.MAX_NUM_QUEUED_REQS)


def is_protected(pool: PoolPlan, plan: Plan) -> bool:
    """By a limit that reaches its pods, whether or not its value is known, or by `Live`."""
    if _is_live(plan) and can_shed(with_kv_router(plan.graph, plan.routed), pool.component):
        return True
    if pool.audited:
        return not pool.hand_written.isdisjoint(_REFUSING)
    return any(pool.limits[each].origin != Origin.DEFAULT for each in _REFUSING)


def unprotected_pools(plan: Plan) -> Iterator[Finding]:
    for pool in plan.pools:
        worker = pool.component.worker
        if worker and worker.serves_model and not is_protected(pool, plan):
            message = f"it has neither a limit nor `tuning.mode: Live`: {_cause(pool, plan)}"
            name, path = pool.component.name, pool.component.path
            yield Finding(Rule.UNPROTECTED_POOL, Severity.ERROR, name, path, message)


def _is_live(plan: Plan) -> bool:
    return plan.live and not plan.tuning_audited


def _cause(pool: PoolPlan, plan: Plan) -> str:
    if _is_live(plan):
        return "no threshold can act on it; see the findings about `Live`"
    if pool.dialect == Dialect.NONE:
        return f"Dynamo {pool.runtime.versions} has no gate; use a later image"
    if pool.policy is None:
        return "no policy targets this DGD; add one that sets `requestLimit`"
    name = pool.policy.metadata.name
    if pool.audited:
        return f"policy {name} only audits; set `mode: Enforce`, or render its limits into the DGD"
    if pool.wanted:
        return f"the limits of policy {name} cannot be written; see this pool's other findings"
    return f"policy {name} sets none for it; add `requestLimit` under `{pool.role}` or `defaults`"
