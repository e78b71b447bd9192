"""Finds drifted pools (see `injection.drift`), and frontends whose router has drifted.

Both are found by rendering the DGD with what a revision has, and comparing the revision's digest.
"""

from collections.abc import Sequence
from dataclasses import replace

from dgd_admission.admission.live import ROUTER_VARIABLE, effective_routers, formerly_routable
from dgd_admission.admission.neighbours import with_current_routers
from dgd_admission.admission.overrides import values_of
from dgd_admission.admission.plan import BySize, Plan, PoolPlan, make_plan
from dgd_admission.admission.resolve import Injection
from dgd_admission.api.names import Json
from dgd_admission.engines import Role
from dgd_admission.engines.dynamo import KV, ROUND_ROBIN
from dgd_admission.in_force.pod_state import Phase
from dgd_admission.injection.record import InjectedEntry, entry_of
from dgd_admission.injection.stored import StoredDgd
from dgd_admission.standalone.blueprint import Blueprint, blueprints
from dgd_admission.standalone.revision import Revision, RevisionRecord, last_restarts
from dgd_admission.standalone.rollout.desired import as_known
from dgd_admission.standalone.rollout.targets import RevisionsByComponent


def drifted_pools(
    dgd: Json, plan: Plan, wanted: Sequence[Blueprint], revisions: RevisionsByComponent
) -> dict[str, InjectedEntry]:
    """Returns the current injection of each pool that differs from `wanted` only by that injection.

    A revision that has never served does not count, because it may be waiting for its ConfigMap.
    """
    specs = {blueprint.name: blueprint.spec for blueprint in wanted}
    drifted = {}
    for pool in plan.pools:
        name = pool.component.name
        for revision in reversed(revisions.get(name, ())):
            record = revision.record
            if record.spec == specs.get(name):
                break
            if _has_run(revision) and _same_wanted_limits(plan, pool, record):
                injection = record.injected or Injection()
                pinned = replace(plan, pools=(replace(pool, injections=(injection,)),))
                blueprint = _blueprint_of(name, dgd, pinned, revisions)
                if blueprint.spec == record.spec or blueprint.meaning == record.meaning:
                    drifted[name] = entry_of(injection)
                    break
    return drifted


def _has_run(revision: Revision) -> bool:
    record = revision.record
    return bool(record.proven or record.halted or revision.pods_in(Phase.JOINING, Phase.SERVING))


def _same_wanted_limits(plan: Plan, pool: PoolPlan, record: RevisionRecord) -> bool:
    """Whether the policy asks of the pool what it asked when the revision was made."""
    if values_of(pool.wanted) == values_of(record.limits):
        return True
    worker = pool.component.worker
    if not worker or record.role == pool.role:
        return False
    # A ConfigMap has changed the pool's role, so another section of the policy applies now.
    if record.role not in tuple(Role):
        return not record.limits
    component = replace(pool.component, worker=replace(worker, role=Role(record.role)))
    alone = make_plan(replace(plan.graph, components=(component,)), plan.policies)
    return values_of(alone.pools[0].wanted) == values_of(record.limits)


def current_routers(dgd: StoredDgd, revisions: RevisionsByComponent) -> dict[str, str]:
    """Returns, by frontend, the router of the latest revision that still matches the DGD."""
    routers = {}
    for name, wanted in effective_routers(dgd.graph).items():
        records = [r.record for r in reversed(revisions.get(name, ())) if _router(r.record)]
        if all(_router(record) == wanted for record in records):
            continue
        if latest := next((each for each in records if _matches(dgd, each, revisions)), None):
            routers[name] = _router(latest)
    return routers


def legacy_routers(plan: Plan, revisions: RevisionsByComponent) -> frozenset[str]:
    """Returns the frontends that still run a kv router which a new revision would not get."""
    names = formerly_routable(plan.graph) & revisions.keys() if plan.live else ()
    return frozenset(name for name in names if _has_kv_router(revisions[name][-1].record))


def _has_kv_router(record: RevisionRecord) -> bool:
    env = record.template["spec"]["containers"][0].get("env") or ()
    return any(entry["name"] == ROUTER_VARIABLE and entry.get("value") == KV for entry in env)


def _router(record: RevisionRecord) -> str:
    return ROUND_ROBIN if record.withheld else KV if record.live and _has_kv_router(record) else ""


def _matches(dgd: StoredDgd, record: RevisionRecord, revisions: RevisionsByComponent) -> bool:
    name = record.component
    plan = make_plan(with_current_routers(dgd.graph, {name: _router(record)}), None, live=True)
    plan = plan.with_sizes(BySize({name: record.router_file} if record.router_file else {}))
    return as_known(_blueprint_of(name, dgd.written, plan, revisions), [record]).spec == record.spec


def _blueprint_of(
    component: str, dgd: Json, plan: Plan, revisions: RevisionsByComponent
) -> Blueprint:
    """Returns a component's blueprint under `plan`, for comparison with its revisions."""
    restarts = last_restarts(each.record for own in revisions.values() for each in own)
    return next(each for each in blueprints(dgd, plan, restarts) if each.name == component)
