"""`spec.suspend`: no pod is replaced because of the policy, and all else goes on."""

import pytest

from dgd_admission.clients.kube.kinds import CLUSTER_POLICY
from tests.support import dgds
from tests.support.fake.graphs import (
    graph,
    limiting,
    pod_names,
    readiness,
    ready_counts,
    request_limits,
    selecting,
    serving,
    started,
)


def half_way(cluster, **spec):
    """Two of four pods have the limit 8 when its policy is suspended."""
    serving(cluster, replicas=4)
    cluster.apply(limiting(8, **spec))
    cluster.until(lambda: request_limits(cluster).count(4) == 2)
    cluster.apply(limiting(8, suspend=True, **spec))
    cluster.settle()
    assert sorted(request_limits(cluster)) == [4, 4, 8, 8]
    return cluster


def test_a_change_waits_and_is_announced_when_the_policy_resumes(either):
    starts = started(serving(either))
    assert not any("restarts" in warning for warning in either.apply(limiting(8, suspend=True)))
    either.settle()
    assert (starts, readiness(either)[0]) == ([], "Suspended")

    assert any("requestLimit 4 -> 8" in warning for warning in either.apply(limiting(8)))
    either.settle()
    assert request_limits(either) == [8, 8]


def test_a_policy_that_defers_nothing_is_ready(either):
    serving(either).apply(limiting(4, suspend=True))
    either.settle()
    assert either.condition("DynamoAdmissionPolicy", "chat")["status"] == "True"


def test_a_new_graph_gets_the_limits_of_a_suspended_policy(either):
    either.apply(limiting(4, suspend=True), graph())
    either.settle()
    assert request_limits(either) == [4, 4]


@pytest.mark.parametrize("flag", ["--seed", "--max-num-seqs"])
def test_an_edit_of_the_dgd_still_rolls_with_the_limits_that_it_has(either, flag):
    starts = started(serving(either))
    either.apply(limiting(8, suspend=True), graph("chat", flag, "128"))
    either.settle()
    assert (starts, request_limits(either)) == (["aggregated"] * 2, [4, 4])
    either.apply(limiting(8))
    either.settle()
    assert request_limits(either) == [8, 8]


def test_a_suspended_policy_hands_no_pool_to_a_policy_of_lower_precedence(either):
    starts = started(serving(either))
    either.apply(selecting(8), dgds.policy("chat", suspend=True))
    either.settle()
    assert starts == []


def test_a_suspended_cluster_policy_blocks_no_team_with_limits_of_its_own(either):
    either.apply(dgds.cluster_policy(defaults={"requestLimit": 2}, suspend=True))
    serving(either).apply(limiting(8))
    either.settle()
    assert request_limits(either) == [8, 8]
    assert readiness(either, CLUSTER_POLICY, "fleet")[0] == "Overridden"


def test_a_rollout_stops_where_it_is_outlasts_the_operator_and_finishes_on_resume(standalone):
    pods, ready = pod_names(half_way(standalone)), ready_counts(standalone)
    standalone.restart_operator(kill=True)
    standalone.run(300)
    assert (pod_names(standalone), readiness(standalone)[0]) == (pods, "Suspended")

    standalone.apply(limiting(8))
    standalone.settle()
    assert (request_limits(standalone), min(ready)) == ([8] * 4, 4)


@pytest.mark.parametrize(
    ("replicas", "limits"), [(6, [4, 4, 4, 4, 8, 8]), (3, [4, 4, 8]), (1, [4])]
)
def test_scaling_half_way_prefers_the_last_good_revision(standalone, replicas, limits):
    half_way(standalone).apply(graph(replicas=replicas))
    standalone.settle()
    assert sorted(request_limits(standalone)) == limits


def test_a_pod_that_is_lost_half_way_is_replaced_by_a_pod_of_its_revision(standalone):
    standalone.evict(half_way(standalone).pods("chat", "aggregated")[0])
    standalone.settle()
    assert sorted(request_limits(standalone)) == [4, 4, 8, 8]


def test_pods_that_are_unready_for_a_moment_stay_while_it_is_suspended(standalone):
    pods = pod_names(half_way(standalone))
    standalone.nodes.flap(standalone.pods("chat", "aggregated"), 4)
    standalone.settle()
    assert pod_names(standalone) == pods


def test_an_edit_of_the_dgd_half_way_is_told_that_it_waits(standalone):
    starts = started(half_way(standalone))
    warnings = standalone.apply(graph("chat", "--seed", "1", replicas=4))
    standalone.settle()
    assert any("policy chat is suspended" in warning for warning in warnings)
    assert starts == []


def test_a_second_copy_of_the_graph_does_not_take_over_while_it_is_suspended(standalone):
    together = {"rollout": {"together": True}}
    standalone.apply(limiting(4, **together), graph())
    standalone.settle()
    old = pod_names(standalone)
    standalone.apply(limiting(8, **together))
    standalone.until(lambda: pod_names(standalone) != old)
    standalone.apply(limiting(8, suspend=True, **together))
    standalone.settle()
    assert old < pod_names(standalone)

    standalone.apply(limiting(8, **together))
    standalone.settle()
    assert request_limits(standalone) == [8, 8]


def test_suspension_warns_that_it_cannot_stop_nvidias_rollout(companion):
    serving(companion).apply(limiting(8))
    companion.until(lambda: readiness(companion)[0] == "RollingOut")
    assert any("cannot stop" in warning for warning in companion.apply(limiting(8, suspend=True)))


def test_a_suspended_policy_that_gave_only_tuning_keeps_its_graph_through_any_edit(either):
    either.apply(dgds.policy("chat", tuning={"mode": "Disabled"}), graph())
    either.settle()
    new = started(either)
    either.apply(dgds.policy("chat", target={"name": "caht"}, suspend=True))
    either.settle()
    either.apply(dgds.cluster_policy(defaults={"requestLimit": 4}))
    either.settle()
    assert new == []


def test_a_suspended_policy_reports_the_deletion_of_a_graph_that_it_no_longer_targets(either):
    serving(either)
    either.apply(limiting(4, target={"name": "caht"}, suspend=True))
    either.settle()
    either.delete("DynamoGraphDeployment", "chat")
    either.settle()
    assert readiness(either)[0] == "NoTarget"
