"""What the chart renders. e2e/install shows that a cluster accepts it."""

import argparse
import functools
import json

import pytest
import yaml

from dgd_admission import __version__
from dgd_admission.cli.main import build_parser
from dgd_admission.controller.runtime import settings
from dgd_admission.standalone.guard_image import GuardImage
from e2e.harness.chart import CHART, render, template
from e2e.host import dynamo
from e2e.host.commands import CommandError

EVERYTHING = {
    "watchNamespaces": ["team-a", "123"],
    "webhook": {"certificate": {"source": "certManager"}},
    "prometheus": {
        "url": "https://prometheus.monitoring:9090/prefix",
        "tokenSecret": {"name": "token"},
        "caSecret": {"name": "ca", "key": "bundle.pem"},
        "headers": {"X-Scope-OrgID": 'a: "b" #c'},
    },
    "podLabels": {"app.kubernetes.io/name": "other", "team": "a"},
    "extraArgs": ["--resync-seconds=60"],
}


@functools.cache
def _rendered(values):
    return template(**json.loads(values))


def of_kind(*kinds, **values):
    return [obj for obj in _rendered(json.dumps(values)) if obj["kind"] in kinds]


def pod_of(kind, named="", **values):
    (workload,) = (obj for obj in of_kind(kind, **values) if named in obj["metadata"]["name"])
    return workload["spec"]["template"]


def settings_of(**values):
    parser = argparse.ArgumentParser()
    settings.add_arguments(parser)
    args = pod_of("Deployment", **values)["spec"]["containers"][0]["args"]
    return settings.Settings.from_arguments(parser.parse_args(args))


def rules_of(*kinds, **values):
    return [rule for role in of_kind(*kinds, **values) for rule in role["rules"]]


def webhooks_of(**values):
    kinds = ("ValidatingWebhookConfiguration", "MutatingWebhookConfiguration")
    hooks = (hook for config in of_kind(*kinds, **values) for hook in config["webhooks"])
    return {hook["name"].partition(".")[0]: hook for hook in hooks}


@pytest.mark.parametrize("values", [{}, EVERYTHING])
def test_two_renderings_are_identical_and_contain_no_key(values):
    assert render(**values) == render(**values)
    assert not of_kind("Secret", **values)
    assert all("caBundle" not in hook["clientConfig"] for hook in webhooks_of(**values).values())


def test_the_chart_has_the_versions_of_the_source():
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == __version__
    assert settings_of().engine_image.endswith(f":{dynamo.NIGHTLY}")


def test_the_guards_values_reach_the_operator():
    assert settings_of().guard == GuardImage()
    assert settings_of(frontendGuard=None).guard == GuardImage()  # As under --reuse-values.
    assert settings_of(frontendGuard={"enabled": False}).guard is None
    assert settings_of(frontendGuard={"image": "a:1", "runAsUser": None}).guard == ("a:1", None)
    assert settings_of(frontendGuard={"runAsUser": 1000680000}).guard.user == 1000680000


def test_values_reach_the_operator_as_written():
    given = settings_of(**EVERYTHING)
    assert given.namespaces == ("team-a", "123")
    assert given.resync_seconds == 60
    assert given.prometheus.url == EVERYTHING["prometheus"]["url"]
    assert given.prometheus.headers == EVERYTHING["prometheus"]["headers"]
    mounts = pod_of("Deployment", **EVERYTHING)["spec"]["containers"][0]["volumeMounts"]
    folders = {given.cert_dir, given.prometheus.token_file.parent, given.prometheus.ca_file.parent}
    assert {mount["mountPath"] for mount in mounts} == {"/tmp", *map(str, folders)}


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"replica": 3}, "replica"),
        ({"replicas": 0}, "replicas"),
        ({"operatingMode": "solo"}, "operatingMode"),
        ({"watchNamespaces": ["Team A"]}, "watchNamespaces"),
        ({"prometheus": {"url": "prometheus:9090"}}, "url"),
        ({"webhook": {"failurepolicy": "Ignore"}}, "failurepolicy"),
        ({"webhook": {"certificate": {"source": "secret"}}}, "secretName"),
        ({"webhook": {"certificate": {"secretName": "mine"}}}, "source"),
    ],
)
def test_a_bad_value_is_refused_by_name(values, named):
    with pytest.raises(CommandError) as refusal:
        render(**values)
    assert named in refusal.value.stderr


@pytest.mark.parametrize("release", ["1.0", "x" * 53])
def test_any_release_name_gives_valid_names(release):
    for obj in template(release=release):
        if obj["kind"] != "CustomResourceDefinition":
            name = obj["metadata"]["name"]
            assert len(name) <= 63
            assert name[0].isalpha()
            assert "." not in name


def test_the_service_and_the_budget_select_the_operator_and_not_the_check():
    (service,) = of_kind("Service", **EVERYTHING)
    (budget,) = of_kind("PodDisruptionBudget", **EVERYTHING)
    for selector in (service["spec"]["selector"], budget["spec"]["selector"]["matchLabels"]):
        assert selector.items() <= pod_of("Deployment", **EVERYTHING)["metadata"]["labels"].items()
        check = pod_of("Job", "startup-check", **EVERYTHING)
        assert not selector.items() <= check["metadata"]["labels"].items()


def cleanup_of(**values):
    objects = _rendered(json.dumps(values))
    return [obj for obj in objects if "-cleanup" in obj["metadata"]["name"]]


