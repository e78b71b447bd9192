"""Each thing that a release ships installs and works outside the checkout."""

import base64
import json
import shutil
import sys

import pytest
import trustme
import yaml

from dgd_admission import __version__
from e2e.cluster import control_plane as bare
from e2e.demo.story import MANIFESTS, MISTAKE, cli
from e2e.harness import graphs
from e2e.harness.chart import CHART
from e2e.harness.local_operator import LocalOperator
from e2e.harness.release import NAME, Release
from e2e.host.cache import REPOSITORY
from e2e.host.commands import CommandError, run
from e2e.host.programs import program
from e2e.host.wait import wait_until
from hack import dist

UV = (sys.executable, "-m", "uv", "--no-config")
PINS = REPOSITORY / "requirements"
POLICY_CRD = "dynamoadmissionpolicies.dgd-admission.dev"
WEBHOOKS = "validatingwebhookconfigurations,mutatingwebhookconfigurations"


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


def assert_operator_works(kube):
    with pytest.raises(CommandError, match="active-cap-above-capacity"):
        kube("apply", "--filename", MISTAKE)
    idle = graphs.dgd("idle", graphs.mocker("aggregated", gpus=99))  # Its pod never starts.
    kube.apply(idle, graphs.policy("idle", aggregated={"requestLimit": 7}))
    wait_until(lambda: '"value": "7"' in json.dumps(kube.list("deployments")), "its Deployment")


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
    no_pods = ("--set=startupCheck.enabled=false", "--set=webhook.failurePolicy=Ignore")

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


@pytest.fixture
def vacant(cluster):
    """The images, on a cluster with no operator and no policy CRD before or after."""
    release = Release(cluster)

    def vacate():
        release.uninstall()
        release.kube.delete("crd", POLICY_CRD)

    vacate()
    yield release.image_values()
    vacate()


def test_the_packaged_chart_answers_as_soon_as_it_is_installed(cluster, vacant, kube, tmp_path):
    """With other names than the usual, a certificate of one's own, and only restricted pods."""
    dist.build_installers(tmp_path, "registry.example.com")
    with cluster.kubectl.new_namespace("operator") as own:
        own("label", "namespace", own.namespace, "pod-security.kubernetes.io/enforce=restricted")
        authority = trustme.CA()
        serving = authority.issue_cert(f"{NAME}-other.{own.namespace}.svc")
        files = {"ca.crt": authority.cert_pem, "tls.key": serving.private_key_pem}
        files["tls.crt"] = serving.cert_chain_pems[0]
        data = {name: base64.b64encode(pem.bytes()).decode() for name, pem in files.items()}
        own.apply(
            {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "mine"}, "data": data}
        )
        values = vacant | {"watchNamespaces": [kube.namespace], "replicas": 1}
        values["webhook"] = {"certificate": {"source": "secret", "secretName": "mine"}}

        try:
            package = tmp_path / f"{NAME}-{__version__}.tgz"
            options = ("--wait", "--timeout=8m", "--values=-")
            own.helm("install", "other", package, *options, stdin=json.dumps(values))
            assert_operator_works(kube)
            with pytest.raises(CommandError, match="Read-only file system"):
                own("exec", f"deployment/{NAME}-other", "--", "touch", "/var/tmp/file")
        finally:
            own.helm("uninstall", "other", "--ignore-not-found")


def test_the_plain_manifests_install_a_working_operator(cluster, vacant, kube):
    own = cluster.kubectl.within(NAME)
    image = "{repository}:{tag}".format(**vacant["image"])
    manifests = (REPOSITORY / "manifests" / "install.yaml").read_text()
    manifests = manifests.replace(f"localhost/{NAME}:{__version__}", image)

    try:
        own("apply", "--server-side", "--filename=-", stdin=manifests)
        cli("ping", "--timeout=400", env={"KUBECONFIG": str(cluster.kubeconfig)})
        assert_operator_works(kube)
    finally:
        ours = f"--selector=app.kubernetes.io/name={NAME}"
        own("delete", f"{WEBHOOKS},clusterrolebindings,clusterroles", ours)
        own.delete("namespace", NAME)
