"""A cluster's policy with no cluster: namespaces come from the input."""

import pytest
import yaml

from tests.support import dgds

SELECTS = {"namespaceSelector": {"matchLabels": {"tier": "production"}}}


def text(*objects):
    return yaml.safe_dump_all(objects)


def chat(namespace="a", *args):
    dgd = dgds.dgd("chat", dgds.mocker("aggregated", *args))
    dgd["metadata"]["namespace"] = namespace
    return dgd


def namespace(name, **labels):
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}


def fleet(**spec):
    return dgds.cluster_policy(**{"defaults": {"requestLimit": "auto"}} | spec)


def test_a_cluster_policy_applies_in_the_namespaces_that_it_selects(cli):
    files = {
        "platform/all.yaml": text(
            fleet(target=SELECTS, maximum={"requestLimit": 32}),
            namespace("a", tier="production"),
            namespace("b"),
        ),
        "teams/graphs.yaml": text(chat("a"), chat("b")),
    }
    result = cli("explain", "-o", "json", ".", files=files)
    assert (result.limits(), result.limits("queueLimit")[0]) == ([32, 256], 64)
    pool = result.graphs[0]["workers"][0]
    assert (pool["policy"], pool["capped"]) == ("cdap/fleet", {"requestLimit": "cdap/fleet"})
    assert result.rules == []


def test_explain_says_which_policy_gave_each_value(cli):
    team = dgds.policy("chat", aggregated={"requestLimit": 8})
    out = cli(
        "explain", "-n", "a", "-", stdin=text(fleet(maximum={"queueLimit": 4}), team, chat())
    ).out
    assert "chat: spec.aggregated.requestLimit" in out
    assert "cdap/fleet: spec.maximum.queueLimit" in out


def test_a_missing_namespace_is_reported_unless_it_is_selected_by_name(cli):
    result = cli("check", "-o", "json", "-", stdin=text(fleet(target=SELECTS), chat()))
    assert (result.code, result.rules) == (0, ["unknown-namespace"])
    assert cli("render", "-", stdin=text(fleet(target=SELECTS), chat())).code != 0

    by_name = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "a"}}}
    result = cli("check", "-o", "json", "-", stdin=text(fleet(target=by_name), chat()))
    assert (result.rules, result.limits()) == ([], [256])


@pytest.mark.parametrize(
    "above",
    [
        [chat("a", "--max-num-seqs", "65")],
        [chat(), dgds.policy("chat", defaults={"maxNumSeqs": 65})],
        [chat(), dgds.policy("chat", decode={"maxNumSeqs": 65}, defaults={"requestLimit": 4})],
        [chat(), dgds.cluster_policy("other", decode={"maxNumSeqs": 65})],
    ],
    ids=["the DGD", "a policy", "a section that no pool takes", "another of the cluster"],
)
def test_a_number_above_the_ceiling_is_one_error(cli, above):
    stdin = text(fleet(maximum={"maxNumSeqs": 64}), *above)
    result = cli("check", "-o", "json", "-n", "a", "-", stdin=stdin)
    assert (result.code, result.rules) == (1, ["limit-above-maximum"])


def test_a_cluster_policys_namespace_is_ignored_as_the_api_server_does(cli):
    placed = fleet()
    placed["metadata"]["namespace"] = "other"
    assert cli("check", "-o", "json", "-", stdin=text(placed, chat())).limits() == [256]


@pytest.mark.parametrize(
    ("policy", "message_part"),
    [
        (fleet(maximum={"requestLimt": 4}), "did you mean `requestLimit`?"),
        (fleet(tuning={"mode": "Apply", "ttft": "1s"}), "use a policy in its namespace"),
        (
            fleet() | {"kind": "ClusterDynamoAdmissionPolicies"},
            "write ClusterDynamoAdmissionPolicy",
        ),
        (dgds.policy("chat", maximum={"requestLimit": 4}), "spec.maximum: unknown field"),
    ],
)
def test_a_mistake_in_a_cluster_policy_is_named(cli, policy, message_part):
    result = cli("check", "-", stdin=text(policy, chat()))
    assert (result.code, message_part in result.err) == (2, True), result.err


@pytest.mark.parametrize(
    ("config", "message_part"),
    [
        ('{"backend": "vllm"}', "never adds a replica"),
        ('{"optimization_target": "latency"}', "under 40%"),
        ('{"optimization_target":"sla","throughput_metrics_source":"router"}', "at the router"),
        ('{"optimization_target": "sla"}', None),
        ('{"advisory": true}', None),
    ],
)
def test_a_planner_that_shedding_would_mislead_is_warned_of(cli, config, message_part):
    dgd = chat()
    main = dgds.container(["python3", "-m", "dynamo.planner"], ["--config", config])
    dgd["spec"]["components"].append(dgds.component("planner", "planner", main))

    findings = cli("check", "-o", "json", "-", stdin=text(dgd, fleet())).findings
    assert [message_part in each["message"] for each in findings] == [True] * bool(message_part)
    assert cli("check", "-o", "json", "-", stdin=text(dgd)).findings == []
