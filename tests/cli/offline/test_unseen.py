"""Inputs that could hide a graph, a pool or a policy from the check."""

import json

import pytest
import yaml

from tests.support.gitops import application, fleet, graph, kustomization, limit, obj
from tests.support.samples import policy, stream

pytestmark = pytest.mark.usefixtures("kubectl")

BASE = {
    "base/graph.yaml": stream(graph(), limit(6)),
    "base/kustomization.yaml": kustomization("graph.yaml"),
}


@pytest.mark.parametrize(
    "spec",
    [
        "defaults: {requestLimit: '${LIMIT}'}",
        "defaults: {queueLimit: '${LIMIT:=4}'}",
        "tuning: {mode: Live, ttft: '${TTFT}ms'}",
        "mode: $MODE",
        "rollout: {drain: '{{ drain }}'}",
        "tuning: {mode: Live, ttft: 1s, classes: [{name: a, frontends: [a], priority: $P}]}",
    ],
)
def test_a_placeholder_in_a_policy_is_unknown_and_not_invalid(check, cli, spec):
    result = check({"a.yaml": stream(graph(), policy(spec))})
    assert (result.code, result.rules) == (0, ["unresolved-value"])
    assert (check({}, "--require-limits").code, cli("render", ".").code) == (1, 1)


def test_a_placeholder_does_not_hide_another_mistake(check):
    result = check({"a.yaml": policy("defaults: {requestLimit: $A, queueLimt: $B}")})
    assert (result.code, "did you mean `queueLimit`" in result.err) == (2, True)


def release(**spec):
    return obj("helm.toolkit.fluxcd.io/v2", "HelmRelease", "extras", spec=spec)


PATCHED = [{"kustomize": {"patches": [{"target": {"kind": "DynamoGraphDeployment"}}]}}]
METRICS = "spec:\n  resources:\n    - groupVersionKind: {kind: DynamoGraphDeployment}\n"


@pytest.mark.parametrize(
    ("text", "rules"),
    [
        (release(values={"objects": [yaml.safe_load(graph(name="b"))]}), ["not-checked"]),
        (release(values={"templates": [graph(name="{{ .Release.Name }}")]}), ["not-checked"]),
        (release(values={"objects": [yaml.safe_load(limit(3))]}), ["not-checked"]),
        (release(postRenderers=PATCHED), ["not-checked"]),
        (application("", chart="raw", helm={"values": graph(name="b")}), ["not-checked"]),
        (obj("v1", "ConfigMap", "values", data={"values.yaml": graph()}), ["not-checked"]),
        (obj("v1", "ConfigMap", "metrics", data={"config.yaml": METRICS}), []),
        (obj("v1", "Scaler", "s", spec={"targetRef": {"kind": "DynamoGraphDeployment"}}), []),
    ],
    ids=["values", "text", "policy", "patched", "argo", "values-from", "metrics", "reference"],
)
def test_a_graph_inside_another_object_is_reported_as_unchecked(check, text, rules):
    result = check({"a.yaml": stream(graph(), limit(6)), "b.yaml": text}, "--strict")
    assert (result.code, result.rules) == (len(rules), rules)


def test_a_release_that_is_checked_elsewhere_can_be_excluded_though_it_is_listed(check):
    files = {"b/release.yaml": release(values={"objects": [yaml.safe_load(graph(name="b"))]})}
    files |= BASE | {"b/kustomization.yaml": kustomization("release.yaml")}
    assert check(files).rules == ["not-checked"]
    assert check({}, "--exclude", "release.yaml").rules == []


@pytest.mark.parametrize("entry", ["policy.yaml", "../more"])
def test_a_component_that_nothing_uses_protects_nothing(check, entry):
    files = {
        "base/graph.yaml": graph(),
        "base/kustomization.yaml": kustomization("graph.yaml"),
        "parts/limits/kustomization.yaml": kustomization(entry, kind="Component"),
        "parts/limits/policy.yaml": limit(6),
    }
    if entry == "../more":
        files |= {
            "parts/more/kustomization.yaml": kustomization("p.yaml"),
            "parts/more/p.yaml": limit(6),
        }
    result = check(files, "--require-limits")
    assert (result.limits(), result.rules[-1]) == ([None], "unprotected-pool")


