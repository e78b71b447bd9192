"""`render`: it changes only what it injects, and a later render updates that."""

import json
from difflib import ndiff
from pathlib import Path

import pytest
import yaml

from dgd_admission.cli.offline.render import DEFAULT_ENGINE_IMAGE
from tests.support import dgds
from tests.support.corpus import CORPUS, needs_corpus
from tests.support.samples import BROKEN, GRAPH, MERGED, REQUEST, policy, stream, with_variable

ROOT = Path(__file__).parents[3]


def limits(cli, text, name="requestLimit"):
    [graph] = cli("check", "-o", "json", "-", stdin=text).graphs
    return [worker[name]["value"] for worker in graph["workers"]]


def test_only_the_injected_lines_differ(cli):
    text = stream(GRAPH, policy("mode: Audit\n  decode: {maxNumActiveSeqs: 16}"))
    result = cli("render", "-", stdin=text)
    changes = [line for line in ndiff(text.split("\n"), result.out.split("\n")) if line[0] in "+-"]
    assert [" ".join(line.split()).partition(": '")[0] for line in changes] == [
        "+ annotations:",
        "+ dgd-admission.dev/rendered",
        "- --model 'Qwen/Qwen3-0.6B'",
        "+ --model 'Qwen/Qwen3-0.6B' --max-num-active-seqs 16",
        "+ env:",
        f"+ - name: {REQUEST}",
        '+ value: "16"',
        "+ - name: DYN_BACKEND_ADMISSION_ENGINE_REQUEST_WAITING_LIMIT",
        '+ value: "16"',
        "+ - name: DYN_BACKEND_ADMISSION_REQUEST_QUEUE_LIMIT",
        '+ value: "32"',
    ]


@pytest.mark.parametrize(
    "saved",
    [
        GRAPH.encode(),
        GRAPH.replace("\n", "\r\n").encode("utf-16"),
        GRAPH.replace("big", "grand café").encode("latin-1"),
        json.dumps({"kind": "List", "items": [yaml.safe_load(GRAPH)]}, indent=4).encode(),
        yaml.safe_dump(yaml.safe_load(GRAPH), default_flow_style=True).encode(),
        yaml.safe_dump(yaml.safe_load(GRAPH)).encode(),
    ],
    ids=["block", "windows", "latin-1", "json-list", "flow", "as-kubectl-prints"],
)
def test_a_later_render_updates_the_values_and_without_a_policy_restores_the_file(cli, saved):
    def render(spec):
        assert cli("render", "-i", "g.yaml", "-", stdin="").code == 2
        assert cli("render", "-i", ".", files={"p.yaml": policy(spec)}).code == 0
        return Path("g.yaml").read_bytes()

    Path("g.yaml").write_bytes(saved)
    first = render("decode: {maxNumActiveSeqs: 16}")
    assert render("decode: {maxNumActiveSeqs: 16}") == first
    second = render("decode: {maxNumActiveSeqs: 24}")
    assert limits(cli, second) == limits(cli, second, "maxNumActiveSeqs") == [24]
    assert "are removed" in cli("render", "-i", "g.yaml").err
    assert Path("g.yaml").read_bytes() == saved


def test_a_rendered_value_that_was_edited_by_hand_stays(cli):
    rendered = cli("render", "-", stdin=stream(GRAPH, policy("decode: {requestLimit: 8}"))).out
    again = cli("render", "-", stdin=rendered.replace('value: "8"', 'value: "9"', 1))
    assert limits(cli, again.out) == [9]
    assert "manifest-overrides-policy" in again.err


def test_check_takes_rendered_values_as_hand_written_as_the_cluster_does(cli):
    rendered = cli("render", "-", stdin=stream(GRAPH, policy("decode: {requestLimit: 8}"))).out
    stale = rendered.replace("requestLimit: 8", "requestLimit: 4")
    assert limits(cli, stale) == [8]
    assert "manifest-overrides-policy" in cli("check", "-", stdin=stale).out


def test_what_the_webhook_injected_follows_a_policy_and_shows_without_one(cli):
    files = {"g.yaml": GRAPH, "p.yaml": policy("decode: {requestLimit: 8}")}
    cli("render", "-i", ".", files=files)
    stored = Path("g.yaml").read_text().replace("dev/rendered", "dev/injected")
    assert limits(cli, stored) == [8]
    assert limits(cli, stream(stored, policy("decode: {requestLimit: 4}"))) == [4]


@pytest.mark.parametrize(("role", "caps"), [("prefill", [8, None]), ("decode", [None, 8])])
def test_injecting_into_one_of_two_merged_pools_leaves_the_other(cli, role, caps):
    out = cli("render", "-", stdin=stream(MERGED, policy(f"{role}: {{maxNumActiveSeqs: 8}}"))).out
    other = "decode" if role == "prefill" else "prefill"
    before, after = (next(yaml.safe_load_all(text))["spec"]["services"] for text in (MERGED, out))
    assert after[other] == before[other]
    assert limits(cli, out, "maxNumActiveSeqs") == caps
    assert out.count('value: "${HF_HOME}"') == 2


def test_a_quoted_placeholder_keeps_its_quotes(cli):
    text = stream(with_variable('"${LIMIT}"'), policy("decode: {queueLimit: 0}"))
    out = cli("render", "-", stdin=text).out
    assert 'value: "${LIMIT}"\n' in out
    assert 'value: "0"\n' in out


def test_a_graph_is_printed_under_the_version_of_its_shape(cli):
    assert cli("render", "-", stdin=GRAPH.replace("v1beta1", "v1alpha1")).out == GRAPH
    assert cli("render", "-", stdin=MERGED.replace("v1alpha1", "v1beta1")).out == MERGED


