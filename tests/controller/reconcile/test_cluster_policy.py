"""A cluster's policy: a default for every namespace, a ceiling, and one change for many graphs."""

import orjson
import pytest
from prometheus_client import REGISTRY

from dgd_admission.api.names import DYNAMO_GRAPH_LABEL
from dgd_admission.clients.kube.errors import ApiError
from dgd_admission.clients.kube.kinds import CLUSTER_POLICY, DGD, POLICY
from tests.support.dgds import cluster_policy, policy
from tests.support.fake.cluster import NAMESPACE, Cluster
from tests.support.fake.graphs import (
    graph,
    limiting,
    readiness,
    request_limits,
    selecting,
    serving,
    started,
)
from tests.support.fake.nodes import CRASHING
from tests.support.fake.store import deleting

PRODUCTION = {"namespaceSelector": {"matchLabels": {"tier": "production"}}}


def default(request_limit, **spec):
    return cluster_policy(defaults={"requestLimit": request_limit}, **spec)


def ceiling(request_limit, **spec):
    return cluster_policy("ceiling", maximum={"requestLimit": request_limit}, **spec)


def label(cluster, tier):
    return cluster.patch("Namespace", NAMESPACE, {"metadata": {"labels": {"tier": tier}}})


def teams(cluster, count):
    """A graph of one worker in each of that many new namespaces."""
    names = [f"team-{number}" for number in range(count)]
    for name in names:
        cluster.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
        dgd = graph(name, replicas=1)
        dgd["metadata"]["namespace"] = name
        cluster.create(dgd)
    cluster.settle()
    return names


def test_a_new_dgd_starts_with_the_default_and_a_teams_policy_overrides_it(either):
    starts = started(either)
    either.apply(default(4), graph())
    either.settle()
    assert (request_limits(either), starts.count("aggregated")) == ([4, 4], 2)
    (report,) = either.get(CLUSTER_POLICY, "fleet")["status"]["graphs"]
    assert (report["namespace"], report["pools"][0]["policy"]) == (NAMESPACE, "cdap/fleet")

    either.apply(selecting(8))
    either.settle()
    assert request_limits(either) == [8, 8]
    assert readiness(either, CLUSTER_POLICY, "fleet") == (
        "Overridden",
        "serving/chat: policy all takes precedence for this DGD",
    )


def test_labelling_a_namespace_says_what_it_restarts_and_what_it_takes_away(either):
    either.apply(default(4, target=PRODUCTION), graph())
    either.settle()
    assert readiness(either, CLUSTER_POLICY, "fleet")[0] == "NoTarget"

    assert any("restarts the pods of aggregated" in w for w in label(either, "production"))
    either.settle()
    assert request_limits(either) == [4, 4]

    assert any("aggregated loses its limits" in warning for warning in label(either, None))
    either.settle()
    assert request_limits(either) == [None, None]
    assert label(either, "trial") == []


