"""Finds the edit of a graph's own policy that restores its earlier limits or `tuning`."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from dgd_admission.admission.choose import Ranked, only_advises, rank_policies
from dgd_admission.admission.plan import Plan, PoolPlan, make_plan
from dgd_admission.admission.wanted import policy_field
from dgd_admission.api.enforced import EnforcedTuning, acting_spec
from dgd_admission.api.limits import INJECTED_ORIGINS, Limit, Origin, counts_requests
from dgd_admission.api.meta import unshared_copy
from dgd_admission.api.names import Json
from dgd_admission.api.parse import parse_policy
from dgd_admission.api.policy import Policy, TuningMode
from dgd_admission.api.status import LimitStatus, PoolChange, TuningChange
from dgd_admission.graph.model import Graph

_MAX_NAME = 253


class UndoError(Exception):
    """No policy can restore the earlier values. The message tells the user what can."""


class LastChange(NamedTuple):
    pools: Sequence[PoolChange]
    tuning: TuningChange | None = None
    old_policies: Sequence[str] = ()
    """The policies that set the old values, and no longer applied after the change."""


class Undo(NamedTuple):
    name: str
    spec: Json
    replaces: Policy | None
    """The policy that gets this spec, or None if a new policy is to be created."""


def undo(graph: Graph, policies: Ranked, specs: Mapping[str, Json], change: LastChange) -> Undo:
    """Returns the edit. `specs` are the stored specs of the namespace's policies, by name."""
    now = make_plan(graph, policies)
    own = [p for p in policies if p.graph_name and (not p.audits or _is_in_force(p, now, change))]
    setting_limits = [
        p for p in own if change.pools and any(x.policy is p and x.wanted for x in now.pools)
    ]
    tuning = [
        p
        for p in own
        if change.tuning and p.spec.tuning and p.spec.tuning.mode != TuningMode.RECOMMEND
    ]
    base = next(iter(setting_limits or tuning or own), None)
    gone = sorted(set(change.old_policies) - {str(policy.ref) for policy in policies})
    if gone and base and not any(policy.ref.name == _new_name(graph) for policy in own):
        # Prefer a new policy: an edit of another would stay after the old policies return.
        with suppress(UndoError):
            return _edit(now, None, {}, change, gone)
    return _edit(now, base, specs[base.ref.name] if base else {}, change, gone)


def _is_in_force(policy: Policy, plan: Plan, change: LastChange) -> bool:
    """Whether a policy under `Audit` has pinned the settings that the change concerns."""
    record = plan.graph.enforced
    if not change.pools:
        return record.gave_tuning(policy.ref)
    return record.gave_anything(policy.ref) or plan.policy is policy


def _new_name(graph: Graph) -> str:
    return f"undo-{graph.name}"[:_MAX_NAME]


def _edit(
    now: Plan, base: Policy | None, stored: Json, change: LastChange, gone: list[str]
) -> Undo:
    graph, policies = now.graph, now.policies
    goal = {pool.component.name: _stated(pool) for pool in now.pools}
    goal |= {pool.component: dict(pool.old) for pool in change.pools if pool.component in goal}
    name = base.ref.name if base else _new_name(graph)
    others = [policy for policy in policies if policy is not base]
    has_tuned = any(each.origin == Origin.TUNED for p in now.pools for each in p.wanted.values())

    def plan_of(spec: Json) -> Plan:
        metadata = base.metadata.model_dump(by_alias=True) if base else {"name": name}
        policy = parse_policy({"metadata": metadata | {"namespace": graph.namespace}, "spec": spec})
        return make_plan(graph, rank_policies(graph, [policy, *others]))

    # First try to restore each value in the field that set it. A new entry under `components`
    # would survive a later `kubectl apply` of the policy, and override that field.
    for in_place in (True, False):
        spec = unshared_copy(stored) if base else {"target": {"name": graph.name}}
        if gone and (not base or base.spec.stands_in_for):
            spec["standsInFor"] = gone
        if change.tuning:
            spec = _retuned(spec, change.tuning.old, plan_of)
        elif (spec.get("tuning") or {}).get("mode") == TuningMode.APPLY and has_tuned:
            spec["tuning"]["mode"] = TuningMode.RECOMMEND.value
        for pool in plan_of(spec).pools:
            if differs(pool, wanted := goal[pool.component.name]):
                _rewrite(spec, name, pool, wanted, in_place)
        plan = plan_of(spec)
        wrong = [pool for pool in plan.pools if differs(pool, goal[pool.component.name])]
        if not wrong:
            return Undo(name, spec, base)
    raise UndoError(_why_impossible(wrong[0], goal[wrong[0].component.name]))


