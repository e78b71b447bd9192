"""Several policies on one graph, and what each one reports."""

import pytest

from dgd_admission.clients.kube.kinds import POLICY
from tests.support import dgds
from tests.support.fake.graphs import (
    IMAGE,
    graph,
    limiting,
    readiness,
    request_limits,
    selecting,
    serving,
    started,
)


def disaggregated():
    pools = (dgds.mocker(role, image=IMAGE) for role in ("prefill", "decode"))
    return dgds.dgd("chat", dgds.frontend(image=IMAGE), *pools)


def limits(cluster):
    return [request_limits(cluster, component=role) for role in ("prefill", "decode")]


@pytest.mark.parametrize(
    "spec",
    [
        {"tuning": {"mode": "Recommend", "ttft": "1s"}},
        {"tuning": {"mode": "Apply", "ttft": "1s"}},
        {"rollout": {"allowDowntime": True}},
        {"mode": "Audit"},
    ],
)
def test_a_policy_that_sets_no_limits_takes_none_away(either, spec):
    either.apply(selecting(20), graph())
    either.settle()
    starts = started(either)

    assert not [each for each in either.apply(dgds.policy("chat", **spec)) if "restarts" in each]
    either.settle()

    assert (starts, request_limits(either)) == ([], [20, 20])
    assert {either.condition(POLICY, name)["status"] for name in ("all", "chat")} == {"True"}


def test_each_pool_takes_its_limits_from_the_first_policy_in_precedence_that_sets_any(either):
    either.apply(selecting(20), dgds.policy("chat", decode={"requestLimit": 4}), disaggregated())
    either.settle()

    assert limits(either) == [[20], [4]]
    (shown,) = either.get(POLICY, "all")["status"]["graphs"]
    assert [pool["policy"] for pool in shown["pools"]] == ["all", "chat"]


def test_an_audit_of_one_pool_leaves_the_other_to_its_own_policy(either):
    either.apply(selecting(10), dgds.policy("chat", decode={"requestLimit": 20}), disaggregated())
    either.settle()
    either.apply(dgds.policy("chat", mode="Audit", decode={"requestLimit": 4}), selecting(30))
    either.settle()
    assert limits(either) == [[30], [20]]


def test_a_name_overrides_a_selector_and_a_younger_selector_conflicts(either):
    either.apply(selecting(20), graph())
    either.run(2)
    assert "all takes precedence" in str(either.apply(selecting(30, "later")))
    either.settle()
    assert readiness(either, name="later")[0] == "PolicyConflict"

    either.apply(limiting(4))
    either.settle()
    assert {readiness(either, name=name)[0] for name in ("all", "later")} == {"Overridden"}


def test_a_limit_that_cannot_be_written_keeps_the_policy_from_being_ready(either):
    either.apply(limiting(4), graph(image="example.com/dynamo:1.2.0"))
    either.settle()
    reason, message = readiness(either)
    assert (reason, "requestLimit cannot be written" in message) == ("LimitsNotWritten", True)


def test_stored_advice_that_this_release_cannot_read_stops_no_status(either):
    cluster = serving(either)
    cluster.apply(limiting(4, tuning={"ttft": "1s"}))
    stored = cluster.get(POLICY, "chat")
    status = stored["status"] | {"tuning": {"reason": "FromALaterRelease", "message": ""}}
    cluster.store.set_status("later", stored, status)
    cluster.apply(limiting(8, tuning={"ttft": "1s"}))
    cluster.settle()
    assert cluster.get(POLICY, "chat")["status"]["observedGeneration"] == 3
