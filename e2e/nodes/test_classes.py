"""The manual's classes on real Dynamo: chat beside a batch flood."""

import asyncio
import json

import pytest
import yaml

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


def test_chat_is_on_time_beside_a_flood_and_priorities_change_in_place(cluster, kube, tmp_path):
    policy, dgd = (yaml.safe_load(file.read_text()) for file in (classes.POLICY, classes.DGD))
    # A measured prefill rate would replace the frontends at a moment of its own choosing.
    policy["spec"]["tuning"]["bySize"] = False
    kube.apply(policy, dgd)

    async def flood(urls):
        sending = asyncio.create_task(classes.flood(urls, seconds=60, calm=10))
        history = []
        while not (await asyncio.wait([sending], timeout=10))[0]:
            history.append(await asyncio.to_thread(reported, kube))
        return sending.result(), history

    with classes.exposed(cluster, kube) as urls:
        before = running(kube), generations(kube)
        fates, history = asyncio.run(flood(urls))

    record = tmp_path / "flood.json"
    record.write_text(json.dumps({**fates, "statuses": history}))
    chat, batch = ({**fates[name], "requests": record} for name in ("chat", "batch"))
    print(f"chat: {chat}\nbatch: {batch}")
    assert (chat["failed"], batch["failed"]) == (0, 0)
    assert batch["refused"] > batch["met"] >= 20

    assert list(history[-1]) == ["chat", "batch"]
    assert history[-1]["chat"]["shedShare"] < history[-1]["batch"]["shedShare"]

    high, low = policy["spec"]["tuning"]["classes"]
    low["priority"] = high.pop("priority")
    assert "restart" not in kube.apply(policy)
    graphs.wait_for_condition(kube, graphs.POLICY, GRAPH)
    wait_until(lambda: list(reported(kube)) == ["batch", "chat"], "the new order in the status")
    assert (running(kube), generations(kube)) == before

    offered = chat["met"] + chat["late"] + chat["refused"]
    assert offered >= 120
    assert chat["met"] >= 0.97 * offered
