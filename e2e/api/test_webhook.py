"""What `kubectl apply` says, through a real API server and the chart's webhook configurations."""

import json
from functools import partial

import pytest

from dgd_admission.api.names import TUNED_ANNOTATION, TUNER_STATE_ANNOTATION
from dgd_admission.clients.kube.wire import MAX_DEPTH
from e2e.harness import graphs, metrics
from e2e.harness.graphs import DGD, POLICY
from e2e.host.commands import execute
from e2e.host.wait import wait_until


@pytest.fixture
def kube(control_plane, local_operator):
    with control_plane.kubectl.new_namespace("webhook") as namespace:
        yield namespace


def vllm(role, *args, **options):
    component = graphs.mocker(role, **{"replicas": 0} | options)
    [container] = component["podTemplate"]["spec"]["containers"]
    container["command"] = ["python3", "-m", "dynamo.vllm"]
    container["args"] = [
        "--model",
        "m",
        "--disaggregation-mode",
        role,
        "--max-num-seqs",
        "128",
        *args,
    ]
    return component


def chat(*decode_args, name="chat", **options):
    frontend = graphs.frontend("--router-mode", "kv", replicas=0)
    return graphs.dgd(name, frontend, vllm("prefill"), vllm("decode", *decode_args, **options))


def capping(cap, **spec):
    return graphs.policy("chat", decode={"maxNumActiveSeqs": cap}, **spec)


def seen(kube, name="chat"):
    kube("wait", f"{DGD}/{name}", "--for=jsonpath={.status.observedGeneration}=1", "--timeout=3m")


@pytest.mark.parametrize(
    "objects",
    [[chat("--max-num-active-seqs", "129")], [chat(), capping(129)], [capping(129), chat()]],
    ids=["by hand", "DGD first", "policy first"],
)
def test_a_cap_above_capacity_is_refused_whichever_comes_first(kube, objects):
    refusal = kube.refusal(*objects)
    for part in ("129", "128", "decode", "spec.components[2]", "active-cap-above-capacity"):
        assert part in refusal


def test_a_correct_pair_gets_no_warning(kube):
    assert kube.apply(capping(16), chat()) == ""


def test_a_graph_that_a_selector_breaks_can_be_scaled_edited_and_deleted(kube):
    graph = chat()
    graph["metadata"]["finalizers"] = ["example.com/hold"]
    kube.apply(graph)
    seen(kube)
    assert "active-cap-above-capacity" in kube.apply(capping(129, target={"selector": {}}))

    kube.patch(DGD, "chat", [{"op": "replace", "path": "/spec/components/2/replicas", "value": 2}])
    kube("label", DGD, "chat", "team=a")
    worse = chat(env={"DYN_BACKEND_ADMISSION_ENGINE_REQUEST_LIMIT": "many"})
    refusal = kube.refusal(worse)
    assert "invalid-limit" in refusal
    assert "active-cap-above-capacity" not in refusal
    kube.delete(DGD, "chat", "--wait=false")
    kube.patch(DGD, "chat", {"metadata": {"finalizers": None}})
    assert not kube.exists(DGD, "chat")


def test_audit_warns_and_only_enforcing_is_refused(kube):
    assert "in Audit" in kube.apply(capping(129, mode="Audit"), chat())
    assert "in Audit" in kube.apply(capping(130, mode="Audit"))
    assert "active-cap-above-capacity" in kube.refusal(capping(130, mode="Enforce"))


def test_a_policy_that_loses_is_told_so(kube):
    kube.apply(chat(), capping(16))
    assert "chat takes precedence" in kube.apply(capping(129) | {"metadata": {"name": "later"}})


def test_what_standalone_mode_cannot_run_is_refused_by_name(kube):
    graph = chat()
    graph["spec"]["components"][2]["multinode"] = {"nodeCount": 2}
    assert "multinode" in kube.refusal(graph)


def test_a_change_says_which_pools_it_restarts(kube):
    def restarts(warnings):
        lines = [line for line in warnings.splitlines() if "restarts" in line]
        return [pool for pool in ("frontend", "prefill", "decode") if pool in "".join(lines)]

    dry = ["--dry-run=server"]
    kube.apply(capping(16), chat(replicas=1))
    seen(kube)
    assert restarts(kube.apply(chat(replicas=2), options=dry)) == []
    assert restarts(kube.apply(chat("--enforce-eager", replicas=1), options=dry)) == ["decode"]
    assert restarts(kube.apply(capping(32), options=dry)) == ["decode"]
    assert restarts(kube.apply(capping(32, mode="Audit"), options=dry)) == []
    assert restarts(execute(*kube.command, "delete", POLICY, "chat").stderr) == ["decode"]