def test_a_graph_in_a_component_that_nothing_uses_is_still_checked(check):
    own = kustomization("graph.yaml", kind="Component")
    result = check({"part/kustomization.yaml": own, "part/graph.yaml": stream(graph(), limit(6))})
    assert result.limits() == [6]


@pytest.mark.parametrize(
    "files",
    [
        {"eu/kustomization.yaml": kustomization("../renamed")},
        {"eu/kustomization.yaml": kustomization("../base/renamed.yaml")},
        {"eu/kustomization.yaml": kustomization("../bare"), "bare/a.yaml": ""},
        {"eu/kustomization.yaml": kustomization(components=["gone"])},
        {"eu/kustomization.yaml": "resources: [../base\n"},
        {"eu/kustomization.yaml": kustomization("old.yaml"), "eu/new.yaml": graph(name="b")},
    ],
    ids=["base", "file", "no-kustomization", "component", "syntax", "renamed-beside"],
)
def test_an_overlay_whose_objects_are_not_known_fails_a_strict_run(check, files):
    result = check(BASE | files, "--strict")
    assert (result.code, result.rules) == (1, ["not-built"])
    assert result.findings[0]["file"] == "eu/kustomization.yaml"


def test_overlays_that_include_each_other_are_an_error(check):
    files = {"a/kustomization.yaml": kustomization("../b", "g.yaml"), "a/g.yaml": graph()}
    result = check(files | {"b/kustomization.yaml": kustomization("../a")})
    assert (result.code, "cycle" in result.err) == (2, True)


def model(name, **labels):
    namespace = obj("v1", "Namespace", "models", {"labels": labels}) if labels else ""
    return {
        f"{name}/all.yaml": stream(graph(name=name), namespace),
        f"{name}/kustomization.yaml": kustomization("all.yaml", namespace="models"),
    }


def test_a_namespace_in_one_build_applies_to_others_unless_definitions_differ(check):
    result = check(model("a", tier="gold") | model("b") | {"p.yaml": fleet(9, tier="gold")})
    assert (result.limits(), result.rules) == ([9, 9], [])
    result = check(model("c", tier="tin"))
    assert (result.limits(), result.rules) == ([9, None, None], ["unknown-namespace"])


def merge_patch(*components):
    spec = {"components": components}
    return obj("nvidia.com/v1beta1", "DynamoGraphDeployment", "chat", spec=spec)


FRONTEND, WORKER = yaml.safe_load(graph())["spec"]["components"]
MORE_MEMORY = {"spec": {"containers": [{"name": "main", "resources": {}}]}}


@pytest.mark.parametrize(
    ("components", "rules"),
    [
        ([{"name": "gpu", "replicas": 2}], ["replaced-list"]),
        ([FRONTEND | {"replicas": 2}], ["replaced-list"]),
        ([FRONTEND, WORKER | {"podTemplate": MORE_MEMORY}], ["replaced-list"]),
        ([FRONTEND, WORKER | {"replicas": 2}], []),
        ([FRONTEND, WORKER | {"name": "other"}], []),
    ],
    ids=["replicas", "frontend", "container", "whole", "another-worker"],
)
def test_a_merge_patch_that_removes_a_worker_is_named(check, components, rules):
    own = kustomization("../base", patches=[{"patch": merge_patch(*components)}])
    assert check(BASE | {"eu/kustomization.yaml": own}).rules == rules


@pytest.mark.parametrize(
    ("component", "text", "rules"),
    [
        (FRONTEND, limit(6), ["no-pool"]),
        ({"name": "gpu", "replicas": 2}, fleet(6), ["no-pool"]),
        (FRONTEND, fleet(6), []),
    ],
)
def test_a_graph_that_should_have_a_pool_and_has_none_is_named(check, component, text, rules):
    result = check({"a.yaml": stream(merge_patch(component), text)}, "--require-limits")
    assert (result.code, result.rules) == (len(rules), rules)


def expression(*values, key="team"):
    return {"matchExpressions": [{"key": key, "operator": "NotIn", "values": values}]}