def test_a_namespace_that_the_watch_has_yet_to_bring_is_fetched(either):
    either.apply(default(4, target=PRODUCTION))
    either.run(1)
    either.replicas[-1].session.watch_lag = 0.5
    metadata = {"name": "new", "labels": {"tier": "production"}}
    either.create({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
    starts, dgd = started(either), graph()
    dgd["metadata"]["namespace"] = "new"
    either.create(dgd)
    either.settle()
    assert (request_limits(either), starts.count("aggregated")) == ([4, 4], 2)


@pytest.mark.parametrize(
    "above",
    [
        limiting(17),
        selecting(17),
        limiting(17, "not-yet"),
        default(17, maximum={"requestLimit": 16}),
        graph("chat", "--max-num-seqs", "129"),
    ],
    ids=["named", "selector", "no DGD", "its own", "the DGD"],
)
def test_a_number_above_the_ceiling_is_refused(either, above):
    either.apply(cluster_policy("ceiling", maximum={"requestLimit": 16, "maxNumSeqs": 128}))
    serving(either, 16)
    with pytest.raises(ApiError, match=r"(17|129) .*above the maximum.*\[limit-above-maximum\]"):
        either.apply(above)


def test_a_ceiling_for_some_dgds_refuses_only_the_policies_that_target_those_dgds(standalone):
    standalone.apply(ceiling(16, target={"name": "chat"}), graph(), graph("code"))
    standalone.apply(limiting(32, "code"))
    with pytest.raises(ApiError, match="limit-above-maximum"):
        standalone.apply(selecting(32))


def test_a_ceiling_that_audits_only_warns(either):
    either.apply(ceiling(2, mode="Audit"), graph())
    assert any("would be refused outside Audit" in w for w in either.apply(limiting(4)))
    either.settle()
    assert request_limits(either) == [4, 4]


def test_a_derived_limit_stops_at_the_ceiling_and_no_change_of_that_restarts_a_pod(either):
    either.apply(limiting("auto"), graph())
    either.settle()
    for maximum, had in ((32, 256), (16, 32), (1000, 16)):
        starts = started(either)
        assert not any("restarts" in warning for warning in either.apply(ceiling(maximum)))
        either.settle()
        assert (starts, request_limits(either)) == ([], [had, had])
        assert readiness(either)[0] == "RestartNeeded"

        asked = graph()
        asked["spec"]["restart"] = {"id": str(maximum)}
        either.apply(asked)
        either.settle()
        assert (request_limits(either), starts.count("aggregated")) == ([min(maximum, 256)] * 2, 2)


def test_what_is_above_a_new_ceiling_keeps_running_and_can_still_be_changed(either):
    starts = started(serving(either, 32))
    assert any("limit-above-maximum" in warning for warning in either.apply(ceiling(16)))
    either.settle()
    assert (starts, readiness(either)[0]) == ([], "InvalidLimits")

    either.apply(graph("chat", "--seed", "1"))
    either.settle()
    assert (starts, request_limits(either)) == (["aggregated"] * 2, [32, 32])

    either.apply(limiting(16))
    either.settle()
    assert request_limits(either) == [16, 16]


def test_a_hand_written_limit_above_a_new_ceiling_does_not_block_a_rollout(standalone):
    standalone.apply(graph("chat", "--max-num-seqs", "128"))
    standalone.settle()
    standalone.apply(cluster_policy(maximum={"maxNumSeqs": 64}))
    starts = started(standalone)
    standalone.apply(graph("chat", "--max-num-seqs", "128", "--seed", "1"))
    standalone.settle()
    assert (starts, readiness(standalone, DGD)[0]) == (["aggregated"] * 2, "InvalidLimits")


def most_at_once(cluster):
    """A list that goes on growing: how many graphs have two workers, after each change."""
    counts = []

    def count(_):
        pods = [pod for pod in cluster.all("Pod") if not deleting(pod)]
        graphs = [pod["metadata"]["labels"][DYNAMO_GRAPH_LABEL] for pod in pods]
        counts.append(sum(graphs.count(name) > 2 for name in set(graphs)))

    cluster.store.listeners.append(count)
    return counts


def test_a_change_counts_the_dgds_that_it_affects_and_rolls_a_bounded_number_at_once(either):
    either.apply(default(4))
    names = teams(either, 5)
    rolling = most_at_once(either)

    warnings = either.apply(default(8, rollout={"maxConcurrentGraphs": 2}))
    either.settle()

    assert warnings[0] == "this change affects 5 DGDs, and restarts pods in 5, 2 at a time"
    assert [request_limits(either, name) for name in names] == [[8]] * 5
    assert max(rolling) == 2
    (change,) = either.get(CLUSTER_POLICY, "fleet")["status"]["history"]
    assert sorted(change["graphs"]) == [f"{name}/{name}" for name in names]


@pytest.mark.parametrize("new_leader", [False, True])
def test_deleting_a_cluster_policy_takes_the_limits_from_one_graph_at_a_time(either, new_leader):
    either.apply(default(4))
    names = teams(either, 3)
    rolling = most_at_once(either)
    either.delete(CLUSTER_POLICY, "fleet")
    if new_leader:
        either.until(lambda: any(rolling))
        either.restart_operator()
    either.settle(quiet=90)
    assert ([request_limits(either, name) for name in names], max(rolling)) == ([[None]] * 3, 1)


def test_a_change_goes_to_no_more_graphs_once_one_has_halted(standalone):
    standalone.apply(default(4))
    names = teams(standalone, 6)
    broken = graph("team-0", replicas=1, image=f"example.com/{CRASHING}:1.7.0")
    broken["metadata"]["namespace"] = "team-0"
    standalone.apply(default(8, rollout={"maxConcurrentGraphs": 2}))
    standalone.replace(broken)
    standalone.run(600)

    reasons = [
        each["reason"] for each in standalone.get(CLUSTER_POLICY, "fleet")["status"]["graphs"]
    ]
    assert (reasons[0], "WaitingForTurn" in reasons) == ("RolloutHalted", True)
    assert request_limits(standalone, names[-1]) == [4]


def test_a_cluster_policys_status_lists_only_twenty_graphs_and_a_restart_writes_nothing():
    cluster = Cluster("companion", gpus={"gpu-a": 40})
    try:
        cluster.apply(default(4))
        teams(cluster, 25)
        status = cluster.get(CLUSTER_POLICY, "fleet")["status"]
        assert (status["summary"]["graphs"], len(status["graphs"])) == ("25/25", 20)
        assert len(orjson.dumps(status)) < 20_000
        cluster.writes()
        cluster.restart_operator()
        cluster.settle()
        assert cluster.writes() == []
    finally:
        cluster.close()


def test_an_install_that_is_limited_to_namespaces_asks_for_nothing_of_the_cluster():
    cluster = Cluster("standalone", namespaces=(NAMESPACE,))
    try:
        asked = [
            cluster.fail(kind, ("get", "list", "watch"), times=1)
            for kind in (CLUSTER_POLICY, "Namespace")
        ]
        cluster.restart_operator()
        assert request_limits(serving(cluster)) == [4, 4]
        assert [failure.times for failure in asked] == [1, 1]
    finally:
        cluster.close()


def test_the_operator_runs_where_the_crd_of_cluster_policies_is_not_installed(either):
    either.fail(CLUSTER_POLICY, ("list", "watch"), ApiError(404, "no such resource", "NotFound"))
    either.restart_operator()
    either.run(5)
    serving(either).run(120)
    assert request_limits(either) == [4, 4]
    assert not any("silent" in reason for reason in either.replicas[-1].operator.unready())


def test_the_metrics_tell_each_pools_limits_and_whether_it_is_protected(either):
    def metric(name, **labels):
        labels |= {"namespace": NAMESPACE, "graph": "chat", "component": "aggregated"}
        return REGISTRY.get_sample_value(f"dgd_admission_pool_{name}", labels)

    serving(either)
    assert (metric("protected"), metric("limit", limit="queueLimit")) == (1, 8)
    either.delete(POLICY, "chat")
    either.settle()
    assert (metric("protected"), metric("limit", limit="queueLimit")) == (0, None)
    either.delete(DGD, "chat")
    either.run(5)
    assert metric("protected") is None


def test_a_ceiling_that_comes_an_instant_after_an_edit_restarts_nothing_more(companion):
    companion.apply(ceiling(32), limiting("auto"), graph())
    companion.settle()
    companion.delete(CLUSTER_POLICY, "ceiling")
    companion.settle()
    starts = started(companion)
    companion.replicas[-1].session.watch_lag = 0.3
    companion.apply(graph("chat", "--seed", "1"), ceiling(16))
    companion.settle()
    assert (starts, request_limits(companion)) == (["aggregated"] * 2, [256, 256])


def test_a_ceiling_is_not_written_into_a_dgd_just_because_it_has_no_worker_now(companion):
    companion.apply(limiting("auto"), graph(replicas=0))
    companion.settle()
    companion.apply(ceiling(16))
    companion.settle()
    assert companion.get(DGD, "chat")["metadata"]["generation"] == 1


@pytest.mark.parametrize(
    "harmless",
    [
        cluster_policy("try", mode="Audit", defaults={"requestLimit": 8}),
        cluster_policy("a-try", mode="Audit", target={"name": "chat"}, defaults={"queueLimit": 8}),
        selecting(8, mode="Audit"),
        default("auto", tuning={"mode": "Recommend", "ttft": "1s"}),
        default("auto", rollout={"maxConcurrentGraphs": 2}),
    ],
    ids=["weaker audit", "narrower audit", "team's audit", "advice", "pace"],
)
def test_a_policy_that_changes_no_limit_does_not_carry_a_new_ceiling_to_the_pods(either, harmless):
    either.apply(default("auto"), ceiling(32), graph())
    either.settle()
    either.apply(ceiling(16))
    either.settle()
    starts = started(either)
    either.apply(harmless)
    either.settle()
    if harmless["spec"].get("mode"):
        either.delete(harmless["kind"], harmless["metadata"]["name"])
        either.settle()
    assert (starts, request_limits(either)) == ([], [32, 32])


def test_a_change_behind_an_audit_lands_when_the_audit_ends(either):
    either.apply(selecting("auto"), ceiling(32), graph())
    either.settle()
    either.apply(selecting(8, mode="Audit"), default(4))
    either.settle()
    assert request_limits(either) == [32, 32]
    either.delete(POLICY, "all")
    either.settle()
    assert request_limits(either) == [4, 4]


def test_a_default_above_another_policys_ceiling_is_refused_unless_its_scope_is_wider(standalone):
    standalone.apply(ceiling(16, target=PRODUCTION))
    with pytest.raises(ApiError, match="limit-above-maximum"):
        standalone.apply(default(32, target=PRODUCTION))
    standalone.apply(default(32))
    assert standalone.get(CLUSTER_POLICY, "fleet")["spec"]["defaults"] == {"requestLimit": 32}


@pytest.mark.parametrize("how", ["its own policy", "a new leader"])
def test_a_teams_own_broken_rollout_blocks_no_other_team(companion, how):
    companion.apply(default(4), graph())
    if how == "its own policy":
        companion.apply(policy("chat"))
    names = teams(companion, 2)
    companion.apply(graph(image=f"example.com/{CRASHING}:1.7.0"))
    companion.run(200)
    if how == "a new leader":
        companion.restart_operator()
        companion.run(40)
    companion.apply(default(8, rollout={"maxConcurrentGraphs": 5}))
    companion.run(200)
    assert [request_limits(companion, name) for name in names] == [[8], [8]]
