"""Stands in for NVIDIA's CRDs and the status that its operator writes, with DGDs to store."""

import contextlib
import os
from pathlib import Path

import pytest
import yaml

from dgd_admission.api.names import DGD_GROUP, DGD_KIND
from e2e.harness import graphs
from e2e.harness.graphs import DGD, POLICY
from e2e.harness.release import Release
from e2e.host.commands import HarnessError
from e2e.host.wait import wait_until
from e2e.images.recipes import ENGINE
from tests.support.builders import REQUEST, as_v1alpha1, env_of

VERSIONS = ("v1alpha1", "v1beta1")
DGD_CRD = f"dynamographdeployments.{DGD_GROUP}"
METADATA_CRD = f"dynamoworkermetadatas.{DGD_GROUP}"
LIMITS = {"prefill": {"requestLimit": 4}, "decode": {"requestLimit": 16, "maxNumSeqs": 64}}
OTHER_LIMITS = {"prefill": {"requestLimit": 8}, "decode": {"requestLimit": 32, "maxNumSeqs": 96}}

REAL = os.environ.get("NVIDIA_OPERATOR") == "installed"
"""The cluster runs NVIDIA's operator, so nothing stands in for it."""

one_version = pytest.mark.parametrize("version", VERSIONS[-1:], indirect=True, scope="package")
"""For a test in e2e/api/companion of something that the DGD's shape has no part in."""


def engine_image(cluster):
    """NVIDIA's webhook wants a tag that is a semantic version."""
    return cluster.load(ENGINE, ENGINE.tag.replace(".dev", "-dev"))


def stand_in_crds():
    return list(yaml.safe_load_all(Path(__file__).with_name("crds.yaml").read_bytes()))


def install_crds(kube, version, crds=None):
    """As NVIDIA's operator does when it starts: over whatever is there.

    Its conversion webhook is absent, so a DGD is served and stored in this version alone.
    """
    options = ["--server-side", "--force-conflicts", "--field-manager=dynamo-crd-apply"]
    kube.apply(*(_serving(crd, version) for crd in crds or stand_in_crds()), options=options)
    wait_until(lambda: _serves_only(kube, version), f"NVIDIA's CRD to serve {version}")


@contextlib.contextmanager
def their_cluster(cluster, version):
    """NVIDIA's CRDs and no release. It ends as it must be for the next install to be fresh."""
    release = Release(cluster)

    def clear():
        release.uninstall()
        if not REAL:
            cluster.kubectl("delete", "crd", DGD_CRD, METADATA_CRD, "--ignore-not-found")

    converts = (
        "get",
        "crd",
        DGD_CRD,
        "--ignore-not-found",
        "-ojsonpath={.spec.conversion.webhook}",
    )
    if bool(cluster.kubectl(*converts)) != REAL:
        raise HarnessError(
            "set NVIDIA_OPERATOR=installed if the cluster runs NVIDIA's operator, and only then"
        )
    clear()
    try:
        if not REAL:
            install_crds(cluster.kubectl, version)
        with cluster.kubectl.new_namespace("e2e") as kube:
            yield kube, release
    finally:
        clear()


def _serving(crd, version):
    versions = crd["spec"]["versions"]
    only = version if crd["metadata"]["name"] == DGD_CRD else versions[0]["name"]
    versions = [v | dict.fromkeys(("served", "storage"), v["name"] == only) for v in versions]
    return crd | {"spec": crd["spec"] | {"versions": versions, "conversion": {"strategy": "None"}}}


def _serves_only(kube, version):
    """Listing the resources also renews kubectl's cache of them."""
    rows = (line.split() for line in kube("api-resources", "--no-headers").splitlines())
    served = [row[-3] for row in rows if row[-1] == DGD_KIND]
    return served == [f"{DGD_GROUP}/{version}"] and kube("get", DGD, "--output=json")


def frontend(image):
    """With a `command` alone it would get NVIDIA's default `args` too, and fail to start."""
    return graphs.frontend("--http-port=8000", image=image)


def shaped(version, dgd):
    return as_v1alpha1(dgd) if version == "v1alpha1" else dgd


def graph(version, name="chat", *, flags="", env=None, replicas=1, labels=None, image=None):
    """Prefill has a list of arguments and decode a script. `flags` and `env` are decode's."""
    image = image or "example.com/dynamo:1.7.0"
    decode = graphs.mocker("decode", replicas=replicas, env={"A": "1", **(env or {})}, image=image)
    [main] = decode["podTemplate"]["spec"]["containers"]
    script = " ".join(["exec", *main["command"], *main["args"], flags]).strip()
    main |= {"command": ["/bin/sh", "-c"], "args": [script]}
    prefill = graphs.mocker("prefill", image=image)
    dgd = graphs.dgd(name, frontend(image), prefill, decode)
    dgd["spec"]["env"] = [{"name": "SHARED", "value": "1"}]  # A list that the schema makes atomic.
    if labels:
        dgd["metadata"]["labels"] = labels
    return shaped(version, dgd)


def components(dgd):
    spec = dgd["spec"]
    return spec.get("services") or {each["name"]: each for each in spec["components"]}


def component(dgd, name):
    return components(dgd)[name]


def main(dgd, name):
    found = component(dgd, name)
    if "extraPodSpec" in found:
        return found["extraPodSpec"]["mainContainer"]
    return found["podTemplate"]["spec"]["containers"][0]


def limits(dgd):
    """The request limits of prefill and decode, and decode's capacity: `(4, 16, 64)`."""
    requests = (env_of(main(dgd, name)).get(REQUEST) for name in ("prefill", "decode"))
    capacity = main(dgd, "decode")["args"][0].partition(" --max-num-seqs ")[2]
    return tuple(int(value) if value else None for value in (*requests, capacity))


def wait_for_limits(kube, expected, name="chat"):
    def stored():
        dgd = kube.get(DGD, name)
        assert limits(dgd) == expected
        return dgd

    return wait_until(stored, f"the limits {expected} in {name}")


def settled(kube, name="chat"):
    """The DGD, once NVIDIA's own operator has rolled it out."""

    def rolled_out():
        dgd = kube.get(DGD, name)
        status = dgd["status"]
        assert status["observedGeneration"] == dgd["metadata"]["generation"], status
        assert status["state"] == "successful", status
        assert status.get("rollingUpdate", {}).get("phase", "Completed") == "Completed", status
        return dgd

    return wait_until(rolled_out, f"NVIDIA's operator to roll {name} out", timeout=300)


def scaled_to_zero(dgd):
    for each in components(dgd).values():
        each["replicas"] = 0
    return dgd


def wait_for_reason(kube, reason, name="chat"):
    """Returns the policy, once its `Ready` condition has that reason."""
    status = str(reason in ("Applied", "Audited"))
    return graphs.wait_for_condition(kube, POLICY, name, status=status, reason=reason)


def report(kube, phase, name="chat", state=None, generation=None):
    """Writes the status that NVIDIA's operator gives a DGD in that phase of a rolling update."""
    status = {
        "state": state or ("successful" if phase == "Completed" else "pending"),
        "observedGeneration": generation or kube.get(DGD, name)["metadata"]["generation"],
        "rollingUpdate": phase and {"phase": phase},
    }
    kube.patch(DGD, name, {"status": status}, "--subresource=status")


def pool_status(kube, component, name="chat"):
    """What the policy says of one pool of its only DGD."""
    [result] = kube.get(POLICY, name)["status"]["graphs"]
    return {pool["component"]: pool for pool in result["pools"]}[component]
