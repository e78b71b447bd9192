"""The real reconciler and webhooks on the fake cluster: what must be true on an ordinary day."""

import pytest

from dgd_admission.clients.kube.errors import ApiError
from dgd_admission.clients.kube.kinds import DGD, POLICY, SERVICE
from tests.support.dgds import policy
from tests.support.fake.graphs import (
    graph,
    limiting,
    pod_names,
    ready_counts,
    request_limits,
    serving,
)


def assert_ready(cluster):
    for type_ in ("Ready", "InForce"):
        assert cluster.condition(POLICY, "chat", type_)["status"] == "True"


def workers_made(cluster):
    made = (c.key.name for c in cluster.store.changes if (c.kind, c.verb) == ("Pod", "create"))
    return sum("aggregated" in name for name in made)


def test_a_new_graph_starts_once_with_its_limits(either):
    serving(either, 4)
    assert request_limits(either) == [4, 4]
    assert workers_made(either) == 2
    assert_ready(either)


def test_idling_through_two_resyncs_writes_nothing(either):
    serving(either).run(2.1 * either.settings.resync_seconds)
    assert either.writes() == []


def test_the_webhook_denies_limits_that_the_engine_would_refuse(either):
    serving(either)
    with pytest.raises(ApiError, match="denied"):
        either.apply(policy("chat", defaults={"maxNumSeqs": 8, "maxNumActiveSeqs": 9}))


def test_a_new_limit_is_announced_and_replaces_each_worker_with_none_missing(either):
    counts = ready_counts(serving(either, 4))
    warnings = either.apply(limiting(8))
    either.settle()
    assert any("restart" in warning and "aggregated" in warning for warning in warnings)
    assert request_limits(either) == [8, 8]
    assert (min(counts), workers_made(either)) == (2, 4)
    assert_ready(either)


def test_with_no_spare_gpu_pods_are_replaced_one_at_a_time(standalone):
    standalone.nodes.change("gpu-a", gpus=3)
    standalone.nodes.change("gpu-b", gpus=0)
    counts = ready_counts(serving(standalone, 4, replicas=3))
    standalone.apply(limiting(8))
    standalone.settle()
    assert request_limits(standalone) == [8, 8, 8]
    assert min(counts) == 2


def test_a_revision_that_crashes_is_halted_and_the_old_pods_stay(standalone):
    before = pod_names(serving(standalone))
    standalone.apply(graph(image="example.com/crashing:1.7.0"))
    standalone.settle()
    assert standalone.condition(DGD, "chat")["reason"] == "RolloutHalted"
    assert pod_names(standalone) == before


@pytest.mark.parametrize("kill", [False, True])
def test_a_restart_of_the_operator_writes_nothing(either, kill):
    serving(either).restart_operator(kill)
    either.settle()
    assert either.replicas[-1].operator.election.is_leader()
    assert either.writes() == []


@pytest.mark.parametrize("seconds", range(2, 30, 4))
def test_a_rollout_outlasts_a_killed_operator(either, seconds):
    counts = ready_counts(serving(either, 4))
    either.apply(limiting(8))
    either.run(seconds)
    either.restart_operator(kill=True)
    either.settle()
    assert request_limits(either) == [8, 8]
    assert (min(counts), workers_made(either)) == (2, 4)


@pytest.mark.parametrize("stored", [False, True], ids=["refused", "unanswered"])
def test_failed_writes_are_retried(either, stored):
    serving(either, 4).fail(times=6, stored=stored)
    either.apply(limiting(8))
    either.settle()
    assert request_limits(either) == [8, 8]
    assert workers_made(either) == 4
    assert_ready(either)


def test_creation_takes_over_nothing(standalone):
    head = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "chat-frontend"}}
    standalone.create(head | {"spec": {"selector": {"app": "other"}}})
    theirs = standalone.get(SERVICE, "chat-frontend")
    standalone.apply(graph())
    standalone.settle()
    assert standalone.get(SERVICE, "chat-frontend") == theirs
    assert standalone.condition(DGD, "chat")["reason"] == "WriteRefused"

    standalone.delete(SERVICE, "chat-frontend")
    standalone.settle()
    assert standalone.condition(DGD, "chat")["reason"] == "Serving"


def test_a_new_operator_writes_nothing_to_deployments_that_were_scaled_and_rolled(standalone):
    serving(standalone, 4).apply(limiting(8), graph(replicas=3))
    standalone.settle()
    before = len(standalone.store.changes)
    standalone.restart_operator()
    standalone.settle()
    assert [c for c in standalone.store.changes[before:] if c.kind == "Deployment"] == []
