"""The Kubernetes objects that run a graph."""

from collections.abc import Collection, Mapping, Sequence

from dgd_admission.api.names import (
    ADAPTER_KIND,
    CARD_LABEL,
    DGD_GROUP,
    DRAIN_LABEL,
    DYNAMO_COMPONENT_LABEL,
    DYNAMO_GRAPH_LABEL,
    GRAPH_LABEL,
    MANAGED_BY_LABEL,
    MANAGER,
    RECORD_ANNOTATION,
    REVISION_LABEL,
    ROLE_LABEL,
    Json,
)
from dgd_admission.graph.template import HTTP_PORT, SYSTEM_PORT, all_containers, port_of
from dgd_admission.in_force.pod_state import MIN_READY_SECONDS
from dgd_admission.standalone import naming
from dgd_admission.standalone.pod import DISCOVERY_LABELS
from dgd_admission.standalone.revision import Revision, RevisionRecord

_RBAC = "rbac.authorization.k8s.io"
_DISCOVERY_RULES = [
    {
        "apiGroups": ["discovery.k8s.io"],
        "resources": ["endpointslices"],
        "verbs": ["list", "watch"],
    },
    {
        "apiGroups": ["nvidia.com"],
        "resources": ["dynamoworkermetadatas"],
        "verbs": ["list", "watch", "create", "patch"],
    },
]
_LISTS_ALL_PODS: Json = {"clusterIP": "None", "publishNotReadyAddresses": True}
_NEVER = 2**31 - 1


def objects_of(
    dgd: Json, revisions: Sequence[Revision], replicas: Mapping[str, int] = {}
) -> list[Json]:
    """Returns the objects, Deployments last. A component has a Service while it has a revision.

    `replicas` has each component's desired pods, without the surge of a rollout.
    """
    latest = {revision.record.component: revision.record for revision in revisions}
    objects = _discovery_rbac(dgd) if latest else []
    objects += claims_of(dgd)
    for record in latest.values():
        if not _yields_service(record, latest.values(), revisions):
            objects.append(_service(dgd, record))
        running = [r for r in revisions if r.record.component == record.component and r.replicas]
        wanted = replicas.get(record.component) if len(running) > 1 else None
        objects.append(_disruption_budget(dgd, record, wanted))
    if any(revision.record.live for revision in revisions):
        objects.append(_peers_service(dgd))
    if not all(record.is_frontend for record in latest.values()):
        objects.append(drain_service(dgd))
    return objects + [_deployment(dgd, revision) for revision in revisions]


def claims_of(dgd: Json) -> list[Json]:
    pvcs = (dgd.get("spec") or {}).get("pvcs") or []
    return [_claim(dgd, pvc) for pvc in pvcs if pvc.get("create")]


def adapters_of(dgd: Json, replicas: Mapping[str, int]) -> list[Json]:
    """Returns an adapter for each component in `replicas`. If names collide, the last one wins."""
    graph, version = dgd["metadata"]["name"], f"{DGD_GROUP}/v1alpha1"
    adapters = {}
    for name, count in replicas.items():
        labels = {DYNAMO_COMPONENT_LABEL: name}
        obj = _object(version, ADAPTER_KIND, dgd, naming.adapter_name(graph, name), labels)
        target = {"name": graph, "componentName": name, "serviceName": name}
        adapters[obj["metadata"]["name"]] = obj | {"spec": {"dgdRef": target, "replicas": count}}
    return list(adapters.values())


def _yields_service(
    record: RevisionRecord, latest: Collection[RevisionRecord], revisions: Sequence[Revision]
) -> bool:
    """Whether another frontend with the same Service name, and more serving pods, gets it.

    That happens while `Frontend` is renamed to `frontend`.
    """
    if not record.is_frontend or sum(other.is_frontend for other in latest) == 1:
        return False

    def name(frontend: RevisionRecord) -> str:
        return naming.frontend_name(frontend.labels[GRAPH_LABEL], frontend.component)

    def serving(frontend: RevisionRecord) -> int:
        return sum(r.serving for r in revisions if r.record.component == frontend.component)

    rivals = (other for other in latest if other.is_frontend and name(other) == name(record))
    return max(rivals, key=serving) is not record


def _deployment(dgd: Json, revision: Revision) -> Json:
    record = revision.record
    labels = {key: record.labels[key] for key in (DYNAMO_COMPONENT_LABEL, ROLE_LABEL)}
    labels |= {REVISION_LABEL: record.id, CARD_LABEL: record.card}
    obj = _object("apps/v1", "Deployment", dgd, record.deployment_name, labels)
    obj["metadata"]["annotations"] = {RECORD_ANNOTATION: record.stored()}
    obj["spec"] = {
        "replicas": revision.replicas,
        "minReadySeconds": MIN_READY_SECONDS,
        "progressDeadlineSeconds": _NEVER,
        "revisionHistoryLimit": 1,
        # The template never changes. If somebody edits it, the pool loses no serving pod.
        "strategy": {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}},
        "selector": {"matchLabels": _selector(record) | {REVISION_LABEL: record.id}},
        "template": record.template,
    }
    return obj


