"""A pod that has served is removed only once its replacement serves, or to make room for it."""

import copy

import pytest

from dgd_admission.clients.kube.errors import ApiError
from tests.support import dgds
from tests.support.fake import dynamo
from tests.support.fake.cluster import ADMIN
from tests.support.fake.graphs import (
    IMAGE,
    graph,
    limiting,
    pod_names,
    pod_spec,
    readiness,
    ready_counts,
    request_limits,
    serving,
    started,
)
from tests.support.fake.nodes import CRASHING, GPU


def with_gpus(cluster, first, second=0):
    cluster.nodes.change("gpu-a", gpus=first)
    cluster.nodes.change("gpu-b", gpus=second)
    return cluster


def misplaced(**options):
    dgd = graph(**options)
    pod_spec(dgd)["nodeSelector"] = {"pool": "mistyped"}
    return dgd


def renamed(*flags):
    dgd = graph("chat", *flags)
    dgd["spec"]["components"][1]["name"] = "worker"
    return dgd


def renamed_and_misplaced():
    dgd = renamed()
    pod_spec(dgd, "worker")["nodeSelector"] = {"pool": "mistyped"}
    return dgd


@pytest.mark.parametrize(
    ("replicas", "gpus", "change"),
    [(1, 1, limiting(8)), (2, 8, misplaced()), (2, 8, renamed_and_misplaced())],
)
@pytest.mark.parametrize("seconds", [4, 60])
def test_old_pods_that_are_unready_for_a_moment_stay_while_a_rollout_waits(
    standalone, replicas, gpus, change, seconds
):
    cluster = serving(with_gpus(standalone, gpus), replicas=replicas)
    old = pod_names(cluster)
    cluster.apply(change)
    cluster.run(60)

    cluster.nodes.flap(cluster.pods("chat"), seconds)
    cluster.run(seconds + 60)

    assert old <= pod_names(cluster)
    assert request_limits(cluster) == [4] * replicas


def test_the_served_pods_of_a_rollout_that_was_overtaken_stay_through_a_blip(standalone):
    cluster = serving(standalone, replicas=4)
    cluster.apply(limiting(8))
    cluster.until(lambda: request_limits(cluster).count(8) == 2)
    cluster.nodes.start_seconds = 10_000
    cluster.apply(misplaced(replicas=4))
    cluster.run(60)
    before = sorted(request_limits(cluster))

    cluster.nodes.flap(cluster.pods("chat"), 4)
    cluster.run(60)

    assert sorted(request_limits(cluster)) == before
    assert len(before) == 4


def test_crashing_old_pods_make_room_for_the_change_that_fixes_them(standalone):
    cluster = serving(with_gpus(standalone, 2))
    ended = {"terminated": {"reason": "OOMKilled", "exitCode": 137}}
    for pod in cluster.pods("chat", "aggregated"):
        cluster.nodes._set_ready(pod, False, lastState=ended, restartCount=5)

    cluster.apply(limiting(2))
    cluster.settle()

    assert request_limits(cluster) == [2, 2]


@pytest.mark.parametrize("may_read_nodes", [True, False])
def test_no_pod_is_given_up_on_a_cordoned_node(standalone, may_read_nodes):
    cluster = serving(with_gpus(standalone, 2))
    if not may_read_nodes:
        cluster.fail("Node", verbs=("get",), error=ApiError(403, "forbidden"))
    cluster.nodes.change("gpu-a", cordoned=True)
    counts = ready_counts(cluster)

    cluster.apply(limiting(8))
    cluster.run(300)

    assert min(counts) == 2
    reason, message = readiness(cluster)
    assert reason == "Unschedulable"
    assert ("gpu-a is cordoned" in message) == may_read_nodes
    cluster.nodes.change("gpu-a", cordoned=False)
    cluster.settle()
    assert request_limits(cluster) == [8, 8]


def test_a_cordoned_node_that_runs_no_old_pod_blocks_no_rollout(standalone):
    cluster = serving(with_gpus(standalone, 2))
    cluster.nodes.change("gpu-b", cordoned=True)
    cluster.apply(limiting(8))
    cluster.settle()
    assert request_limits(cluster) == [8, 8]