def test_several_files_make_one_stream(cli):
    files = {"a.json": json.dumps(yaml.safe_load(GRAPH)), "b.yaml": f"---\n{policy()}"}
    kinds = [obj["kind"] for obj in yaml.safe_load_all(cli("render", ".", files=files).out)]
    assert kinds == ["DynamoGraphDeployment", "DynamoAdmissionPolicy"]


@pytest.mark.parametrize(("other", "code"), [(BROKEN, 1), (f"{GRAPH}[", 2)])
def test_after_an_error_nothing_is_printed_or_changed(cli, other, code):
    result = cli("render", ".", files={"a.yaml": stream(GRAPH, policy()), "b.yaml": other})
    assert (result.code, result.out) == (code, "")
    assert result.err.startswith("b.yaml:")
    assert cli("render", "-i", ".").code == code
    assert Path("a.yaml").read_text() == stream(GRAPH, policy())


def test_drain_writes_migration_and_a_hook_and_takes_them_out_again(cli):
    files = {"g.yaml": GRAPH, "p.yaml": policy("rollout: {drain: true}")}
    cli("render", "-i", ".", files=files)
    components = yaml.safe_load(Path("g.yaml").read_text())["spec"]["components"]
    frontend, decode = (each["podTemplate"]["spec"]["containers"][0] for each in components)
    assert [entry["name"] for entry in frontend["env"]] == ["DYN_MIGRATION_LIMIT"]
    assert decode["lifecycle"]["preStop"]["exec"]["command"]
    cli("render", "-i", ".", files={"p.yaml": policy("rollout: {drain: false}")})
    assert Path("g.yaml").read_text() == GRAPH


def test_workloads_carry_the_limits_and_the_charts_engine_image(cli):
    out = cli("render", "--workloads", "-n", "prod", "-", stdin=stream(GRAPH, policy())).out
    objects = list(yaml.safe_load_all(out))
    assert {obj["metadata"]["namespace"] for obj in objects} == {"prod"}
    [decode] = [
        obj["spec"]["template"]["spec"]["containers"][0]
        for obj in objects
        if obj["kind"] == "Deployment" and "decode" in obj["metadata"]["name"]
    ]
    assert {"name": REQUEST, "value": "16"} in decode["env"]
    values = yaml.safe_load((ROOT / "charts/dgd-admission/values.yaml").read_text())
    assert decode["image"] == DEFAULT_ENGINE_IMAGE == values["engineImage"]


def test_workloads_have_the_guard_or_say_why_not(cli):
    def render(*args, options=()):
        manifest = yaml.safe_dump(dgds.dgd("chat", dgds.frontend(*args)))
        result = cli("render", "--workloads", *options, "-", stdin=manifest)
        return result.code, "name: guard" in result.out, "unguarded-frontend" in result.err

    assert render() == (0, True, False)
    assert render("--kserve-grpc-server") == (0, False, True)
    assert render("--kserve-grpc-server", options=["--guard-image="]) == (0, False, False)


def test_workloads_get_no_limits_from_a_policy_that_only_audits(cli):
    audit = policy("mode: Audit\n  decode: {requestLimit: 8}")
    result = cli("render", "--workloads", "-", stdin=stream(GRAPH, audit))
    assert result.out == cli("render", "--workloads", "-", stdin=GRAPH).out != ""


def test_workloads_refuse_by_name_what_standalone_mode_cannot_run(cli):
    result = cli("render", "--workloads", "-", stdin=GRAPH + "      multinode: {nodeCount: 2}\n")
    assert (result.code, result.out) == (1, "")
    assert result.err.startswith("<stdin>:22: error: decode: spec.components[1].multinode")


def test_workloads_refuse_what_the_api_server_would(cli):
    result = cli("render", "--workloads", "-", stdin=GRAPH + "      replica: 2\n")
    assert (result.code, result.out) == (2, "")
    assert ":22: error: spec.components[1].replica: unknown field; did you mean" in result.err


@pytest.mark.parametrize("options", [(), ("--workloads",)])
@pytest.mark.parametrize(
    ("field", "problem"),
    [("volumeMounts: [{mountPath: /a}]", "field"), ("volumeMounts: 3", "array")],
)
def test_a_malformed_pod_is_named_and_does_not_crash(cli, options, field, problem):
    text = stream(f"{GRAPH}{' ' * 14}{field}\n", policy("rollout: {drain: true}"))
    result = cli("render", *options, "-", stdin=text)
    assert (result.code > 0, result.out) == (True, "")
    assert problem in result.err


@needs_corpus
def test_nvidias_manifests_take_limits_and_come_back_byte_for_byte(cli):
    originals = {
        str(path.relative_to(CORPUS)): path.read_bytes() for path in CORPUS.rglob("*.y*ml")
    }
    namespaces = {g["namespace"] for g in cli("check", "-o", "json", ".", files=originals).graphs}
    spec = "defaults: {requestLimit: 1}\n  rollout: {drain: true}"
    everywhere = (policy(spec, "{selector: {}}", f"p, namespace: '{each}'") for each in namespaces)
    assert cli("render", "-i", ".", files={"p.yaml": stream(*everywhere)}).code == 0
    Path("p.yaml").unlink()
    assert sum(Path(name).read_bytes() != text for name, text in originals.items()) > 300
    assert cli("render", "-i", ".").code == 0
    assert [name for name, text in originals.items() if Path(name).read_bytes() != text] == []
