"""With the operator stopped, uninstalled or broken, a graph is no worse off than without it."""

import json
import time

import pytest

from dgd_admission.api.meta import annotations_of
from dgd_admission.api.names import DRAIN_LABEL, THRESHOLDS_ANNOTATION
from e2e.harness import graphs, load, release
from e2e.harness.chart import CHART
from e2e.harness.fleet import NAME, fleet, worker
from e2e.harness.installed import WEBHOOKS
from e2e.harness.thresholds import admin_api, thresholds_at
from e2e.host.commands import CommandError
from e2e.host.wait import wait_until

LIVE = {"mode": "Live", "ttft": "1s", "itl": "100ms", "bySize": False}
FLAG = "/dev/shm/crash"
"""It outlives the container, which then ends at each start."""
WORKERS = graphs.selector(NAME, "worker")


def crashable():
    sizes = ("--block-size", "16", "--num-gpu-blocks-override", "1280", "--speedup-ratio", "0.25")
    made = worker("aggregated", *sizes, name="worker", replicas=2)
    (main,) = made["podTemplate"]["spec"]["containers"]
    main["args"] = [f"test ! -e {FLAG} || exit 1; {main['args'][0]}"]
    return made


@pytest.fixture
def chat(cluster, operator, kube):
    operator.install()
    with fleet(cluster, kube) as running:
        kube.apply(graphs.policy(NAME, tuning=LIVE))
        running.apply(graphs.frontend(), crashable())
        running.wait_for()
        load.wait_until_serving(running.url)
        yield running


def assert_a_crashed_worker_leaves_discovery(chat):
    """A worker that stayed would fail a request every five seconds."""
    pod = chat.kube.ready_pods(WORKERS)[0]["metadata"]["name"]
    chat.kube("exec", pod, "--", "touch", FLAG)
    try:
        chat.kube("exec", pod, "--", "sh", "-c", "kill 1")
    except CommandError:
        assert chat.kube.exists("pod", pod)  # The container can end before `exec` returns.
    wait_until(lambda: len(chat.kube.ready_pods(WORKERS)) == 1, "the crash")

    def listed():
        slices = chat.kube.list("endpointslices", "nvidia.com/dynamo-discovery-enabled=true")
        endpoints = (each for piece in slices for each in piece["endpoints"] or ())
        return {each["targetRef"]["name"] for each in endpoints if each["conditions"]["ready"]}

    wait_until(lambda: pod not in listed(), "the worker to leave discovery", timeout=20)
    load.wait_until_serving(chat.url)
    with load.Traffic(chat.url, clients=2, pause=0.4) as traffic:
        traffic.wait_for_answers(60)
    print(f"After the crash: {traffic.tally!r}")
    assert (traffic.tally.lost, traffic.tally.rejected) == ([], 0)


def stop(operator):
    operator.kube("scale", f"deployment/{release.NAME}", "--replicas=0")
    wait_until(lambda: not operator.pods(), "the operator to stop")


def test_a_worker_that_crashes_while_the_operator_is_down_fails_no_later_request(chat, operator):
    stop(operator)
    try:
        assert_a_crashed_worker_leaves_discovery(chat)
        (pod,), start = chat.kube.ready_pods(WORKERS), time.monotonic()
        chat.kube.delete("pod", pod["metadata"]["name"], "--wait=false")
        assert time.monotonic() - start < 15
    finally:
        operator.uninstall()


@pytest.mark.parametrize("state", ["running", "stopped"])
def test_an_uninstall_under_overload_gives_all_back(cluster, chat, operator, state):
    kube, pods = chat.kube, chat.pods()
    (frontend,) = kube.ready_pods(graphs.selector(NAME, "frontend"))
    with admin_api(cluster, frontend) as admin:
        with load.Traffic(chat.url, 70, pause=2, tokens=48, prompt_tokens=256) as traffic:
            wait_until(lambda: traffic.tally.rejected and thresholds_at(admin).can_refuse, "Live")
            if state == "stopped":
                stop(operator)
            assert thresholds_at(admin).can_refuse
            # As a rollout leaves a worker when its operator dies at the wrong moment.
            kube("label", "pods", f"--selector={WORKERS}", f"{DRAIN_LABEL}=true")
            start = time.monotonic()
            operator.uninstall()
            ended = time.monotonic()
            traffic.wait_for_answers(10)
        assert not thresholds_at(admin).can_refuse

    print(f"The uninstall took {ended - start:.0f} s: {traffic.tally!r}")
    assert not traffic.tally.lost, traffic.tally
    assert not [r for r in traffic.tally.of(load.Outcome.REJECTED) if r.started > ended + 2]
    assert chat.pods() == pods
    assert not kube.list("pods", DRAIN_LABEL)
    assert not any(THRESHOLDS_ANNOTATION in annotations_of(pod) for pod in kube.list("pods"))
    rights = "jobs,serviceaccounts,roles,rolebindings,clusterroles,clusterrolebindings"
    assert not operator.kube.list(rights, f"app.kubernetes.io/instance={release.NAME}")
    assert_a_crashed_worker_leaves_discovery(chat)


def test_an_uninstall_ends_although_no_pod_of_ours_can_start(operator):
    operator.uninstall()
    values = {"image": {"tag": "missing", "pullPolicy": "Never"}, "cleanup": {"timeoutSeconds": 1}}
    install = ("install", release.NAME, CHART, "--no-hooks", "--force-conflicts", "--values=-")
    operator.kube.helm(*install, stdin=json.dumps(values))
    start = time.monotonic()

    with pytest.raises(CommandError, match="uninstallation completed with 1 error") as failure:
        operator.kube.helm("uninstall", release.NAME)

    print(f"After {time.monotonic() - start:.0f} s: {failure.value.stderr}")
    assert time.monotonic() - start < 90
    assert json.loads(operator.kube.helm("list", "--output=json")) == []
    ours = f"app.kubernetes.io/instance={release.NAME}"
    assert not operator.kube.list(f"{WEBHOOKS},deployments,clusterrolebindings", ours)
    operator.kube.delete("job", f"{release.NAME}-cleanup")
