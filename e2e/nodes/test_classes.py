"""The manual's classes on real Dynamo: chat beside a batch flood."""

import asyncio

import pytest

from e2e.demo import classes
from e2e.demo.live import GRAPH
from e2e.harness import graphs
from e2e.host.wait import wait_until

pytestmark = pytest.mark.usefixtures("operator")


def reported(kube):
    """From the highest class on."""
    (graph,) = kube.get(graphs.POLICY, GRAPH)["status"]["tuning"]["graphs"]
    models = graph.get("models", ())
    return {each["name"]: each for model in models for each in model.get("classes", ())}


def running(kube):
    return {
        (pod["metadata"]["uid"], container["name"], container["restartCount"])
        for pod in kube.list("pods", graphs.selector(GRAPH))
        for container in pod["status"]["containerStatuses"]
    }


def generations(kube):
    deployments = kube.list("deployments", graphs.selector(GRAPH))
    return {each["metadata"]["name"]: each["metadata"]["generation"] for each in deployments}


def test_batch_is_refused_for_chat_and_priorities_change_in_place(cluster, kube):
    """Chat's share on time depends on the host's load, so `make test-classes` judges that."""
    policy = classes.apply_with_thresholds_only(kube)
    with classes.exposed(cluster, kube) as urls:
        before = running(kube), generations(kube)
        fates = asyncio.run(classes.flood(urls, seconds=30, calm=10))

    chat, batch = (fates[name] | {"requests": "left out"} for name in ("chat", "batch"))
    print(f"chat: {chat}\nbatch: {batch}")
    assert (chat["failed"], batch["failed"]) == (0, 0)
    assert chat["refused"] < 0.2 * (chat["met"] + chat["late"])
    assert batch["refused"] > 2 * (batch["met"] + batch["late"]) > 0
    wait_until(lambda: list(reported(kube)) == ["chat", "batch"], "both classes in the status")

    high, low = policy["spec"]["tuning"]["classes"]
    low["priority"] = high.pop("priority")
    assert "restart" not in kube.apply(policy)
    graphs.wait_for_condition(kube, graphs.POLICY, GRAPH)
    wait_until(lambda: list(reported(kube)) == ["batch", "chat"], "the new order in the status")
    assert (running(kube), generations(kube)) == before
