"""Changes to a fleet under load. The tests share one graph, and each starts from a healthy one."""

import contextlib
import json
import threading

import pytest

from e2e.harness import graphs
from e2e.harness.fleet import NAME, fleet, limits, worker
from e2e.host.commands import CommandError
from e2e.host.wait import wait_until

GPUS = 4
CLIENTS = 10
"""More than two decode pods admit, so that their queues are occupied."""


def graph(*decode_args, prefill=1, decode=2, both=(), frontend_args=()):
    return (
        graphs.frontend(*frontend_args),
        worker("prefill", *both, replicas=prefill),
        worker("decode", *graphs.SLOW, *both, *decode_args, replicas=decode),
    )


@pytest.fixture(scope="module")
def chat(cluster, operator, module_kube):
    with cluster.gpus(GPUS // 2), fleet(cluster, module_kube) as running:
        running.govern()
        yield running


@contextlib.contextmanager
def no_request_lost(chat, *components):
    """Brings the graph to a state, and keeps it under load for the block."""
    chat.apply(*components)
    chat.wait_for()
    with chat.under_load(CLIENTS, queue_at="decode") as tally:
        yield
    assert not tally.lost, tally
    assert tally.answered > CLIENTS, tally


@contextlib.contextmanager
def fewest_ready(chat, component):
    """Samples how many of a pool's pods are ready. The list holds the counts afterwards."""
    counts, done = [], threading.Event()

    def sample():
        while not done.wait(1):
            counts.append(len(chat.kube.ready_pods(graphs.selector(NAME, component))))

    thread = threading.Thread(target=sample)
    thread.start()
    try:
        yield counts
    finally:
        done.set()
        thread.join()


def request_limit(chat, component):
    pool = chat.pool(component)
    assert pool["inForce"]["status"] == "True", pool
    return pool["limits"]["requestLimit"]["value"]


def test_two_pools_and_the_frontend_roll_on_one_spare_gpu_at_full_strength(chat, module_kube):
    first = graph(frontend_args=("--router-mode", "random"))
    with no_request_lost(chat, *first), fewest_ready(chat, "decode") as ready:
        before = chat.pods()
        warning = chat.govern(defaults=limits(3))
        chat.apply(*graph())
        chat.wait_for()
    assert "prefill" in warning
    assert "decode" in warning
    assert not before & chat.pods()
    assert min(ready) == 2
    assert request_limit(chat, "prefill") == request_limit(chat, "decode") == 3


def test_a_crashing_revision_halts_and_the_pool_returns_to_strength(chat, module_kube):
    with no_request_lost(chat, *graph(prefill=2)), fewest_ready(chat, "decode") as ready:
        chat.apply(*graph("--no-such-flag", prefill=2))
        halted = chat.wait_for("RolloutHalted")
        wait_until(lambda: chat.pool("decode")["rollout"]["serving"] == 2, "full strength")
        serving = {pod["metadata"]["name"] for pod in module_kube.ready_pods(graphs.selector(NAME))}
        chat.apply(*graph(prefill=2))
        chat.wait_for()
    assert "unrecognized arguments: --no-such-flag" in halted["message"]
    assert min(ready) == 1
    assert chat.pods() == serving
    events = module_kube("get", "events", "--field-selector=reason=RolloutHalted", "--output=json")
    assert "keeps crashing" in events
    assert "unrecognized" not in events


def test_with_no_spare_gpu_a_rollout_survives_the_operator_being_killed(
    chat, operator, module_kube
):
    with no_request_lost(chat, *graph(prefill=2)), fewest_ready(chat, "decode") as ready:
        prefill, decode = chat.pods("prefill"), chat.pods("decode")
        chat.govern(defaults=limits(3), decode=limits(2))
        wait_until(lambda: chat.pool("decode")["rollout"]["serving"] == 1, "a pod to be given up")
        for pod in operator.pods():
            operator.kube.delete("pod", pod["metadata"]["name"], "--force", "--grace-period=0")
        chat.wait_for()
    assert min(ready) == 1
    assert chat.pods("prefill") == prefill
    assert not chat.pods("decode") & decode
    assert request_limit(chat, "decode") == 2


def test_a_new_model_moves_every_pool_and_never_pairs_old_with_new(chat, module_kube):
    def namespaces(component):
        pods = module_kube.list("pods", graphs.selector(NAME, component))
        variables = (entry for pod in pods for entry in pod["spec"]["containers"][0]["env"])
        return {entry["value"] for entry in variables if entry["name"] == "DYN_NAMESPACE"}

    with no_request_lost(chat, *graph(prefill=2)):
        old = namespaces("decode")
        chat.apply(*graph(prefill=2, both=("--block-size", "32")))
        chat.wait_for()
    assert namespaces("prefill") == namespaces("decode") == namespaces("frontend") != old
    assert len(namespaces(None)) == 1


def test_a_revert_in_mid_rollout_keeps_the_old_pod_that_is_left(chat, module_kube):
    with no_request_lost(chat, *graph(both=("--block-size", "32"))):
        before, limit = chat.pods("decode"), request_limit(chat, "decode")
        spec = module_kube.get(graphs.POLICY, NAME)["spec"]
        chat.govern(**{**spec, "decode": limits(1)})
        wait_until(lambda: chat.pool("decode")["rollout"]["updated"] == 1, "one new pod")
        chat.govern(**spec)
        chat.wait_for()
    assert len(before & chat.pods("decode")) == 1
    assert request_limit(chat, "decode") == limit


def test_an_eviction_and_a_scale_down_drain_like_a_rollout(chat, module_kube):
    def evict(pod):
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
        path = f"/api/v1/namespaces/{module_kube.namespace}/pods/{pod}/eviction"
        return module_kube("create", "--raw", path, "--filename=-", stdin=json.dumps(eviction))

    model = ("--block-size", "32")
    with no_request_lost(chat, *graph(both=model)):
        first, second = chat.pods("decode")
        wait_until(lambda: evict(first), "the budget to allow one eviction")
        with pytest.raises(CommandError, match="disruption budget"):
            evict(second)
        wait_until(lambda: first not in chat.pods("decode"), "the evicted pod to go")
        chat.wait_for()
        chat.apply(*graph(decode=1, both=model))
        wait_until(lambda: len(chat.pods("decode")) == 1, "one decode pod")


def test_a_single_pod_waits_for_a_gpu_and_one_that_never_serves_is_halted(
    chat, cluster, module_kube
):
    model = ("--block-size", "32")
    chat.apply(*graph(decode=1, both=model))
    chat.wait_for()
    before = chat.pods()
    silent = graph(decode=1, both=model)
    silent[2]["podTemplate"]["spec"]["containers"][0]["readinessProbe"] = {"tcpSocket": {"port": 1}}
    module_kube.patch(graphs.POLICY, NAME, {"spec": {"rollout": {"readyTimeout": "10s"}}})

    cluster.remove_spare_gpus(module_kube.ready_pods(graphs.selector(NAME)))
    chat.apply(*silent)
    waiting = chat.wait_for("NoSpareGPU")["message"]
    assert "allowDowntime" in waiting
    assert "pod chat-decode-" in waiting

    cluster.set_gpus(GPUS // 2)
    assert "is not ready after 10 s" in chat.wait_for("RolloutHalted")["message"]
    wait_until(lambda: chat.pods() == before, "the old pods alone")
