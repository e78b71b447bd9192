import copy
import re

import pytest

from dgd_admission.graph.read import read_graph
from dgd_admission.injection import drain
from dgd_admission.standalone.blueprint import blueprints
from dgd_admission.standalone.pod import DISCOVERY_LABELS
from dgd_admission.standalone.revision import RevisionRecord
from dgd_admission.standalone.unsupported import unsupported
from tests.support.dgds import dgd, frontend, mocker
from tests.support.rendering import ENGINE, disaggregated, env, main, planned, pods, rendered

REQUEST_LIMIT = "DYN_BACKEND_ADMISSION_ENGINE_REQUEST_LIMIT"
VLLM = {"image": "vllm-runtime:1.7.0", "command": ["python3", "-m", "dynamo.vllm"]}


def alpha(service, **spec):
    service = {"componentType": "worker", "extraPodSpec": {"mainContainer": VLLM}} | service
    graph = dgd("chat") | {"apiVersion": "nvidia.com/v1alpha1"}
    return graph | {"spec": {"services": {"Worker": service}, **spec}}


def beta(container=None, pod=None, **component):
    spec = {"containers": [{"name": "main", **VLLM, **(container or {})}], **(pod or {})}
    worker = {"name": "Worker", "type": "worker", "podTemplate": {"spec": spec}}
    return dgd("chat", worker | component)


def test_each_pool_gets_its_own_limits_and_the_frontend_none():
    templates = pods(disaggregated(), prefill={"requestLimit": 2}, decode={"requestLimit": 9})
    found = {name: env(main(template)).get(REQUEST_LIMIT) for name, template in templates.items()}
    assert found == {"frontend": None, "prefill": "2", "decode": "9"}
    assert {main(template)["image"] for template in templates.values()} == {ENGINE}
    assert main(templates["decode"])["resources"] == {"limits": {"nvidia.com/gpu": "1"}}
    assert templates["decode"]["metadata"]["labels"]["dgd-admission.dev/role"] == "decode"


def test_an_empty_security_context_leaves_the_ids_to_the_cluster():
    own = {"securityContext": {}}
    graphs = (beta(), beta(pod=own), alpha({"extraPodSpec": {"mainContainer": VLLM, **own}}))
    found = [pods(graph)["Worker"]["spec"]["securityContext"] for graph in graphs]
    assert found == [{"fsGroup": 1000}, {}, {}]


def test_rendering_leaves_its_input_alone():
    graph = disaggregated()
    before = copy.deepcopy(graph)
    rendered(graph, defaults={"requestLimit": 2})
    assert graph == before


@pytest.mark.parametrize(("one", "other"), [("llama", "llama-big"), ("a.b", "a-b")])
def test_graphs_with_like_names_share_no_worker_and_no_object(one, other):
    first = dgd(one, frontend(), mocker("decode", name="big-decode"))
    second = dgd(other, frontend() | {"name": "api"}, mocker("decode"))
    prefix = env(main(pods(first)["frontend"]))["DYN_NAMESPACE_PREFIX"]
    assert env(main(pods(first)["big-decode"]))["DYN_NAMESPACE"].startswith(prefix)
    assert not env(main(pods(second)["decode"]))["DYN_NAMESPACE"].startswith(prefix[:-8])
    names = [(o["kind"], o["metadata"]["name"]) for g in (first, second) for o in rendered(g)]
    assert len(set(names)) == len(names)


