"""The chart with a certificate from cert-manager, which you have installed: see CONTRIBUTING.md."""

from e2e.harness.installed import assert_operator_works
from e2e.harness.release import Release
from e2e.host.commands import HostLimitError
from e2e.host.wait import wait_until


def test_the_webhooks_answer_before_and_after_a_new_certificate(cluster, kube):
    if not kube.exists("crd", "certificates.cert-manager.io"):
        raise HostLimitError("cert-manager is not installed in this cluster")
    release = Release(cluster)
    release.uninstall()
    try:
        release.install(webhook={"certificate": {"source": "certManager"}})
        assert_operator_works(kube)
        [serving] = (
            each for each in release.kube.list("certificates") if not each["spec"].get("isCA")
        )
        name = serving["spec"]["secretName"]
        old = release.kube.get("secret", name)["data"]["tls.crt"]

        release.kube.delete("secret", name)
        new = wait_until(lambda: release.kube.get("secret", name), "a new certificate")
        assert new["data"]["tls.crt"] != old
        release.restart()
        with cluster.kubectl.new_namespace("e2e") as second:
            assert_operator_works(second)
    finally:
        release.uninstall()
