"""The package works outside the checkout, and the chart looks after its CRD."""

import json
import shutil
import sys

import pytest
import yaml

from dgd_admission import __version__
from e2e.cluster import control_plane as bare
from e2e.demo.story import MANIFESTS
from e2e.harness import graphs
from e2e.harness.chart import CHART
from e2e.harness.installed import POLICY_CRD, WEBHOOKS, assert_operator_works
from e2e.harness.local_operator import LocalOperator
from e2e.harness.release import NAME
from e2e.host.cache import REPOSITORY
from e2e.host.commands import run
from e2e.host.programs import program
from e2e.host.wait import wait_until
from hack import dist

UV = (sys.executable, "-m", "uv", "--no-config")
PINS = REPOSITORY / "requirements"


def wheel(folder):
    dist.build_python(folder)
    return next(folder.glob("*.whl"))


def git_url(folder):
    """Of the working tree, which need be neither committed nor a clone."""
    shutil.copytree(REPOSITORY, folder, ignore=shutil.ignore_patterns(".*", "__pycache__", "dist"))
    git = ("git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@localhost")
    run(*git, "init")
    run(*git, "add", ".")
    run(*git, "commit", "--no-gpg-sign", "--message=Test")
    return f"git+{folder.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_the_package_checks_and_runs(source, control_plane, tmp_path, monkeypatch):
    venv = tmp_path / "venv"
    run(*UV, "venv", "--python", sys.executable, venv)
    pins = ("--constraint", PINS / "operator.txt", "--build-constraint", PINS / "build.txt")
    run(*UV, "pip", "install", "--python", venv, *pins, source(tmp_path / "source"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(venv / "bin"), prepend=":")

    report = json.loads(run(venv / "bin" / "dgd-admission", "check", "-o", "json", MANIFESTS))
    assert [graph["name"] for graph in report["graphs"]] == ["demo"]
    assert __version__ in run(program("kubectl"), "dgd-admission", "--version")
    with (
        LocalOperator(control_plane, python=venv / "bin" / "python"),
        control_plane.kubectl.new_namespace("package") as kube,
    ):
        assert_operator_works(kube)


def test_the_crd_is_upgraded_with_the_chart_and_policies_survive_an_uninstall(tmp_path):
    older = shutil.copytree(CHART, tmp_path / "older")
    crd = yaml.safe_load((older / "files" / "policy-crd.yaml").read_text())
    schema = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    del schema["properties"]["spec"]["properties"]["decode"]
    (older / "files" / "policy-crd.yaml").write_text(yaml.safe_dump(crd))
    policy = graphs.policy("kept", decode={"requestLimit": 4})
    no_pods = ("--set=startupCheck.enabled=false", "--set=cleanup.enabled=false")
    no_pods += ("--set=webhook.failurePolicy=Ignore",)

    with bare.control_plane() as plane:
        kube = plane.kubectl
        kube.helm("install", NAME, older, *no_pods)
        kube("wait", "crd", POLICY_CRD, "--for=condition=Established")
        assert 'unknown field "spec.decode"' in kube.refusal(policy)

        kube.helm("upgrade", NAME, CHART, *no_pods)
        wait_until(lambda: kube.apply(policy) is not None, "the new field")
        stored = kube.get(graphs.POLICY, "kept")
        assert stored["spec"]["decode"] == {"requestLimit": 4}

        kube.helm("uninstall", NAME)
        assert not kube.list(WEBHOOKS)
        kube.helm("install", NAME, CHART, *no_pods)
        assert kube.get(graphs.POLICY, "kept") == stored
