"""The edit of one graph's own policy that gives its pools earlier limits, and no other graph's."""

from collections.abc import Mapping
from typing import NamedTuple

from dgd_admission.admission.choose import Ranked, rank_policies
from dgd_admission.admission.plan import Plan, PoolPlan, make_plan
from dgd_admission.admission.wanted import policy_field
from dgd_admission.api.limits import INJECTED_ORIGINS, Limit, Origin, counts_requests
from dgd_admission.api.meta import unshared_copy
from dgd_admission.api.names import Json
from dgd_admission.api.parse import parse_policy
from dgd_admission.api.policy import Policy, TuningMode
from dgd_admission.api.status import LimitStatus, PoolChange
from dgd_admission.graph.model import Graph

Goal = Mapping[str, Mapping[str, LimitStatus]]
"""By pool, the limits that are set in it."""

_MAX_NAME = 253


class UndoError(Exception):
    """No policy can bring those limits back. The message says what can."""


class Undo(NamedTuple):
    name: str
    spec: Json
    replaces: Policy | None
    """The policy that gets this spec. None: it is a new one."""


def undo(graph: Graph, policies: Ranked, specs: Mapping[str, Json], earlier: Goal) -> Undo:
    """`specs` are those of the namespace's policies as they are stored, by name."""
    now = make_plan(graph, policies)
    goal = {pool.component.name: _stated(pool) for pool in now.pools}
    goal |= {name: dict(limits) for name, limits in earlier.items() if name in goal}
    own = [policy for policy in policies if policy.graph_name]
    giving = [p for p in own if any(pool.policy is p and pool.wanted for pool in now.pools)]
    base = next(iter(giving or own), None)
    name = base.ref.name if base else f"undo-{graph.name}"[:_MAX_NAME]
    others = [policy for policy in policies if policy is not base]

    def plan_of(spec: Json) -> Plan:
        metadata = base.metadata.model_dump(by_alias=True) if base else {"name": name}
        policy = parse_policy({"metadata": metadata | {"namespace": graph.namespace}, "spec": spec})
        return make_plan(graph, rank_policies(graph, [policy, *others]))

    # A number goes back where it was written if that will do: a later `kubectl apply` of the
    # policy would not remove an entry under `components`, which would then shadow it.
    for in_place in (True, False):
        spec = unshared_copy(specs[name]) if base else {"target": {"name": graph.name}}
        if (spec.get("tuning") or {}).get("mode") == TuningMode.APPLY and _has_tuned(now):
            spec["tuning"]["mode"] = TuningMode.RECOMMEND.value
        for pool in plan_of(spec).pools:
            if differs(pool, wanted := goal[pool.component.name]):
                _rewrite(spec, name, pool, wanted, in_place)
        plan = plan_of(spec)
        wrong = [pool for pool in plan.pools if differs(pool, goal[pool.component.name])]
        if not wrong:
            return Undo(name, spec, base)
    raise UndoError(_obstacle(wrong[0], goal[wrong[0].component.name]))


def with_unrecorded_budget(change: PoolChange, plan: Plan) -> PoolChange:
    """An older release recorded no token budget, though the DGD may have set one by hand."""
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


def _has_tuned(plan: Plan) -> bool:
    return any(each.origin == Origin.TUNED for p in plan.pools for each in p.wanted.values())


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


def _obstacle(pool: PoolPlan, wanted: Mapping[str, LimitStatus]) -> str:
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
