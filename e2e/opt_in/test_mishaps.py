"""An administrator's ordinary acts, on a real cluster. CI plays them on the fake one."""

import json
import time

import pytest

from e2e.harness import graphs
from e2e.harness.fleet import NAME, fleet, limits
from e2e.host.wait import wait_until

WATCHED_SECONDS = 15
"""Three times as long as the operator waits before it starts a rollout."""
UNREADY = "/dev/shm/unready"


def graph(*args, **pod):
    worker = graphs.mocker("aggregated", *args, replicas=2)
    spec = worker["podTemplate"]["spec"]
    probe = {"exec": {"command": ["test", "!", "-e", UNREADY]}}
    spec["containers"][0]["readinessProbe"] = probe | {"periodSeconds": 1, "failureThreshold": 1}
    spec |= pod
    return graphs.frontend(), worker


@pytest.fixture(scope="module")
def running(cluster, operator, module_kube):
    with fleet(cluster, module_kube) as chat:
        yield chat


@pytest.fixture
def chat(running):
    running.govern()
    running.apply(*graph())
    running.wait_for()
    wait_until(lambda: len(running.pods()) == 3, "the pods of earlier tests to go")
    return running


def holds(condition):
    deadline = time.monotonic() + WATCHED_SECONDS
    while time.monotonic() < deadline:
        assert condition()
        time.sleep(1)


def workers(chat, ready=False):
    selector = graphs.selector(NAME, "aggregated")
    pods = chat.kube.ready_pods(selector) if ready else chat.kube.list("pods", selector)
    return {pod["metadata"]["name"] for pod in pods if "deletionTimestamp" not in pod["metadata"]}


def pods_created(chat):
    events = chat.kube("get", "events", "--field-selector=reason=SuccessfulCreate", "-o", "json")
    return {event["message"] for event in json.loads(events)["items"]}


def test_pods_that_are_unready_for_a_moment_stay_while_a_rollout_waits(chat):
    old = workers(chat)
    chat.apply(*graph(nodeSelector={"pool": "mistyped"}))
    chat.wait_for("Unschedulable")

    for pod in old:
        chat.kube("exec", pod, "--", "touch", UNREADY)
    wait_until(lambda: not workers(chat, ready=True), "both pods to be unready")
    holds(lambda: old <= workers(chat))
    for pod in old:
        chat.kube("exec", pod, "--", "rm", UNREADY)

    wait_until(lambda: workers(chat, ready=True) == old, "both pods to be ready again")


@pytest.mark.parametrize("order", [1, -1], ids=["graph-first", "policy-first"])
def test_one_commit_to_the_graph_and_its_policy_starts_one_round_of_pods(chat, order):
    before = pods_created(chat)
    first, second = (
        lambda: chat.apply(*graph("--max-num-seqs", "32")),
        lambda: chat.govern(defaults=limits(3)),
    )[::order]
    first()
    time.sleep(2)
    second()
    chat.wait_for()

    assert len(pods_created(chat) - before) == 2
    assert chat.pool("aggregated")["limits"]["requestLimit"]["value"] == 3


def test_a_policy_that_is_deleted_and_made_again_starts_no_pod(chat):
    before = chat.pods()
    chat.kube.delete(graphs.POLICY, NAME)
    time.sleep(3)
    chat.govern()
    holds(lambda: chat.pods() == before)


def test_a_policy_that_only_asks_for_advice_leaves_a_selectors_limits(chat):
    before, given = chat.pods(), chat.pool("aggregated")["limits"]
    selecting = graphs.policy("all", target={"selector": {}}, defaults=limits())
    advising = graphs.policy(NAME, tuning={"mode": "Recommend", "ttft": "1s"})

    assert "restarts" not in chat.kube.apply(selecting, advising)
    holds(lambda: chat.pods() == before)
    assert chat.kube.get(graphs.DGD, NAME)["status"]["admission"]["pools"][0]["limits"] == given
    chat.govern()
    chat.kube.delete(graphs.POLICY, "all")


def test_a_service_that_has_copied_our_labels_stays(chat):
    [frontend] = chat.kube.list("deployments", graphs.selector(NAME, "frontend"))
    chat.kube("expose", "deployment", frontend["metadata"]["name"], "--name=mine", "--port=8000")
    chat.kube("annotate", graphs.DGD, NAME, "touched=yes")
    holds(lambda: chat.kube.exists("service", "mine"))


def test_a_claim_outlives_every_graph_that_declared_it(operator, kube):
    def store(name, create=True):
        services = {"Frontend": {"componentType": "frontend", "replicas": 0}}
        claims = [{"name": "weights", "create": create, "size": "1Gi"}]
        spec = {"services": services, "pvcs": claims}
        return graphs.dgd(name) | {"apiVersion": "nvidia.com/v1alpha1", "spec": spec}

    kube.apply(store("first"), store("second"))
    claim = wait_until(lambda: kube.get("pvc", "weights"), "the claim")["metadata"]
    kube.apply(store("second", create=False))
    for name in ("first", "second"):
        kube.delete(graphs.DGD, name, "--cascade=foreground")
        holds(lambda: kube.get("pvc", "weights")["metadata"] == claim)
