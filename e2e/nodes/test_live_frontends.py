"""Several frontends under `Live`, which find each other through Kubernetes discovery."""

import contextlib
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest

from e2e.harness import graphs, load, metrics
from e2e.host.wait import wait_until

pytestmark = pytest.mark.usefixtures("operator")


def booked_blocks(url):
    with urllib.request.urlopen(f"{url}/metrics", timeout=30) as page:
        return metrics.total(page.read().decode(), "dynamo_frontend_worker_active_decode_blocks")


def test_frontends_share_bookings_until_a_deleted_one_has_drained(cluster, kube):
    kube.apply(
        graphs.policy("chat", tuning={"mode": "Live", "ttft": "60s"}),
        graphs.dgd("chat", graphs.frontend(replicas=2), graphs.mocker("aggregated", *graphs.SLOW)),
    )
    graphs.wait_for_condition(kube, graphs.POLICY, "chat")
    pods = kube.ready_pods(graphs.selector("chat", "frontend"))

    with contextlib.ExitStack() as stack:
        busy, peer = (
            stack.enter_context(cluster.expose_address(pod["status"]["podIP"], 8000))
            for pod in pods
        )
        load.wait_until_serving(busy)
        load.wait_until_serving(peer)
        thread = stack.enter_context(ThreadPoolExecutor(1))
        streams = thread.submit(load.burst, busy, 2, tokens=300, prompt_tokens=640)
        wait_until(lambda: booked_blocks(peer) == booked_blocks(busy) > 0, "shared bookings", 15)

        kube.delete("pod", pods[0]["metadata"]["name"], "--wait=false")

        assert streams.result().answered == 2
        wait_until(lambda: booked_blocks(peer) == 0, "the end of the peer's bookings", 30)