def test_no_pod_is_given_up_for_a_replacement_that_wants_another_node(standalone):
    cluster = serving(with_gpus(standalone, 2))
    moved, counts = graph(), ready_counts(cluster)
    pod_spec(moved)["nodeSelector"] = {"kubernetes.io/hostname": "gpu-b"}
    cluster.apply(moved)
    cluster.run(300)
    assert min(counts) == 2


@pytest.mark.parametrize("replicas", [1, 2])
def test_a_rollout_under_a_full_quota_goes_on_as_soon_as_a_long_drain_ends(standalone, replicas):
    cluster = serving(standalone, replicas=replicas)
    cluster.apply(limiting(4, rollout={"allowDowntime": True}))
    cluster.deployments.quota, cluster.nodes.drain_seconds = replicas, 70
    smaller = graph(replicas=replicas)
    pod_spec(smaller)["containers"][0]["resources"]["requests"] = {"memory": "1Gi"}
    old = pod_names(cluster, component="aggregated")

    cluster.apply(smaller)
    cluster.until(lambda: old - pod_names(cluster))
    cluster.until(lambda: pod_names(cluster, component="aggregated") - old, timeout=5)

    cluster.settle(quiet=100)
    assert readiness(cluster)[0] == "Serving"
    assert not old & pod_names(cluster)


def test_a_waiting_rollout_keeps_no_node_from_being_drained(standalone):
    cluster = serving(with_gpus(standalone, 1), replicas=1)
    cluster.apply(limiting(8))
    cluster.until(lambda: readiness(cluster)[0] == "NoSpareGPU")

    cluster.evict(*cluster.pods("chat", "aggregated", ready=True))
    cluster.settle()

    assert len(request_limits(cluster)) == 1


def test_a_rollout_lets_no_second_pod_be_evicted(standalone):
    cluster = serving(standalone)
    cluster.apply(misplaced())
    cluster.run(30)
    first, second = cluster.pods("chat", "aggregated", ready=True)
    cluster.evict(first)
    with pytest.raises(ApiError, match="disruption budget"):
        cluster.evict(second)


def test_a_pool_that_is_short_of_gpus_says_that_its_rollout_waits(standalone):
    cluster = serving(with_gpus(standalone, 3), replicas=4)
    cluster.apply(limiting(8))
    cluster.run(120)
    assert request_limits(cluster) == [4, 4, 4]
    assert "The rollout waits: only 3 of 4 pods serve" in readiness(cluster)[1]


@pytest.mark.parametrize("skew", [-7200, 7200])
def test_a_node_with_a_wrong_clock_neither_halts_nor_delays_a_rollout(standalone, skew):
    cluster = serving(standalone)
    for node in cluster.nodes.nodes:
        cluster.nodes.change(node, skew=skew)
    cluster.apply(limiting(8))
    cluster.settle()
    assert (request_limits(cluster), readiness(cluster)[0]) == ([8, 8], "Serving")


@pytest.mark.parametrize("change", [graph(replicas=3), renamed()])
def test_a_pod_with_another_model_card_is_named_and_displaces_none(standalone, change):
    cluster = serving(standalone)
    old = pod_names(cluster)
    cluster.nodes.registration = lambda pod: dynamo.registration(pod, kv_cache_block_size=32)

    cluster.apply(change)
    cluster.run(120)

    assert old <= pod_names(cluster)
    reason, message = readiness(cluster)
    assert reason == "PodsFailing"
    assert "model card" in message


def test_a_halt_does_not_claim_that_pods_serve_where_none_does(standalone):
    cluster = serving(standalone)
    cluster.apply(graph(image=f"example.com/{CRASHING}:1.7.0"))
    cluster.settle()
    assert "the last good revision serves" in readiness(cluster)[1]
    assert "out of memory" in readiness(cluster)[1]
    assert "out of memory" not in str(cluster.all("Event"))

    cluster.nodes.flap(cluster.pods("chat", "aggregated"), 600)
    cluster.run(10)

    assert "only 0 of 2 pods of the last good revision serve" in readiness(cluster)[1]


def test_replacing_one_model_of_two_starts_only_the_new_one(standalone):
    def with_second(name):
        dgd = graph()
        second = dgds.mocker("aggregated", "--model-name", name, name=name, image=IMAGE)
        dgd["spec"]["components"].append(second)
        return dgd

    standalone.apply(limiting(4), with_second("b"))
    standalone.settle()
    starts = started(standalone)

    standalone.apply(with_second("c"))
    standalone.settle()

    assert starts == ["c"]
    assert not standalone.pods("chat", "b")


