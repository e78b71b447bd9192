"""Our CRDs on a real API server, with no webhook in front of them."""

import copy
import json

import pytest

from dgd_admission.api.crds import definitions
from dgd_admission.api.parse import PolicyError, parse_policy
from dgd_admission.api.policy import MAX_CLASSES, MAX_MODELS, ONLY_UNDER_LIVE
from e2e.harness.graphs import DGD, dgd, frontend, mocker, policy
from e2e.host.cache import REPOSITORY
from e2e.host.wait import wait_until
from tests.support import pages


@pytest.fixture(scope="module")
def kube(control_plane):
    kube = control_plane.kubectl
    crds = definitions.policy_crd(), definitions.cluster_policy_crd(), definitions.dgd_crd()
    kube.apply(*crds, options=["--server-side"])
    kube("wait", "crd", "--all", "--for=condition=Established", "--timeout=2m")
    return kube


def requirement(operator, **more):
    return {"selector": {"matchExpressions": [{"key": "tier", "operator": operator, **more}]}}


def bounds(low, high):
    return {"ttft": "1s", "bounds": {"decode": {"minRequestLimit": low, "maxRequestLimit": high}}}


def live(*classes, **tuning):
    listed = [{"name": f"c{i}", "frontends": ["f"]} | each for i, each in enumerate(classes)]
    return {"tuning": {"mode": "Live"} | ({"classes": listed} if listed else {}) | tuning}


def models(count):
    return {f"org/Model-{index}.5": {"ttft": "1s", "itl": "1ms"} for index in range(count)}


GOOD_POLICIES = [
    {"decode": {"requestLimit": "auto", "waitingLimit": 1_000_000, "queueLimit": 0}},
    {"components": {"Big": {"maxNumSeqs": 1}}, "mode": "Audit"},
    {"target": {"selector": {}}},
    {"target": requirement("In", values=["a"])},
    {"target": requirement("Exists", values=[])},
    {"tuning": {"mode": "Disabled"}},
    {"tuning": {"mode": "Apply", "itl": "0.5ms", "cooldown": "1h30m"}},
    {"tuning": bounds(8, 8)},
    live({"priority": -1, "weight": 3, "countsAsDemand": True}, {}, ttft="1s"),
    live({}, {"itl": "40ms"}),
    live(models={"a": {}, "b": {"ttft": "1s"}}),
    live(*[{"ttft": "1s", "itl": "1ms"}] * MAX_CLASSES, models=models(MAX_MODELS)),
    live(ttft="1s", classes=[], models={}),
    live({}, ttft="1s", mode="Recommend"),
    live({}, mode="Disabled"),
]
BAD_POLICIES = [
    {"decode": {"requestLimit": 0}},
    {"decode": {"requestLimit": "8"}},
    {"decode": {"requestLimit": 1.5}},
    {"decode": {"queueLimit": -1}},
    {"decode": {"queueLimit": 1_000_001}},
    {"decode": {"maxNumSeqs": "auto"}},
    {"decode": {"requestLimt": 8}},
    {"mode": "enforce"},
    {"target": {}},
    {"target": {"name": "a", "selector": {}}},
    {"target": requirement("In")},
    {"target": requirement("Exists", values=["a"])},
    {"tuning": {}},
    {"tuning": {"ttft": "1s", "itl": "0ms"}},
    {"tuning": {"ttft": "1 second"}},
    {"tuning": bounds(9, 8)},
    {"target": {"selector": {}}, "tuning": {"mode": "Apply", "ttft": "1s"}},
    live({}, models={"a": {}}),
    live({"ttft": "1s"}, mode="Recommend"),
    live(models=models(1), mode="Recommend"),
    live({"ttft": "1s"}, itl="0s"),
    live({"ttft": "0s"}, ttft="1s"),
    live({"itl": "0s"}, mode="Disabled"),
    live(models={"a": {"itl": "0ms"}}, ttft="1s"),
    live({"name": "a"}, {"name": "a"}, ttft="1s"),
    live({"name": "Chat"}, ttft="1s"),
    live({"frontends": []}, ttft="1s"),
    live({"weight": 0}, ttft="1s"),
    live({"priority": "high"}, ttft="1s"),
    live(*[{}] * (MAX_CLASSES + 1), ttft="1s"),
    live(models=models(MAX_MODELS + 1)),
]


def test_the_api_server_accepts_the_policies_that_the_model_does(kube):
    policies = [policy(f"p{index}", **spec) for index, spec in enumerate(GOOD_POLICIES)]
    kube.apply(*policies)

    stored = {obj["metadata"]["name"]: parse_policy(obj).spec for obj in kube.list("dap")}
    assert stored == {obj["metadata"]["name"]: parse_policy(obj).spec for obj in policies}


@pytest.mark.parametrize("spec", BAD_POLICIES, ids=lambda spec: str(spec)[:120])
def test_the_api_server_refuses_the_policies_that_the_model_does(kube, spec):
    with pytest.raises(PolicyError):
        parse_policy(policy("bad", **spec))
    assert "spec" in kube.refusal(policy("bad", **spec))


def for_the_cluster(obj):
    return obj | {"kind": "ClusterDynamoAdmissionPolicy"}


