"""What is injected into a DGD now, and what its policies want injected.

Throughout this package, `base` is a DGD without what we injected, and `current` is the record of
what we injected. `inherited` is true if the graph was under `Live` before this operator saw it.
"""

from hashlib import sha256

from dgd_admission.admission.overrides import CurrentLimits
from dgd_admission.admission.plan import Plan, PoolPlan, make_plan
from dgd_admission.api.limits import Limits, Origin, Resolved
from dgd_admission.api.names import Json
from dgd_admission.companion.frontends import with_legacy_routers, without_deferrable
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
from dgd_admission.injection.wanted import is_for_live, is_limit, live_frontends, wanted_record


def split(dgd: Json) -> tuple[Json, Injected]:
    """Returns a DGD as its author wrote it, and the recorded values that the DGD really contains.

    The record lists more than that if the DGD was applied while the operator was uninstalled.
    """
    record = read_record(dgd)
    base, found = take_out(dgd, record)
    return base, only(record, found)


def revision_of(record: Injected) -> str:
    """Returns a digest of the wanted values, so that a replica with an older policy writes none."""
    return sha256(dump_record(record).encode()).hexdigest()[:16]


def component_of(item: Item) -> str:
    return item.key.partition("/")[0]


def current_limits(base: Json, plan: Plan, current: Injected) -> CurrentLimits:
    """Returns what the `current` record gives the components of `plan`, a plan of `base`."""
    running = plan.pools
    if current:
        running = make_plan(read_graph(write(base, current), plan.graph.config_maps), None).pools
    pairs = zip(plan.pools, running, strict=True)
    limits = {pool.component.name: _injected(pool, has) for pool, has in pairs}
    roles = {c.name: c.worker.role if c.worker else "" for c in plan.graph.components}
    return CurrentLimits(limits, bool(live_frontends(current)), roles)


def enforced_record(base: Json, plan: Plan, current: Injected, inherited: bool) -> Injected:
    """Returns what to inject. Whatever a policy under `Audit` governs stays as in `current`."""

    def record_for(each: Plan) -> Injected:
        record = with_legacy_routers(wanted_record(base, each, current), each, current)
        return without_deferrable(record, current, inherited)

    if not any(policy.audits for policy in plan.policies):
        return record_for(plan)
    if all(policy.audits for policy in plan.policies):
        return current
    audited = {pool.component.name for pool in plan.pools if pool.audited}
    # A pool that has no limits is still bound by a ceiling.
    unlimited = audited - {component_of(item) for item in items_of(current) if is_limit(item)}
    wanted = record_for(plan.with_limits({name: {} for name in unlimited}))
    rules = plan.rollout_policy

    def is_pinned(item: Item) -> bool:
        if is_for_live(item):
            return plan.tuning_audited
        if is_limit(item):
            return component_of(item) in audited - unlimited
        return component_of(item) in audited or bool(rules and rules.audits)

    pinned = only(current, set(filter(is_pinned, items_of(current))))
    return _merged(pinned, only(wanted, {i for i in items_of(wanted) if not is_pinned(i)}))


def with_frontends_of(current: Injected, wanted: Injected) -> Injected:
    """Returns `current` with only the router's files and the entry to or exit from `Live` changed.

    These changes restart no worker, and cannot wait until the workers restart.
    """
    has, wants = (set(filter(is_for_live, items_of(each))) for each in (current, wanted))
    if bool(has) == bool(wants):
        return with_files(current, files_of(wanted))
    return _merged(only(current, items_of(current) - has), only(wanted, wants))


def _merged(pinned: Injected, new: Injected) -> Injected:
    def joined(old: InjectedEntry, entry: InjectedEntry) -> InjectedEntry:
        fields = {
            "env": old.env | entry.env,
            "flags": old.flags | entry.flags,
            "router_file": old.router_file or entry.router_file,
            "announced": old.announced or entry.announced,
        }
        return old.model_copy(update=fields)

    return {**pinned, **new} | {k: joined(pinned[k], new[k]) for k in pinned.keys() & new.keys()}


def _injected(wanted: PoolPlan, running: PoolPlan) -> Limits:
    """The record stores no origins, so a changed value counts as the policy's, or as derived."""
    limits = {}
    for limit in running.hand_written - wanted.hand_written:
        value, now = running.limits[limit].value, wanted.limits[limit]
        same = now.origin == Origin.DERIVED or (now.value == value and now.origin != Origin.DEFAULT)
        limits[limit] = Resolved(value, now.origin if same else Origin.POLICY)
    return limits
