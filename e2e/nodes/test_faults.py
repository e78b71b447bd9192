"""The operator's pods meet each fault while a graph serves traffic.

The graph `live` must notice nothing. The graph `idle` has no pods: changes to its policy show
whether the operator still works.
"""

import base64
import contextlib
import itertools
import json
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path

import pytest

from dgd_admission.api.names import DRAIN_LABEL
from e2e.harness import graphs, load, metrics, silencer
from e2e.harness.graphs import DGD, POLICY
from e2e.harness.release import NAME
from e2e.host.wait import wait_until

LIMITS = itertools.count(1)
IDLE = graphs.dgd("idle", graphs.frontend(replicas=0), graphs.mocker("aggregated", replicas=0))
# Signals the one process of the pod that has this word in its command line.
SIGNAL = """
import os, pathlib, signal, sys
[pid] = [
    int(path.parent.name) for path in pathlib.Path("/proc").glob("[0-9]*/cmdline")
    if int(path.parent.name) != os.getpid() and sys.argv[1].encode() in path.read_bytes()
]
os.kill(pid, signal.Signals[sys.argv[2]])
"""


@pytest.fixture(scope="module")
def url(cluster, operator, module_kube):
    live = graphs.dgd("live", graphs.frontend(), graphs.mocker("aggregated"))
    module_kube.apply(graphs.policy("live", aggregated={"requestLimit": 8}), live, IDLE)
    make_faultable(operator)
    graphs.wait_for_condition(module_kube, POLICY, "live")
    with cluster.expose(module_kube.namespace, "live-frontend") as address:
        load.wait_until_serving(address)
        yield address


@pytest.fixture(autouse=True)
def unnoticed(url, operator, module_kube):
    """After each test the operator works, no request has failed and no pod has restarted."""
    wait_until(lambda: len(operator.kube.ready_pods("pod-template-hash")) == 2, "both replicas")
    before = lives(module_kube)
    with load.Traffic(url) as traffic:
        traffic.wait_for_answers()
        yield
        await_limit(module_kube, change_limit(module_kube))
        traffic.wait_for_answers()
    assert (traffic.tally.lost, traffic.tally.rejected) == ([], 0)
    assert lives(module_kube) == before


def make_faultable(operator):
    """Puts a proxy before the API server, and lets signals reach what would be process 1."""
    spec = operator.kube.get("deployment", NAME)["spec"]["template"]["spec"]
    [main] = [container for container in spec["containers"] if container["name"] == "operator"]
    proxy = {
        "name": "silencer",
        "image": main["image"],
        "securityContext": main["securityContext"],
        "restartPolicy": "Always",
        "command": ["python", "-c", Path(silencer.__file__).read_text()],
        "args": ["6443", "$(KUBERNETES_SERVICE_HOST)", "$(KUBERNETES_SERVICE_PORT)"],
    }
    env = [
        {"name": "KUBERNETES_SERVICE_HOST", "value": "127.0.0.1"},
        {"name": "KUBERNETES_SERVICE_PORT", "value": "6443"},
    ]
    pod = {
        "shareProcessNamespace": True,
        "initContainers": [proxy],
        "containers": [{"name": "operator", "env": env}],
    }
    patch = json.dumps({"spec": {"template": {"spec": pod}}})
    operator.kube("patch", "deployment", NAME, "--patch", patch)
    operator.kube("rollout", "status", f"deployment/{NAME}", "--timeout=5m")


def lives(kube):
    return {
        pod["metadata"]["name"]: [
            each["restartCount"] for each in pod["status"]["containerStatuses"]
        ]
        for pod in kube.list("pods")
    }


def replicas(operator):
    return [pod["metadata"]["name"] for pod in operator.kube.ready_pods("pod-template-hash")]


def send(operator, pod, signal, process="--engine-image"):
    command = ("python", "-c", SIGNAL, process, signal)
    operator.kube("exec", pod, "--container=silencer", "--", *command)


@contextlib.contextmanager
def frozen(operator, *pods):
    try:
        for pod in pods:
            send(operator, pod, "SIGSTOP")
        yield
    finally:
        for pod in pods:
            wait_until(lambda pod=pod: send(operator, pod, "SIGCONT") or True, "the thaw")


def lease(operator, other_than=None):
    def held():
        spec = operator.kube.get("lease", NAME)["spec"]
        return spec if spec["holderIdentity"] != other_than else None

    return wait_until(held, "a leader")


def leader(operator):
    """The Lease's holder and its pod, once that is one of the running replicas."""

    def found():
        holder = lease(operator)["holderIdentity"]
        pod = holder.rpartition("_")[0]
        return (holder, pod) if pod in replicas(operator) else None

    return wait_until(found, "a running leader")


def metric(operator, pod, name):
    fetch = "import urllib.request as r; print(r.urlopen('http://127.0.0.1:8080/metrics').read().decode())"
    page = operator.kube("exec", pod, "--container=operator", "--", "python", "-c", fetch)
    return metrics.total(page, name)


def change_limit(kube):
    """Retries, because a fault may have left the API server a dead connection to the webhook."""
    limit = next(LIMITS)
    policy = graphs.policy("idle", aggregated={"requestLimit": limit})
    wait_until(lambda: kube.apply(policy) is not None, "the policy to be accepted")
    return limit


def await_limit(kube, limit, timeout=180):
    def reported():
        [pool] = kube.get(DGD, "idle")["status"]["admission"]["pools"]
        found = pool["limits"].get("requestLimit", {})
        assert (found.get("value") if found.get("origin") == "policy" else None) == limit
        return True

    wait_until(reported, f"the request limit {limit}", timeout)


