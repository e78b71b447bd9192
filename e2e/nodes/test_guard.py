"""The guard in a real frontend's pod, in a namespace that enforces the restricted standard."""

import json
import urllib.error
import urllib.request

import pytest

from dgd_admission.standalone.guard import METRICS_PATH, REQUESTS_COUNTER, RETRY_AFTER, GuardLayout
from e2e.harness import graphs, load, metrics, spellings
from e2e.host.wait import wait_until

pytestmark = pytest.mark.usefixtures("operator")


def restricted(component):
    pod = component["podTemplate"]["spec"]
    pod["containers"][0]["securityContext"] = {
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "runAsNonRoot": True,
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    return component


def read(url, body=None):
    data = json.dumps(body).encode() if body else None
    request = urllib.request.Request(url, data, {"Content-Type": "application/json"})
    with urllib.request.urlopen(request, timeout=60) as response:
        return response.read().decode()


def test_clients_get_answers_and_refusals_but_no_thresholds(cluster, kube):
    kube("label", "namespace", kube.namespace, "pod-security.kubernetes.io/enforce=restricted")
    frontend = graphs.frontend("--http-host", "0.0.0.0", "--http-port=8000")
    limits = {"requestLimit": 1, "queueLimit": 1}
    kube.apply(
        graphs.policy("chat", tuning={"mode": "Live", "ttft": "60s"}, aggregated=limits),
        graphs.dgd("chat", *map(restricted, (frontend, graphs.mocker("aggregated", *graphs.SLOW)))),
    )
    graphs.wait_for_condition(kube, graphs.POLICY, "chat")
    (pod,) = kube.ready_pods(graphs.selector("chat", "frontend"))
    body = json.dumps({"model": graphs.MODEL, "active_decode_blocks_threshold": 0.123}).encode()

    with (
        cluster.expose(kube.namespace, "chat-frontend") as url,
        cluster.expose_address(pod["status"]["podIP"], GuardLayout.admin) as admin,
    ):
        load.wait_until_serving(url)
        assert spellings.answered(url, body) == []
        assert "0.123" not in json.dumps(json.loads(read(f"{admin}/busy_threshold"))["thresholds"])
        assert metrics.total(read(f"{admin}{METRICS_PATH}"), REQUESTS_COUNTER) >= 1
        assert "dynamo_frontend_requests_total" in read(f"{url}/metrics")

        def told_to_wait():
            try:
                read(f"{url}/v1/completions", load.Request(tokens=1).body())
            except urllib.error.HTTPError as refusal:
                return refusal.code == load.OVERLOADED and int(refusal.headers["Retry-After"])
            return None

        with load.Traffic(url, clients=4, tokens=20):
            assert wait_until(told_to_wait, "a refusal") in RETRY_AFTER

    sockets = kube(
        "exec", pod["metadata"]["name"], "--container=main", "--", "cat", "/proc/net/tcp"
    )
    assert f"0100007F:{GuardLayout.frontend:04X} 00000000:0000 0A" in sockets
