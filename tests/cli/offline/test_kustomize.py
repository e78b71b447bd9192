"""Folders with a kustomization, built by the real program."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from e2e.host.cache import REPOSITORY
from tests.support.samples import BROKEN, GRAPH, REQUEST, policy, stream

pytestmark = pytest.mark.usefixtures("kubectl")

HEAD = "apiVersion: nvidia.com/v1alpha1\nkind: DynamoGraphDeployment\nmetadata:\n  name: chat\n"
WORKER = f"{HEAD}spec:\n  services:\n    decode:\n"
CONTAINER = "      extraPodSpec:\n        mainContainer:\n"
BASE = f"""{WORKER}      componentType: worker
{CONTAINER}          command: [python3, -m, dynamo.vllm]
          args: [--max-num-seqs, "64"]  # measured
          env:
            - {{name: HF_HOME, value: /cache}}
"""
REPLICAS = f"{WORKER}      replicas: 3\n"


def arguments(*words):
    return f"{WORKER}{CONTAINER}          args: {json.dumps(words)}\n"


def limit(number, **names):
    return policy(f"defaults: {{requestLimit: {number}}}", **names)


def overlay(name, patch=REPLICAS, own_policy=None, **fields):
    resources = ["../base", *(["policy.yaml"] if own_policy else [])]
    spec = {"resources": resources, "patches": [{"path": "patch.yaml"}]} | fields
    files = {"kustomization.yaml": json.dumps(spec), "patch.yaml": patch, "policy.yaml": own_policy}
    return {f"{name}/{file}": text for file, text in files.items() if text}


def base(*documents):
    text = stream(*documents or [BASE])
    return {"base/kustomization.yaml": "resources: [graph.yaml]\n", "base/graph.yaml": text}


def unchanged(files):
    return all(Path(name).read_text() == text for name, text in files.items())


def test_each_overlay_is_checked_as_it_is_built_and_the_base_not_alone(cli):
    files = base() | overlay("eu", arguments("--max-num-seqs", "96"), limit(9), namespace="eu")
    result = cli("check", "-o", "json", ".", files=files | overlay("us", own_policy=limit(5)))
    places = [(each["file"], each["kustomization"], each["namespace"]) for each in result.graphs]
    assert places == [("base/graph.yaml", "eu", "eu"), ("base/graph.yaml", "us", "default")]
    assert (result.limits("maxNumSeqs"), result.limits()) == ([96, 64], [9, 5])
    assert (result.code, result.rules, result.err) == (0, [], "")


def test_a_finding_names_the_file_that_wrote_the_value_and_the_overlay(cli):
    files = base(BASE.replace('"64"', '"many"')) | overlay("eu", arguments("--max-num-seqs", "0"))
    first, second, _ = cli(
        "check", ".", files=files | overlay("us", namePrefix="us-")
    ).out.splitlines()
    assert first.startswith("eu/patch.yaml:10: error:")
    assert first.endswith("(as built by eu)")
    assert second.startswith("base/graph.yaml:12: error:")
    assert second.endswith("(as built by us)")
    assert "::error file=eu/patch.yaml,line=10," in cli("check", "-o", "github", "eu").out
    assert cli("check", "-o", "json", "eu").findings[0]["file"] == "eu/patch.yaml"


@pytest.mark.parametrize("named", ["eu/patch.yaml", "eu/kustomization.yaml", "eu/"])
def test_naming_a_patch_checks_its_kustomization(cli, named):
    files = base() | overlay("eu", arguments("--max-num-seqs", "96"))
    result = cli("check", "-o", "json", named, files=files)
    assert (result.code, result.limits("maxNumSeqs")) == (0, [96])


def test_a_generated_config_map_and_a_component_are_part_of_the_build(cli):
    reference = "          envFrom: [{configMapRef: {name: gate}}]\n"
    files = base(BASE + reference) | {
        "big/Kustomization": "kind: Component\npatchesStrategicMerge: [more.yml]\n",
        "big/more.yml": arguments("--max-num-seqs", "256"),
        "eu/gate.env": f"{REQUEST}=40\n",
    }
    generator = {"name": "gate", "envs": ["gate.env"], "options": {"disableNameSuffixHash": True}}
    files |= overlay("eu", components=["../big"], configMapGenerator=[generator])
    result = cli("check", "-o", "json", ".", files=files)
    assert (result.code, result.limits(), result.limits("maxNumSeqs")) == (0, [40], [256])
    assert "big is not checked" in cli("check", "big").err


@pytest.mark.parametrize(
    "fields",
    [
        {"configMapGenerator": [{"name": "gate", "literals": [f"{REQUEST}=40"]}]},
        {"namePrefix": "eu-", "resources": ["../base", "gate.yaml"]},
    ],
    ids=["hash", "prefix"],
)
def test_a_reference_to_a_config_map_that_kustomize_renames_is_reported(cli, fields):
    gate = f"apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: gate}}\ndata: {{{REQUEST}: '40'}}\n"
    files = base(f"{BASE}          envFrom: [configMapRef: {{name: gate}}]\n")
    files |= overlay("eu", **fields) | {"eu/gate.yaml": gate}
    [finding] = cli("check", "-o", "json", ".", files=files).findings
    assert (finding["rule"], finding["line"]) == ("renamed-config-map", 15)


def test_one_overlays_policy_does_not_protect_another(cli):
    files = base() | overlay("prod") | overlay("staging", own_policy=limit(5))
    result = cli("check", "--require-limits", "-o", "json", ".", files=files)
    assert (result.code, result.limits(), result.rules) == (1, [64, 5], ["unprotected-pool"])


@pytest.mark.parametrize("listing", [{}, {"policies/kustomization.yaml": "resources: [all.yaml]"}])
def test_policies_in_a_build_of_their_own_apply_to_every_build(cli, listing):
    files = base() | overlay("prod") | {"policies/all.yaml": limit(7)} | listing
    assert cli("check", "-o", "json", ".", files=files).limits() == [7]


def test_a_policy_that_its_kustomization_leaves_out_protects_nothing(cli):
    files = base() | overlay("prod") | {"prod/policy.yaml": limit(7)}
    result = cli("check", "-o", "json", ".", files=files)
    assert (result.limits(), result.rules) == ([64], ["policy-without-target"])
    assert "prod/kustomization.yaml does not list this file" in result.findings[0]["message"]


@pytest.mark.parametrize(("field", "name"), [("namePrefix", "x-chat"), ("nameSuffix", "chat-x")])
def test_a_renamed_graph_leaves_its_policy_without_a_target(cli, field, name):
    files = base(BASE, limit(7)) | overlay("prod", **{field: name.replace("chat", "")})
    [finding] = cli("check", "-o", "json", ".", files=files).findings
    assert (finding["rule"], finding["file"]) == ("policy-without-target", "base/graph.yaml")
    assert f"kustomize renames chat to {name}" in finding["message"]


def test_a_failed_build_is_an_error_only_if_it_mentions_a_dgd_or_policy(cli):
    files = {"web/kustomization.yaml": "resources: [gone.yaml]\n", "a.yaml": GRAPH}
    assert cli("check", "--strict", ".", files=files).code == 0
    result = cli("check", ".", files=base() | overlay("prod", resources=["../base", "absent.yaml"]))
    assert result.code == 2
    assert result.err.startswith("prod/kustomization.yaml: error: kustomize cannot build it: ")
    assert "absent.yaml" in result.err


def test_a_flux_kustomization_is_not_built(cli):
    flux = "apiVersion: kustomize.toolkit.fluxcd.io/v1\nkind: Kustomization\nspec: {path: ./a}\n"
    assert cli("check", ".", files={"kustomization.yaml": flux, "a.yaml": BROKEN}).code == 1


def test_without_kustomize_check_reports_what_was_not_checked(cli, monkeypatch):
    monkeypatch.setenv("PATH", "")
    files = base(BASE, limit(7)) | overlay("prod", arguments("--max-num-seqs", "96"))
    result = cli("check", "-o", "json", ".", files=files)
    assert (result.code, result.rules, result.limits("maxNumSeqs")) == (0, ["not-built"], [64])
    assert result.findings[0]["file"] == "prod/kustomization.yaml"
    for words in (["check", "--strict"], ["check", "--require-limits"], ["render", "-i"]):
        assert cli(*words, ".").code == 1
    assert unchanged(files)


@pytest.mark.parametrize("patch", [REPLICAS, arguments("--max-num-seqs", "96")])
def test_a_patch_that_no_kustomization_lists_is_not_checked_or_edited(cli, patch):
    files = {"a.yaml": stream(BASE, limit(7)), "flux/patch.yaml": patch}
    result = cli("check", "-o", "json", ".", files=files)
    assert (result.code, result.rules, result.limits()) == (0, ["not-checked"], [7])
    assert cli("render", "-i", ".").code == 0
    assert Path("flux/patch.yaml").read_text() == patch
    assert REQUEST in Path("a.yaml").read_text()


def test_a_dgd_with_no_command_is_not_a_patch_of_a_dgd_in_another_namespace(cli):
    whole, bare = (
        each | {"metadata": {"name": "chat", "namespace": namespace}}
        for each, namespace in zip(map(yaml.safe_load, (BASE, REPLICAS)), "ab", strict=True)
    )
    result = cli("check", "-o", "json", "-", stdin=yaml.safe_dump_all([whole, bare]))
    assert [graph["namespace"] for graph in result.graphs] == ["a", "b"]


def test_render_prints_the_build_with_its_limits(cli):
    files = base() | overlay("prod", own_policy=limit(7), namespace="prod")
    out = cli("render", "prod", files=files | {"prod/old.yaml": GRAPH.replace("chat", "old")}).out
    assert "name: old" not in out
    assert "old-decode" not in cli("render", "--workloads", "prod").out
    [dgd] = [each for each in yaml.safe_load_all(out) if "services" in each["spec"]]
    assert (dgd["metadata"]["namespace"], dgd["spec"]["services"]["decode"]["replicas"]) == (
        "prod",
        3,
    )
    assert "origin" not in out
    assert cli("check", "-o", "json", "-", stdin=yaml.safe_dump(dgd)).limits() == [7]


@pytest.mark.parametrize("listed", [True, False])
def test_render_in_place_edits_the_base_and_never_a_patch(cli, kubectl, listed):
    files = base(BASE, limit(7)) if listed else base() | {"base/policy.yaml": limit(7)}
    patches = overlay("eu", namespace="eu" if listed else "default") | overlay(
        "us", commonAnnotations={"team": "ml"}
    )
    assert cli("render", "-i", ".", files=files | patches).code == 0
    assert unchanged(patches)
    built = subprocess.check_output([kubectl, "kustomize", "us"], text=True)
    assert "HF_HOME" in built
    assert f'{REQUEST} value: "7"' in " ".join(built.split())
    assert "# measured" in Path("base/graph.yaml").read_text()
    assert "changed" not in cli("render", "-i", ".").err


def test_render_in_place_keeps_the_names_that_kustomize_will_hash(cli):
    shutil.copytree(REPOSITORY / "manifests" / "kustomize", "chat")
    assert "shared by chat/prod" in cli("render", "-i", "chat").err
    assert cli("render", "-i", "--exclude", "prod", "chat").code == 0
    graph = Path("chat/base/graph.yaml").read_text()
    assert REQUEST in graph
    assert "engine-" not in graph


def test_render_in_place_removes_limits_from_the_base_again(cli):
    files = base() | overlay("us", own_policy=limit(7), commonAnnotations={"team": "ml"})
    assert cli("render", "-i", ".", files=files).err == "changed base/graph.yaml\n"
    assert (
        cli(
            "render",
            "-i",
            ".",
            files=overlay("us", commonAnnotations={"a": "b"}) | {"us/policy.yaml": ""},
        ).code
        == 0
    )
    assert unchanged(base())


@pytest.mark.parametrize("other", [limit(5), None])
def test_overlays_that_want_different_limits_leave_their_base_alone(cli, other):
    files = base() | overlay("prod", own_policy=limit(9)) | overlay("staging", own_policy=other)
    result = cli("render", "-i", ".", files=files)
    assert result.code == 2
    assert "shared by prod (policy in prod/policy.yaml) and staging (" in result.err
    assert unchanged(files)


@pytest.mark.parametrize(
    ("files", "named", "cause"),
    [
        (base() | overlay("prod", own_policy=limit(7)), "prod", "not a file of this input"),
        (base() | overlay("prod", BASE, limit(7)), ".", "prod patches the fields"),
        (
            base(GRAPH) | overlay("prod", GRAPH.replace("128", "32"), limit(7)),
            ".",
            "prod patches the fields",
        ),
    ],
    ids=["outside", "same-list", "whole-list"],
)
def test_render_in_place_refuses_what_would_not_reach_the_build(cli, files, named, cause):
    result = cli("render", "-i", named, files=files)
    assert (result.code, cause in result.err) == (2, True)
    assert unchanged(files)