@pytest.mark.parametrize("name", ["7b.instruct", "x" * 63])
def test_any_name_gives_valid_services(name):
    objects = rendered(disaggregated(name=name), tuning={"mode": "Live", "ttft": "1s"})
    services = [obj for obj in objects if obj["kind"] == "Service"]
    assert len(services) == 5
    for service in services:
        assert re.fullmatch(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?", service["metadata"]["name"])


def test_both_api_versions_give_the_same_pod_and_the_same_revision():
    level = [{"name": "LEVEL", "value": "graph"}]
    old = alpha(
        {
            "envs": [{"name": "LEVEL", "value": "service"}],
            "envFromSecret": "token",
            "resources": {"limits": {"gpu": "2", "memory": "1Gi", "custom": {"rdma/ib": "1"}}},
            "volumeMounts": [{"name": "models", "mountPoint": "/models"}],
            "sharedMemory": {"size": "2Gi"},
        },
        envs=level,
    )
    container = {
        "env": [{"name": "LEVEL", "value": "service"}],
        "envFrom": [{"secretRef": {"name": "token"}}],
        "resources": {"limits": {"nvidia.com/gpu": "2", "memory": "1Gi", "rdma/ib": "1"}},
        "volumeMounts": [{"name": "models", "mountPath": "/models"}],
    }
    new = beta(container, sharedMemorySize="2Gi")
    new["spec"]["env"] = level
    template = pods(old)["Worker"]
    assert template == pods(new)["Worker"]
    assert env(main(template))["LEVEL"] == "service"
    assert template["spec"]["volumes"] == [
        {"name": "shared-memory", "emptyDir": {"medium": "Memory", "sizeLimit": "2Gi"}},
        {"name": "models", "persistentVolumeClaim": {"claimName": "models"}},
    ]


def test_a_claim_is_created_only_when_asked_for():
    claims = [{"name": "new", "create": True, "size": "1Gi"}, {"name": "old", "create": False}]
    objects = rendered(alpha({}, pvcs=claims))
    assert [o["metadata"]["name"] for o in objects if o["kind"] == "PersistentVolumeClaim"] == [
        "new"
    ]


def test_the_default_grace_period_outlasts_a_two_minute_request():
    templates = pods(disaggregated())
    for template in templates.values():
        assert template["spec"]["terminationGracePeriodSeconds"] > 120
        assert "preStop" in main(template)["lifecycle"]


def test_a_frontend_retries_no_rejection():
    assert "DYN_MIGRATION_LIMIT" not in env(main(pods(disaggregated())["frontend"]))


def test_what_the_dgd_sets_itself_wins():
    hook, probe = {"preStop": {"sleep": {"seconds": 9}}}, {"tcpSocket": {"port": 1}}
    graph = beta({"lifecycle": hook, "livenessProbe": probe}, {"terminationGracePeriodSeconds": 7})
    graph["spec"]["components"].append(frontend(env={"DYN_MIGRATION_LIMIT": "2"}))
    templates = pods(graph)
    assert templates["Worker"]["spec"]["terminationGracePeriodSeconds"] == 7
    assert main(templates["Worker"])["lifecycle"] == hook
    assert main(templates["Worker"])["livenessProbe"] == probe
    assert env(main(templates["frontend"]))["DYN_MIGRATION_LIMIT"] == "2"


def test_a_frozen_worker_leaves_service_long_before_it_is_killed():
    worker = main(pods(beta({}, {}))["Worker"])
    ready, live = (worker[f"{name}Probe"] for name in ("readiness", "liveness"))
    unready_after, killed_after = (
        probe["failureThreshold"] * max(probe["periodSeconds"], probe["timeoutSeconds"])
        for probe in (ready, live)
    )
    assert (unready_after, killed_after) == (20, 60)
    assert ready["failureThreshold"] >= 10


def test_a_frontends_admin_api_is_closed_unless_the_dgd_opens_it():
    name = "DYN_DISABLE_FRONTEND_ADMIN_API"
    closed, opened = (pods(dgd("chat", frontend(env=own))) for own in ({}, {name: "false"}))
    assert env(main(closed["frontend"]))[name] == "true"
    assert env(main(opened["frontend"]))[name] == "false"


def test_probes_and_hook_speak_tls_to_a_frontend_that_does():
    container = main(pods(dgd("chat", frontend(env={"DYN_TLS_CERT_PATH": "/c"})))["frontend"])
    assert container["readinessProbe"]["httpGet"]["scheme"] == "HTTPS"
    assert container["livenessProbe"]["httpGet"]["scheme"] == "HTTPS"
    assert container["startupProbe"]["exec"] == drain.frontend_has_model(8000, tls=True)["exec"]
    assert container["lifecycle"]["preStop"] == drain.frontend_hook(8000, tls=True)


def test_probes_only_connect_to_a_frontend_that_wants_a_clients_certificate():
    mutual = frontend("--tls-cert-path=/c", "--tls-client-ca-cert-path=/ca")
    container = main(pods(dgd("chat", mutual))["frontend"])
    for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
        assert container[probe]["tcpSocket"] == {"port": 8000}


def test_frontends_stay_in_discovery_while_they_drain_and_no_service_has_the_admin_port():
    graph, live = disaggregated(), {"mode": "Live", "ttft": "1s"}
    labels = pods(graph, tuning=live)["frontend"]["metadata"]["labels"]
    services = [obj for obj in rendered(graph, tuning=live) if obj["kind"] == "Service"]
    own = [each for each in services if each["spec"]["selector"].items() <= labels.items()]
    (listing,) = (s for s in own if DISCOVERY_LABELS.items() <= s["metadata"]["labels"].items())
    assert listing["spec"]["publishNotReadyAddresses"]
    assert [port["targetPort"] for s in own for port in s["spec"].get("ports", ())] == ["http"]


def test_probes_and_hook_follow_a_port_that_the_dgd_chose():
    container = main(pods(dgd("chat", frontend("--http-port=8787")))["frontend"])
    assert container["ports"] == [{"name": "http", "containerPort": 8787}]
    assert container["readinessProbe"]["httpGet"]["port"] == 8787
    assert "8787" in container["lifecycle"]["preStop"]["exec"]["command"]


def test_a_runtime_sidecar_gets_the_gate_and_main_keeps_the_pod_up_while_it_drains():
    runtime = {"name": "runtime", "restartPolicy": "Always", "command": ["dynamo-vllm-sidecar"]}
    graph = beta(
        {"command": ["vllm", "serve", "m"]}, {"initContainers": [runtime | {"image": "x"}]}
    )
    template = pods(graph, defaults={"requestLimit": 3})["Worker"]
    (sidecar,) = template["spec"]["initContainers"]
    assert env(sidecar)[REQUEST_LIMIT] == "3"
    assert "DYN_NAMESPACE" in env(sidecar)
    assert "readinessProbe" in sidecar
    assert "readinessProbe" not in main(template)
    assert "preStop" in main(template)["lifecycle"]


def test_a_frontend_sidecar_is_a_frontend():
    template = pods(alpha({"frontendSidecar": {"image": "frontend:1"}}))["Worker"]
    sidecar = template["spec"]["containers"][1]
    assert sidecar["command"] + sidecar["args"] == ["python3", "-m", "dynamo.frontend"]
    assert env(sidecar)["DYN_NAMESPACE_PREFIX"] == env(main(template))["DYN_NAMESPACE"]


def test_a_revision_is_rebuilt_whole_from_its_deployment():
    objects = rendered(disaggregated(), decode={"requestLimit": 9})
    deployment = objects[-2]
    record = RevisionRecord.of(deployment)
    assert record.template == deployment["spec"]["template"]
    assert (record.component, record.limits["requestLimit"]) == ("decode", (9, "policy"))


def test_fingerprints_stay_the_same_across_releases():
    """A change here would restart every pool when the operator is upgraded."""
    graph = beta({"args": ["--model", "m"]})
    (blueprint,) = blueprints(graph, planned(graph, defaults={"requestLimit": 4}))
    labels = pods(graph, defaults={"requestLimit": 4})["Worker"]["metadata"]["labels"]
    assert (blueprint.spec, blueprint.card, labels["dgd-admission.dev/revision"]) == (
        "9294bd9c",
        "ef145bdd",
        "80097192",
    )


@pytest.mark.parametrize(
    ("graph", "named"),
    [
        (beta(multinode={"nodeCount": 2}), "multinode"),
        (beta(type="planner"), "planner"),
        (beta(type="epp"), "epp"),
        (beta(frontendSidecar="missing"), "missing"),
        (alpha({"ingress": {"enabled": True}}), "ingress"),
        (alpha({}, topologyConstraint={"packDomain": "rack"}), "topologyConstraint"),
        (alpha({}, pvcs=[{"name": "models", "create": True}]), "size"),
        (disaggregated(name="x" * 64), "63 characters"),
    ],
)
def test_what_cannot_be_rendered_is_refused_by_name(graph, named):
    assert named in " ".join(map(str, unsupported(graph, read_graph(graph))))


def test_a_feature_that_is_switched_off_is_not_refused():
    graph = alpha({"ingress": {"enabled": False}, "scalingAdapter": {"enabled": False}})
    assert unsupported(graph, read_graph(graph)) == []
