"""Repositories that Flux applies."""

import json
from pathlib import Path

import pytest

from e2e.host.cache import REPOSITORY
from tests.support.gitops import (
    fleet,
    flux,
    graph,
    kustomization,
    limit,
    more_args,
    obj,
    repository,
    settings,
)
from tests.support.samples import GRAPH, REQUEST, stream

pytestmark = pytest.mark.usefixtures("kubectl")

APP = {"apps/graph.yaml": graph(), "apps/policy.yaml": limit(6)}
SIZED = {"apps/graph.yaml": graph("--max-num-seqs=${SEQS:=200}")}
FROM_SETTINGS = {"substituteFrom": [{"kind": "ConfigMap", "name": "settings"}]}
URL = "ssh://git@example.org/team/deploy"


def bootstrap(folder, **fields):
    sync = stream(repository("flux-system", URL), flux(f"./{folder}", "flux-system"))
    return {
        f"{folder}/flux-system/sync.yaml": sync,
        f"{folder}/flux-system/kustomization.yaml": kustomization("sync.yaml", **fields),
    }


def names(result):
    return [f"{each['namespace']}/{each['name']}" for each in result.graphs]


def test_the_example_gives_each_cluster_its_own_capacity(cli):
    result = cli("check", "-o", "json", REPOSITORY / "manifests" / "flux")
    assert (names(result), result.limits(), result.rules) == (["models/chat"] * 2, [128, 16], [])


@pytest.mark.parametrize(
    "listing", [{}, {"apps/kustomization.yaml": kustomization("graph.yaml", "policy.yaml")}]
)
def test_a_graph_is_checked_once_with_its_patches_and_namespace(check, listing):
    order = flux("./apps", targetNamespace="eu", patches=[more_args("--max-num-active-seqs=49")])
    result = check(APP | listing | {"clusters/eu/apps.yaml": order})
    assert (names(result), result.limits()) == (["eu/chat"], [6])
    assert (result.code, result.rules) == (1, ["active-cap-above-capacity"])
    assert result.graphs[0]["file"] == "apps/graph.yaml"
    assert result.graphs[0]["appliedBy"] == "Flux Kustomization apps in clusters/eu/apps.yaml"


def test_flux_names_replace_the_folders_own_and_flux_patches_come_last(check):
    own = kustomization("graph.yaml", namePrefix="a-", patches=[more_args("--max-num-seqs=1")])
    order = flux("apps", namePrefix="b-", nameSuffix="-c", patches=[more_args("--max-num-seqs=2")])
    result = check({"apps/graph.yaml": graph(), "apps/kustomization.yaml": own, "f.yaml": order})
    assert (names(result), result.limits("maxNumSeqs")) == (["default/b-chat-c"], [2])


def test_flux_images_decide_the_version_and_flux_labels_the_policy(check):
    image = {"name": "example.org/vllm-runtime", "newTag": "1.4.0"}
    order = flux("apps", images=[image], commonMetadata={"labels": {"size": "s"}})
    selecting = limit(6, target="{selector: {matchLabels: {size: s}}}")
    result = check(APP | {"apps/policy.yaml": selecting, "f.yaml": order})
    assert (result.graphs[0]["workers"][0]["dialect"], result.limits()) == ("legacy", [6])


def test_a_component_protects_only_the_cluster_that_turns_it_on(check):
    files = {
        "apps/graph.yaml": graph(),
        "limits/kustomization.yaml": kustomization("policy.yaml", kind="Component"),
        "limits/policy.yaml": limit(6),
        "clusters/a/f.yaml": flux(
            "apps", components=["../limits", "../gone"], ignoreMissingComponents=True
        ),
        "clusters/b/f.yaml": flux("apps"),
    }
    result = check(files, "--require-limits")
    assert (result.limits(), result.rules, result.err) == ([6, None], ["unprotected-pool"], "")


def test_the_target_namespace_decides_which_cluster_policy_applies(check):
    files = {"apps/graph.yaml": graph(), "p.yaml": fleet(9, **{"kubernetes.io/metadata.name": "a"})}
    orders = stream(*(flux("apps", each, targetNamespace=each) for each in "ab"))
    assert check(files | {"f.yaml": orders}).limits() == [9, None]


def test_a_policy_applies_in_the_whole_of_its_cluster_and_no_other(check):
    files = {
        "apps/graph.yaml": graph(),
        "other/all.yaml": stream(graph(name="other"), fleet(9)),
        "clusters/a/f.yaml": stream(flux("apps"), flux("other", "other")),
        "clusters/b/f.yaml": flux("apps"),
    }
    assert check(files).limits() == [9, 9, None]


