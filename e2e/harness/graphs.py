"""Graphs of Dynamo's mocker: their builders, and what runs for them in a cluster."""

from dgd_admission.api import names
from dgd_admission.api.names import Json
from e2e.cluster.kubectl import Kubectl, condition
from e2e.host.wait import wait_until
from tests.support.dgds import MODEL as MODEL
from tests.support.dgds import MODEL_PATH as MODEL_PATH
from tests.support.dgds import SLOW as SLOW
from tests.support.dgds import cluster_policy as cluster_policy
from tests.support.dgds import dgd as dgd
from tests.support.dgds import frontend as frontend
from tests.support.dgds import mocker as mocker
from tests.support.dgds import policy as policy

DGD = "dynamographdeployment"
POLICY = "dynamoadmissionpolicy"


def selector(graph: str, component: str | None = None) -> str:
    """The labels of a graph's pods, or of one component's."""
    labels = f"{names.DYNAMO_GRAPH_LABEL}={graph}"
    return f"{labels},{names.DYNAMO_COMPONENT_LABEL}={component}" if component else labels


def pod_names(kube: Kubectl, graph: str, component: str | None = None) -> set[str]:
    """Of every pod, ready or not."""
    return {pod["metadata"]["name"] for pod in kube.list("pods", selector(graph, component))}


def wait_for_condition(
    kube: Kubectl,
    kind: str,
    name: str,
    type_: str = "Ready",
    status: str = "True",
    *,
    reason: str | None = None,
    timeout: float = 300,
) -> Json:
    """Returns the object, once the condition holds for its current generation."""

    def holds() -> Json:
        obj = kube.get(kind, name)
        found = condition(obj, type_)
        assert found.get("observedGeneration") == obj["metadata"]["generation"], obj.get("status")
        assert found["status"] == status, found
        assert reason in (None, found["reason"]), found
        return obj

    return wait_until(holds, f"{type_}={status} on {kind}/{name}", timeout)