def _selector(record: RevisionRecord) -> dict[str, str]:
    return {key: record.labels[key] for key in (GRAPH_LABEL, DYNAMO_COMPONENT_LABEL)}


def _service(dgd: Json, record: RevisionRecord) -> Json:
    graph, containers = dgd["metadata"]["name"], all_containers(record.without_guard["spec"])
    labels = {DYNAMO_COMPONENT_LABEL: record.component}
    if record.is_frontend:
        name, port = naming.frontend_name(graph, record.component), "http"
    else:
        # Workers find each other through the EndpointSlices of a Service with these labels.
        name, port = naming.unique_name(graph, record.component), "system"
        labels |= DISCOVERY_LABELS
    # Target the port by name if it has a name, so that the Service fits every revision.
    named = any(p.get("name") == port for c in containers for p in c.get("ports") or [])
    target = port if named else port_of(containers[0], port)
    number = HTTP_PORT if record.is_frontend else SYSTEM_PORT
    spec: Json = {"ports": [{"name": port, "port": number, "targetPort": target}]}
    if not record.is_frontend:
        spec["clusterIP"] = "None"
    service = _object("v1", "Service", dgd, name, labels)
    return service | {"spec": spec | {"selector": _selector(record)}}


def drain_service(dgd: Json) -> Json:
    """Lists the workers with the drain label for Dynamo's discovery, even while they terminate."""
    graph = dgd["metadata"]["name"]
    spec = _LISTS_ALL_PODS | {
        "ports": [{"name": "system", "port": SYSTEM_PORT}],
        "selector": {DYNAMO_GRAPH_LABEL: graph, DRAIN_LABEL: "true"},
    }
    name, labels = naming.drain_service_name(graph), DISCOVERY_LABELS | {DRAIN_LABEL: "true"}
    return _object("v1", "Service", dgd, name, labels) | {"spec": spec}


def _peers_service(dgd: Json) -> Json:
    """Lists the frontends for Dynamo's discovery, through which they share their router load.

    A terminating frontend stays listed. Its peers would otherwise never learn that its last streams
    have ended, and would count them as load for five to ten minutes.
    """
    graph = dgd["metadata"]["name"]
    spec = _LISTS_ALL_PODS | {"selector": {GRAPH_LABEL: graph, ROLE_LABEL: "frontend"}}
    service = _object("v1", "Service", dgd, naming.peers_service_name(graph), DISCOVERY_LABELS)
    return service | {"spec": spec}


def _disruption_budget(dgd: Json, record: RevisionRecord, rolling_to: int | None) -> Json:
    """Allows one eviction. In a rollout, `maxUnavailable` would be used up by a pending new pod."""
    name = naming.unique_name(dgd["metadata"]["name"], record.component)
    spec = {
        **({"minAvailable": rolling_to - 1} if rolling_to else {"maxUnavailable": 1}),
        "unhealthyPodEvictionPolicy": "AlwaysAllow",
        "selector": {"matchLabels": _selector(record)},
    }
    return _object("policy/v1", "PodDisruptionBudget", dgd, name) | {"spec": spec}


def _discovery_rbac(dgd: Json) -> list[Json]:
    """Builds discovery's RBAC under NVIDIA's names, as users bind their accounts to the Role."""
    name = naming.account_name(dgd["metadata"]["name"])
    account = _object("v1", "ServiceAccount", dgd, name)
    role = _object(f"{_RBAC}/v1", "Role", dgd, f"{name}-role") | {"rules": _DISCOVERY_RULES}
    binding = _object(f"{_RBAC}/v1", "RoleBinding", dgd, f"{name}-binding") | {
        "roleRef": {"apiGroup": _RBAC, "kind": "Role", "name": f"{name}-role"},
        "subjects": [{"kind": "ServiceAccount", "name": name}],
    }
    return [account, role, binding]


def _claim(dgd: Json, pvc: Json) -> Json:
    spec = {
        "accessModes": [pvc.get("volumeAccessMode") or "ReadWriteOnce"],
        "resources": {"requests": {"storage": pvc.get("size")}},
    }
    if pvc.get("storageClass"):
        spec["storageClassName"] = pvc["storageClass"]
    claim = _object("v1", "PersistentVolumeClaim", dgd, pvc["name"])
    claim["metadata"].pop("ownerReferences", None)  # It contains data, so it outlives the DGD.
    return claim | {"spec": spec}


def _object(
    api_version: str, kind: str, dgd: Json, name: str, labels: dict[str, str] | None = None
) -> Json:
    owner = dgd["metadata"]
    ours = {
        MANAGED_BY_LABEL: MANAGER,
        GRAPH_LABEL: owner["name"],
        DYNAMO_GRAPH_LABEL: owner["name"],
    }
    metadata: Json = {"name": name}
    if owner.get("namespace"):
        metadata["namespace"] = owner["namespace"]
    metadata["labels"] = ours | (labels or {})
    if owner.get("uid"):
        reference = {"apiVersion": dgd["apiVersion"], "kind": dgd["kind"], "name": owner["name"]}
        metadata["ownerReferences"] = [reference | {"uid": owner["uid"], "controller": True}]
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata}
