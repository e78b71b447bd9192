"""`cleanup` with the rights that the chart gives it, beside NVIDIA's CRD and with no operator."""

import pytest

from dgd_admission.admission.live import POLICY_FILE_VARIABLE
from dgd_admission.admission.router_file import MeasuredRate, RouterFile
from dgd_admission.injection.edit import write
from dgd_admission.injection.record import InjectedEntry, with_files
from e2e.cluster import control_plane as bare
from e2e.demo.story import cli
from e2e.harness.chart import plain_cleanup
from e2e.harness.graphs import DGD
from e2e.harness.release import NAME
from e2e.stand_in import nvidia
from tests.support.builders import REQUEST, env_of

FILE = RouterFile.of(1, MeasuredRate(prefill_rate=5000), by_header=False)
RECORD = with_files({"prefill": InjectedEntry(env={REQUEST: "4"})}, {"frontend": FILE})


@pytest.fixture(scope="module")
def plane():
    with bare.control_plane() as running:
        running.kubectl("create", "namespace", NAME)
        nvidia.install_crds(running.kubectl, "v1alpha1")
        running.kubectl.within(NAME).apply(*(o for o in plain_cleanup() if o["kind"] != "Job"))
        yield running


def test_no_later_apply_leaves_a_frontend_the_files_variable_without_its_volume(plane):
    kube = plane.kubectl
    manifest = nvidia.graph("v1alpha1")
    nvidia.component(manifest, "frontend")["extraPodSpec"]["volumes"] = [{"name": "own"}]

    def inject():
        kube.apply(manifest)
        injected = write(kube.get(DGD, "chat"), RECORD)
        metadata = {"annotations": injected["metadata"]["annotations"]}
        kube.patch(DGD, "chat", {"metadata": metadata, "spec": injected["spec"]})
        return injected

    def names_the_file():
        return POLICY_FILE_VARIABLE in env_of(nvidia.main(kube.get(DGD, "chat"), "frontend"))

    inject()
    kube.apply(manifest)
    volumes = nvidia.component(kube.get(DGD, "chat"), "frontend")["extraPodSpec"]["volumes"]
    assert (names_the_file(), volumes) == (True, [{"name": "own"}])

    kube.delete(DGD, "chat")
    before = inject()
    account = f"system:serviceaccount:{NAME}:{NAME}-cleanup"
    kubeconfig = plane.credentials.kubeconfig("cleanup", plane.url, account)
    shown = cli("cleanup", "--namespace", NAME, "--kubeconfig", kubeconfig)

    after = kube.get(DGD, "chat")
    assert "DGD default/chat no longer has the router's policy file" in shown
    assert nvidia.component(after, "frontend") == nvidia.component(manifest, "frontend")
    for pool in ("prefill", "decode"):
        assert nvidia.component(after, pool) == nvidia.component(before, pool)
    kube.apply(manifest)
    assert not names_the_file()
