"""NVIDIA's scaling adapter, as standalone mode serves it."""

import pytest

from dgd_admission.clients.kube.kinds import ADAPTER, DGD
from tests.support.fake.graphs import graph, limiting, pod_names, request_limits

NAME = "chat-aggregated"


def scalable(**fields):
    dgd = graph()
    dgd["spec"]["components"][1] |= {"scalingAdapter": {}, **fields}
    return dgd


@pytest.fixture
def scaled(standalone):
    """Returns a cluster in which an adapter has scaled the pool from two pods to three."""
    standalone.apply(limiting(4), scalable())
    standalone.settle()
    first = pod_names(standalone)
    standalone.patch(ADAPTER, NAME, {"spec": {"replicas": 3}})
    standalone.settle()
    assert first < pod_names(standalone)
    return standalone


def stated(cluster):
    return cluster.get(DGD, "chat")["spec"]["components"][1]["replicas"]


def test_a_scale_reaches_the_pods_the_dgd_and_the_adapters_status(scaled):
    status = scaled.get(ADAPTER, NAME)["status"]
    assert (request_limits(scaled), stated(scaled), status["replicas"]) == ([4] * 3, 3, 3)
    labels = dict(term.split("=") for term in status["selector"].split(","))
    selected = [p for p in scaled.all("Pod") if labels.items() <= p["metadata"]["labels"].items()]
    assert selected == scaled.pods("chat", "aggregated")


def test_applying_the_manifest_again_removes_no_pod(scaled):
    pods = pod_names(scaled)
    (warning,) = scaled.replace(scalable())
    scaled.settle()
    assert f"kubectl scale dgdsa/{NAME}" in warning
    assert (pod_names(scaled), stated(scaled)) == (pods, 3)


def test_a_deleted_adapter_comes_back_at_the_same_size(scaled):
    pods = pod_names(scaled)
    scaled.delete(ADAPTER, NAME)
    scaled.settle()
    assert (scaled.get(ADAPTER, NAME)["spec"]["replicas"], pod_names(scaled)) == (3, pods)


def test_the_adapter_goes_when_the_dgd_no_longer_asks_for_it(scaled):
    scaled.apply(graph(replicas=1))
    scaled.settle()
    assert (scaled.all(ADAPTER), request_limits(scaled)) == ([], [4])


def test_a_copy_of_the_adapter_under_another_name_is_neither_obeyed_nor_deleted(scaled):
    adapter = scaled.get(ADAPTER, NAME)
    metadata = {"name": "copy", "labels": adapter["metadata"]["labels"]}
    scaled.create(adapter | {"metadata": metadata, "spec": adapter["spec"] | {"replicas": 0}})
    scaled.settle()
    assert (len(scaled.all(ADAPTER)), request_limits(scaled)) == (2, [4] * 3)


def test_the_pods_follow_the_adapter_while_the_dgd_cannot_be_written(scaled):
    scaled.fail(DGD, ("patch",))
    scaled.patch(ADAPTER, NAME, {"spec": {"replicas": 4}})
    scaled.run(60)
    assert (request_limits(scaled), stated(scaled)) == ([4] * 4, 3)


def test_a_running_pool_that_trades_its_replicas_for_an_adapter_keeps_its_pods(standalone):
    standalone.apply(limiting(4), graph(replicas=3))
    standalone.settle()
    pods, dgd = pod_names(standalone), scalable()
    del dgd["spec"]["components"][1]["replicas"]
    standalone.replace(dgd)
    standalone.settle()
    assert (standalone.get(ADAPTER, NAME)["spec"]["replicas"], pod_names(standalone)) == (3, pods)
