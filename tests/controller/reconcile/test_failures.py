"""Every reconcile ends in a status, and one graph's trouble stops no other."""

from dataclasses import replace

import pytest

from dgd_admission.api.meta import key_of
from dgd_admission.clients.kube.errors import ApiError
from dgd_admission.clients.kube.kinds import DEPLOYMENT, DGD, POLICY
from dgd_admission.controller.reconcile import reading
from tests.support.builders import REQUEST, env_of
from tests.support.fake.cluster import GPUS, Cluster
from tests.support.fake.graphs import (
    deployments,
    graph,
    limiting,
    pod_names,
    pod_spec,
    readiness,
    request_limits,
    selecting,
    serving,
)


def test_a_quoted_number_in_a_probe_is_refused_at_apply_or_else_named(standalone):
    broken = graph("broken")
    pod_spec(broken)["containers"][0]["startupProbe"] = {"failureThreshold": "60"}
    with pytest.raises(ApiError, match=r"startupProbe\.failureThreshold.*without quotes"):
        standalone.apply(broken)

    standalone.server.validators.clear()
    standalone.apply(broken)
    standalone.settle()
    assert "startupProbe.failureThreshold" in readiness(standalone, DGD, "broken")[1]


def test_a_crash_on_one_graph_is_reported_and_blocks_no_other(either, monkeypatch):
    either.apply(selecting(4), graph(), graph("broken"))
    either.settle()
    read_stored = reading.read_stored
    monkeypatch.setattr(
        reading,
        "read_stored",
        lambda dgd, *rest: 1 / 0 if key_of(dgd).name == "broken" else read_stored(dgd, *rest),
    )
    either.restart_operator()
    either.run(5)

    either.apply(selecting(8))
    either.run(300)

    assert request_limits(either) == [8, 8]
    assert readiness(either, name="all")[0] == "InternalError"
    either.crashes.clear()


def test_a_write_that_keeps_failing_is_named(standalone):
    failure = standalone.fail(DEPLOYMENT)
    standalone.apply(limiting(4), graph())
    standalone.run(60)
    for kind in (DGD, POLICY):
        reason, message = readiness(standalone, kind)
        assert (reason, "etcd is away" in message) == ("Retrying", True)

    failure.end()
    standalone.settle(quiet=70)
    assert readiness(standalone)[0] == "Serving"


@pytest.mark.parametrize(("tag", "per_rank"), [("1.6.1", False), ("0.1.0", True), ("latest", True)])
def test_limits_are_written_for_the_engine_image_that_the_pool_runs(tag, per_rank):
    cluster = Cluster("standalone", engine_image=f"example.com/engine:{tag}")
    try:
        serving(cluster, image=None)
        pods = pod_names(cluster)
        env = env_of(cluster.pods("chat", "aggregated")[0]["spec"]["containers"][0])
        assert (REQUEST in env, "DYN_ENGINE_REQUEST_LIMIT" in env) == (per_rank, not per_rank)

        cluster.settings = replace(cluster.settings, engine_image="example.com/engine:1.8.0")
        cluster.restart_operator()
        cluster.settle()
        assert pod_names(cluster) == pods
    finally:
        cluster.close()


@pytest.mark.parametrize("pause", [0, 0.01, 0.1, 1, 6])
@pytest.mark.parametrize("gpus", [0, 8])
def test_a_deployment_deleted_under_invalid_limits_returns_with_the_last_good(
    standalone, pause, gpus
):
    def capping(cap):
        return limiting(4) | {
            "spec": {"target": {"name": "chat"}, "defaults": {"maxNumActiveSeqs": cap}}
        }

    def vllm(replicas):
        dgd = graph(replicas=replicas)
        main = pod_spec(dgd)["containers"][0]
        main.update(command=["python3", "-m", "dynamo.vllm"], args=["--max-num-seqs=128"])
        return dgd

    for node in GPUS:
        standalone.nodes.change(node, gpus=gpus)
    standalone.apply(capping(16), vllm(replicas=1))
    standalone.until(lambda: deployments(standalone))
    [before] = deployments(standalone)
    standalone.server.validators.clear()
    standalone.apply(capping(129))
    standalone.until(lambda: readiness(standalone)[0] == "InvalidLimits")

    standalone.apply(vllm(replicas=3))
    standalone.run(pause)
    standalone.delete(DEPLOYMENT, before["metadata"]["name"])
    standalone.run(60)

    [after] = deployments(standalone)
    assert after["spec"] == before["spec"] | {"replicas": 3}


def test_a_conflict_that_lasts_is_named(standalone):
    serving(standalone)
    standalone.fail(DEPLOYMENT, error=ApiError(409, "the object has been modified"))
    standalone.apply(graph(replicas=3))
    standalone.run(60)
    assert readiness(standalone)[0] == "Retrying"
