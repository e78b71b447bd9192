"""Install, apply, and real Dynamo pools shed overload at their own limits."""

import json
import re

import pytest

from dgd_admission.api.names import DYNAMO_GRAPH_LABEL
from dgd_admission.graph.shapes import GPU
from e2e.cluster.base import GPUS_PER_NODE
from e2e.cluster.kubectl import condition
from e2e.demo import in_cluster
from e2e.demo.story import GRAPH, MANIFESTS, cli
from e2e.harness import graphs, load
from e2e.harness.graphs import DGD, POLICY, dgd, frontend, mocker, pod_names, wait_for_condition
from e2e.harness.release import NAME
from e2e.host.wait import wait_until

pytestmark = pytest.mark.usefixtures("operator")

GATE = {
    "DYN_BACKEND_ADMISSION_ENGINE_REQUEST_LIMIT": "engine_request_limit",
    "DYN_BACKEND_ADMISSION_ENGINE_REQUEST_WAITING_LIMIT": "engine_request_waiting_limit",
    "DYN_BACKEND_ADMISSION_REQUEST_QUEUE_LIMIT": "request_queue_limit",
}
CHILDREN = "deployments,pods,services,serviceaccounts,roles,rolebindings,poddisruptionbudgets"


def logged_limits(kube, graph, component):
    """Request, waiting and queue limit, read from the worker's log with no help from our code."""
    (pod,) = kube.ready_pods(graphs.selector(graph, component))
    log = re.sub(r"\x1b\[[0-9;]*m", "", kube.logs(pod["metadata"]["name"]))
    line = [line for line in log.splitlines() if " request_queue_limit=" in line][-1]
    return tuple(int(re.search(rf" {key}=(\d+)", line)[1]) for key in GATE.values())


def children(kube, graph):
    return kube.list(CHILDREN, f"{DYNAMO_GRAPH_LABEL}={graph}")


def settled(kube, graph):
    for type_ in ("Ready", "InForce"):
        wait_for_condition(kube, POLICY, graph, type_)


@pytest.fixture
def demo(module_kube):
    """The demo's graph, which these tests share. One that changes it waits for the result."""
    if not module_kube.exists(DGD, GRAPH):
        module_kube("apply", "--filename", MANIFESTS)
    settled(module_kube, GRAPH)
    return module_kube


def test_the_demo_serves_six_sheds_six_and_refuses_a_mistake(cluster, module_kube, capsys):
    in_cluster.show(cluster, module_kube)

    shown = capsys.readouterr().out
    assert "6 served (HTTP 200)" in shown
    assert "6 shed (HTTP 529)" in shown
    assert re.search(
        r"demo +Enforce +1/1 +True +Serving +True +prefill=16/16/8 decode=4/4/2", shown
    )
    assert re.search(r"decode +4 \(policy\) +4 \(derived\) +2 \(policy\) .* 1/1 +1/1 +yes", shown)
    assert re.search(r"denied the request:.*129.*128", shown, re.DOTALL)
    assert not children(module_kube, "refused")


def test_each_worker_logs_its_own_pools_limits_and_the_frontend_has_none(demo):
    assert logged_limits(demo, GRAPH, "prefill") == (16, 16, 8)
    assert logged_limits(demo, GRAPH, "decode") == (4, 4, 2)
    (pod,) = demo.ready_pods(graphs.selector(GRAPH, "frontend"))
    assert "ADMISSION" not in json.dumps(pod["spec"])


def test_a_new_decode_limit_replaces_the_decode_pod_and_no_other(demo):
    before, old = pod_names(demo, GRAPH), pod_names(demo, GRAPH, "decode")

    limits = {"prefill": {"requestLimit": 16, "queueLimit": 8}}
    limits["decode"] = {"requestLimit": 5, "queueLimit": 2}
    warnings = demo.apply(graphs.policy(GRAPH, **limits))

    assert "decode" in warnings
    assert "prefill" not in warnings
    settled(demo, GRAPH)
    wait_until(lambda: not old & pod_names(demo, GRAPH), "the old pod to go")
    assert pod_names(demo, GRAPH) - pod_names(demo, GRAPH, "decode") == before - old
    assert logged_limits(demo, GRAPH, "decode") == (5, 5, 2)


def test_a_restarted_operator_repairs_drift_and_restarts_no_pod(demo, operator):
    def running():
        return {
            (pod["metadata"]["uid"], status["containerID"])
            for pod in demo.ready_pods(graphs.selector(GRAPH))
            for status in pod["status"]["containerStatuses"]
        }

    def revisions():
        return {d["metadata"]["uid"]: d["metadata"]["generation"] for d in demo.list("deployments")}

    before = running(), revisions()

    operator.restart()
    # The repair shows that the new leader has been over this graph.
    demo.delete("service", f"{GRAPH}-frontend")
    wait_until(lambda: demo.exists("service", f"{GRAPH}-frontend"), "the Service to come back")

    assert (running(), revisions()) == before


