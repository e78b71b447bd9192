"""What we conclude from the status and the rollout settings of NVIDIA's operator."""

import pytest

from dgd_admission.companion.nvidia import (
    GROVE_STRATEGY,
    MAX_SURGE,
    MAX_UNAVAILABLE,
    STRATEGY,
    progress_of,
    restart_risks,
)
from tests.support.builders import as_v1alpha1, dgd, plan_of, policy, worker

GPU = {"limits": {"nvidia.com/gpu": "1"}}
DRAINING = policy(rollout={"drain": True})
HOOK = {"preStop": {"sleep": {"seconds": 20}}}


def seen(state, generation=2, phase=None):
    return {"state": state, "observedGeneration": generation, "rollingUpdate": {"phase": phase}}


@pytest.mark.parametrize(
    ("status", "rolling", "unsettled"),
    [
        (None, False, False),
        (seen("successful", phase="Completed"), False, False),
        (seen("pending", phase="Pending"), True, True),
        (seen("pending", phase="InProgress"), True, True),
        (seen("failed", phase="InProgress"), True, True),
        (seen("successful", generation=1), True, True),
        (seen("pending"), False, True),
        (seen("failed", generation=1), False, True),
    ],
)
def test_progress(status, rolling, unsettled):
    progress = progress_of({"metadata": {"generation": 2}, "status": status})

    assert (progress.rolling, progress.unsettled) == (rolling, unsettled)


def risks(replicas, annotations=None, kind="Deployment", shape=dict, grove=None, **fields):
    pool = worker(resources=GPU) | {"replicas": replicas, **fields}
    graph = shape(dgd(pool, annotations=annotations or {}))
    graph["metadata"]["annotations"] = {GROVE_STRATEGY: grove} if grove else {}
    graph["status"] = {"components": {"worker": {"componentKind": kind}}}
    return " ".join(restart_risks(graph, plan_of(graph, DRAINING)))


@pytest.mark.parametrize("shape", [dict, as_v1alpha1])
@pytest.mark.parametrize("replicas", [1, 2, 3])
def test_the_default_budget_of_a_small_pool_needs_a_spare_gpu(replicas, shape):
    assert risks(replicas, shape=shape).startswith("worker: the rollout hangs unless a GPU is free")


@pytest.mark.parametrize(
    ("replicas", "annotations"), [(0, {}), (4, {}), (3, {MAX_UNAVAILABLE: "1", MAX_SURGE: "0"})]
)
def test_a_pool_that_can_give_up_a_pod_has_no_risk(replicas, annotations):
    assert risks(replicas, annotations) == ""


def test_a_pool_with_no_gpu_needs_no_spare_one():
    assert restart_risks(dgd(worker()), plan_of(worker(), DRAINING)) == []


@pytest.mark.parametrize(
    "options",
    [
        {"kind": "PodClique"},
        {"multinode": {"nodeCount": 2}},
        {"annotations": {MAX_SURGE: "0%", MAX_UNAVAILABLE: "50%"}},
    ],
)
def test_two_replicas_with_no_surge_leave_a_gap(options):
    assert "404 or 503" in risks(2, **options)


def test_replacing_all_pods_at_once_is_an_outage():
    assert "every old pod goes" in risks(1, kind="PodClique")
    assert "every old pod goes" in risks(8, {STRATEGY: "Recreate"})


@pytest.mark.parametrize(("kind", "said"), [("PodClique", True), ("LeaderWorkerSet", False)])
def test_pods_that_grove_replaces_only_on_delete_are_named_at_apply_and_in_the_wait(kind, said):
    status = seen("pending") | {"services": {"worker": {"componentKind": kind}}}
    metadata = {"generation": 2, "annotations": {GROVE_STRATEGY: "OnDelete"}}
    waiting = progress_of({"metadata": metadata, "status": status}).message

    warned = risks(1, kind=kind, grove="OnDelete")

    assert ("until you delete it" in waiting, "until you delete it" in warned) == (said, said)
    assert ("every old pod goes" in warned) != said


@pytest.mark.parametrize(
    ("grove", "fields", "outage"),
    [
        ("Coherent", {}, False),
        ("Coherent", {"minAvailable": 4}, True),
        ("Coherent", {"providerOverride": {"value": {"minAvailable": 4}}}, True),
        ("Coherent", {"providerOverride": {"value": {"spec": {"minAvailable": 4}}}}, True),
        (None, {"minAvailable": 4}, False),
        (None, {"providerOverride": {"value": {"rollingUpdate": {"maxUnavailable": 4}}}}, True),
        (None, {"providerOverride": {"value": {"rollingUpdate": "all"}}}, False),
    ],
)
def test_grove_takes_away_as_many_replicas_as_its_budget_allows(grove, fields, outage):
    assert ("every old pod goes" in risks(4, kind="PodClique", grove=grove, **fields)) == outage


def test_an_undrained_rollout_compares_the_grace_period_with_the_requests():
    [risk] = restart_risks(dgd(worker()), plan_of(worker()), request_seconds=120)

    assert "cut within 60 s, and the mean request takes 120 s. Set rollout.drain" in risk


@pytest.mark.parametrize(
    ("fields", "wanted", "seconds", "warned"),
    [
        ({"lifecycle": HOOK}, None, None, True),
        ({"lifecycle": HOOK}, None, 5, False),
        ({"pod": {"terminationGracePeriodSeconds": 100}}, DRAINING, 120, True),
        ({"pod": {"terminationGracePeriodSeconds": 300}}, DRAINING, 120, False),
        ({}, DRAINING, 120, False),
        ({}, DRAINING, 900, True),
    ],
)
def test_a_drain_is_only_as_long_as_the_grace_period(fields, wanted, seconds, warned):
    graph = dgd(worker(**fields))

    found = restart_risks(graph, plan_of(graph, wanted), seconds)

    assert ["end of the grace period" in risk for risk in found] == [True] * warned
