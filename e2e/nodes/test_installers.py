"""The packaged chart and the plain manifests each install an operator that works."""

import base64
import json

import pytest
import trustme

from dgd_admission import __version__
from e2e.demo.story import cli
from e2e.harness.installed import CLUSTER_POLICY_CRD, POLICY_CRD, WEBHOOKS, assert_operator_works
from e2e.harness.release import NAME, Release
from e2e.host.cache import REPOSITORY
from e2e.host.commands import CommandError
from hack import dist


@pytest.fixture
def vacant(cluster):
    """The images, on a cluster with no operator and no policy CRD before or after."""
    release = Release(cluster)

    def vacate():
        release.uninstall()
        release.kube.delete("crd", POLICY_CRD, CLUSTER_POLICY_CRD)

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
