"""NVIDIA's CRD arrives on top of ours. The commands are those of docs/moving-to-nvidia.md."""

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


@pytest.mark.parametrize("version", nvidia.VERSIONS)
def test_the_move_loses_no_dgd_and_no_workload(version, tmp_path):
    export, orphan, create, clean_up = re.findall(r"```sh\n(.*?)```", PAGE, flags=re.DOTALL)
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

        shell(clean_up)
        account = "chat-k8s-service-discovery"
        assert {name for _, name in children(kube, "chat")} == {
            *("chat-frontend", account, f"{account}-role", f"{account}-binding")
        }
        assert children(kube, "second") == before["second"]
