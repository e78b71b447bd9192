"""Whether anything protects a pool from overload."""

from collections.abc import Iterator, Mapping

from dgd_admission.admission.dialects import Dialect
from dgd_admission.admission.findings import Finding, Rule, Severity
from dgd_admission.admission.obstacles import can_protect
from dgd_admission.admission.plan import Plan, PoolPlan
from dgd_admission.api.limits import can_refuse, counts_requests
from dgd_admission.api.meta import Key
from dgd_admission.api.names import Json
from dgd_admission.api.tuning_status import TuningReason, TuningStatus


def is_nominally_protected(pool: PoolPlan, plan: Plan) -> bool:
    """Whether the manifests give the pool a limit, even one of unknown value, or `Live`."""
    plan = plan.as_deployed
    pool = next(each for each in plan.pools if each.component.name == pool.component.name)
    return can_refuse(pool.limits) or live_can_shed(pool, plan)


def is_effectively_protected(pool: PoolPlan, plan: Plan, reports: Mapping[Key, Json]) -> bool:
    """Whether the running pods have a limit, or the policy's status shows that `Live` works.

    `plan` has the effective limits, and `reports` are the stored policies with their statuses.
    """
    if can_refuse(pool.limits):
        return True
    if not ((policy := plan.tuning_policy) and live_can_shed(pool, plan)):
        return False
    status = reports.get(Key(*policy.ref), {}).get("status") or {}
    advice = TuningStatus.or_none(status.get("tuning"))
    reason = advice and advice.live_reason(policy.ref, Key(plan.graph.namespace, plan.graph.name))
    return bool(reason and (reason.thresholds_bind or reason == TuningReason.ROLLOUT_IN_PROGRESS))


def live_can_shed(pool: PoolPlan, plan: Plan) -> bool:
    """Whether the manifests let `Live` shed load for the pool."""
    steered = _is_live(plan) and plan.tuning_policy and plan.tuning_policy.live
    return bool(steered) and can_protect(plan.graph, pool.component, plan.obstacles)


def unprotected_pools(plan: Plan) -> Iterator[Finding]:
    for pool in plan.pools:
        worker = pool.component.worker
        if worker and worker.serves_model and not is_nominally_protected(pool, plan):
            message = f"it has neither a limit nor `tuning.mode: Live`: {_cause(pool)}"
            if _is_live(plan):
                message = (
                    f"it has no limit, and `Live` cannot protect it{_why_live_cannot(pool, plan)}"
                )
            name, path = pool.component.name, pool.component.path
            yield Finding(Rule.UNPROTECTED_POOL, Severity.ERROR, name, path, message)


def _why_live_cannot(pool: PoolPlan, plan: Plan) -> str:
    own = [each for each in plan.obstacles if each.pool in (None, pool.component.name)]
    if not own or any(obstacle.reported for obstacle in own):
        return "; see the findings on `Live`"
    return f", because a prefill pool needs what `ttft` needs: {own[0].finding.message}"


def _is_live(plan: Plan) -> bool:
    return plan.live and plan.objective is not None


def _cause(pool: PoolPlan) -> str:
    if pool.dialect == Dialect.NONE:
        return f"Dynamo {pool.runtime.versions} has no gate; use a later image"
    if pool.policy is None:
        return "no policy targets this DGD; add one that sets `requestLimit`"
    name = pool.policy.ref
    if pool.audited:
        return f"policy {name} only audits; set `mode: Enforce`, or render its limits into the DGD"
    if counts_requests(pool.wanted):
        return f"the limits of policy {name} cannot be written; see this pool's other findings"
    sets = "only a token budget, which refuses nothing" if pool.wanted else "none for it"
    return f"policy {name} sets {sets}; add `requestLimit` under `{pool.role}` or `defaults`"
