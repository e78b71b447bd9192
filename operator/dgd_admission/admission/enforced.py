"""A graph's next record of what is in force, and what a plan takes away from the present one."""

from collections.abc import Mapping, Set

from dgd_admission.admission.choose import givers_of, limits_policy
from dgd_admission.admission.objectives import Latency
from dgd_admission.admission.plan import Plan
from dgd_admission.admission.served import objective_of
from dgd_admission.api.cluster_policy import ClusterPolicy
from dgd_admission.api.enforced import Enforced, EnforcedTuning
from dgd_admission.api.limits import Limits, can_refuse
from dgd_admission.api.policy import Policy, PolicyRef, Tuning, TuningMode


def enforced_after(plan: Plan, lagging: Set[str], frontends_are_live: bool) -> Enforced:
    """`lagging`: the pools with pods that do not have the plan's limits yet."""
    pools = {}
    # A conversion between API versions reorders the components, which is no cause for a write.
    for pool in sorted(plan.pools, key=lambda pool: pool.component.name):
        name = pool.component.name
        givers = givers_of(plan.graph, name) if pool.audited or name in lagging else ()
        gives = pool.wanted or limits_policy(plan.graph, plan.policies, pool.component)
        if pool.policy and gives and not pool.audited:
            givers = tuple(dict.fromkeys((str(pool.policy.ref), *givers)))
        if givers:
            pools[name] = givers
    rules = plan.rollout_policy
    fields = plan.rollout.model_dump(mode="json", by_alias=True, exclude_unset=True)
    tuning = plan.graph.enforced.tuning if _lingers(plan, frontends_are_live) else _tuning(plan)
    giver, spec = (str(rules.ref), fields) if rules else (None, None)
    return Enforced(pools=pools, rollout=giver, rollout_spec=spec, tuning=tuning)


def inherited_limits(
    plan: Plan, roles: Mapping[str, str], held: Mapping[str, Limits]
) -> dict[str, Limits]:
    """For each new pool under an audit, those of the removed pools of its role, if they agree.

    `roles` and `held` are those of the pools that there have been so far.
    """
    removed = sorted(roles.keys() - {component.name for component in plan.graph.components})
    inherited = {}
    for pool in plan.pools:
        found = [held[name] for name in removed if roles[name] == pool.role]
        values = [{limit: each.value for limit, each in limits.items()} for limits in found]
        is_new = pool.component.name not in held
        if pool.audited and is_new and found and all(each == values[0] for each in values):
            inherited[pool.component.name] = found[0]
    return inherited


def lingering_policy(plan: Plan, record: Enforced) -> Policy | None:
    """A stand-in for the policy whose objective is still held, though it no longer asks for it."""
    if plan.objective or not (record.tuning and record.tuning.live):
        return None
    ref = PolicyRef.parse(record.tuning.policy, plan.graph.namespace)
    spec = {"target": {"name": plan.graph.name}, "tuning": record.tuning.spec}
    kind = Policy if ref.namespace else ClusterPolicy
    return kind.model_validate({"metadata": ref._asdict(), "spec": spec})


def objective_loss(plan: Plan) -> str | None:
    """A warning, where `Live` stops holding all or half of the objective that it holds now."""
    record = plan.graph.enforced.tuning
    if not (old := record and record.live) or (_waits(plan) and _lingers(plan, True)):
        return None
    if new := plan.objective:
        before, after = (objective_of(plan.graph, each) for each in (old, new))
        lost = [half for half in Latency if getattr(before, half) and not getattr(after, half)]
        return (
            f"Live stops holding `{lost[0]}` ({describe(old)} -> {describe(new)})" if lost else None
        )
    bare = [
        pool.component.name
        for pool in plan.pools
        if pool.component.worker and pool.component.worker.serves_model
        if not can_refuse(pool.limits)
    ]
    effect = f"{', '.join(bare)} will admit everything" if bare else "only limits refuse requests"
    return f"Live stops holding its objective ({describe(old)}), so {effect}"


def describe(tuning: Tuning) -> str:
    halves = [f"{half} {value}" for half in Latency if (value := getattr(tuning, half))]
    return ", ".join(halves) or "by model or class"


def _tuning(plan: Plan) -> EnforcedTuning | None:
    if not ((policy := plan.tuning_policy) and (tuning := policy.spec.tuning)):
        return plan.graph.enforced.tuning if policy else None
    if policy.audits:
        record = plan.graph.enforced
        return record.tuning if record.gave_tuning(policy.ref) else None
    return None if tuning.mode == TuningMode.RECOMMEND else EnforcedTuning.of(policy.ref, tuning)


def _lingers(plan: Plan, frontends_are_live: bool) -> bool:
    """Like limits, `Live` lasts until its end reaches the pods. `Disabled` ends it at once."""
    record, policy = plan.graph.enforced.tuning, plan.tuning_policy
    tuning = policy.spec.tuning if policy and not policy.audits else None
    disabled = tuning is not None and tuning.mode == TuningMode.DISABLED
    # Under an audit the frontends stay as they are, so no end would ever reach them.
    lasts = _waits(plan) or (frontends_are_live and not plan.tuning_audited)
    return bool(lasts and record and record.live and not (plan.objective or disabled))


def _waits(plan: Plan) -> bool:
    return any(c.is_frontend and c.name in plan.suspended for c in plan.graph.components)
