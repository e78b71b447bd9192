"""The kinds of object that the operator reads or writes."""

from typing import NamedTuple

from dgd_admission.api.meta import Key
from dgd_admission.api.names import (
    ADAPTER_KIND,
    CLUSTER_POLICY_KIND,
    DGD_GROUP,
    DGD_KIND,
    DGD_VERSIONS,
    POLICY_API_VERSION,
    POLICY_KIND,
    Json,
)


class Kind(NamedTuple):
    api_version: str
    kind: str
    plural: str

    def new(self, key: Key, **fields: object) -> Json:
        metadata = {"namespace": key.namespace, "name": key.name}
        return {"apiVersion": self.api_version, "kind": self.kind, "metadata": metadata, **fields}


DGD = Kind(f"{DGD_GROUP}/{DGD_VERSIONS[0]}", DGD_KIND, "dynamographdeployments")
"""`Api` addresses it by the first of `DGD_VERSIONS` that the cluster serves."""
POLICY = Kind(POLICY_API_VERSION, POLICY_KIND, "dynamoadmissionpolicies")
CLUSTER_POLICY = Kind(POLICY_API_VERSION, CLUSTER_POLICY_KIND, "clusterdynamoadmissionpolicies")
POLICIES = (POLICY, CLUSTER_POLICY)
ADAPTER = Kind(f"{DGD_GROUP}/v1alpha1", ADAPTER_KIND, "dynamographdeploymentscalingadapters")
WORKER_METADATA = Kind(f"{DGD_GROUP}/v1alpha1", "DynamoWorkerMetadata", "dynamoworkermetadatas")
DEPLOYMENT = Kind("apps/v1", "Deployment", "deployments")
SERVICE = Kind("v1", "Service", "services")
ENDPOINT_SLICE = Kind("discovery.k8s.io/v1", "EndpointSlice", "endpointslices")
SERVICE_ACCOUNT = Kind("v1", "ServiceAccount", "serviceaccounts")
ROLE = Kind("rbac.authorization.k8s.io/v1", "Role", "roles")
ROLE_BINDING = Kind("rbac.authorization.k8s.io/v1", "RoleBinding", "rolebindings")
PDB = Kind("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets")
PVC = Kind("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
POD = Kind("v1", "Pod", "pods")
NODE = Kind("v1", "Node", "nodes")
NAMESPACE = Kind("v1", "Namespace", "namespaces")
EVENT = Kind("v1", "Event", "events")
CONFIG_MAP = Kind("v1", "ConfigMap", "configmaps")
SECRET = Kind("v1", "Secret", "secrets")
LEASE = Kind("coordination.k8s.io/v1", "Lease", "leases")
CRD = Kind("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions")
VALIDATING_WEBHOOKS = Kind(
    "admissionregistration.k8s.io/v1",
    "ValidatingWebhookConfiguration",
    "validatingwebhookconfigurations",
)
MUTATING_WEBHOOKS = Kind(
    "admissionregistration.k8s.io/v1",
    "MutatingWebhookConfiguration",
    "mutatingwebhookconfigurations",
)

CHILDREN = (DEPLOYMENT, SERVICE, SERVICE_ACCOUNT, ROLE, ROLE_BINDING, PDB, PVC, ADAPTER)
"""What standalone mode creates for a graph."""

_BY_NAME = {kind.kind: kind for kind in list(globals().values()) if isinstance(kind, Kind)}


def kind_of(obj: Json) -> Kind:
    return _BY_NAME[obj["kind"]]


def policy_kind(key: tuple[str, str]) -> Kind:
    """Returns the kind of the policy with this namespace and name."""
    return POLICY if key[0] else CLUSTER_POLICY
