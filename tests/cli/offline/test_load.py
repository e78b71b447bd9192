"""Real repositories: charts, links, encrypted values and unrelated files."""

import subprocess
from pathlib import Path

import pytest

from e2e.host.programs import program
from tests.support.samples import BROKEN, GRAPH, REQUEST, policy, stream, with_variable

CHART = {
    "llm/Chart.yaml": "apiVersion: v2\nname: llm\nversion: 1.0.0\n",
    "llm/values.yaml": "seqs: 0\n",
    "llm/templates/policy.yaml": policy(),
    "llm/templates/graphs/chat.yaml": "{{- if true }}\n"
    + GRAPH.replace("128", "{{ .Values.seqs }}")
    + "{{- end }}\n",
    "llm/templates/service.yaml": "kind: Service\nmetadata:\n  name: {{ .Release.Name }}\n",
}
SECRET = "ENC[AES256_GCM,data:9fY=,iv:c2FsdA==,tag:dGFn,type:str]"
SOPS = f"sops:\n  mac: {SECRET}\n  version: 3.10.2\n"


def test_findings_in_helms_output_name_their_template(cli):
    cli("check", ".", files=CHART)
    stdin = subprocess.check_output([program("helm"), "template", "llm"])
    template = "llm/templates/graphs/chat.yaml"
    assert f"[invalid-limit] (from {template})\n" in cli("check", "-", stdin=stdin).out
    assert cli("check", "-o", "json", "-", stdin=stdin).graphs[0]["template"] == template
    assert f"::error file={template},title=" in cli("check", "-o", "github", "-", stdin=stdin).out
    misspelt = stdin.replace(b"maxNumActiveSeqs", b"maxActive")
    assert "(from llm/templates/policy.yaml)" in cli("check", "-", stdin=misspelt).err


@pytest.mark.parametrize("named", [["."], ["a.yaml", *CHART]])
def test_a_charts_raw_templates_do_not_fail_the_run(cli, named):
    result = cli("check", "--strict", *named, files=CHART | {"a.yaml": GRAPH})
    assert result.code == 0
    [note] = result.err.splitlines()
    assert "chat.yaml is a chart's template, and is not checked; pipe `helm template llm`" in note


@pytest.mark.parametrize(
    "content",
    [
        "{% for host in hosts %}\n- {{ host }}\n{% endfor %}\n",
        '// editor settings\n{"a": 1,}\n',
        "just words\n",
        b"\x89PNG\r\n\x1a\n\0\0",
    ],
    ids=["jinja", "comments", "text", "binary"],
)
def test_an_unrelated_file_fails_only_when_it_is_asked_for(cli, content):
    result = cli("check", "--strict", ".", "b.json", files={"a.yaml": GRAPH, "b.json": content})
    assert (result.code, result.err.startswith("note: b.json names no DGD")) == (0, True)
    assert cli("render", ".").out == GRAPH
    assert cli("check", "b.json").code == 2


@pytest.mark.parametrize("pattern", ["vendor", "./vendor/", "*.j2.yaml", "vendor/x/*"])
def test_files_can_be_left_out(cli, pattern):
    files = {"vendors.yaml": GRAPH, "vendor/x/a.j2.yaml": f"{{% if a %}}\n{GRAPH}"}
    assert cli("check", ".", files=files).code == 2
    assert cli("check", "--strict", "--exclude", pattern, ".", *files).code == 0


def test_a_linked_folder_is_checked_once_though_links_go_in_a_circle(cli):
    cli("check", ".", files={"shared/a.yaml": BROKEN, "site/b.yaml": GRAPH})
    for link, target in (
        ("site/one", "../shared"),
        ("site/two", "../shared"),
        ("shared/up", "../site"),
    ):
        Path(link).symlink_to(target)
    result = cli("check", "-o", "json", "site")
    assert [graph["file"] for graph in result.graphs] == ["site/b.yaml", "site/one/a.yaml"]
    assert result.code == 1


def config_map(key):
    return f"kind: ConfigMap\nmetadata: {{name: c}}\ndata:\n  {key}: {SECRET}\n{SOPS}"


