"""Finds the pools that would restart though neither their template nor their policy has changed."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from dgd_admission.admission.dialects import GATE_VARIABLES
from dgd_admission.admission.plan import Plan, PoolPlan, make_plan
from dgd_admission.admission.resolve import Injection
from dgd_admission.api.limits import Limit, Limits
from dgd_admission.api.names import Json
from dgd_admission.engines import Role
from dgd_admission.graph.template import all_containers
from dgd_admission.in_force.pod_state import Phase
from dgd_admission.injection.kept import injection_of
from dgd_admission.injection.record import InjectedEntry, entry_of
from dgd_admission.standalone.blueprint import Blueprint, blueprints
from dgd_admission.standalone.revision import Revision, RevisionRecord, last_restarts
from dgd_admission.standalone.rollout.targets import Fleet

_NUMBER = re.compile(r"0|[1-9][0-9]{0,18}")


def kept_injections(
    dgd: Json, plan: Plan, wanted: Sequence[Blueprint], fleet: Fleet
) -> dict[str, InjectedEntry]:
    """By pool, what its pods were given, where that is all that sets them apart from `wanted`.

    A revision that has never served is not kept: it may be waiting for its ConfigMap.
    """
    specs = {blueprint.name: blueprint.spec for blueprint in wanted}
    kept = {}
    for pool in plan.pools:
        name = pool.component.name
        for revision in reversed(fleet.get(name, ())):
            record = revision.record
            if record.spec == specs.get(name):
                break
            if _has_run(revision) and _asked_the_same(plan, pool, record):
                entry = _injected(plan, pool, record)
                rebuilt = _blueprint_with(dgd, plan, pool, entry, fleet)
                if rebuilt.spec == record.spec or rebuilt.meaning == record.meaning:
                    kept[name] = entry
                    break
    return kept


def _has_run(revision: Revision) -> bool:
    record = revision.record
    return bool(record.proven or record.halted or revision.pods_in(Phase.JOINING, Phase.SERVING))


def _asked_the_same(plan: Plan, pool: PoolPlan, record: RevisionRecord) -> bool:
    if _values(pool.wanted) == _values(record.limits):
        return True
    worker = pool.component.worker
    if not worker or record.role == pool.role:
        return False
    # A ConfigMap has given it another role, and with that another section of the policy.
    before = Role(record.role) if record.role in tuple(Role) else None
    if before is None:
        return not record.limits
    component = replace(pool.component, worker=replace(worker, role=before))
    alone = make_plan(replace(plan.graph, components=(component,)), plan.policies)
    return _values(alone.pools[0].wanted) == _values(record.limits)


def _values(limits: Limits) -> Mapping[Limit, int | None]:
    return {limit: resolved.value for limit, resolved in limits.items()}


def _injected(plan: Plan, pool: PoolPlan, record: RevisionRecord) -> InjectedEntry:
    """An older record does not list them: there they are the limits that the DGD does not set."""
    worker, pod = pool.component.worker, record.template["spec"]
    if record.injected is not None or worker is None or not record.limits:
        return entry_of(record.injected or Injection())
    components = (plan.graph.bare or plan.graph).components
    bare = next((c.worker for c in components if c.name == record.component), None) or worker
    gate = next((c for c in all_containers(pod) if c.get("name") == worker.gate_container), {})
    env = {
        entry["name"]: entry["value"]
        for entry in gate.get("env") or ()
        if entry["name"] in GATE_VARIABLES and _NUMBER.fullmatch(str(entry.get("value")))
        if all(value.is_imported for value in bare.pods[0].gate.env.get(entry["name"], ()))
    }
    text = json.dumps(all_containers(pod))
    flags = {
        flag: str(value)
        for limit, flag in worker.pods[0].settings.flags.items()
        if limit in record.limits
        and (value := record.limits[limit].value)
        and (f'"{flag}", "{value}"' in text or f" {flag} {value}" in text)
    }
    return InjectedEntry(env={name: str(value) for name, value in env.items()}, flags=flags)


def _blueprint_with(
    dgd: Json, plan: Plan, pool: PoolPlan, entry: InjectedEntry, fleet: Fleet
) -> Blueprint:
    alone = replace(plan, pools=(replace(pool, injections=(injection_of(entry),)),))
    restarts = last_restarts(each.record for revisions in fleet.values() for each in revisions)
    return next(b for b in blueprints(dgd, alone, restarts) if b.name == pool.component.name)
