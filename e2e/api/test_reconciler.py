"""What the reconciler writes, on an API server with no nodes."""

import pytest

from dgd_admission.admission.plan import make_plan
from dgd_admission.api.meta import Key
from dgd_admission.api.parse import parse_policy
from dgd_admission.clients.kube.kinds import VALIDATING_WEBHOOKS
from dgd_admission.graph.read import read_graph
from dgd_admission.injection.edit import inject
from e2e.cluster.kubectl import condition
from e2e.harness import graphs
from e2e.harness.local_operator import LocalOperator
from e2e.host.commands import CommandError
from e2e.host.wait import wait_until
from tests.support.builders import as_v1alpha1

REQUEST_LIMIT = "DYN_BACKEND_ADMISSION_ENGINE_REQUEST_LIMIT"


@pytest.fixture(scope="module")
def process(control_plane):
    """With no webhook, so that what only a race would let in can be stored."""
    with LocalOperator(control_plane, webhooks=False) as running:
        yield running


@pytest.fixture
def api(control_plane, process):
    with control_plane.kubectl.new_namespace("reconcile") as kube:
        yield kube


def chat(*args, replicas=1):
    worker = graphs.mocker("aggregated", replicas=replicas)
    main = worker["podTemplate"]["spec"]["containers"][0]
    main["command"], main["args"] = ["python3", "-m", "dynamo.vllm"], ["--max-num-seqs=128", *args]
    return graphs.dgd("chat", graphs.frontend(), worker)


def worker(api):
    deployments = api.list("deployments", graphs.selector("chat", "aggregated"))
    assert len(deployments) == 1
    return deployments[0]


def env(deployment):
    variables = deployment["spec"]["template"]["spec"]["containers"][0]["env"]
    return {variable["name"]: variable.get("value") for variable in variables}


def wait_for_limit(api, value):
    wait_until(lambda: env(worker(api)).get(REQUEST_LIMIT) == value, f"the request limit {value}")


def wait_for_stall(api, reason):
    dgd = graphs.wait_for_condition(api, graphs.DGD, "chat", "Stalled", reason=reason)
    return condition(dgd, "Stalled")["message"]


def test_drift_is_repaired_whether_it_changes_adds_or_deletes(api):
    api.apply(graphs.policy("chat", defaults={"requestLimit": 4}), chat())
    wait_for_limit(api, "4")
    before = worker(api)
    name = f"deployment/{before['metadata']['name']}"
    api("set", "env", name, f"{REQUEST_LIMIT}=999", "EXTRA=1")
    api("scale", name, "--replicas=5")
    api.patch("service", "chat-frontend", {"spec": {"selector": {"extra": "label"}}})
    api("label", "role", "chat-k8s-service-discovery-role", "app.kubernetes.io/managed-by-")
    api.delete("rolebinding", "chat-k8s-service-discovery-binding")

    def repaired():
        assert worker(api)["spec"] == before["spec"]
        assert "extra" not in api.get("service", "chat-frontend")["spec"]["selector"]
        return len(api.list("roles,rolebindings", "app.kubernetes.io/managed-by")) == 2

    wait_until(repaired, "the repair")


def test_a_bad_pair_keeps_its_last_good_limits_and_is_still_scaled_and_repaired(api):
    api.apply(graphs.policy("chat", defaults={"maxNumActiveSeqs": 16}), chat())
    wait_for_limit(api, "16")
    name = worker(api)["metadata"]["name"]
    api.apply(graphs.policy("chat", defaults={"maxNumActiveSeqs": 129}))
    assert "active-cap-above-capacity" in wait_for_stall(api, "InvalidLimits")

    api.apply(chat(replicas=3))
    api.delete("deployment", name)
    wait_until(lambda: api.get("deployment", name)["spec"]["replicas"] == 3, "three replicas")
    assert env(worker(api))[REQUEST_LIMIT] == "16"


def test_a_graph_that_never_had_good_limits_gets_no_pod(api):
    api.apply(chat("--max-num-active-seqs=129"))
    assert "no pod is created" in wait_for_stall(api, "InvalidLimits")
    assert api.list("deployments") == []