MOUNTED = GRAPH.replace("--max-num-seqs 128", "--config /c/engine.yaml") + (
    "              volumeMounts: [{name: c, mountPath: /c}]\n"
    "          volumes: [{name: c, configMap: {name: c}}]\n"
)


@pytest.mark.parametrize(
    ("text", "rules"),
    [
        (with_variable(SECRET) + SOPS, ["unresolved-value"]),
        (
            stream(f"{GRAPH}{' ' * 14}envFrom: [configMapRef: {{name: c}}]\n", config_map(REQUEST)),
            ["unresolved-value"],
        ),
        (stream(MOUNTED, config_map("engine.yaml")), []),
        (
            stream(GRAPH, policy(f"decode:\n    requestLimit: {SECRET}") + SOPS),
            ["encrypted-policy"],
        ),
        (stream(GRAPH, policy() + SOPS), []),
        (f"{GRAPH}      replicas: {SECRET}\n{SOPS}", None),
        (GRAPH.partition("- |")[0] + f"- {SECRET}\n{SOPS}", ["not-checked"]),
        (f"kind: {SECRET}\nspec:\n  services: {{}}\n{SOPS}", ["not-checked", "no-graph"]),
        (stream(GRAPH, f"kind: {SECRET}\ndata:\n  token: {SECRET}\n{SOPS}"), []),
    ],
    ids=["env", "imported", "file", "policy", "plain-policy", "replicas", "args", "all", "secret"],
)
def test_an_encrypted_value_is_unknown_and_not_invalid(cli, text, rules):
    result = cli("check", "-o", "json", "-", stdin=text)
    assert (result.code, result.err) == (0, "")
    assert rules is None or result.rules == rules


@pytest.mark.parametrize("options", [["-i"], []])
def test_render_never_edits_a_file_that_sops_has_sealed(cli, options):
    files = {"a.yaml": GRAPH + SOPS, "b.yaml": stream(GRAPH, policy())}
    result = cli("render", *options, ".", files=files)
    assert (result.code, result.out) == (2, "")
    assert "a.yaml is encrypted by SOPS" in result.err
    assert {name: Path(name).read_text() for name in files} == files


def test_render_keeps_the_limits_of_a_policy_that_it_cannot_read(cli):
    cli("render", "-i", ".", files={"a.yaml": GRAPH, "p.yaml": policy(), "c.yaml": config_map("k")})
    rendered = Path("a.yaml").read_text()
    sealed = policy(f"decode:\n    requestLimit: {SECRET}") + SOPS
    assert cli("render", "-i", ".", files={"p.yaml": sealed}).code == 1
    assert Path("a.yaml").read_text() == rendered != GRAPH


HEAD = GRAPH.partition("  components:")[0] + "  components:\n"
ONLY_ARGS = "{containers: [{name: main, args: [--max-num-seqs, '8']}]}"


@pytest.mark.parametrize(
    ("text", "rules"),
    [
        (stream(GRAPH, policy(), f"{HEAD}    - {{name: decode, replicas: 2}}\n"), ["not-checked"]),
        (
            stream(GRAPH, f"{HEAD}    - {{name: decode, podTemplate: {{spec: {ONLY_ARGS}}}}}\n"),
            ["not-checked"],
        ),
        ("{{ with .Values.ingress }}\nkind: Ingress\nspec: {{ toYaml . }}\n{{ end }}\n", []),
        (
            stream(config_map(REQUEST), f"{GRAPH}{' ' * 14}envFrom: [configMapRef: {{name: c}}]\n"),
            ["unresolved-value"],
        ),
    ],
    ids=["patch-of-replicas", "patch-of-args", "stray-template", "sealed-config-map"],
)
def test_an_odd_unrelated_file_does_not_fail_its_folder(cli, text, rules):
    files = {"mixed.yaml": text, "other.yaml": GRAPH.replace("name: chat", "name: b")}
    result = cli("check", "-o", "json", ".", files=files)
    assert (result.code, result.rules) == (0, rules)