def test_one_clusters_ceiling_does_not_refuse_anothers_policy(check):
    files = {
        "apps/graph.yaml": graph(),
        "small/p.yaml": fleet(2) + "  maximum: {requestLimit: 2}\n",
        "large/p.yaml": limit(40),
        **{f"clusters/{c}/f.yaml": stream(flux("apps"), flux(c, c)) for c in ("large", "small")},
    }
    result = check(files)
    assert (result.limits(), result.rules) == ([40, 2], [])


def test_a_bootstrap_applies_itself_and_patches_nested_kustomizations(check):
    operations = json.dumps([{"op": "add", "path": "/spec/targetNamespace", "value": "deep"}])
    outer = flux("./fleet", "fleet", patches=[{"target": {"name": "apps"}, "patch": operations}])
    files = APP | bootstrap("site") | {"site/fleet.yaml": outer, "fleet/apps.yaml": flux("./apps")}
    result = check(files, "--strict", "--require-limits")
    assert (result.code, names(result), result.err) == (0, ["deep/chat"], "")


def test_a_kustomization_in_a_base_counts_only_as_its_overlays_make_it(check):
    operations = json.dumps([{"op": "replace", "path": "/spec/path", "value": "./apps"}])
    files = APP | {
        "base/f.yaml": flux("./to-be-patched"),
        "base/kustomization.yaml": kustomization("f.yaml"),
        "eu/kustomization.yaml": kustomization(
            "../base", patches=[{"target": {"name": "apps"}, "patch": operations}]
        ),
    }
    result = check(files)
    assert (result.rules, ["appliedBy" in each for each in result.graphs]) == ([], [True])


@pytest.mark.parametrize("listing", [{}, {"spare/kustomization.yaml": kustomization("p.yaml")}])
def test_under_a_bootstrap_a_policy_that_nothing_applies_protects_nothing(check, listing):
    files = {"apps/graph.yaml": graph(), "site/f.yaml": flux("apps"), "spare/p.yaml": limit(6)}
    assert check(files | listing).limits() == [6]
    result = check(bootstrap("site"))
    assert (result.limits(), result.rules) == ([None], ["policy-without-target"])
    assert "no Flux Kustomization applies it" in result.findings[0]["message"]


@pytest.mark.parametrize(
    "files",
    [
        {"apps/policy.json": limit(6)},
        {"apps/x/p.yaml": limit(6), ".sourceignore": "# drafts\nx/\n"},
        {"apps/p.yaml": limit(6), "apps/.sourceignore": "*.yaml\n!graph.yaml\n"},
        {"apps/p.yaml": limit(6), "g.yaml": repository("flux-system", URL, ignore="/apps/p.*")},
        {"apps/p.yaml": limit(6, name="p, annotations: {kustomize.toolkit.fluxcd.io/ssa: Ignore}")},
    ],
    ids=["json", "ignored", "nested-ignore", "source-ignore", "annotation"],
)
def test_a_policy_that_flux_skips_protects_nothing(check, files):
    assert check(files | {"apps/graph.yaml": graph(), "f.yaml": flux("apps")}).limits() == [None]


@pytest.mark.parametrize(
    ("post_build", "more", "capacity"),
    [
        ({"substitute": {"SEQS": "24"}}, "", 24),
        ({"substitute": {"OTHER": "24"}}, "", 200),
        ({"substituteStrategy": "Always"}, "", 200),
        (FROM_SETTINGS, settings(SEQS="12"), 12),
        (FROM_SETTINGS | {"substitute": {"SEQS": "24"}}, settings(SEQS="12"), 24),
        (FROM_SETTINGS | {"substitute": {"SEQS": "24"}}, "", 24),
        (FROM_SETTINGS, "", None),
        (FROM_SETTINGS, settings(SEQS="ENC[AES256_GCM,data:x]"), None),
        (FROM_SETTINGS, settings(SEQS="12").replace("flux-system", "elsewhere"), None),
        ({"substituteFrom": [{"kind": "Secret", "name": "s"}]}, settings("s", "Secret", A=""), 200),
        (
            {"substituteFrom": [{"kind": "Secret", "name": "s"}]},
            settings("s", "Secret", SEQS="OA=="),
            None,
        ),
    ],
)
def test_a_variable_has_the_value_that_flux_gives_it(check, post_build, more, capacity):
    result = check(SIZED | {"f.yaml": stream(flux("apps", postBuild=post_build), more)})
    assert result.limits("maxNumSeqs") == [capacity]
    assert result.rules == ([] if capacity else ["unresolved-value"])


