"""Which running frontends keep their router, whatever other DGDs have come or gone since."""

from dgd_admission.admission.live import ROUTER_VARIABLE, given_routers
from dgd_admission.admission.neighbours import keeping_routers
from dgd_admission.admission.plan import BySize, make_plan
from dgd_admission.engines.dynamo import KV, ROUND_ROBIN
from dgd_admission.injection.stored import StoredDgd
from dgd_admission.standalone.blueprint import blueprints
from dgd_admission.standalone.revision import RevisionRecord, last_restarts
from dgd_admission.standalone.rollout.desired import as_known
from dgd_admission.standalone.rollout.targets import Fleet


def held_routers(dgd: StoredDgd, fleet: Fleet) -> dict[str, str]:
    """By frontend, the router of the latest revision that no edit of the DGD has outdated."""
    held = {}
    for name, fresh in given_routers(dgd.graph).items():
        records = [r.record for r in reversed(fleet.get(name, ())) if _router(r.record)]
        if all(_router(record) == fresh for record in records):
            continue
        if current := next((each for each in records if _is_current(dgd, each, fleet)), None):
            held[name] = _router(current)
    return held


def has_kv_router(record: RevisionRecord) -> bool:
    env = record.template["spec"]["containers"][0].get("env") or ()
    return any(entry["name"] == ROUTER_VARIABLE and entry.get("value") == KV for entry in env)


def _router(record: RevisionRecord) -> str:
    return ROUND_ROBIN if record.withheld else KV if record.live and has_kv_router(record) else ""


def _is_current(dgd: StoredDgd, record: RevisionRecord, fleet: Fleet) -> bool:
    name = record.component
    plan = make_plan(keeping_routers(dgd.graph, {name: _router(record)}), None, live=True)
    plan = plan.with_sizes(BySize({name: record.router_file} if record.router_file else {}))
    restarts = last_restarts(each.record for revisions in fleet.values() for each in revisions)
    blueprint = next(each for each in blueprints(dgd.written, plan, restarts) if each.name == name)
    return as_known(blueprint, [record]).spec == record.spec