@contextlib.contextmanager
def applying(kube):
    """Keeps writing through the webhook, with no retry, for the length of the block."""
    deadline = [time.monotonic() + 900]

    def write():
        for count in itertools.count(1):
            kube.apply(IDLE | {"metadata": {"name": "idle", "labels": {"write": f"n{count}"}}})
            if time.monotonic() > deadline[0]:
                return count
            time.sleep(0.2)
        return None

    with ThreadPoolExecutor(1) as pool:
        writes = pool.submit(write)
        try:
            yield
        finally:
            deadline[0] = 0
    assert writes.result() > 1


def test_a_killed_leader_is_replaced_within_20_seconds(operator):
    holder, pod = leader(operator)
    send(operator, pod, "SIGKILL")
    last = operator.kube.get("lease", NAME)["spec"]
    successor = lease(operator, other_than=holder)
    assert last["holderIdentity"] == holder
    times = [datetime.fromisoformat(at) for at in (last["renewTime"], successor["acquireTime"])]
    assert 15 <= (times[1] - times[0]).total_seconds() <= 20


def test_a_frozen_leader_writes_nothing_when_it_thaws(operator, module_kube):
    holder, pod = leader(operator)
    await_limit(module_kube, change_limit(module_kube))
    graphs.wait_for_condition(module_kube, POLICY, "idle")
    wait_until(lambda: not metric(operator, pod, "dgd_admission_queue_depth"), "an empty queue")
    writes = metric(operator, pod, "dgd_admission_writes_total")
    with frozen(operator, pod):
        successor = lease(operator, other_than=holder)["holderIdentity"]
        await_limit(module_kube, change_limit(module_kube))
    wait_until(lambda: "no longer leading" in operator.kube.logs(pod), "it to step down")
    await_limit(module_kube, change_limit(module_kube))
    assert metric(operator, pod, "dgd_admission_writes_total") == writes
    assert lease(operator)["holderIdentity"] == successor


def test_a_change_is_seen_although_every_watch_has_gone_silent(operator, module_kube):
    before = lives(operator.kube)
    for pod in replicas(operator):
        send(operator, pod, "SIGUSR1", process="class Silencer")
        wait_until(lambda pod=pod: "silenced" in operator.kube.logs(pod, "-c=silencer"), "silence")
    # Well before the periodic listing, or a failed liveness probe, would come to the rescue.
    await_limit(module_kube, change_limit(module_kube), timeout=120)
    assert lives(operator.kube).items() <= before.items()


def test_the_operator_outlives_a_restart_of_the_api_server(cluster, operator, module_kube):
    before = lives(operator.kube)
    with cluster.api_server_down():
        pass
    await_limit(module_kube, change_limit(module_kube))
    assert lives(operator.kube).items() <= before.items()


def test_a_policy_deleted_during_a_watch_gap_stops_applying(cluster, operator, module_kube):
    await_limit(module_kube, change_limit(module_kube))
    pods = replicas(operator)
    # A new API server knows no history, so the watches resume with 410 Gone and miss the deletion.
    with frozen(operator, *pods):
        for pod in pods:
            send(operator, pod, "SIGUSR1", process="class Silencer")
        module_kube.delete(POLICY, "idle")
        with cluster.api_server_down():
            pass
    await_limit(module_kube, None, timeout=120)


def test_a_certificate_is_replaced_with_no_failed_write(operator, module_kube):
    def expiries():
        name = "dgd_admission_certificate_expiry_timestamp_seconds"
        return {metric(operator, pod, name) for pod in replicas(operator)}

    [old] = expiries()
    with applying(module_kube):
        operator.kube.delete("secret", f"{NAME}-tls")
        wait_until(lambda: min(expiries()) > old, "both replicas to serve a new certificate")
        # Trusting the new one alone also ends the API server's old connections.
        new = operator.kube.get("secret", f"{NAME}-tls")["data"]["ca.crt"]
        hook, *_ = operator.kube.get("validatingwebhookconfiguration", NAME)["webhooks"]
        assert base64.b64decode(new) in base64.b64decode(hook["clientConfig"]["caBundle"])
        only_new = {"op": "add", "path": "/webhooks/0/clientConfig/caBundle", "value": new}
        operator.kube.patch("validatingwebhookconfiguration", NAME, [only_new])
        await_limit(module_kube, change_limit(module_kube))


def test_writes_succeed_throughout_an_upgrade_of_the_chart(operator, module_kube):
    old = set(replicas(operator))
    with applying(module_kube):
        operator.install(engineImage="localhost/another-engine:1.7.0")
        wait_until(lambda: old.isdisjoint(lives(operator.kube)), "the old replicas to end")


def test_an_uninstall_removes_the_drain_labels_blocks_nothing_and_a_reinstall_takes_over(
    operator, module_kube
):
    module_kube.apply(IDLE | {"metadata": {"name": "doomed"}})
    wait_until(lambda: module_kube.list("deployments", graphs.selector("doomed")), "its workloads")
    assert not module_kube.list("pods", DRAIN_LABEL)  # So a worker that crashes leaves discovery.
    operator.kube("scale", f"deployment/{NAME}", "--replicas=0")
    workers = graphs.selector("live", "aggregated")
    module_kube("label", "pods", f"--selector={workers}", f"{DRAIN_LABEL}=true")
    operator.uninstall()
    assert not module_kube.list("pods", DRAIN_LABEL)
    for kind in ("validatingwebhookconfiguration", "mutatingwebhookconfiguration"):
        assert not operator.kube.exists(kind, NAME)
    module_kube.delete(DGD, "doomed", "--timeout=60s")
    wait_until(lambda: not module_kube.list("deployments", graphs.selector("doomed")), "clean-up")
    assert module_kube.exists(POLICY, "live")
    operator.install()
