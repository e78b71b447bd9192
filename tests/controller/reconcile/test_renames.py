"""What `Audit` or `suspend` keeps in force stays so when a component gets a new name."""

import pytest

from dgd_admission.admission.live import ROUTER_VARIABLE
from dgd_admission.api.names import RECORD_ANNOTATION
from tests.support import dgds
from tests.support.fake.graphs import IMAGE, deployments, graph, limiting, request_limits, started
from tests.support.fake.objectives import OBJECTIVE, change, fleet, held


def renamed(old, new):
    dgd = graph()
    (component,) = (each for each in dgd["spec"]["components"] if each["name"] == old)
    component["name"] = new
    return dgd


@pytest.mark.parametrize("weaker", [[], [fleet()]], ids=["alone", "above the fleet's"])
def test_a_renamed_pool_keeps_the_limits_that_an_audit_keeps(either, weaker):
    change(either, *weaker, limiting(8), graph())
    change(either, limiting(4, mode="Audit"))
    new = started(either)

    warnings = change(either, renamed("aggregated", "pool"))
    either.restart_operator(kill=True)
    either.run(60)

    assert (new, request_limits(either, component="pool")) == (["pool", "pool"], [8, 8])
    assert "loses its limits" not in warnings


def test_a_renamed_pool_does_not_pick_up_a_suspended_change(either):
    change(either, limiting(8), graph())
    change(either, limiting(4, suspend=True))
    new = started(either)

    change(either, renamed("aggregated", "pool"))
    either.run(60)
    assert (new, request_limits(either, component="pool")) == (["pool", "pool"], [8, 8])

    change(either, limiting(4))
    assert request_limits(either, component="pool") == [4, 4]


def test_a_pool_that_replaces_two_with_different_limits_is_told_that_it_has_none(either):
    def chat(*names):
        pools = (dgds.mocker("aggregated", name=name, image=IMAGE) for name in names)
        return dgds.dgd("chat", dgds.frontend(image=IMAGE), *pools)

    change(either, limiting(8, components={"b": {"requestLimit": 2}}), chat("a", "b"))
    change(either, limiting(4, mode="Audit"))
    assert "c loses its limits" in change(either, chat("c"))


@pytest.mark.parametrize("paused", [{"mode": "Audit"}, {"suspend": True}], ids=str)
def test_a_renamed_frontend_stays_set_up_for_the_objective_in_force(either, paused):
    change(either, dgds.policy("chat", tuning=OBJECTIVE), graph())
    change(either, dgds.policy("chat", tuning=OBJECTIVE, **paused))
    new = started(either)

    change(either, renamed("frontend", "entry"))

    (pod,) = either.pods("chat", "entry")
    assert {"name": ROUTER_VARIABLE, "value": "kv"} in pod["spec"]["containers"][0].get("env", ())
    assert (new, held(either)) == (["entry"], (1, 0.1))
    assert either.frontends.of(pod).kv_share() < 1


def test_a_suspended_policy_with_a_mistyped_target_keeps_a_graph_whose_pool_is_renamed(either):
    exempting = {"components": {"aggregated": {}}}
    change(either, dgds.policy("chat", **exempting), graph())
    change(either, dgds.policy("chat", target={"name": "caht"}, suspend=True, **exempting))
    change(either, dgds.cluster_policy(tuning=OBJECTIVE))
    new = started(either)

    change(either, renamed("aggregated", "pool"))
    either.restart_operator()
    either.run(60)

    assert new == ["pool", "pool"]


def test_a_frontends_unreadable_record_takes_no_limits_from_a_renamed_pool(standalone):
    change(standalone, limiting(8), graph())
    standalone.fail("Deployment")
    (frontend,) = deployments(standalone, "frontend")
    damaged = {"metadata": {"annotations": {RECORD_ANNOTATION: "{"}}}
    standalone.patch("Deployment", frontend["metadata"]["name"], damaged)
    standalone.apply(renamed("aggregated", "pool"))
    standalone.run(3)

    assert "loses its limits" not in str(standalone.apply(limiting(8, mode="Audit")))