def test_variables_come_from_another_build_of_the_same_cluster(check):
    files = dict(SIZED)
    for name, size in (("a", "12"), ("b", "24"), ("c", None)):
        files[f"clusters/{name}/apps.yaml"] = flux("apps", postBuild=FROM_SETTINGS)
        if size:
            variables = {"substitute": {"SIZE": f"'{size}'"}}
            files[f"clusters/{name}/vars.yaml"] = flux("vars", "vars", postBuild=variables)
    result = check(files | {"vars/settings.yaml": settings(SEQS="${SIZE}")})
    assert result.limits("maxNumSeqs") == [12, 24, None]


def test_flux_substitutes_before_the_shell_unless_the_graph_opts_out(check):
    script = GRAPH.replace("128", "${SEQS:=200}")
    order = {"f.yaml": flux("apps", postBuild={"substitute": {"SEQS": "24"}})}
    mark = "  name: chat\n  labels: {kustomize.toolkit.fluxcd.io/substitute: disabled}\n"
    texts = (script, script.replace("${", "$${"), script.replace("  name: chat\n", mark))
    sizes = [check(order | {"apps/graph.yaml": text}).limits("maxNumSeqs") for text in texts]
    assert sizes == [[24], [200], [200]]


def test_a_lone_variable_becomes_a_number_which_suits_a_policy_but_not_an_argument(check):
    order = {"f.yaml": flux("apps", postBuild={"substitute": {"SIZE": "7"}})}
    assert check(APP | order | {"apps/policy.yaml": limit("'${SIZE}'")}).limits() == [7]
    result = check({"apps/graph.yaml": graph("--max-num-seqs", "${SIZE}")})
    assert (result.rules, "Flux drops the quotes" in result.err) == (["invalid-limit"], True)


@pytest.mark.parametrize(
    ("written", "rule"), [("${MODEL}", "unset-variable"), ("${MODELS[0]}", "not-built")]
)
def test_a_shell_variable_that_flux_would_substitute_is_named(check, written, rule):
    files = {"apps/graph.yaml": GRAPH.replace("'Qwen/Qwen3-0.6B'", f"x{written}")}
    result = check(files | {"f.yaml": flux("apps", postBuild={"substitute": {"A": "b"}})})
    assert (result.rules, "MODEL" in result.findings[0]["message"]) == ([rule], True)


@pytest.mark.parametrize(
    ("files", "chain"),
    [
        ({"a/f.yaml": flux("b", "one"), "b/f.yaml": flux("a", "two")}, "one -> two -> one"),
        (
            {"f.yaml": flux("a", "one"), "a/f.yaml": flux("a", "two", namePrefix="x")},
            "one -> two",
        ),
        (
            {
                "f.yaml": stream(
                    flux("apps", "one", dependsOn=[{"name": "two"}]),
                    flux("apps", "two", dependsOn=[{"name": "one"}]),
                )
            },
            "one -> two -> one",
        ),
    ],
    ids=["paths", "growing-names", "depends-on"],
)
def test_a_loop_is_an_error_that_names_its_members(check, files, chain):
    result = check(APP | files)
    [line] = result.err.splitlines()
    assert (result.code, "loop" in line, chain in line) == (2, True, True)


def test_nesting_that_doubles_at_each_level_is_cut_short(check, monkeypatch):
    monkeypatch.setattr("dgd_admission.manifests.gitops.follow.MAX_COPIES", 4)
    files = {f"l{n}/f.yaml": stream(*(flux(f"l{n + 1}", name) for name in "ab")) for n in range(12)}
    result = check(files | {"l12/graph.yaml": graph()})
    assert "is applied over 4 times" in result.findings[0]["message"]
    assert len(result.graphs) <= 8


@pytest.mark.parametrize(
    "order",
    [
        flux("./renamed"),
        flux(
            "./apps", patches=[{"patch": "- {op: remove, path: /no}", "target": {"name": "chat"}}]
        ),
        flux("./apps", components=["../gone"]),
    ],
    ids=["path", "patch", "component"],
)
def test_what_cannot_be_built_is_a_warning_and_is_checked_as_it_is_written(check, order):
    result = check(APP | {"f.yaml": order})
    assert (result.code, result.rules, result.limits()) == (0, ["not-built"], [6])
    assert check({}, "--strict").code == 1


def test_without_kustomize_flux_settings_are_reported_as_unchecked(check, monkeypatch):
    monkeypatch.setenv("PATH", "")
    result = check(APP | {"f.yaml": flux("apps")})
    assert (result.rules, result.limits()) == (["not-built"], [6])