def _retuned(spec: Json, old: Json | None, plan_of: Callable[[Json], Plan]) -> Json:
    """Returns the spec with the old `tuning`, or with none if another policy then supplies it."""
    without = {name: value for name, value in spec.items() if name != "tuning"}
    for each in (
        spec,
        without,
        spec | {"tuning": dict(old or {"mode": TuningMode.DISABLED.value})},
    ):
        if acting_in(plan_of(each)) == old:
            return each
    raise UndoError(
        "no edit of one policy restores the earlier `tuning`, because a ceiling or an older policy "
        "overrides it; change that policy"
    )


def acting_in(plan: Plan) -> Json | None:
    """Returns the plan's `tuning` in force, in the form that the history stores."""
    policy = plan.tuning_policy
    if not (policy and policy.spec.tuning) or only_advises(plan.graph, policy):
        return None
    if policy.audits and not acting_spec(plan.graph.enforced.tuning):
        return None
    return acting_spec(EnforcedTuning.of(policy.ref, policy.spec.tuning))


def with_unrecorded_budget(change: PoolChange, plan: Plan) -> PoolChange:
    """Adds the DGD's own token budget to a change from an older release, which recorded none."""
    budget = Limit.MAX_NUM_BATCHED_TOKENS
    pool = next((pool for pool in plan.pools if pool.component.name == change.component), None)
    if not pool or budget not in pool.hand_written or budget in change.old | change.new:
        return change
    same = {budget.value: LimitStatus(value=pool.limits[budget].value, origin=Origin.MANIFEST)}
    return change.model_copy(update={"old": change.old | same, "new": change.new | same})


def _stated(pool: PoolPlan) -> dict[str, LimitStatus]:
    return {
        str(limit): LimitStatus(value=value, origin=pool.limits[limit].origin)
        for limit, value in pool.stated.items()
    }


def differs(pool: PoolPlan, wanted: Mapping[str, LimitStatus]) -> bool:
    return pool.stated != {name: x.value for name, x in wanted.items() if x.value is not None}


def _rewrite(
    spec: Json, name: str, pool: PoolPlan, wanted: Mapping[str, LimitStatus], in_place: bool
) -> None:
    component, worker = pool.component.name, pool.component.worker
    own = pool.policy if pool.policy and str(pool.policy.ref) == name else None
    ours = {limit: each for limit, each in wanted.items() if each.origin in INJECTED_ORIGINS}
    values: Json = {
        limit: each.value for limit, each in ours.items() if each.origin != Origin.DERIVED
    }
    if counts_requests(ours) and not counts_requests(values):
        values[Limit.REQUEST_LIMIT.value] = "auto"
    fields = {
        str(limit): field.removeprefix("spec.").removesuffix(f".{limit}").split(".", 1)
        for limit in Limit
        if own and worker and (field := policy_field(own, component, worker, limit))
    }
    if not (in_place and fields):
        masked = {limit: "auto" for limit in fields if limit in ours}
        spec.setdefault("components", {})[component] = masked | values
        return
    nearest = next(iter(fields.values()))
    for limit in fields | values:
        section = spec
        for key in fields.get(limit, nearest):
            section = section[key]
        if limit in values:
            section[limit] = values[limit]
        else:
            section.pop(limit, None)


def _why_impossible(pool: PoolPlan, wanted: Mapping[str, LimitStatus]) -> str:
    by_hand = {limit for limit, each in wanted.items() if each.origin == Origin.MANIFEST}
    by_hand |= {str(limit) for limit in pool.hand_written}
    old = {limit: each.value for limit, each in wanted.items()}
    edited = [
        limit for limit in Limit if limit in by_hand and pool.stated.get(limit) != old.get(limit)
    ]
    values = ", ".join(f"{limit} {old.get(limit, 'unset')}" for limit in edited or old)
    name = pool.component.name
    if edited:
        return f"the DGD itself changed the limits of {name}; edit it back to {values}"
    return f"no edit of one policy gives {name} {values or 'no limits'} again; set that by hand"
