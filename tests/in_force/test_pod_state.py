from datetime import UTC, datetime, timedelta

import pytest

from dgd_admission.in_force.pod_state import Phase, refused_replica, replica_of
from dgd_admission.in_force.stopwatch import Stopwatch

START = datetime(2030, 1, 1, tzinfo=UTC)


def seen(after, conditions=(), container=None, not_routed="", **status):
    status["conditions"] = [{"lastTransitionTime": START.isoformat()} | c for c in conditions]
    status["containerStatuses"] = [{"name": "main"} | (container or {})]
    pod = {"metadata": {"name": "p", "creationTimestamp": START.isoformat()}, "status": status}
    watch = Stopwatch(START)
    replica_of(pod, watch)
    watch.lap(START + timedelta(seconds=after))
    return replica_of(pod, watch, not_routed)


def test_ready_alone_is_not_serving():
    ready = [{"type": "Ready", "status": "True"}]
    assert seen(2, ready).phase == Phase.JOINING
    assert seen(60, ready, not_routed="has not registered").phase == Phase.JOINING
    assert seen(6, ready).phase == Phase.SERVING


@pytest.mark.parametrize(("restarts", "phase"), [(1, Phase.STARTING), (2, Phase.FAILING)])
def test_a_single_crash_does_not_make_a_pod_failing(restarts, phase):
    end = {"terminated": {"exitCode": 1, "reason": "Error", "message": "a\nValueError: no\n"}}
    replica = seen(9, container={"restartCount": restarts, "lastState": end})
    assert replica.phase == phase
    assert (replica.detail == "ValueError: no") == (phase == Phase.FAILING)


def test_an_image_pull_counts_as_failing_only_after_a_minute():
    container = {"state": {"waiting": {"reason": "ImagePullBackOff", "message": "no such tag"}}}
    assert seen(30, container=container).phase == Phase.STARTING
    assert "no such tag" in seen(90, container=container).cause


@pytest.mark.parametrize(
    ("message", "lacks_resources"),
    [
        ("2 Insufficient nvidia.com/gpu.", True),
        ("2 node(s) didn't match Pod's node affinity", False),
    ],
)
def test_the_schedulers_message_shows_whether_a_pod_lacks_resources(message, lacks_resources):
    refused = [{"type": "PodScheduled", "reason": "Unschedulable", "message": message}]
    assert (seen(5, refused).phase, seen(5, refused).lacks_resources) == (
        Phase.UNPLACED,
        lacks_resources,
    )
    assert seen(5, refused, nominatedNodeName="node").phase == Phase.STARTING


def test_a_quota_counts_as_no_spare_gpu():
    message = 'pods "p" is forbidden: exceeded quota: q, requested: requests.nvidia.com/gpu=1'
    failure = {"type": "ReplicaFailure", "reason": "FailedCreate", "message": message}
    deployment = {"metadata": {"name": "d"}, "status": {"conditions": [failure]}}
    assert refused_replica(deployment, Stopwatch(START)).lacks_resources


@pytest.mark.parametrize("year", [2020, 2040])
def test_a_states_age_does_not_depend_on_the_nodes_clock(year):
    unready = {"type": "Ready", "status": "False", "lastTransitionTime": f"{year}-01-01T00:00:00Z"}
    assert seen(10, [unready]).age == 10


def test_a_pod_on_a_dead_node_is_not_waited_for():
    pod = {"metadata": {"name": "p", "deletionTimestamp": START.isoformat()}}
    pod["spec"] = {"nodeName": "node"}
    assert replica_of(pod, Stopwatch(START)).phase == Phase.LEAVING
    assert replica_of(pod, Stopwatch(START + timedelta(minutes=2))) is None


@pytest.mark.parametrize(("started_earlier_by", "was_ready"), [(1, False), (60, True)])
def test_a_pod_that_turned_unready_long_after_its_start_has_served(started_earlier_by, was_ready):
    start = START - timedelta(seconds=started_earlier_by)
    unready = [{"type": "Ready", "status": "False"}]
    assert seen(1, unready, startTime=start.isoformat()).was_ready == was_ready
