"""How a graph's current limits override the wanted ones."""

from unittest.mock import Mock

from dgd_admission.admission import plan as planning
from dgd_admission.admission.overrides import CurrentLimits, suspension
from dgd_admission.admission.protection import unprotected_pools
from dgd_admission.api.limits import Limit, Origin, Resolved
from tests.support.builders import dgd, frontend, plan_of, policy, worker

GRAPH = dgd(worker(name="old"), worker(name="new"), frontend())
FOUR = {Limit.REQUEST_LIMIT: Resolved(4, Origin.POLICY)}
CURRENT = CurrentLimits({"old": FOUR}, False, {"old": "aggregated", "frontend": "frontend"})


def planned(**spec):
    return plan_of(GRAPH, policy(defaults={"requestLimit": 8}, **spec))


def request_limits(plan):
    return [pool.stated.get(Limit.REQUEST_LIMIT) for pool in plan.pools]


def test_a_new_pool_gets_the_limits_of_a_suspended_policy_but_not_of_an_audited_one():
    assert request_limits(CURRENT.under_suspension(planned(suspend=True))) == [4, 8]
    assert request_limits(CURRENT.under_audit(planned(mode="Audit"))) == [4, None]
    assert request_limits(CURRENT.under_suspension(CURRENT.under_audit(planned()))) == [8, 8]


def test_a_suspended_policy_does_not_set_the_frontends_up_for_live():
    plan = planned(suspend=True, tuning={"itl": "50ms"})

    assert (plan.live, CURRENT.under_suspension(plan).live) == (True, False)


def test_suspension_is_reported_only_where_it_blocks_a_change():
    plan = planned(suspend=True)

    assert suspension(plan, ["old"]).message.endswith("its change is not applied to old")
    assert suspension(plan, []) is suspension(planned(), ["old"]) is None


def test_an_audited_graph_is_planned_once_for_its_preview_and_once_for_its_protection(monkeypatch):
    plan = planned(mode="Audit")
    monkeypatch.setattr(planning, "make_plan", Mock(wraps=planning.make_plan))

    assert plan.replanned(preview=True) is plan.replanned(preview=True)
    assert len(list(unprotected_pools(plan))) == 2
    assert planning.make_plan.call_count == 2
