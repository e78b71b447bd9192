"""Infers the record of what is in force, for a DGD that has lost it or is older than the record."""

from dgd_admission.admission.choose import Ranked
from dgd_admission.admission.plan import make_plan
from dgd_admission.api.enforced import Enforced, EnforcedRollout, stored_record
from dgd_admission.companion.wanted import component_of, split
from dgd_admission.injection.record import Injected, Item, items_of, read_record, record_of
from dgd_admission.injection.stored import StoredDgd
from dgd_admission.injection.wanted import is_drain, is_limit


def inferred_record(dgd: StoredDgd, policies: Ranked) -> str | None:
    """Returns the record as an annotation, or None if the DGD has a record or needs none.

    Whatever is injected and does not match the enforced policies is attributed to the audited one.
    """
    audits = any(policy.audits for policy in policies)
    if not (audits and read_record(dgd.stored)) or stored_record(dgd.stored):
        return None
    current, pools = split(dgd.stored)[1], {}
    plan = make_plan(dgd.graph, tuple(policy for policy in policies if not policy.audits))
    preview = make_plan(dgd.graph, policies, preview=True)
    for pool, previewed in zip(plan.pools, preview.pools, strict=True):
        name = pool.component.name
        has = _limits(current, name)
        source = pool.policy if has == _limits(record_of(plan), name) else previewed.policy
        if has and source:
            pools[name] = (str(source.ref),)
    drains = any(map(is_drain, items_of(current)))
    rules = (plan if drains == plan.rollout.drain else preview).rollout_policy
    rollout = EnforcedRollout(policy=str(rules.ref)) if rules else None
    return Enforced(pools=pools, rollout=rollout).to_annotation()


def _limits(record: Injected, pool: str) -> set[Item]:
    return {item for item in items_of(record) if is_limit(item) and component_of(item) == pool}