def test_a_write_in_standalone_mode_calls_one_webhook(kube):
    for options in ([], ["--server-side", "--force-conflicts"]):
        name = f"graph-{len(options)}"
        kube.apply(chat(name=name), chat("--enforce-eager", name=name), options=options)
        kube.replace(chat(name=name))
    page = kube("get", "--raw", "/metrics")
    calls = "apiserver_admission_webhook_request_total"
    assert kube.exists("mutatingwebhookconfiguration", "dgd-admission")
    assert metrics.total(page, calls, name="validate.dgd-admission.dev") >= 6
    assert metrics.total(page, calls, name="mutate.dgd-admission.dev") == 0
    assert metrics.total(page, calls, name="keep.dgd-admission.dev") == 0


def test_tuned_limits_outlast_a_replace_but_can_be_removed(kube):
    def tuned():
        return kube.get(DGD, "chat")["metadata"].get("annotations", {}).get(TUNED_ANNOTATION)

    limits = '{"decode":{"requestLimit":12}}'
    kube.apply(graphs.policy("chat", tuning={"mode": "Apply", "ttft": "1s"}), chat())
    kube("annotate", DGD, "chat", f"{TUNED_ANNOTATION}={limits}", f"{TUNER_STATE_ANNOTATION}={{}}")

    kube.replace(chat())
    assert tuned() == limits
    kube("annotate", DGD, "chat", f"{TUNED_ANNOTATION}-")
    assert tuned() is None


def hostile(name, **fields):
    """A graph that the webhook is told to skip, with these fields on its decode container."""
    graph = chat(name=name)
    graph["metadata"]["labels"] = {"unchecked": "true"}
    for component in graph["spec"]["components"][1:]:
        component["podTemplate"]["spec"]["containers"][0] |= fields
    return json.dumps(graph)


def nested(depth):
    """As text, because Python's own JSON cannot go that deep."""
    return hostile("deep", lifecycle="HERE").replace('"HERE"', '{"a":' * depth + "1" + "}" * depth)


def test_a_deeply_nested_graph_is_refused(kube):
    assert f"{MAX_DEPTH} levels" in kube.refusal(json.loads(nested(MAX_DEPTH + 1)))


def test_hostile_graphs_delay_no_other_graph(kube, local_operator):
    script = "export A=$(echo 1); " * 3000 + "python3 -m dynamo.vllm"
    env = [{"name": f"V{number}", "value": f"$(V{number - 1})" * 2} for number in range(3000)]
    documents = {
        "deep": nested(1200),
        "huge": hostile("huge", command=["sh", "-c"], args=[script], env=env),
        "malformed": hostile("malformed", resources={"limits": [7]}, lifecycle={"preStop": 7}),
        "misspelt": hostile("misspelt", livenessProbe={"periodSecond": 1}),
    }
    exempt = {"matchExpressions": [{"key": "unchecked", "operator": "DoesNotExist"}]}
    patch = [{"op": "add", "path": "/webhooks/0/objectSelector", "value": exempt}]
    kube.patch("validatingwebhookconfiguration", "dgd-admission", patch)
    path = f"/apis/nvidia.com/v1beta1/namespaces/{kube.namespace}/dynamographdeployments"
    for name, document in documents.items():
        create = partial(kube, "create", "--raw", path, "--filename=-", stdin=document)
        wait_until(create, f"{name} to get past the webhook")
        seen(kube, name)

    graphs.wait_for_condition(kube, DGD, "misspelt", "Stalled", reason="WriteRefused")

    local_operator.restart()
    kube.apply(capping(16, target={"selector": {}}), chat())
    wait_until(lambda: kube.get(DGD, "chat")["status"]["admission"]["policy"], "the healthy graph")
    assert "invalid-limit" in kube.refusal(chat("--max-num-seqs", "0"))
    assert "crashed" not in local_operator.logs()
    assert "has stopped" not in local_operator.logs()
