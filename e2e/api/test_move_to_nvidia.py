"""NVIDIA's CRD arrives on top of ours. The commands are those of docs/moving-to-nvidia.md."""

import json
import os
import re
import sys
from pathlib import Path

import pytest

from dgd_admission.api.names import DGD_GROUP, GRAPH_LABEL
from e2e.cluster.control_plane import control_plane
from e2e.harness.graphs import DGD, POLICY, policy
from e2e.harness.local_operator import LocalOperator
from e2e.host.cache import REPOSITORY
from e2e.host.commands import run
from e2e.host.programs import program
from e2e.host.wait import wait_until
from e2e.stand_in import nvidia

PAGE = (REPOSITORY / "docs" / "moving-to-nvidia.md").read_text()
CHILDREN = "deployments,services,serviceaccounts,roles,rolebindings,poddisruptionbudgets"


def children(kube, graph):
    """What must survive: each object's identity and the generation of its spec."""
    return {
        (obj["kind"], obj["metadata"]["name"]): (
            obj["metadata"]["uid"],
            obj["metadata"].get("generation"),
        )
        for obj in kube.list(CHILDREN, f"{GRAPH_LABEL}={graph}")
    }


def their_frontend(kube):
    """The object that NVIDIA's operator makes for a component, and that owns its Service."""
    kind, plural = "DynamoComponentDeployment", "dynamocomponentdeployments"
    schema = {"openAPIV3Schema": {"type": "object"}}
    crd = {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{DGD_GROUP}"},
        "spec": {
            "group": DGD_GROUP,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1beta1", "served": True, "storage": True, "schema": schema}],
        },
    }
    kube.apply(crd)
    frontend = {
        "apiVersion": f"{DGD_GROUP}/v1beta1",
        "kind": kind,
        "metadata": {"name": "chat-frontend"},
    }
    kube("wait", "--for=condition=Established", f"crd/{plural}.{DGD_GROUP}")
    kube.apply(frontend)
    return kube.get(plural, "chat-frontend")


@pytest.mark.parametrize("version", nvidia.VERSIONS)
def test_the_move_loses_no_dgd_and_no_workload(version, tmp_path):
    export, orphan, create, hand_over, clean_up = re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)
    [other] = set(nvidia.VERSIONS) - {version}
    # Our CRD takes a shape under the wrong version too, and the export must mend that.
    chat = nvidia.graph(version) | {"apiVersion": f"{DGD_GROUP}/{other}"}

    with control_plane(controllers=True) as plane, LocalOperator(plane) as operator:
        kube = plane.kubectl
        folders = (program("kubectl").parent, Path(sys.executable).parent, os.environ["PATH"])
        env = {
            "PATH": os.pathsep.join(map(str, folders)),
            "KUBECONFIG": str(plane.kubeconfig),
            "KUBECACHEDIR": str(plane.kubeconfig.parent / "discovery"),
        }

        def shell(script):
            run("bash", "-euo", "pipefail", "-c", f'cd "$0"\n{script}', tmp_path, env=env)

        def has_workloads(name):
            return len(kube.list("deployments", f"{GRAPH_LABEL}={name}")) == 3

        kube.apply(policy("chat", **nvidia.LIMITS), chat, nvidia.graph(version, "second"))
        wait_until(lambda: has_workloads("chat") and has_workloads("second"), "the workloads")
        shell(export)
        shell(orphan)
        # This one misses the export, and NVIDIA's CRD reads it as empty.
        kube.apply(nvidia.graph(other, "forgotten"))
        wait_until(lambda: has_workloads("forgotten"), "the workloads")
        before = {name: children(kube, name) for name in ("chat", "second", "forgotten")}

        nvidia.install_crds(kube, version)
        wait_until(lambda: "running in companion mode" in operator.logs(), "companion mode")
        kube.delete("service", "forgotten-frontend")
        del before["forgotten"]["Service", "forgotten-frontend"]
        shell(create)

        assert nvidia.limits(kube.get(DGD, "chat")) == (4, 16, 64)
        assert kube.get(DGD, "chat")["metadata"]["generation"] == 1
        assert kube.get(DGD, "second")["spec"] == nvidia.graph(version)["spec"]
        kube.apply(policy("chat", **nvidia.OTHER_LIMITS), policy("forgotten", **nvidia.LIMITS))
        nvidia.wait_for_limits(kube, (8, 32, 96))
        wait_until(lambda: kube.get(POLICY, "forgotten")["status"]["graphs"], "a pass over it")
        assert {name: children(kube, name) for name in before} == before

        component = their_frontend(kube)
        shell(hand_over)
        ready = {"status": {"conditions": [{"type": "Ready", "status": "True"}]}}
        kube("patch", DGD, "chat", "--subresource=status", "--type=merge", "-p", json.dumps(ready))
        shell(clean_up)

        assert children(kube, "chat") == {}
        account, dgd = "chat-k8s-service-discovery", kube.get(DGD, "chat")
        for kind, name, owner in (
            ("Service", "chat-frontend", component),
            ("ServiceAccount", account, dgd),
            ("Role", f"{account}-role", dgd),
            ("RoleBinding", f"{account}-binding", dgd),
        ):
            metadata = kube.get(kind, name)["metadata"]
            assert metadata["uid"] == before["chat"][kind, name][0]
            assert [each["uid"] for each in metadata["ownerReferences"]] == [
                owner["metadata"]["uid"]
            ]
        assert children(kube, "second") == before["second"]