@pytest.mark.parametrize("values", [{}, {"cleanup": None}, EVERYTHING])
def test_the_cleanup_follows_the_uninstall_and_ends_before_helm_gives_up(values):
    objects = cleanup_of(**values)
    assert {obj["metadata"]["annotations"]["helm.sh/hook"] for obj in objects} == {"post-delete"}
    (job,) = (obj["spec"] for obj in objects if obj["kind"] == "Job")
    assert job["activeDeadlineSeconds"] < 300
    pod = job["template"]["spec"]
    accounts = [obj["metadata"]["name"] for obj in objects if obj["kind"] == "ServiceAccount"]
    assert accounts == [pod["serviceAccountName"]]
    words = [*pod["containers"][0]["command"][1:], *pod["containers"][0]["args"]]
    args, operator = build_parser(words).parse_args(words), settings_of(**values)
    assert (args.name, args.namespace) == (operator.name, operator.namespace)
    assert tuple(args.namespaces) == operator.namespaces


def test_the_cleanup_has_rights_only_where_the_operator_had_them_and_can_be_turned_off():
    roles = (obj for obj in cleanup_of(**EVERYTHING) if obj["kind"].endswith("Role"))
    assert [role["metadata"].get("namespace") for role in roles].count(None) == 0
    assert not cleanup_of(cleanup={"enabled": False})


def test_a_single_replica_has_no_budget():
    assert not of_kind("PodDisruptionBudget", replicas=1)


def test_no_rule_has_a_wildcard_or_a_way_to_more_rights():
    for rule in rules_of("Role", "ClusterRole"):
        assert "*" not in json.dumps(rule)
        assert not {"bind", "escalate", "impersonate"} & set(rule["verbs"])


def test_named_namespaces_leave_no_right_over_any_other():
    values = {"watchNamespaces": ["team-a"], "rbac": {"aggregate": False}}
    assert {name for rule in rules_of("ClusterRole", **values) for name in rule["resources"]} == {
        "customresourcedefinitions",
        "nodes",
        "mutatingwebhookconfigurations",
        "validatingwebhookconfigurations",
    }
    for hook in webhooks_of(**values).values():
        assert hook["namespaceSelector"]["matchExpressions"][0]["values"] == ["team-a"]


def test_companion_mode_can_write_no_workload_and_no_crd():
    rules = rules_of("ClusterRole", operatingMode="companion", rbac={"aggregate": False})
    writing = [rule for rule in rules if set(rule["verbs"]) - {"get", "list", "watch"}]
    assert {name for rule in writing for name in rule["resources"]} == {
        *("dynamographdeployments", "dynamoadmissionpolicies/status", "events", "pods"),
        *("clusterdynamoadmissionpolicies/status", "dynamoworkermetadatas", "services"),
        *("mutatingwebhookconfigurations", "validatingwebhookconfigurations"),
    }


def test_a_supplied_certificate_needs_no_right_to_secrets():
    webhook = {"certificate": {"source": "secret", "secretName": "mine"}}
    assert "secrets" not in json.dumps(rules_of("Role", "ClusterRole", webhook=webhook))


def test_cert_manager_fills_the_mounted_secret_for_the_services_name():
    certificates = [obj["spec"] for obj in of_kind("Certificate", **EVERYTHING)]
    (serving,) = (spec for spec in certificates if not spec.get("isCA"))
    volumes = pod_of("Deployment", **EVERYTHING)["spec"]["volumes"]
    assert {"name": "tls", "secret": {"secretName": serving["secretName"]}} in volumes
    assert serving["dnsNames"] == ["dgd-admission.dgd-admission.svc"]
    issuers = {obj["metadata"]["name"] for obj in of_kind("Issuer", **EVERYTHING)}
    assert {spec["issuerRef"]["name"] for spec in certificates} == issuers


def test_an_issuer_of_ones_own_replaces_the_charts():
    issuer = {"kind": "ClusterIssuer", "name": "internal"}
    webhook = {"certificate": {"source": "certManager", "issuerRef": issuer}}
    (certificate,) = of_kind("Certificate", "Issuer", webhook=webhook)
    assert certificate["spec"]["issuerRef"] == issuer


def test_validation_can_fail_open_and_mutation_cannot():
    def policies(**values):
        return {name: hook["failurePolicy"] for name, hook in webhooks_of(**values).items()}

    warning = dict.fromkeys(("delete", "namespace", "hold", "evict"), "Ignore")
    assert policies() == {"validate": "Fail", "keep": "Fail", "mutate": "Fail"} | warning
    opened = policies(webhook={"failurePolicy": "Ignore"})
    assert opened == {"validate": "Ignore", "keep": "Ignore", "mutate": "Fail"} | warning
    assert policies(operatingMode="standalone").keys() == {"validate", "keep", *warning}


def test_an_install_that_is_limited_to_namespaces_has_nothing_of_cluster_policies():
    assert "clusterdynamoadmissionpolicies" not in json.dumps(template(watchNamespaces=["a"]))
    rules = [rule for hook in webhooks_of(watchNamespaces=["a"]).values() for rule in hook["rules"]]
    matched = {name for rule in rules for name in rule["resources"]}
    assert matched == {"dynamographdeployments", "dynamoadmissionpolicies", "pods", "pods/eviction"}


def test_the_policy_crd_is_kept_and_optional():
    kept = [crd["metadata"]["annotations"] for crd in of_kind("CustomResourceDefinition")]
    assert [each["helm.sh/resource-policy"] for each in kept] == ["keep", "keep"]
    dropped = of_kind("CustomResourceDefinition", crds={"keep": False})
    assert ["annotations" in crd["metadata"] for crd in dropped] == [False, False]
    assert not of_kind("CustomResourceDefinition", crds={"enabled": False})
