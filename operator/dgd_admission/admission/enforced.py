"""A graph's next record of what is in force, and what a plan takes away from the present one."""

from collections.abc import Set

from dgd_admission.admission.ceilings import recorded_ceilings
from dgd_admission.admission.choose import (
    limit_sources_of,
    limits_policy,
    required_in_force,
    retains,
    stated_digest,
)
from dgd_admission.admission.objectives import Latency
from dgd_admission.admission.plan import Plan
from dgd_admission.admission.served import objective_of
from dgd_admission.api.cluster_policy import ClusterPolicy
from dgd_admission.api.enforced import Enforced, EnforcedCeiling, EnforcedRollout, EnforcedTuning
from dgd_admission.api.limits import can_refuse
from dgd_admission.api.policy import Policy, PolicyRef, Tuning, TuningMode


def enforced_after(plan: Plan, effective: Plan, lagging: Set[str], was_live: bool) -> Enforced:
    """Returns the next record. The `lagging` pools still have pods without the plan's limits."""
    pools = {}
    # A conversion between API versions reorders the components, which is no cause for a write.
    for pool in sorted(plan.pools, key=lambda pool: pool.component.name):
        name = pool.component.name
        sources = limit_sources_of(plan.graph, name) if pool.audited or name in lagging else ()
        gives = pool.wanted or limits_policy(plan.graph, plan.policies, pool.component)
        if pool.policy and gives and not pool.audited:
            sources = tuple(dict.fromkeys((str(pool.policy.ref), *sources)))
        if sources:
            pools[name] = sources
    rules = plan.rollout_policy
    fields = plan.rollout.model_dump(mode="json", by_alias=True, exclude_unset=True)
    tuning = plan.graph.enforced.tuning if _lingers(plan, was_live) else _tuning(plan)
    rollout = EnforcedRollout(policy=str(rules.ref), spec=fields) if rules else None
    return Enforced(
        pools=pools,
        rollout=rollout,
        tuning=tuning,
        maximum=_ceilings_in(effective),
        suspended=tuple(str(each.ref) for each in plan.policies if retains(each, plan.graph)),
    )


def _ceilings_in(effective: Plan) -> dict[str, EnforcedCeiling]:
    """A ceiling that still waits for the pods' next restart is not recorded."""
    earlier = recorded_ceilings(effective.graph)
    return {
        limit.value: EnforcedCeiling(policy=str(ceiling.policy), value=ceiling.value)
        for pool in sorted(effective.pools, key=lambda pool: pool.component.name)
        for limit, ceiling in (*earlier.items(), *pool.capped.items())
        if pool.limits[limit].value == ceiling.value
    }


def lingering_policy(plan: Plan, record: Enforced) -> Policy | None:
    """Rebuilds a policy from the record, if its objective is gone from it but still in force."""
    if plan.objective or not (record.tuning and record.tuning.live):
        return None
    ref = PolicyRef.parse(record.tuning.policy, plan.graph.namespace)
    spec = {"target": {"name": plan.graph.name}, "tuning": record.tuning.spec}
    kind = Policy if ref.namespace else ClusterPolicy
    return kind.model_validate({"metadata": ref._asdict(), "spec": spec})


def objective_loss(plan: Plan, earlier: Plan | None) -> str | None:
    """Returns a warning if the plan drops the objective in force, or its `ttft` or `itl`.

    `Live` may act on the objective of the `earlier` plan before the record could be stored.
    """
    record = plan.graph.enforced.tuning
    if not (old := (record and record.live) or (earlier and earlier.objective)):
        return None
    if new := plan.objective:
        before, after = (objective_of(plan.graph, each) for each in (old, new))
        lost = [half for half in Latency if getattr(before, half) and not getattr(after, half)]
        if not lost:
            return None
        return f"Live stops enforcing `{lost[0]}` ({describe(old)} -> {describe(new)})"
    bare = [
        pool.component.name
        for pool in plan.pools
        if pool.component.worker and pool.component.worker.serves_model
        if not can_refuse(pool.limits)
    ]
    effect = f"{', '.join(bare)} will admit everything" if bare else "only limits refuse requests"
    when = " when the suspension ends" if _frontend_suspended(plan) and _lingers(plan, True) else ""
    return f"Live stops enforcing its objective ({describe(old)}){when}, so {effect}"


def describe(tuning: Tuning) -> str:
    halves = [f"{half} {value}" for half in Latency if (value := getattr(tuning, half))]
    return ", ".join(halves) or "by model or class"


def _tuning(plan: Plan) -> EnforcedTuning | None:
    if not ((policy := plan.tuning_policy) and (tuning := policy.spec.tuning)):
        return plan.graph.enforced.tuning if policy else None
    if policy.audits:
        return plan.graph.enforced.tuning if plan.graph.enforced.gave_tuning(policy.ref) else None
    if tuning.mode == TuningMode.RECOMMEND:
        return None
    ceilings: dict[str, dict[str, str]] = {}
    for latency, longest in required_in_force(plan.graph, plan.policies).items():
        ceilings.setdefault(str(longest.policy.ref), {})[latency.value] = longest.duration
    stated = stated_digest(plan.graph, plan.policies) if ceilings else None
    record = EnforcedTuning.of(policy.ref, tuning)
    return record.model_copy(update={"ceilings": ceilings, "stated": stated})


def _lingers(plan: Plan, frontends_are_live: bool) -> bool:
    """Whether a removed objective stays in force: until the frontends change, or `Disabled`."""
    record, policy = plan.graph.enforced.tuning, plan.tuning_policy
    tuning = policy.spec.tuning if policy and not policy.audits else None
    disabled = tuning is not None and tuning.mode == TuningMode.DISABLED
    # Under `Audit` the frontends never change, so waiting for them would never end.
    lasts = _frontend_suspended(plan) or (frontends_are_live and not plan.tuning_audited)
    return bool(lasts and record and record.live and not (plan.objective or disabled))


def _frontend_suspended(plan: Plan) -> bool:
    return any(c.is_frontend and c.name in plan.suspended for c in plan.graph.components)
