"""The record of what is in force, for a DGD that an earlier release injected, or that lost it."""

from dgd_admission.admission.choose import Ranked
from dgd_admission.admission.plan import make_plan
from dgd_admission.api.enforced import Enforced, stored_record
from dgd_admission.companion.wanted import component_of, split
from dgd_admission.injection.record import Injected, Item, items_of, read_record, record_of
from dgd_admission.injection.stored import StoredDgd
from dgd_admission.injection.wanted import is_drain, is_limit


def inferred_record(dgd: StoredDgd, policies: Ranked) -> str | None:
    """As an annotation. None where the DGD has one, or where it makes no difference.

    A policy under `Audit` is taken to have given whatever the enforced policies would not give.
    """
    audits = any(policy.audits for policy in policies)
    if not (audits and read_record(dgd.stored)) or stored_record(dgd.stored):
        return None
    held, pools = split(dgd.stored)[1], {}
    plan = make_plan(dgd.graph, tuple(policy for policy in policies if not policy.audits))
    preview = make_plan(dgd.graph, policies, preview=True)
    for pool, previewed in zip(plan.pools, preview.pools, strict=True):
        name = pool.component.name
        has = _limits(held, name)
        giver = pool.policy if has == _limits(record_of(plan), name) else previewed.policy
        if has and giver:
            pools[name] = (str(giver.ref),)
    drains = any(map(is_drain, items_of(held)))
    rules = (plan if drains == plan.rollout.drain else preview).rollout_policy
    return Enforced(pools=pools, rollout=str(rules.ref) if rules else None).to_annotation()


def _limits(record: Injected, pool: str) -> set[Item]:
    return {item for item in items_of(record) if is_limit(item) and component_of(item) == pool}