def respelt(change):
    dgd = graph()
    change(pod_spec(dgd)["containers"][0])
    return dgd


@pytest.mark.parametrize(
    "same",
    [
        respelt(lambda main: main["resources"]["limits"].update({GPU: 1})),
        respelt(lambda main: main["resources"]["limits"].update({GPU: "1000m"})),
        respelt(lambda main: main.update(ports=[], envFrom=None)),
        respelt(lambda main: main["resources"].update(requests={})),
    ],
)
def test_another_spelling_of_the_same_pod_restarts_nothing(standalone, same):
    starts = started(serving(standalone))
    assert not [warning for warning in standalone.apply(same) if "restarts" in warning]
    standalone.settle()
    assert starts == []


def test_a_renamed_pool_gives_up_no_second_pod_when_somebody_else_took_the_firsts_place(standalone):
    serving(standalone, replicas=4)
    standalone.deployments.quota = 4
    renamed = graph(replicas=4)
    renamed["spec"]["components"][1]["name"] = "renamed"

    standalone.apply(renamed)
    standalone.until(lambda: len(standalone.pods("chat", "aggregated", ready=True)) == 3)
    standalone.deployments.quota = 3
    standalone.run(300)

    assert len(standalone.pods("chat", "aggregated", ready=True)) == 3
    standalone.deployments.quota = 4
    standalone.until(lambda: len(standalone.pods("chat", "renamed", ready=True)) == 4, 3600)


def test_a_renamed_pool_gives_up_no_second_pod_while_the_first_replacement_crashes(standalone):
    serving(standalone, replicas=4)
    standalone.deployments.quota = 4
    renamed = graph(replicas=4, image=f"example.com/{CRASHING}:1.7.0")
    renamed["spec"]["components"][1]["name"] = "renamed"

    standalone.apply(renamed)
    standalone.run(300)

    assert len(standalone.pods("chat", "aggregated", ready=True)) == 3


def test_a_new_model_takes_over_from_no_pod_whose_node_is_cordoned(standalone):
    cluster = serving(with_gpus(standalone, 3))
    counts = ready_counts(cluster)
    cluster.apply(graph("chat", "--block-size", "32"))
    cluster.until(lambda: len(cluster.pods("chat", "aggregated", ready=True)) == 3)
    cluster.until(lambda: len(cluster.pods("chat", "aggregated", ready=True)) == 2)
    cluster.nodes.change("gpu-a", cordoned=True)
    cluster.run(300)
    assert min(counts) == 2


def test_a_scale_down_that_is_taken_back_while_pods_are_being_marked_removes_none(standalone):
    cluster = serving(standalone)

    def take_back(request):
        if request.kind == "Pod":
            cluster.replicas[-1].session.after_write = lambda request: None
            dgd = copy.deepcopy(cluster.get("DynamoGraphDeployment", "chat"))
            dgd["spec"]["components"][1]["replicas"] = 2
            cluster.store.update(ADMIN, dgd)

    cluster.replicas[-1].session.after_write = take_back
    cluster.apply(graph(replicas=0))
    cluster.settle()

    written = {write.kind for write in cluster.writes()}
    assert ("Pod" in written, "Deployment" in written) == (True, False)


def test_a_renamed_pool_makes_no_room_for_a_pod_of_its_earlier_name(standalone):
    cluster = serving(with_gpus(standalone, 3), replicas=3)
    cluster.apply(limiting(8))
    cluster.until(lambda: len(cluster.pods("chat", "aggregated", ready=True)) == 2)
    cluster.until(lambda: sorted(request_limits(cluster)) == [4, 4, 8])
    cluster.until(lambda: sorted(request_limits(cluster)) == [4, 8])
    with_gpus(cluster, 2).run(60)
    dgd = renamed()
    served = {pod["metadata"]["name"] for pod in cluster.pods("chat", "aggregated", ready=True)}
    dgd["spec"]["components"][1]["replicas"] = 3

    cluster.apply(dgd)
    cluster.run(60)

    assert len(served) == 2
    assert served <= pod_names(cluster)
