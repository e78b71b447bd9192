"""`check` and `explain`: their output, and input as people save it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from dgd_admission.manifests import sources
from tests.support.corpus import CORPUS, needs_corpus
from tests.support.samples import BROKEN, GRAPH, MERGED, REQUEST, policy, stream, with_variable


def value(number, origin):
    return {"value": number, "origin": origin}


@pytest.mark.parametrize("command", ["check", "explain"])
def test_the_json_has_every_limit_with_its_origin(cli, command):
    result = cli(command, "-o", "json", ".", files={"a.yaml": GRAPH, "sub/p.yml": policy()})
    decode = {"component": "decode", "role": "decode", "backend": "vllm", "dialect": "per-rank"}
    decode |= {
        "ranks": 1,
        "maxNumSeqs": value(128, "manifest"),
        "maxNumActiveSeqs": value(16, "policy"),
        "maxNumQueuedReqs": value(None, "default"),
        "maxNumBatchedTokens": value(None, "default"),
        "requestLimit": value(16, "derived"),
        "waitingLimit": value(16, "derived"),
        "queueLimit": value(32, "derived"),
        "policy": "limits",
    }
    graph = {"file": "a.yaml", "namespace": "default", "name": "chat"}
    assert json.loads(result.out) == {"graphs": [graph | {"workers": [decode], "findings": []}]}
    assert (result.code, result.err) == (0, "")


def test_an_error_names_the_line_inside_a_script_and_exits_1(cli):
    result = cli("check", "-o", "json", "a.yaml", files={"a.yaml": BROKEN})
    [finding] = result.graphs[0]["findings"]
    assert finding | {"message": ""} == {
        "rule": "active-cap-above-capacity",
        "severity": "error",
        "component": "decode",
        "path": "spec.components[1].podTemplate.spec.containers[0].args[0]",
        "line": 21,
        "message": "",
    }
    assert result.code == 1
    text = cli("check", "a.yaml").out
    assert text.startswith("a.yaml:21: error: decode: ")
    assert text.endswith("Checked 1 graph (1 pool) in 1 file: 1 error, 0 warnings.\n")


def test_explain_shows_each_limit_with_its_scope(cli):
    graph = GRAPH.replace("--model", "-dp 4 --max-num-queued-reqs 64 --model")
    out = cli("explain", "-", stdin=stream(graph, policy("decode: {requestLimit: 32}"))).out
    lines = [" ".join(line.split()) for line in out.splitlines()]
    assert "decode: role decode, backend vllm, dialect per-rank, 4 ranks" in lines
    assert "requestLimit 32 policy per rank limits: spec.decode.requestLimit" in lines
    assert "maxNumQueuedReqs 64 manifest across ranks" in lines


def test_the_runtime_version_decides_the_dialect(cli):
    result = cli("check", "--runtime-version", "1.6.1", "-o", "json", "-", stdin=GRAPH)
    assert result.graphs[0]["workers"][0]["dialect"] == "legacy"
    for version in ("unknown", "1.6.0.dev1"):
        assert cli("check", "--runtime-version", version, "-", stdin=GRAPH).code == 0
    for word in ("latest", "develop"):
        with pytest.raises(SystemExit, match="2"):
            cli("check", "--runtime-version", word, "-")


def test_an_unquoted_number_is_an_error_with_its_line_and_quoted_form(cli):
    result = cli("check", "a.yaml", files={"a.yaml": with_variable("256")})
    assert result.code == 1
    assert result.out.startswith("a.yaml:24: error:")
    assert '"256"' in result.out


def test_placeholders_are_unresolved_and_never_zero(cli):
    graph = with_variable('"${REQUEST_LIMIT}"', GRAPH.replace("128", "${SEQS}"))
    result = cli("check", "-o", "json", "-", stdin=graph)
    [worker], findings = result.graphs[0]["workers"], result.graphs[0]["findings"]
    assert worker["requestLimit"] == worker["maxNumSeqs"] == value(None, "manifest")
    assert sorted((each["rule"], each["line"]) for each in findings) == [
        ("unresolved-value", 20),
        ("unresolved-value", 24),
    ]
    assert result.code == 0


def test_merged_pools_are_both_checked(cli):
    graph = MERGED.replace('"64"', '"64", "--max-num-active-seqs", "65"')
    findings = cli("check", "-o", "json", "-", stdin=graph).graphs[0]["findings"]
    errors = [(each["component"], each["line"]) for each in findings if each["severity"] == "error"]
    assert errors == [("prefill", 12), ("decode", 12)]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le"])
def test_windows_files_give_the_same_findings_and_lines(cli, encoding, newline):
    plain = stream(GRAPH, BROKEN)
    expected = cli("check", "-o", "json", "-", stdin=plain)
    assert expected.graphs[1]["findings"][0]["line"] == 43
    saved = ("\ufeff" + plain.replace("\n", newline)).encode(encoding)
    assert cli("check", "-o", "json", "-", stdin=saved) == expected


@pytest.mark.parametrize("dump", [yaml.safe_dump, json.dumps])
@pytest.mark.parametrize("kind", ["List", "DynamoGraphDeploymentList"])
def test_every_item_of_a_list_is_checked_and_counted(cli, dump, kind):
    items = [{"kind": "Service"}, *yaml.safe_load_all(stream(GRAPH, BROKEN))]
    result = cli("check", "-", stdin=dump({"apiVersion": "v1", "kind": kind, "items": items}))
    assert result.code == 1
    assert "Checked 2 graphs" in result.out


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        ("kind: DynamoGraphDeployment\n b: 2\n", "bad.yaml:2: error: invalid YAML"),
        (GRAPH.encode("utf-16")[:-1], "bad.yaml: error: is damaged UTF-16"),
        (GRAPH.replace("Deployment", "Deploymnet"), "bad.yaml:3: error: unknown kind"),
        (GRAPH.partition("components")[0] + "components: 3\n", "bad.yaml:7: error: spec.comp"),
        (GRAPH + " " * 18 + "# " + "x" * 2**16, "bad.yaml:18: error: spec.components[1].podTemp"),
        (GRAPH + policy(), "bad.yaml:3: error: this DynamoGraphDeployment is lost"),
        (policy() + GRAPH, "bad.yaml:2: error: this DynamoAdmissionPolicy is lost"),
        (policy().replace("v1alpha1", "v1"), "bad.yaml:1: error: a policy's apiVersion must be"),
        (
            policy("decode: {requestLimt: 8}"),
            "bad.yaml:6: error: spec.decode.requestLimt: unknown field; "
            "did you mean `requestLimit`?",
        ),
    ],
    ids=lambda text: text[10:40] if text[:3] == "bad" else "",
)
def test_a_bad_file_exits_2_and_the_others_are_still_checked(cli, content, problem):
    result = cli("check", "-o", "json", ".", files={"bad.yaml": content, "z.yaml": BROKEN})
    assert result.err.startswith(problem)
    assert (result.code, [graph["name"] for graph in result.graphs]) == (2, ["broken"])


LIMITS = f"[{{name: {REQUEST}, value: '8'}}]"


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (GRAPH.replace("name: chat", "labels: {}"), ":4: error: metadata.name: is required"),
        (GRAPH.replace("metadata:\n  name: chat\n", ""), "metadata.name: is required"),
        (GRAPH.replace("v1beta1", "v1"), ":2: error: apiVersion: must be nvidia.com/v1beta1"),
        (MERGED.partition("\n")[2], "apiVersion: must be nvidia.com/v1alpha1"),
        (GRAPH.replace("\nspec:", "\nSpec:"), "did you mean `spec`?"),
        (MERGED.replace("services:", "service:"), "did you mean `services`?"),
        (GRAPH.replace("args:", "arg:"), "arg: contains dynamo.vllm, but is not read"),
        (
            f"{MERGED}      env: {LIMITS}\n",
            f":19: error: spec.services.decode.env: contains {REQUEST}",
        ),
        (f"{MERGED}  env: {LIMITS}\n", "v1alpha1 calls this field `envs`"),
        (f"{GRAPH}  envs: {LIMITS}\n", "v1beta1 calls this field `env`"),
    ],
    ids=lambda text: "" if "\n" in text else text,
)
@pytest.mark.parametrize("command", ["check", "render --workloads"])
def test_a_mistake_that_would_hide_a_graph_or_its_limits_exits_2(cli, command, content, problem):
    result = cli(*command.split(), "-", stdin=content)
    assert (result.code, result.err.count(problem)) == (2, 1)


def test_a_graph_without_a_name_is_still_checked(cli):
    result = cli("check", "-", stdin=BROKEN.replace("name: broken", "labels: {}"))
    assert "[active-cap-above-capacity]" in result.out


@pytest.mark.parametrize(
    "content",
    [
        GRAPH.replace("name: chat", "generateName: chat-"),
        GRAPH.replace("name: chat", "name: ${NAME}"),
        f"{GRAPH}  newerField: {{a: 1}}\n",
        f"x-limits: {LIMITS}\n{GRAPH}",
    ],
    ids=["generated-name", "placeholder", "newer-field", "anchors"],
)
def test_an_unknown_field_that_hides_no_limit_is_accepted(cli, content):
    result = cli("check", "-", stdin=content)
    assert (result.code, result.err) == (0, "")


@needs_corpus
def test_nvidias_own_manifests_have_no_structural_problem(cli):
    result = cli("check", CORPUS)
    assert (result.code, result.err) == (0, "")


def test_the_fields_of_the_other_api_version_are_noted(cli):
    result = cli("check", "-", stdin=MERGED.replace("v1alpha1", "v1beta1"))
    assert result.code == 0
    assert "for NVIDIA's operator write nvidia.com/v1alpha1" in result.err


def test_input_that_is_absent_empty_or_too_large_exits_2(cli, monkeypatch):
    monkeypatch.setattr(sources, "MAX_FILE_BYTES", 2**20)
    files = {"docs/a.md": "", "big.yaml": "#" * (2**20 + 1)}
    result = cli("check", "absent.yaml", "docs", "-", "big.yaml", files=files)
    assert result.code == 2
    assert result.err.splitlines() == [
        "absent.yaml: error: cannot be read: no such file or directory",
        "docs: error: contains no .yaml, .yml, .json file",
        "<stdin>: error: is empty; did the command before the pipe fail?",
        "big.yaml: error: is larger than the limit of 1 MiB; split it",
    ]


def test_a_folder_may_contain_unrelated_files_and_a_file_counts_once(cli):
    files = {
        "a.yaml": GRAPH,
        "request.yaml": "apiVersion: nvidia.com/v1beta1\nkind: DynamoGraphDeploymentRequest\n",
        "values.yaml": "replicas: 2\n",
        "patch.json": '[{"op": "remove", "path": "/spec"}]',
        "empty.yaml": "",
        ".git/b.yaml": BROKEN,
    }
    result = cli("check", "./a.yaml", ".", files=files)
    assert result == (0, "Checked 1 graph (1 pool) in 5 files: 0 errors, 0 warnings.\n", "")


def test_each_overlay_gets_its_own_policy_of_the_same_name(cli):
    files = {"dev/g.yaml": GRAPH, "dev/p.yaml": policy("decode: {requestLimit: 2}")}
    files |= {"prod/g.yaml": GRAPH, "prod/p.yaml": policy("decode: {requestLimit: 9}")}
    graphs = cli("check", "-o", "json", ".", files=files).graphs
    assert [graph["workers"][0]["requestLimit"]["value"] for graph in graphs] == [2, 9]


def test_a_config_map_is_read_unless_two_files_disagree_about_it(cli):
    def config_map(limit):
        return f"kind: ConfigMap\nmetadata: {{name: c}}\ndata: {{limit: '{limit}'}}\n"

    def limit(**files):
        result = cli("check", "-o", "json", "-", *files, files=files, stdin=graph)
        return result.graphs[0]["workers"][0]["requestLimit"]["value"]

    graph = with_variable("X").replace(
        "value: X", "valueFrom: {configMapKeyRef: {name: c, key: limit}}"
    )
    assert limit(a=config_map(7)) == 7
    assert limit(a=config_map(7), b=config_map(8)) is None


def test_a_policy_that_applies_to_nothing_is_noted(cli):
    text = stream(GRAPH, policy(name="limits, namespace: prod"))
    assert "policy prod/limits targets no DGD" in cli("check", "-", stdin=text).out
    assert "chat is in namespace default" in cli("check", "-", stdin=text).out
    assert cli("check", "-n", "prod", "-", stdin=text).out.endswith(" 0 warnings.\n")
    beaten = stream(GRAPH, policy(target="{selector: {}}", name="all"), policy())
    assert "from policy limits, and not from policy all" in cli("check", "-", stdin=beaten).err


def test_github_annotations_escape_their_delimiters(cli):
    files = {"a,b%.yaml": BROKEN, "c.yaml": "[\n"}
    out = cli("check", "-o", "github", *files, files=files).out
    assert "::error file=a%2Cb%25.yaml,line=21,title=active-cap-above-capacity::decode: " in out
    assert "::error file=c.yaml,line=1,title=unreadable input::invalid YAML" in out


def test_colour_is_only_for_a_terminal_and_a_manifest_cannot_add_its_own(cli, monkeypatch):
    graph = BROKEN.replace("name: decode", 'name: "\\e[2J"')
    assert "\x1b" not in cli("explain", "-", stdin=graph).out
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    assert "\x1b[31merror" in cli("check", "-", stdin=graph).out
    monkeypatch.setenv("NO_COLOR", "1")
    assert "\x1b" not in cli("check", "-", stdin=graph).out


def test_text_that_the_locale_lacks_is_escaped():
    out = subprocess.check_output(
        [sys.executable, "-m", "dgd_admission", "explain", "-"],
        input=GRAPH.replace("name: chat", "name: café").encode(),
        env=os.environ | {"PYTHONIOENCODING": "ascii"},
    )
    assert out.startswith(rb"default/caf\xe9 in <stdin>")


def test_the_offline_commands_import_no_cluster_client():
    script = (
        "import sys; from dgd_admission.cli.offline import check, explain, render;"
        "print(*{'kopf', 'kubernetes', 'aiohttp', 'requests'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "\n"


def test_bash_completes_an_option_of_a_command():
    script = """
        eval "$(dgd-admission completion bash)"
        COMP_LINE='dgd-admission check --runt' COMP_POINT=26 COMP_TYPE=9
        _python_argcomplete dgd-admission
        echo "${COMPREPLY[@]}"
    """
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    out = subprocess.check_output(["bash", "-c", script], env=os.environ | {"PATH": path})
    assert out.split() == [b"--runtime-version"]