def test_a_clusters_policy_has_the_same_rules_for_classes_and_models(kube):
    def under_live(specs):
        found = (spec for spec in specs if {"classes", "models"} & spec.get("tuning", {}).keys())
        return [for_the_cluster(policy(f"p{index}", **spec)) for index, spec in enumerate(found)]

    kube.apply(*under_live(GOOD_POLICIES), options=["--dry-run=server"])
    for bad in under_live(BAD_POLICIES):
        with pytest.raises(PolicyError):
            parse_policy(bad)
        assert "spec.tuning" in kube.refusal(bad)


def test_objectives_of_classes_under_recommend_are_refused_with_the_mode_to_set(kube):
    classes = [{"name": "chat", "frontends": ["f"], "ttft": "1s"}]
    assert ONLY_UNDER_LIVE in kube.refusal(
        policy("bad", tuning={"mode": "Recommend", "classes": classes})
    )


@pytest.mark.parametrize("options", [[], ["--server-side"]], ids=["client-side", "server-side"])
def test_a_stored_policy_keeps_the_mode_that_an_earlier_default_gave_it(kube, options):
    manifest, crd = (
        policy("advice", tuning={"ttft": "1s"}),
        "dynamoadmissionpolicies.dgd-admission.dev",
    )
    schema = "/spec/versions/0/schema/openAPIV3Schema/properties"
    path = f"{schema}/spec/properties/tuning/properties/mode/default"

    def default_to(mode):
        patch = json.dumps([{"op": "replace", "path": path, "value": mode}])
        kube("patch", "crd", crd, "--type=json", "-p", patch)
        new, shown = policy("new", tuning={"ttft": "1s"}), "-ojsonpath={.spec.tuning.mode}"
        create = ("create", "--filename=-", "--dry-run=server", shown)
        wait_until(lambda: kube(*create, stdin=json.dumps(new)).strip() == mode, mode)

    try:
        default_to("Recommend")
        kube.apply(manifest, options=options)
    finally:
        default_to("Live")
    kube.apply(manifest, options=options)
    kube.apply(policy("advice", tuning={"ttft": "2s"}), options=options)
    assert kube.get("dap", "advice")["spec"]["tuning"] == {
        "mode": "Recommend",
        "ttft": "2s",
        "cooldown": "30m",
    }

    kube("delete", "dap", "advice")
    kube.apply(manifest, options=options)
    assert kube.get("dap", "advice")["spec"]["tuning"]["mode"] == "Live"
    kube("delete", "dap", "advice")


def test_a_policy_with_no_classes_or_models_is_given_none(kube):
    tuning = {"mode": "Live", "ttft": "1s", "cooldown": "30m"}
    kube.apply(policy("plain", tuning=tuning))
    stored = kube.get("dap", "plain")
    kube("delete", "dap", "plain")

    assert stored["spec"]["tuning"] == tuning


def with_container(**fields):
    worker = mocker("decode")
    worker["podTemplate"]["spec"]["containers"][0] |= fields
    return dgd("bad", worker)


def with_spec(**spec):
    return dgd("bad") | {"spec": spec}


@pytest.mark.parametrize(
    ("graph", "said"),
    [
        (dgd("bad", frontend() | {"replica": 2}), 'unknown field "spec.components[0].replica"'),
        (dgd("bad", frontend() | {"type": "decoder"}), 'Unsupported value: "decoder"'),
        (with_container(envs=[]), 'containers[0].envs"'),
        (with_container(env=[{"name": "A", "value": 256}]), "must be of type string"),
        (with_spec(services={"a": {"extraPodSpecs": {}}}), "spec.services.a.extraPodSpecs"),
        (with_spec(services={"a": {}}, env=[]), "use either components and env"),
        (dgd("bad", mocker("decode"), mocker("decode", name="Decode")), "more than case"),
    ],
)
def test_a_mistake_in_a_graph_is_refused_by_name(kube, graph, said):
    assert said in kube.refusal(graph)


def test_two_managers_each_keep_their_part_of_a_component(kube):
    graph = dgd("shared", frontend(), mocker("decode"))
    del graph["spec"]["components"][1]["replicas"]
    scaled = dgd("shared", {"name": "decode", "replicas": 3})

    for obj, manager in ((graph, "git"), (scaled, "autoscaler"), (graph, "git")):
        kube.apply(obj, options=["--server-side", f"--field-manager={manager}"])

    expected = copy.deepcopy(graph["spec"])
    expected["components"][1]["replicas"] = 3
    assert kube.get(DGD, "shared")["spec"] == expected


def test_the_manuals_examples_and_the_shipped_ones_fit_the_crds(kube):
    examples = [
        obj | {"metadata": {"name": "example"}}
        for block in pages.blocks("yaml")
        if not block.invalid
        for obj in block.resources
    ]
    kube.apply(*examples, options=["--dry-run=server"])
    for folder in ("demo", "invalid", "vllm"):
        kube("apply", "--dry-run=server", "--filename", REPOSITORY / "manifests" / folder)
    for name in ("graph", "policy", "network-policy"):
        kube(
            "apply", "--dry-run=server", "--filename", REPOSITORY / f"manifests/classes/{name}.yaml"
        )
