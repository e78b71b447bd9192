"""Repositories that Argo CD applies."""

from pathlib import Path

import pytest
import yaml

from tests.support.gitops import application, fleet, graph, kustomization, limit, more_args, obj
from tests.support.samples import REQUEST, stream

pytestmark = pytest.mark.usefixtures("kubectl")

APP = {"apps/graph.yaml": graph(), "apps/policy.yaml": limit(6)}
LISTED = APP | {"apps/kustomization.yaml": kustomization("graph.yaml", "policy.yaml")}


def namespaces(result):
    return [each["namespace"] for each in result.graphs]


def test_the_destination_namespace_applies_to_objects_that_name_none(check, monkeypatch):
    monkeypatch.setenv("PATH", "")  # A plain directory needs no kustomize.
    own = {"apps/own.yaml": graph(name="own", namespace="mine")}
    result = check(APP | own | {"a.yaml": application("apps")})
    assert (namespaces(result), result.limits(), result.rules) == (
        ["models", "mine"],
        [6, None],
        [],
    )


def test_the_settings_for_kustomize_are_applied(check):
    settings = {
        "namespace": "eu",
        "patches": [more_args("--max-num-seqs=20")],
        "images": ["example.org/vllm-runtime:1.4.0"],
        "commonLabels": {"size": "s"},
    }
    selecting = {"apps/policy.yaml": limit(6, target="{selector: {matchLabels: {size: s}}}")}
    result = check(LISTED | selecting | {"a.yaml": application("apps", kustomize=settings)})
    assert (namespaces(result), result.limits(), result.limits("maxNumSeqs")) == (["eu"], [6], [20])
    assert result.graphs[0]["workers"][0]["dialect"] == "legacy"


def test_a_file_in_the_folder_overrides_the_application(check):
    files = LISTED | {"apps/.argocd-source-chat.yaml": "kustomize: {namespace: us}\n"}
    order = application("apps", kustomize={"namespace": "eu"}, directory={"recurse": False})
    assert namespaces(check(files | {"a.yaml": order})) == ["us"]


@pytest.mark.parametrize(
    ("directory", "wanted"),
    [
        ({}, None),
        ({"recurse": True}, 6),
        ({"recurse": True, "exclude": "{old,limits}/*"}, None),
        ({"recurse": True, "include": "graph.yaml"}, None),
    ],
)
def test_only_policies_in_the_files_that_argo_reads_protect_a_graph(check, directory, wanted):
    files = {
        "apps/graph.yaml": graph(),
        "apps/limits/p.yaml": limit("6", name="p, namespace: models"),
    }
    assert check(files | {"a.yaml": application("apps", directory=directory)}).limits() == [wanted]


def test_a_policy_applies_across_the_sources_of_one_application(check):
    sources = [{"repoURL": "https://example.org/deploy", "path": each} for each in ("one", "two")]
    files = {"one/a.yaml": graph(), "two/a.yaml": stream(graph(name="two"), limit(6))}
    assert check(files | {"a.yaml": application("", spec={"sources": sources})}).limits() == [
        6,
        None,
    ]


def test_a_policy_for_one_destination_cluster_does_not_apply_in_another(check):
    def order(path, cluster):
        return application(path, cluster + path, spec={"destination": {"name": cluster}})

    orders = stream(order("apps", "east"), order("apps", "west"), order("limits", "east"))
    files = {"apps/graph.yaml": graph(), "limits/p.yaml": limit(6), "a.yaml": orders}
    assert check(files).limits() == [6, None]


def test_a_namespace_that_argo_creates_has_its_labels(check):
    sync = {
        "syncOptions": ["CreateNamespace=true"],
        "managedNamespaceMetadata": {"labels": {"tier": "gold"}},
    }
    order = application("apps", spec={"syncPolicy": sync})
    result = check({"apps/graph.yaml": graph(), "p.yaml": fleet(9, tier="gold"), "a.yaml": order})
    assert (result.limits(), result.rules) == ([9], [])


def test_an_app_of_apps_may_apply_itself(check):
    files = {"argo/root.yaml": application("argo", "root"), "argo/chat.yaml": application("apps")}
    result = check(APP | files)
    assert (result.code, namespaces(result), result.rules) == (0, ["models"], [])


def application_set(path, *generators):
    template = {"spec": yaml.safe_load(application(path))["spec"]}
    spec = {"generators": generators, "template": template}
    return obj("argoproj.io/v1alpha1", "ApplicationSet", "all", spec=spec)


@pytest.mark.parametrize(
    ("files", "rules"),
    [
        ({"a.yaml": application("apps", plugin={})}, ["not-built"]),
        ({"a.yaml": application("apps/renamed")}, ["not-built"]),
        ({"a.yaml": application("web", plugin={}), "web/a.yaml": "kind: Service\n"}, []),
        ({"a.yaml": application("guestbook", repoURL="https://example.org/samples")}, []),
        (
            {
                "a.yaml": application("chart"),
                "chart/Chart.yaml": "name: chart\n",
                "chart/templates/graph.yaml": "{{ if true }}\n" + graph() + "{{ end }}\n",
            },
            ["not-built"],
        ),
        (
            {"a.yaml": application("apps"), "apps/a.jsonnet": "{kind: 'DynamoGraphDeployment'}"},
            ["not-built"],
        ),
        (
            {"a.yaml": application_set("{{path}}", {"git": {"directories": [{"path": "app*"}]}})},
            ["not-built"],
        ),
        ({"a.yaml": application_set("web/{{.name}}", {"list": {}})}, []),
    ],
    ids=["plugin", "moved", "other-plugin", "remote", "chart", "jsonnet", "set", "other-set"],
)
def test_an_unbuilt_source_is_a_warning_if_it_may_contain_a_graph(check, files, rules):
    assert check(APP | files).rules == rules


def test_render_edits_the_files_of_a_plain_directory(cli):
    assert cli("render", "-i", ".", files=APP | {"a.yaml": application("apps")}).code == 0
    text = Path("apps/graph.yaml").read_text()
    assert (REQUEST in text, "namespace" in text) == (True, False)
