"""What the operator and its users may and may not do, on a real API server."""

import json

import pytest

from e2e.cluster.kubectl import condition
from e2e.harness import graphs
from e2e.harness.graphs import DGD, POLICY, dgd, mocker
from e2e.harness.local_operator import LocalOperator
from e2e.harness.release import NAME
from e2e.host.commands import CommandError
from e2e.host.wait import wait_until

OPERATOR = f"system:serviceaccount:{NAME}:{NAME}"
SERVED = ["team-a", "team-b"]
UNSERVED = "team-c"
EDITOR = "--as=editor"


@pytest.fixture(scope="module")
def operator(control_plane):
    """Limited to two namespaces of three, and logging all that it can."""
    for namespace in (*SERVED, UNSERVED):
        control_plane.kubectl("create", "namespace", namespace)
    flags = ["--log-level=debug", *(f"--watch-namespace={name}" for name in SERVED)]
    with LocalOperator(control_plane, *flags, watchNamespaces=SERVED) as process:
        yield process


@pytest.fixture(scope="module")
def team_a(control_plane, operator):
    """Where the user `editor` may edit policies, and nothing else."""
    kube = control_plane.kubectl.within("team-a")
    kube("create", "rolebinding", "editor", f"--clusterrole={NAME}-edit", "--user=editor")
    wait_until(lambda: may(kube, "editor", "create", "dap"), "the binding")
    return kube


def may(kube, user, *request):
    try:
        return kube("auth", "can-i", *request, f"--as={user}").strip() == "yes"
    except CommandError as error:
        if error.stdout.startswith("no"):
            return False
        raise


def reported(kube, kind, name):
    return wait_until(lambda: condition(kube.get(kind, name), "Ready"), f"a status on {name}")


@pytest.mark.parametrize(
    ("namespace", "request_", "allowed"),
    [
        (NAME, f"get secret/{NAME}-tls", True),
        (NAME, "get secret/another", False),
        (NAME, "list secrets", False),
        ("team-a", f"get secret/{NAME}-tls", False),
        ("team-a", "create secrets", False),
        ("team-a", "create pods --subresource=exec", False),
        ("team-a", "escalate roles", False),
        ("team-a", "create deployments", True),
        (UNSERVED, "create deployments", False),
        (UNSERVED, "list pods", False),
        (UNSERVED, "list dgd", False),
        (NAME, "patch validatingwebhookconfiguration/another", False),
        (NAME, "patch crd/dynamoadmissionpolicies.dgd-admission.dev", False),
        (NAME, "delete crd/dynamographdeployments.nvidia.com", False),
    ],
)
def test_the_operators_rights(control_plane, operator, namespace, request_, allowed):
    assert may(control_plane.kubectl.within(namespace), OPERATOR, *request_.split()) == allowed


def test_a_namespace_that_is_not_served_is_neither_checked_nor_touched(team_a):
    mistake = dgd("wrong", graphs.frontend(env={"DYN_BACKEND_ADMISSION_REQUEST_QUEUE_LIMIT": "1"}))
    elsewhere = team_a.within(UNSERVED)

    elsewhere.apply(mistake, dgd("fine", mocker("aggregated")))
    assert "limit-on-frontend" in team_a.refusal(mistake)
    team_a.apply(dgd("fine", mocker("aggregated")))

    reported(team_a, DGD, "fine")
    assert not elsewhere.list("deployments")
    assert not condition(elsewhere.get(DGD, "fine"), "Ready")


def test_a_policy_reaches_no_other_namespace(team_a):
    team_b = team_a.within("team-b")
    graph = dgd("theirs", mocker("aggregated", "--max-num-seqs", "77"))
    graph["metadata"]["labels"] = {"team": "b"}
    team_b.apply(graph)
    reported(team_b, DGD, "theirs")
    limits = {"defaults": {"requestLimit": 3}}
    named = graphs.policy("theirs", **limits)
    selecting = graphs.policy("all", target={"selector": {"matchLabels": {"team": "b"}}}, **limits)

    assert "77" not in team_a.apply(named, selecting, options=[EDITOR])

    assert {reported(team_a, POLICY, name)["reason"] for name in ("theirs", "all")} == {"NoTarget"}
    assert "ADMISSION" not in json.dumps([obj["spec"] for obj in team_b.list("deployments")])
    assert "forbidden" in team_b.refusal(named, options=[EDITOR])
    across = graphs.policy("across", target={"name": "theirs", "namespace": "team-b"})
    assert "unknown field" in team_a.refusal(across, options=[EDITOR])


def test_no_text_of_a_policy_gets_into_a_workload(team_a):
    text = "8; echo from-the-policy"
    worker = mocker("aggregated")
    container = worker["podTemplate"]["spec"]["containers"][0]
    container |= {"command": ["sh", "-c"], "args": ["python3 -m dynamo.mocker --model-path m"]}
    team_a.apply(dgd("script", worker))
    reported(team_a, DGD, "script")

    for field in ("requestLimit", "maxNumSeqs"):
        as_limit = graphs.policy("script", defaults={field: text})
        assert f"spec.defaults.{field}" in team_a.refusal(as_limit, options=[EDITOR])
    policy = graphs.policy("script", defaults={"maxNumSeqs": 8}, components={text: {}})
    policy["metadata"]["annotations"] = {"note": text}
    team_a.apply(policy, options=[EDITOR])

    def workloads():
        return json.dumps(team_a.list("deployments,services", graphs.selector("script")))

    wait_until(lambda: "--max-num-seqs 8" in workloads(), "the policy's flag")
    assert "from-the-policy" not in workloads()
    status = ("--subresource=status", "--type=merge", "--patch={}", EDITOR)
    with pytest.raises(CommandError, match="forbidden"):
        team_a("patch", POLICY, "script", *status)


def test_logs_events_and_refusals_contain_no_unrelated_value(team_a, operator):
    secret = "hf_a-value-to-keep"

    def worker(flags="", **more):
        component = mocker("aggregated", env={"HF_TOKEN": secret})
        script = f"export KEY={secret}; python3 -m dynamo.vllm --api-key {secret} {flags}"
        container = component["podTemplate"]["spec"]["containers"][0]
        container |= {"command": ["sh", "-c"], "args": [script], **more}
        return component

    # A graph that runs, one that the webhook refuses, and one whose Deployment is refused.
    said = team_a.apply(
        dgd("runs", worker("--max-num-seqs $HF_TOKEN_LENGTH")),
        graphs.policy("runs", defaults={"requestLimit": 4}),
        dgd("unfit", worker(imagePullPolicy="Sometimes")),
    )
    said += team_a.refusal(dgd("refused", worker("--max-num-seqs 1 --max-num-active-seqs 2")))
    graphs.wait_for_condition(team_a, DGD, "unfit", "Stalled", reason="WriteRefused")
    reported(team_a, POLICY, "runs")
    wait_until(lambda: "WriteRefused" in team_a("get", "events"), "its event")

    statuses = [obj["status"] for obj in team_a.list(f"{DGD},{POLICY}")]
    assert "unfit" in operator.logs()
    assert secret not in said + operator.logs() + json.dumps([team_a.list("events"), statuses])
