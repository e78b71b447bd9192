"""What standalone mode cannot render faithfully, and so refuses by name."""

import re
from collections.abc import Iterator

from dgd_admission.admission.dialects import dynamo_version, release_of
from dgd_admission.admission.findings import Finding, Severity
from dgd_admission.api.meta import FieldPath
from dgd_admission.api.names import Json
from dgd_admission.graph.model import Component, Graph
from dgd_admission.graph.template import all_containers, frontend_sidecar, written_template

RULE = "unsupported-in-standalone"

_GRAPH_FIELDS = {
    *("annotations", "backendFramework", "components", "env", "envs", "labels"),
    *("priorityClassName", "pvcs", "restart", "services"),
}
_COMPONENT_FIELDS = {
    *("annotations", "compilationCache", "componentType", "dynamoNamespace", "envFromSecret"),
    *("envs", "extraPodMetadata", "extraPodSpec", "frontendSidecar", "globalDynamoNamespace"),
    *("labels", "livenessProbe", "name", "podTemplate", "readinessProbe", "replicas"),
    *("resources", "runtimeVersionOverride", "serviceName", "sharedMemory", "sharedMemorySize"),
    *("scalingAdapter", "subComponentType", "type", "volumeMounts"),
}
_TYPES = ("planner", "epp", "lpx")
_ANNOTATIONS = {
    "nvidia.com/dynamo-discovery-backend": "kubernetes",
    "nvidia.com/dynamo-kube-discovery-mode": "pod",
}
_LABEL_VALUE = re.compile(r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")
_DYNAMOS_IMAGE = re.compile(
    r"(^|/)(ai-dynamo/[\w.-]+|(vllm|sglang|tensorrtllm)-runtime|dynamo-frontend):"
)
_SERVERS = {"ETCD_ENDPOINTS": (0, 7), "NATS_SERVER": (0, 8)}
"""The variable that names a server, and the first Dynamo that starts without that server."""
_FIX = "Remove it, or run this graph under NVIDIA's operator with dgd-admission beside it"


def unsupported(dgd: Json, graph: Graph) -> list[Finding]:
    spec = dgd.get("spec") or {}
    problems = [("", path, message) for path, message in _of_graph(spec, graph)]
    for component in graph.components:
        found = _of_component(spec, graph, component)
        problems += [(component.name, (*component.path, *path), text) for path, text in found]
    return [Finding(RULE, Severity.ERROR, name, path, text) for name, path, text in problems]


def _of_graph(spec: Json, graph: Graph) -> Iterator[tuple[FieldPath, str]]:
    if not _LABEL_VALUE.fullmatch(graph.name):
        yield ("metadata", "name"), "the name must fit in a label: use at most 63 characters"
    for field in sorted(spec.keys() - _GRAPH_FIELDS, key=str):
        if spec[field]:
            yield ("spec", field), f"standalone mode does not support `{field}`. {_FIX}"
    for key, supported in _ANNOTATIONS.items():
        if graph.annotations.get(key, supported) != supported:
            path = "metadata", "annotations", key
            yield path, f"standalone mode supports only `{supported}`. {_FIX}"
    if not isinstance(pvcs := spec.get("pvcs") or [], list):
        yield ("spec", "pvcs"), "`pvcs` must be a list of claims"
        return
    for index, pvc in enumerate(pvcs):
        if isinstance(pvc, dict) and pvc.get("create") and not pvc.get("size"):
            yield ("spec", "pvcs", index, "size"), "a claim with `create: true` needs a size"


def _of_component(
    spec: Json, graph: Graph, component: Component
) -> Iterator[tuple[FieldPath, str]]:
    if not _LABEL_VALUE.fullmatch(component.name):
        yield (), "the name must fit in a label: use up to 63 letters, digits, `-`, `_` and `.`"
    if component.type in _TYPES:
        yield (), f"standalone mode does not run a component of type `{component.type}`. {_FIX}"
    yield from _missing_servers(component)
    for field in sorted(component.raw.keys() - _COMPONENT_FIELDS):
        if _switched_on(component.raw[field], graph):
            yield (field,), f"standalone mode does not support `{field}`. {_FIX}"
    try:
        pod = written_template(spec, graph.shape, component)["spec"]
    except (AttributeError, KeyError, TypeError, ValueError):
        yield (), "a field of its pod is missing or has the wrong type; `kubectl explain dgd` helps"
        return
    names = [container.get("name") for container in all_containers(pod)]
    if component.worker and component.worker.gate_container not in names:
        yield (), "the container that runs its worker has no name: call it `main`"
    sidecar = frontend_sidecar(component)
    if sidecar and sidecar not in names:
        yield ("frontendSidecar",), f"the pod has no container `{sidecar}`: name one that it has"


def _missing_servers(component: Component) -> Iterator[tuple[FieldPath, str]]:
    """Finds a Dynamo that needs etcd or NATS. Only the tags of NVIDIA's images are trusted."""
    container = component.worker.pods[0].gate if component.worker else component.containers[0]
    tag = dynamo_version(container.image) if _DYNAMOS_IMAGE.search(container.image or "") else None
    release = release_of(component.runtime_version_override or tag)
    missing = [
        name
        for name, since in _SERVERS.items()
        if release and release < since and name not in container.env
    ]
    if release and missing:
        yield (
            (*container.path[len(component.path) :], "image"),
            f"Dynamo {release[0]}.{release[1]} needs etcd or NATS, which standalone mode does not "
            f"run. Upgrade the image, or name your own servers in {' and '.join(missing)}",
        )


def _switched_on(value: object, graph: Graph) -> bool:
    """Whether a feature is on. In v1beta1 presence is enough; in v1alpha1 most have a switch."""
    if graph.shape == "v1alpha1" and isinstance(value, dict):
        return bool(value.get("enabled", bool(value)))
    return value is not None