@pytest.mark.parametrize("path", ["./", "./apps", "./deploy"])
def test_a_path_in_another_repository_is_not_resolved_in_the_input(check, path):
    tenant = stream(
        repository("shop", "https://example.org/shop/web"),
        flux(path, "shop", source="shop", targetNamespace="shop"),
    )
    result = check(APP | bootstrap("site") | {"site/f.yaml": stream(flux("apps"), tenant)})
    assert (names(result), result.rules) == (["default/chat"], [])
    assert "another repository" in result.err


def test_a_tenants_path_is_not_taken_for_a_folder_beside_its_object(check):
    tenant = stream(
        repository("shop", "https://example.org/shop/web"), flux("./eu", "shop", source="shop")
    )
    files = {"clusters/eu/f.yaml": flux("./tenants/eu", "tenants"), "tenants/eu/shop.yaml": tenant}
    result = check(APP | files)
    assert (result.code, result.rules, "another repository" in result.err) == (0, [], True)


@pytest.mark.parametrize(
    ("path", "found", "rules"),
    [("./models", ["eu/chat"], []), ("./", ["default/chat"], ["not-built"])],
)
def test_an_artifact_leads_back_to_the_folder_that_is_copied_into_it(check, path, found, rules):
    spec = {
        "sources": [{"alias": "git", "kind": "GitRepository", "name": "flux-system"}],
        "artifacts": [
            {"name": "cut", "copy": [{"from": "@git/apps/**", "to": "@artifact/models/"}]}
        ],
    }
    generator = obj("source.extensions.fluxcd.io/v1beta1", "ArtifactGenerator", "a", spec=spec)
    order = flux(path, sourceRef={"kind": "ExternalArtifact", "name": "cut"}, targetNamespace="eu")
    result = check(APP | {"f.yaml": order, "g.yaml": generator, "h.yaml": generator})
    assert (names(result), result.rules) == (found, rules)


def test_a_path_starts_at_the_root_and_not_beside_its_object(cli):
    files = APP | {"site/f.yaml": flux("./apps", targetNamespace="eu"), "site/apps/a.yaml": ""}
    for named in (["."], ["site", "apps"]):
        assert names(cli("check", "-o", "json", *named, files=files)) == ["eu/chat"]
    Path(".git").mkdir()
    assert cli("check", "-o", "json", "site").rules == ["not-built", "no-graph"]


def test_an_excluded_path_or_object_is_not_followed(check):
    files = APP | {"site/f.yaml": flux("apps", targetNamespace="eu"), "a.yaml": graph(name="a")}
    assert names(check(files, "--exclude", "apps")) == ["default/a"]
    assert "default/chat" in names(check(files, "--exclude", "site"))


@pytest.mark.parametrize("value", [None, 3, "x", [3, {"a": []}], {"a": [], "name": {}}, "a\0b"])
def test_fields_of_the_wrong_type_do_not_crash_the_check(check, value):
    keys = ("sourceRef", "images", "postBuild", "commonMetadata", "dependsOn", "kubeConfig")
    more = ("patches", "components", "patchesJson6902", "targetNamespace")
    orders = (
        flux("apps", "a", **dict.fromkeys(keys, value)),
        flux("apps", "b", **dict.fromkeys(more, value)),
        flux("apps", "c", postBuild={"substitute": value, "substituteFrom": value}),
        flux(value, "d"),
        obj("kustomize.toolkit.fluxcd.io/v1", "Kustomization", "e", spec=value),
    )
    assert check(APP | {"f.yaml": stream(*orders)}).graphs


def test_render_writes_limits_by_the_variables_and_keeps_them_in_the_file(cli):
    order = flux("apps", targetNamespace="eu", postBuild={"substitute": {"SEQS": "24"}})
    files = SIZED | {"apps/policy.yaml": limit("auto"), "f.yaml": order}
    assert cli("render", "-i", ".", files=files).code == 0
    text = " ".join(Path("apps/graph.yaml").read_text().replace('"', "'").split())
    assert (f"{REQUEST} value: '24'" in text, "${SEQS:=200}" in text) == (True, True)
    assert "namespace" not in text


def test_render_never_replaces_a_variable_by_its_value(cli):
    script = GRAPH.replace("128", "${SEQS}")
    files = {
        "apps/graph.yaml": script,
        "apps/policy.yaml": limit("4, maxNumActiveSeqs: 8"),
        "f.yaml": flux("apps", postBuild={"substitute": {"SEQS": "24"}}),
    }
    result = cli("render", "-i", ".", files=files)
    assert (result.code, "Flux fills in variables" in result.err) == (2, True)
    assert Path("apps/graph.yaml").read_text() == script
