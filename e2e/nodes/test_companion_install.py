"""The chart beside NVIDIA's CRDs, from install to uninstall. The tests run in order."""

import json
import re
from types import SimpleNamespace

import pytest

from e2e.cluster.kubectl import condition
from e2e.demo.story import cli
from e2e.harness import load, prometheus
from e2e.harness.graphs import DGD, POLICY, policy, wait_for_condition
from e2e.host.wait import wait_until
from e2e.stand_in import nvidia
from e2e.stand_in.pods import start_pods

CRDS = (nvidia.DGD_CRD, nvidia.METADATA_CRD)


@pytest.fixture(scope="module")
def site(cluster):
    version = "v1alpha1"  # Every other test with pods reads v1beta1, and e2e/api runs both.

    def foreign():
        """What is NVIDIA's, or has no policy. Any write would change a resourceVersion."""
        return [kube.get("crd", name)["metadata"] for name in CRDS], kube.get(DGD, "plain")

    with nvidia.their_cluster(cluster, version) as (kube, release):
        chat = nvidia.graph(version, image=nvidia.engine_image(cluster))
        kube.apply(chat, nvidia.graph(version, "plain"))
        before = foreign()
        release.install()
        yield SimpleNamespace(kube=kube, release=release, chat=chat, foreign=foreign, before=before)


@pytest.fixture
def kube(site):
    return site.kube


def command(kube, *arguments):
    return cli(*arguments, "--namespace", kube.namespace, "--kubeconfig", kube.kubeconfig)


def test_installing_takes_over_nothing(site, kube):
    kube.apply(policy("chat", **nvidia.LIMITS))

    nvidia.wait_for_limits(kube, (4, 16, 64))
    nvidia.wait_for_reason(kube, "Applied")
    assert not kube.list("deployments,services,roles,poddisruptionbudgets,pods")
    assert site.foreign() == site.before


def test_in_force_status_and_recommend_find_pods_by_nvidias_labels(kube, cluster, prometheus_image):
    start_pods(kube, kube.get(DGD, "chat"))
    prometheus.start_prometheus(kube, prometheus_image)

    wait_for_condition(kube, POLICY, "chat", "InForce")
    assert nvidia.pool_status(kube, "decode")["reportedCapacity"] == 64
    rows = [line.split() for line in command(kube, "status", "chat").splitlines()]
    [row] = (row for row in rows if row[:1] == ["decode"])
    assert {"16", "32", "yes"} <= set(row), row

    with (
        cluster.expose(kube.namespace, "chat-frontend") as url,
        cluster.expose(kube.namespace, prometheus.NAME, prometheus.PORT) as metrics,
    ):

        def advice():
            asked = ("recommend", "chat", "--ttft=5s", f"--prometheus-url={metrics}", "-ojson")
            [graph] = json.loads(command(kube, *asked))["graphs"]
            assert graph["evidence"], graph
            return graph

        load.wait_until_serving(url)
        with load.Traffic(url, clients=3, tokens=8):
            found = wait_until(advice, "advice", timeout=400)
    assert found["evidence"]["offered"] > 0
    assert found["evidence"]["outputTokens"] == pytest.approx(8, rel=0.25)

    # Nothing replaces these pods, so they now differ from the DGD.
    kube.apply(policy("chat", **nvidia.OTHER_LIMITS))
    stale = wait_for_condition(kube, POLICY, "chat", "InForce", "False", reason="LimitsDiffer")
    assert re.search(
        "requestLimit is (4, not 8|16, not 32)", condition(stale, "InForce")["message"]
    )
    kube("delete", "pods", "--all", "--grace-period=1")


def test_upgrading_and_uninstalling_change_no_dgd_and_block_nothing(site, kube):
    kube.apply(policy("chat", **nvidia.OTHER_LIMITS))
    limited = nvidia.wait_for_limits(kube, (8, 32, 96))

    site.release.install(extraArgs=["--log-format=text"])
    kube.patch(POLICY, "chat", {"spec": {"rollout": {"maxConcurrentGraphs": 2}}})
    nvidia.wait_for_reason(kube, "Applied")
    wait_until(lambda: "rollout" in json.dumps(kube.get(DGD, "chat")["metadata"]), "its record")
    recorded = kube.get(DGD, "chat")
    site.release.uninstall()

    assert kube.get(DGD, "chat") == recorded
    assert recorded["metadata"]["generation"] == limited["metadata"]["generation"]
    assert site.foreign() == site.before
    wait_until(lambda: kube("label", DGD, "chat", "team=a"), "a write with no webhook")
    assert nvidia.limits(kube.get(DGD, "chat")) == (8, 32, 96)
    kube.apply(site.chat | {"metadata": {"name": "new"}})
    kube("delete", f"{DGD},{POLICY}", "--all", "--timeout=1m")