@pytest.mark.parametrize(
    ("selector", "cause"),
    [
        (expression("ml", "test-*"), "values[1]: 'test-*' is not a valid label value"),
        (expression("a,b"), "an item of its own"),
        (expression("a", key="example.org/*"), "no wildcards"),
        ({"matchLabels": {"model": "org/name"}}, "'org/name' is not a valid label value"),
        ({"matchLabels": {"app=chat": ""}}, "is not a valid label key"),
        ({"matchLabels": {"model": "m" * 64}}, "up to 63"),
        ({"matchLabels": {"example.org/a_b.c": "", "b": "${TEAM}"}}, None),
    ],
)
def test_a_selector_that_kubernetes_would_refuse_is_refused(check, selector, cause):
    result = check({"a.yaml": limit(6, target=json.dumps({"selector": selector}))})
    assert (result.code, (cause or "") in result.err) == (2 if cause else 0, True)


def test_a_wildcard_among_namespaces_is_refused(check):
    result = check({"a.yaml": stream(graph(), fleet(6, team="ml-*"))})
    assert (result.code, "namespaceSelector.matchLabels.team" in result.err) == (2, True)


@pytest.mark.parametrize(
    ("version", "fields", "cause"),
    [
        ("v1beta1", {"type": "Prefill"}, "'Prefill' is not a type, so Kubernetes refuses"),
        ("v1beta1", {"type": "FRONTEND"}, "write `frontend`"),
        ("v1beta1", {"type": "aggregated"}, "the types are frontend, worker"),
        ("v1beta1", {"componentType": "worker"}, "v1beta1 calls this field `type`"),
        ("v1beta1", {"type": "${ROLE}"}, None),
        ("v1alpha1", {"componentType": "wroker"}, "write `worker`"),
        ("v1alpha1", {"type": "worker"}, "v1alpha1 calls this field `componentType`"),
        ("v1alpha1", {"componentType": "default"}, None),
    ],
)
def test_a_mistake_in_a_components_type_is_named(check, version, fields, cause):
    spec = {"services": {"a": fields}}
    if version == "v1beta1":
        spec = {"components": [{"name": "a"} | fields]}
    result = check(
        {"a.yaml": obj(f"nvidia.com/{version}", "DynamoGraphDeployment", "g", spec=spec)}
    )
    assert (result.code, (cause or "") in result.err) == (2 if cause else 0, True)


@pytest.mark.parametrize(
    ("text", "is_refused"),
    [
        ("{max_batch_size: 12}", True),
        ("max_batch_size: 12", True),
        ("{'max_batch_size': 12}", True),
        ('{"max_batch_size": 12,}', True),
        ("[12]", True),
        ('{"max_batch_size": 12, "a": {"b": true}}', False),
        ('{"max_batch_size": ${SIZE}}', False),
        ('{"max_batch_size": $(SIZE)}', False),
        ("", False),
    ],
)
def test_overrides_that_are_not_json_stop_the_worker(check, text, is_refused):
    dgd = graph("--override-engine-args", text).replace("dynamo.vllm", "dynamo.trtllm")
    result = check({"a.yaml": dgd})
    assert (result.code, "is not JSON" in result.out) == (is_refused, is_refused)


@pytest.mark.parametrize(
    ("script", "is_refused"),
    [
        ("python3 -m dynamo.trtllm --override-engine-args '{\"a\": 1}'", False),
        ('python3 -m dynamo.trtllm --override-engine-args "{"a": 1}"', True),
        ("DYN_TRTLLM_OVERRIDE_ENGINE_ARGS='a: 1' python3 -m dynamo.trtllm", True),
        ("echo 'max_num_seqs: 4' >/a; python3 -m dynamo.mocker --extra-engine-args /a", True),
        (
            "echo '{\"max_num_seqs\": 4}' >/a; python3 -m dynamo.mocker --extra-engine-args /a",
            False,
        ),
    ],
)
def test_json_is_checked_after_shell_expansion(check, script, is_refused):
    dgd = yaml.safe_load(graph(script))
    dgd["spec"]["components"][1]["podTemplate"]["spec"]["containers"][0]["command"] = ["sh", "-c"]
    assert ("is not JSON" in check({"a.yaml": yaml.safe_dump(dgd)}).out) == is_refused
