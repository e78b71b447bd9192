"""Frontends under `Live`: several that share bookings, and one that comes to admit by size."""

import contextlib
import json
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest

from dgd_admission.admission.sizes import policy_file, sizes_of
from dgd_admission.api.meta import annotations_of
from dgd_admission.api.names import PREFILL_RATE_ANNOTATION, ROUTER_POLICY_ANNOTATION
from e2e.harness import graphs, load, metrics
from e2e.host.wait import wait_until

pytestmark = pytest.mark.usefixtures("operator")


def booked_blocks(url):
    with urllib.request.urlopen(f"{url}/metrics", timeout=30) as page:
        return metrics.total(page.read().decode(), "dynamo_frontend_worker_active_decode_blocks")


def test_frontends_share_router_load_until_a_deleted_one_has_drained(cluster, kube):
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


def test_low_load_gives_a_rate_and_one_new_frontend_that_admits_by_size(cluster, kube):
    kube.apply(
        graphs.policy("chat", tuning={"mode": "Live", "ttft": "10s"}),
        graphs.dgd("chat", graphs.frontend(), graphs.mocker("aggregated")),
    )
    graphs.wait_for_condition(kube, graphs.POLICY, "chat")
    graphs.wait_for_condition(kube, graphs.POLICY, "chat", "Tuning", reason="Holding")
    workers, first = (graphs.pod_names(kube, "chat", name) for name in ("aggregated", "frontend"))

    def measured():
        return [e for e in kube.list("events") if e["reason"] == "PrefillRateMeasured"]

    with cluster.expose(kube.namespace, "chat-frontend") as url:
        load.wait_until_serving(url)
        # The rate is the slope between short prompts and long ones.
        with load.Traffic(url, 1, pause=0.05, tokens=1) as short:
            short.wait_for_answers(40)
        with load.Traffic(url, 2, pause=0.01, tokens=1, prompt_tokens=7000):
            wait_until(measured, "a stored prefill rate", timeout=240)
        wait_until(
            lambda: graphs.pod_names(kube, "chat", "frontend").isdisjoint(first),
            "the first frontend's end",
            timeout=240,
        )
        graphs.wait_for_condition(kube, graphs.POLICY, "chat")
        load.wait_until_serving(url)
        with urllib.request.urlopen(f"{url}/metrics", timeout=30) as page:
            series = page.read().decode()

    (event,), (pod,) = measured(), kube.ready_pods(graphs.selector("chat", "frontend"))
    print(event["message"])
    assert "restarts the pods of frontend" in event["message"]
    rate = json.loads(annotations_of(kube.get(graphs.DGD, "chat"))[PREFILL_RATE_ANNOTATION])["rate"]
    sizes = sizes_of(10, rate["prefillRate"])
    assert annotations_of(pod)[ROUTER_POLICY_ANNOTATION] == policy_file(sizes, by_header=False)
    assert f'policy_class="{sizes[0].name}"' in series
    assert graphs.pod_names(kube, "chat", "aggregated") == workers
