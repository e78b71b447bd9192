"""The status of a `Live` graph is current, or says how old it is, and blames the right thing."""

from datetime import datetime
from functools import reduce

import pytest
from prometheus_client import REGISTRY

from dgd_admission.api.crds.definitions import cluster_policy_crd, policy_crd
from dgd_admission.clients.kube.kinds import CLUSTER_POLICY, DGD, POLICY
from tests.controller.shedder.test_loop import (
    LIVE,
    desired,
    frontend,
    holding,
    live,
    message,
    metric,
    tuning,
)
from tests.support import dgds
from tests.support.fake.graphs import graph

UNREACHABLE = "dgd_admission_live_unreachable_frontends"


def report(cluster):
    (found,) = cluster.get(POLICY, "chat")["status"]["tuning"]["graphs"]
    return found


def age(cluster):
    measured = datetime.fromisoformat(report(cluster)["measuredAt"])
    return (cluster.clock.now() - measured).total_seconds()


def test_the_status_follows_an_overload_within_seconds(either):
    mock = holding(either)
    mock.offered, mock.refused = 12, 9
    for _ in range(8):
        either.run(5)
        (model,) = report(either)["models"]
        assert model["shedShare"] == pytest.approx(metric("shed_share", model="m"), abs=0.2)
    assert model["shedShare"] == pytest.approx(0.75, abs=0.06)
    assert model["offered"] == pytest.approx(12, rel=0.16)
    assert report(either)["desiredReplicas"]["aggregated"] == pytest.approx(desired(), abs=1)


def test_figures_carry_the_time_of_their_reading(standalone):
    mock = holding(standalone)
    mock.offered = 30
    standalone.run(5)
    assert 0 <= age(standalone) <= 5
    mock.hangs = True
    standalone.run(100)
    assert age(standalone) >= 100


def test_an_idle_graph_causes_no_write(either):
    mock = holding(either)
    mock.active = mock.offered = 0
    either.run(600)
    either.writes()
    either.run(600)
    assert either.writes() == []


def test_wild_traffic_is_written_at_a_bounded_rate(standalone):
    mock = holding(standalone)
    standalone.writes()
    for second in range(60):
        mock.offered = 2 + second**2
        standalone.run(1)
    assert 5 <= len([each for each in standalone.writes() if each.kind == POLICY.kind]) <= 22


def test_the_reason_of_a_graph_that_is_not_first_in_its_policys_status_is_current_too(standalone):
    standalone.apply(live("all", target={"selector": {}}), graph("a"), graph("b"))
    standalone.run(150)
    for name in "ab":
        mock = frontend(standalone, name)
        mock.active, mock.offered, mock.refused = 30, 12, 9
        standalone.run(7)
    reports = standalone.get(POLICY, "all")["status"]["tuning"]["graphs"]
    assert [each["reason"] for each in reports] == ["Shedding", "Shedding"]


@pytest.mark.parametrize("crd", [policy_crd, cluster_policy_crd])
def test_kubectl_get_shows_what_live_is_doing(standalone, crd):
    mock = holding(standalone)
    mock.offered, mock.refused = 12, 9
    standalone.run(180)
    stored = standalone.get(POLICY, "chat")
    shown = {
        column["name"]: reduce(dict.get, column["jsonPath"].split(".")[1:], stored)
        for column in crd()["spec"]["versions"][0]["additionalPrinterColumns"]
        if ".tuning." in column["jsonPath"] and not column.get("priority")
    }
    assert (shown["Tuning"], shown["Offered"], shown["Shed"]) == ("Shedding", "12.0/s", "75%")
    assert shown["Measured"] == report(standalone)["measuredAt"]


@pytest.mark.parametrize("replicas", [1, 2])
def test_a_frozen_worker_is_named_by_its_pod_within_15_seconds(either, replicas):
    holding(either, live(), graph(replicas=replicas))
    pod, *others = either.pods("chat", "aggregated")
    either.frontends.frozen.add(pod["status"]["podIP"])
    either.run(15)
    assert tuning(either) == ("False", "WorkerUnresponsive")
    named = [each["metadata"]["name"] in message(either) for each in (pod, *others)]
    assert named == [True, False][:replicas]
    assert desired() is None

    either.nodes.flap([pod], 60)
    either.run(30)
    assert tuning(either) == ("False", "WorkerUnresponsive")
    either.frontends.frozen.clear()
    either.run(5)
    assert tuning(either)[0] == "True"


def test_a_graph_that_waits_for_a_rollout_slot_raises_no_alarm(either):
    either.apply(graph("a"), graph("chat"))
    either.settle()
    for name in ("a", "chat"):
        frontend(either, name).kv_router = False
    either.nodes.start_seconds = 90
    either.apply(dgds.cluster_policy(tuning=LIVE))
    seen, unreachable = set(), []
    for _ in range(300):
        either.run(1)
        status = either.get(CLUSTER_POLICY, "fleet").get("status", {})
        for each in status.get("tuning", {}).get("graphs", ()):
            seen.add((each["reason"], "a rollout slot" in each["message"]))
            if "a rollout slot" in each["message"]:
                labels = {"namespace": each["namespace"], "graph": each["name"]}
                unreachable.append(REGISTRY.get_sample_value(UNREACHABLE, labels))
    assert ("RolloutInProgress", True) in seen
    assert unreachable[:30] == [0] * 30
    assert not {reason for reason, _ in seen} & {"FrontendUnreachable", "ObjectiveNotHeld"}
    assert [each["reason"] for each in status["tuning"]["graphs"]] == ["Holding", "Holding"]


def test_each_status_names_the_lease_that_the_operator_renews(standalone):
    holding(standalone)
    (lease,) = standalone.all("Lease")
    named = {standalone.get(kind, "chat")["status"]["operatorLease"] for kind in (POLICY, DGD)}
    assert named == {"{namespace}/{name}".format(**lease["metadata"])}
