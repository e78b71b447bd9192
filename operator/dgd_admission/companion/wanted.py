"""What a DGD holds of ours, and what it should hold under its policies."""

from hashlib import sha256

from dgd_admission.admission.plan import Plan, PoolPlan, make_plan
from dgd_admission.api.limits import Limits, Origin, Resolved
from dgd_admission.api.names import Json
from dgd_admission.companion.frontends import sparing, with_kept_routers
from dgd_admission.graph.read import read_graph
from dgd_admission.injection.edit import take_out, write
from dgd_admission.injection.record import (
    Injected,
    InjectedEntry,
    Item,
    dump_record,
    files_of,
    items_of,
    only,
    read_record,
    with_files,
)
from dgd_admission.injection.wanted import is_for_live, is_limit, wanted_record


def split(dgd: Json) -> tuple[Json, Injected]:
    """A DGD as its author wrote it, and those of the recorded values that it really holds.

    The two differ where a DGD was applied while the operator was uninstalled.
    """
    record = read_record(dgd)
    base, found = take_out(dgd, record)
    return base, only(record, found)


def revision_of(record: Injected) -> str:
    """Names the values asked for, so that a replica with an older policy cannot write others."""
    return sha256(dump_record(record).encode()).hexdigest()[:16]


def component_of(item: Item) -> str:
    return item.key.partition("/")[0]


def held_limits(base: Json, plan: Plan, held: Injected) -> dict[str, Limits]:
    """By pool, the limits that a record gives it."""
    if not held:
        return {pool.component.name: {} for pool in plan.pools}
    stored = make_plan(read_graph(write(base, held), plan.graph.config_maps), None).pools
    pairs = zip(plan.pools, stored, strict=True)
    return {pool.component.name: _injected(pool, has) for pool, has in pairs}


def enforced_plan(base: Json, plan: Plan, held: Injected) -> Plan:
    return plan.enforced(held_limits(base, plan, held)) if plan.audits else plan


def enforced_record(base: Json, plan: Plan, held: Injected, inherited: bool) -> Injected:
    """What to inject: whatever an auditing policy has the say over stays as it is held.

    `inherited`: the graph was under `Live` before this operator met it.
    """

    def record_for(each: Plan) -> Injected:
        record = with_kept_routers(wanted_record(base, each, held), each, held)
        return sparing(record, held, inherited)

    if not any(policy.audits for policy in plan.policies):
        return record_for(plan)
    if all(policy.audits for policy in plan.policies):
        return held
    audited = {pool.component.name for pool in plan.pools if pool.audited}
    # A pool that holds no limits is still bound by a ceiling.
    bare = audited - {component_of(item) for item in items_of(held) if is_limit(item)}
    wanted = record_for(plan.holding({name: {} for name in bare}))
    rules = plan.rollout_policy

    def stays(item: Item) -> bool:
        if is_for_live(item):
            return plan.tuning_audited
        if is_limit(item):
            return component_of(item) in audited - bare
        return component_of(item) in audited or bool(rules and rules.audits)

    kept = only(held, set(filter(stays, items_of(held))))
    new = only(wanted, {item for item in items_of(wanted) if not stays(item)})
    return kept | {key: _joined(entry, kept.get(key)) for key, entry in new.items()}


def with_frontends_of(held: Injected, wanted: Injected) -> Injected:
    """What is held, with only those changes that restart no worker and cannot wait for one."""
    has, wants = (set(filter(is_for_live, items_of(each))) for each in (held, wanted))
    if bool(has) == bool(wants):
        return with_files(held, files_of(wanted))
    kept = only(held, items_of(held) - has)
    return kept | {key: _joined(entry, kept.get(key)) for key, entry in only(wanted, wants).items()}


def _joined(new: InjectedEntry, kept: InjectedEntry | None) -> InjectedEntry:
    if kept is None:
        return new
    fields = {
        "env": kept.env | new.env,
        "flags": kept.flags | new.flags,
        "router_file": kept.router_file or new.router_file,
        "announced": kept.announced or new.announced,
    }
    return kept.model_copy(update=fields)


def _injected(wanted: PoolPlan, stored: PoolPlan) -> Limits:
    """The record holds no origins: a value that has changed counts as the policy's or derived."""
    limits = {}
    for limit in stored.hand_written - wanted.hand_written:
        value, now = stored.limits[limit].value, wanted.limits[limit]
        same = now.origin == Origin.DERIVED or (now.value == value and now.origin != Origin.DEFAULT)
        limits[limit] = Resolved(value, now.origin if same else Origin.POLICY)
    return limits