def test_audit_shows_the_change_and_makes_none_and_deleting_the_policy_takes_limits_out(api):
    api.apply(graphs.policy("chat", defaults={"requestLimit": 4}), chat())
    wait_for_limit(api, "4")
    api.apply(graphs.policy("chat", mode="Audit", defaults={"requestLimit": 9}))
    policy = graphs.wait_for_condition(api, graphs.POLICY, "chat", "Ready", "False")
    (pool,) = policy["status"]["graphs"][0]["pools"]
    assert pool["limits"]["requestLimit"] == {"value": 4, "origin": "policy"}
    assert pool["pendingLimits"]["requestLimit"]["value"] == 9
    assert env(worker(api))[REQUEST_LIMIT] == "4"

    api.delete(graphs.POLICY, "chat")
    wait_for_limit(api, None)


def test_limits_that_another_cluster_injected_give_way_to_the_policy_here(api):
    there = parse_policy(graphs.policy("chat", defaults={"requestLimit": 9}))
    exported = inject(chat(), make_plan(read_graph(chat()), there))
    api.apply(graphs.policy("chat", defaults={"requestLimit": 4}), exported)
    wait_for_limit(api, "4")


def test_a_claim_that_its_graph_owns_is_released(api):
    dgd = as_v1alpha1(chat())
    dgd["spec"]["pvcs"] = [{"name": "weights", "create": True, "size": "1Gi"}]
    api.apply(dgd)
    wait_until(lambda: api.exists("persistentvolumeclaim", "weights"), "the claim")
    owner = {key: dgd[key] for key in ("apiVersion", "kind")} | {"name": "chat", "controller": True}
    owner["uid"] = api.get(graphs.DGD, "chat")["metadata"]["uid"]

    api.patch("persistentvolumeclaim", "weights", {"metadata": {"ownerReferences": [owner]}})

    wait_until(
        lambda: "ownerReferences" not in api.get("persistentvolumeclaim", "weights")["metadata"],
        "the claim to be released",
    )


def test_somebody_elses_service_is_not_taken_over(api):
    api("create", "service", "clusterip", "chat-frontend", "--tcp=80")
    before = api.get("service", "chat-frontend")
    api.apply(chat())
    assert "Service chat-frontend exists" in wait_for_stall(api, "WriteRefused")
    assert api.get("service", "chat-frontend") == before


def test_pods_are_not_bound_to_somebody_elses_role(api):
    role = "chat-k8s-service-discovery-role"
    api("create", "role", role, "--verb=list", "--resource=pods")
    api.apply(chat())
    assert f"Role {role} exists" in wait_for_stall(api, "WriteRefused")
    assert not api.list("rolebindings,deployments")


def test_somebody_elses_webhook_that_is_down_shows_in_the_status(api):
    rule = {"apiGroups": ["apps"], "apiVersions": ["v1"], "resources": ["deployments"]}
    webhook = {
        "name": "down.example.com",
        "clientConfig": {"service": {"namespace": api.namespace, "name": "absent"}},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": api.namespace}},
        "rules": [rule | {"operations": ["CREATE"]}],
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
    }
    key = Key("", api.namespace)
    api.apply(VALIDATING_WEBHOOKS.new(key, webhooks=[webhook]))

    def refused():
        try:
            api("create", "deployment", "probe", "--image=none", "--dry-run=server")
        except CommandError as error:
            return "down.example.com" in error.stderr

    wait_until(refused, "the webhook to count")
    api.apply(chat())
    assert "down.example.com" in wait_for_stall(api, "WriteRefused")


def test_a_template_that_the_api_server_refuses_leaves_the_old_one(api):
    api.apply(chat())
    before = wait_until(lambda: worker(api), "the worker")
    broken = chat(replicas=2)
    broken["spec"]["components"][1]["podTemplate"]["spec"]["restartPolicy"] = "Never"
    api.apply(broken)
    assert "restartPolicy" in wait_for_stall(api, "WriteRefused")
    assert worker(api)["metadata"]["uid"] == before["metadata"]["uid"]
    assert worker(api)["spec"]["replicas"] == 2


def test_the_younger_of_two_policies_reports_the_conflict(api):
    younger = graphs.policy("chat", defaults={"requestLimit": 9}) | {"metadata": {"name": "later"}}
    api.apply(graphs.policy("chat", defaults={"requestLimit": 4}), younger, chat())
    graphs.wait_for_condition(api, graphs.POLICY, "later", "Stalled", reason="PolicyConflict")
    wait_for_limit(api, "4")
    api.delete(graphs.POLICY, "chat")
    wait_for_limit(api, "9")