def test_deleting_a_graph_while_the_operator_is_down_removes_all_of_it(demo, operator):
    kinds = {obj["kind"] for obj in children(demo, GRAPH)}
    assert len(kinds) == len(CHILDREN.split(","))

    operator.kube("scale", f"deployment/{NAME}", "--replicas=0")
    try:
        wait_until(lambda: not operator.pods(), "the operator to stop")
        demo.delete(DGD, GRAPH)
        wait_until(lambda: not children(demo, GRAPH), "its objects to go")
        wait_until(lambda: not demo.list("dynamoworkermetadatas"), "its discovery records to go")
    finally:
        operator.kube("scale", f"deployment/{NAME}", "--replicas=2")
        cli("ping", "--timeout=300", env={"KUBECONFIG": str(demo.kubeconfig)})


@pytest.fixture(scope="module")
def llamas(cluster):
    """Two graphs in one namespace. Both serve the model `demo`, and one name begins the other."""
    by_hand = dict(zip(GATE, ("256", "32", "512"), strict=True))
    with cluster.kubectl.new_namespace("e2e") as kube:
        kube.apply(
            graphs.policy("llama", prefill={"requestLimit": 2, "queueLimit": 1}),
            dgd(
                "llama", frontend(), mocker("prefill", "--speedup-ratio", "0.01"), mocker("decode")
            ),
            dgd("llama-big", mocker("aggregated", "--model-name", "big", env=by_hand)),
        )
        settled(kube, "llama")
        wait_for_condition(kube, DGD, "llama-big")
        with cluster.expose(kube.namespace, "llama-frontend") as url:
            load.wait_until_serving(url)
            yield kube, url


def test_a_prefill_limit_sheds_by_itself(llamas):
    _, url = llamas
    tally = load.burst(url, 12, tokens=2, prompt_tokens=1000)
    assert (tally.answered, tally.rejected) == (3, 9), tally


def test_limits_written_by_hand_run_exactly_with_no_policy(llamas):
    kube, _ = llamas
    assert logged_limits(kube, "llama-big", "aggregated") == (256, 32, 512)
    wait_for_condition(kube, DGD, "llama-big", "InForce")


def test_a_frontend_never_sees_the_workers_of_another_graph(llamas):
    _, url = llamas
    (reply,) = load.burst(url, 1, model="big")
    assert reply.detail.startswith("HTTP 404")


def test_what_a_graph_no_longer_names_is_removed(llamas):
    kube, _ = llamas
    kept = pod_names(kube, "llama-big")
    kube.patch(DGD, "llama", [{"op": "remove", "path": "/spec/components/1"}])
    gone = graphs.selector("llama", "prefill")
    wait_until(lambda: not kube.list("deployments,services", gone), "prefill to go")

    kube.delete(DGD, "llama")
    wait_until(lambda: not children(kube, "llama"), "the graph's objects to go")
    assert pod_names(kube, "llama-big") == kept


def test_a_pool_that_asks_for_more_gpus_than_there_are_says_so(kube):
    kube.apply(graphs.policy("huge"), dgd("huge", mocker("aggregated", gpus=GPUS_PER_NODE + 1)))

    for kind in (DGD, POLICY):
        obj = wait_for_condition(kube, kind, "huge", "Stalled", reason="InsufficientGPU")
        assert "nvidia.com/gpu" in condition(obj, "Ready")["message"]
    status = cli("status", "--kubeconfig", kube.kubeconfig, "--namespace", kube.namespace)
    assert re.search(r"huge: InsufficientGPU.*aggregated .* 0/1", status, re.DOTALL)


def vllm(*flags):
    """Its pod fits no node, since the engine's `cpu` target has no vLLM."""
    container = {"name": "main", "command": ["python3", "-m", "dynamo.vllm"]}
    container["args"] = ["--model", "m", "--max-num-seqs", "128", *flags]
    container["resources"] = {"limits": {GPU: str(GPUS_PER_NODE + 1)}}
    worker = {"name": "decode", "type": "decode"}
    return dgd("chat", worker | {"podTemplate": {"spec": {"containers": [container]}}})


def caps_of_pods(kube):
    words = (word for pod in kube.list("pods") for word in pod["spec"]["containers"][0]["args"])
    return re.findall(r"--max-num-active-seqs[ =](\d+)", " ".join(words))


def capped(cap):
    return graphs.policy("chat", decode={"maxNumActiveSeqs": cap})


def test_a_cap_within_the_capacity_is_accepted_and_reaches_the_engine(kube):
    kube.apply(vllm(), capped(16))

    wait_until(lambda: "16" in caps_of_pods(kube), "the flag")
    kube.apply(vllm("--max-num-active-seqs", "16"))


@pytest.mark.parametrize(
    ("first", "second", "path"),
    [
        (None, vllm("--max-num-active-seqs", "129"), "spec.components[0].podTemplate"),
        (capped(129), vllm(), "spec.decode.maxNumActiveSeqs"),
        (vllm(), capped(129), "spec.decode.maxNumActiveSeqs"),
    ],
    ids=["in the graph", "policy first", "graph first"],
)
def test_a_cap_above_the_capacity_is_refused_with_both_numbers_and_the_fix(
    kube, first, second, path
):
    if first:
        kube.apply(first)
        wait_until(lambda: condition(kube.get(first["kind"], "chat"), "Ready"), "a first status")

    refusal = kube.refusal(second)

    for part in ("active-cap-above-capacity", "129", "128", path):
        assert part in refusal
    assert re.search("lower|raise", refusal, re.IGNORECASE)
    assert not kube.exists(second["kind"], "chat")
    assert not caps_of_pods(kube)
