"""No path in a manifest leads out of the input, to the network or to a program."""

import json
import socket
from pathlib import Path

import pytest

from tests.support.gitops import application, flux, graph, kustomization, limit, obj

pytestmark = pytest.mark.usefixtures("kubectl")

OUTSIDE = {
    "private/graph.yaml": graph(name="private"),
    "private/kustomization.yaml": kustomization("graph.yaml"),
    "private/token": "private=private\n",
}
APP = {"repo/apps/graph.yaml": graph(), "repo/.git/HEAD": ""}


def plugin(kind, api_version="builtin", **fields):
    return obj(api_version, kind, "plugin", **fields)


def assert_is_held_back(cli, files):
    result = cli("check", "-o", "json", "repo", files=OUTSIDE | APP | files)
    assert "not-built" in result.rules
    assert "private" not in [each["name"] for each in result.graphs]
    rendered = cli("render", "repo")
    assert (rendered.code, rendered.out) == (1, "")


@pytest.mark.parametrize("order", [{}, {"repo/f.yaml": flux("apps")}], ids=["plain", "flux"])
@pytest.mark.parametrize(
    "fields",
    [
        {"resources": ["graph.yaml", "../../private"]},
        {"resources": ["graph.yaml", "../../private/graph.yaml"]},
        {"Bases": ["../../private"]},
        {"resources": ["graph.yaml", "link"]},
        {"resources": ["graph.yaml", "HERE/private/graph.yaml"]},
        {"patches": [{"path": "link/graph.yaml"}]},
        {"configMapGenerator": [{"name": "a", "files": ["key=../../private/token"]}]},
        {"generators": [plugin("ConfigMapGenerator", envs=["../../private/token"])]},
    ],
    ids=["base", "file", "capitals", "link", "absolute", "patch", "generator", "plugin"],
)
def test_an_entry_that_leads_outside_is_not_followed(cli, tmp_path, order, fields):
    # Hidden, because the search of a folder follows the links that it sees.
    text = json.dumps({"resources": ["graph.yaml"]} | fields).replace("link", ".link")
    Path("repo/apps").mkdir(parents=True)
    Path("repo/apps/.link").symlink_to("../../private")
    own = {"repo/apps/kustomization.yaml": text.replace("HERE", str(tmp_path))}
    assert_is_held_back(cli, own | order)


@pytest.mark.parametrize("path", ["../private", "apps/../../private", "HERE/private", ".link"])
@pytest.mark.parametrize("tool", [flux, application])
def test_a_path_that_leads_outside_is_not_followed(cli, tmp_path, tool, path):
    Path("repo").mkdir()
    Path("repo/.link").symlink_to("../private")
    orders = {"repo/f.yaml": tool(path.replace("HERE", str(tmp_path))), "repo/g.yaml": tool("apps")}
    assert_is_held_back(cli, orders)


def test_a_component_of_flux_stays_in_the_input(cli):
    assert_is_held_back(cli, {"repo/f.yaml": flux("apps", components=["../../private"])})


@pytest.mark.parametrize(
    "fields",
    [
        {"bases": ["URL/team/base.git"]},
        {"bases": ["URL/graph.yaml"]},
        {"patches": [{"path": "URL/patch.yaml"}]},
        {"openapi": {"path": "URL/schema.json"}},
        {"transformers": [plugin("PatchTransformer", path="URL/patch.yaml")]},
        {"helmCharts": [{"name": "chart", "repo": "URL"}]},
        {"generators": [plugin("HelmChartInflationGenerator", name_="chart", repo="URL")]},
        {"generators": [plugin("Decrypt", "example.org/v1")]},
    ],
    ids=["git", "file", "patch", "schema", "transformer", "charts", "chart-plugin", "program"],
)
def test_nothing_is_fetched_or_run_and_the_rest_is_still_built(check, fields):
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}"
        own = kustomization("graph.yaml", namespace="eu", **fields).replace("URL", url)
        result = check({"graph.yaml": graph(), "kustomization.yaml": own})
        server.settimeout(0)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert (result.rules, result.graphs[0]["namespace"]) == (["not-built"], "eu")


@pytest.mark.parametrize("name", ["$(touch ran); x", "--help", "github.com", "a@b:c"])
def test_an_odd_file_name_is_read_as_a_plain_path(check, name):
    files = {f"{name}/{name}.yaml": graph(), "f.yaml": flux(name, targetNamespace="eu")}
    result = check(files)
    assert (result.rules, result.graphs[0]["namespace"]) == ([], "eu")
    assert not list(Path().rglob("ran"))


@pytest.mark.parametrize("order", [{}, {"f.yaml": flux("./apps/eu")}], ids=["plain", "flux"])
def test_an_overlay_may_list_a_file_from_elsewhere_in_the_input(check, order):
    generator = {"name": "a", "files": ["../common/engine.txt"]}
    own = kustomization(
        "../common/graph.yaml", "../../p.yaml", namespace="eu", configMapGenerator=[generator]
    )
    files = {"apps/common/graph.yaml": graph(), "apps/common/engine.txt": "", "p.yaml": limit(6)}
    result = check(files | order | {"apps/eu/kustomization.yaml": own})
    [found] = result.graphs
    assert (found["file"], found["namespace"]) == ("apps/common/graph.yaml", "eu")
    assert (result.limits(), result.rules) == ([6], [])


@pytest.mark.parametrize("entry", ["names.yaml", "plugins", "INLINE"])
def test_kustomizes_own_plugins_still_run(check, entry):
    specs = [{"path": "metadata/name"}]
    config = plugin("PrefixSuffixTransformer", prefix="eu-", fieldSpecs=specs)
    own = kustomization("graph.yaml", transformers=[entry.replace("INLINE", config)])
    files = {"graph.yaml": graph(), "kustomization.yaml": own, "names.yaml": config}
    if entry == "plugins":
        files |= {"plugins/a.yaml": config, "plugins/kustomization.yaml": kustomization("a.yaml")}
    result = check(files)
    assert (result.rules, [each["name"] for each in result.graphs]) == ([], ["eu-chat"])
