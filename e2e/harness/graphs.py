"""Builds DGDs and policies for Dynamo's mocker, and finds what runs for them."""

from collections.abc import Mapping, Sequence
from typing import Any

from dgd_admission.api import names
from dgd_admission.api.names import Json
from dgd_admission.graph.shapes import GPU
from e2e.cluster.kubectl import Kubectl, condition
from e2e.host.wait import wait_until

MODEL = "demo"
MODEL_PATH = "/opt/model"
"""Where the engine's `cpu` target keeps its tokenizer."""
SLOW = ("--speedup-ratio", "0.1")
"""Arguments that make the mocker take about 60 ms for a token, in place of 6."""
DGD = "dynamographdeployment"
POLICY = "dynamoadmissionpolicy"


def dgd(name: str, *components: Json) -> Json:
    return {
        "apiVersion": f"{names.DGD_GROUP}/v1beta1",
        "kind": names.DGD_KIND,
        "metadata": {"name": name},
        "spec": {"components": list(components)},
    }


def frontend(
    *args: str, replicas: int = 1, env: Mapping[str, str] = {}, image: str | None = None
) -> Json:
    return _component("frontend", "frontend", replicas, _container("frontend", args, env, image))


def mocker(
    role: str,
    *args: str,
    name: str | None = None,
    replicas: int = 1,
    gpus: int = 1,
    env: Mapping[str, str] = {},
    image: str | None = None,
) -> Json:
    """A pool of `prefill`, `decode` or `aggregated` workers, named after its role by default."""
    aggregated = role == "aggregated"
    mode = () if aggregated else ("--disaggregation-mode", role)
    arguments = ("--model-path", MODEL_PATH, "--model-name", MODEL, *mode, *args)
    container = _container("mocker", arguments, env, image)
    if gpus:
        container["resources"] = {"limits": {GPU: str(gpus)}}
    return _component(name or role, "worker" if aggregated else role, replicas, container)


def policy(graph: str, **spec: Any) -> Json:
    """A policy that names the DGD `graph`, and is named like it."""
    return {
        "apiVersion": names.POLICY_API_VERSION,
        "kind": names.POLICY_KIND,
        "metadata": {"name": graph},
        "spec": {"target": {"name": graph}, **spec},
    }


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


def _component(name: str, type_: str, replicas: int, container: Json) -> Json:
    template = {"spec": {"containers": [container]}}
    return {"name": name, "type": type_, "replicas": replicas, "podTemplate": template}


def _container(module: str, args: Sequence[str], env: Mapping[str, str], image: str | None) -> Json:
    optional = {
        "args": list(args),
        "env": [{"name": name, "value": value} for name, value in env.items()],
        "image": image,
    }
    return {
        "name": "main",
        "command": ["python3", "-m", f"dynamo.{module}"],
        **{key: value for key, value in optional.items() if value},
    }
