"""The manual's classes on a cluster: chat at 60% of capacity beside a batch flood at 200%."""

import asyncio

import pytest

from e2e.demo import classes
from e2e.demo.live import GRAPH
from e2e.harness import graphs

pytestmark = pytest.mark.usefixtures("operator")


def test_chat_is_on_time_from_the_floods_first_instant_and_batch_buys_no_replica(cluster, kube):
    classes.apply_with_thresholds_only(kube)
    with classes.exposed(cluster, kube) as urls:
        fates = asyncio.run(classes.flood(urls, seconds=120, calm=20))
    (graph,) = kube.get(graphs.POLICY, GRAPH)["status"]["tuning"]["graphs"]
    chat, batch = (fates[name] | {"requests": "left out"} for name in ("chat", "batch"))
    print(f"chat: {chat}\nbatch: {batch}\nstatus: {graph}")

    assert (chat["failed"], batch["failed"]) == (0, 0)
    assert chat["met"] >= 0.97 * (chat["met"] + chat["late"] + chat["refused"])
    assert batch["met"] >= 100
    assert graph["desiredReplicas"] == {"worker": 1}
