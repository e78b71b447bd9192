"""The API groups, labels and annotations that more than one package relies on."""

from typing import Any, TypeAlias

Json: TypeAlias = dict[str, Any]
"""A Kubernetes object, or a part of one, as the API server sends it."""

GROUP = "dgd-admission.dev"
POLICY_API_VERSION = f"{GROUP}/v1alpha1"
POLICY_KIND = "DynamoAdmissionPolicy"
CLUSTER_POLICY_KIND = f"Cluster{POLICY_KIND}"
POLICY_KINDS = (POLICY_KIND, CLUSTER_POLICY_KIND)
DGD_GROUP = "nvidia.com"
DGD_KIND = "DynamoGraphDeployment"
DGD_VERSIONS = ("v1beta1", "v1alpha1")
"""The preferred version comes first."""
ADAPTER_KIND = f"{DGD_KIND}ScalingAdapter"

MANAGER = "dgd-admission"
"""Our field manager, and the value of `MANAGED_BY_LABEL` on everything that we create."""
LIMITS_MANAGER = f"{MANAGER}-limits"
"""The field manager of the variables that are injected into a v1alpha1 DGD."""
UNDO_MANAGER = f"{MANAGER}-undo"
MANAGED_BY_LABEL = "app.kubernetes.io/managed-by"

# Standalone mode sets these on workloads and pods.
GRAPH_LABEL = f"{GROUP}/graph"
ROLE_LABEL = f"{GROUP}/role"
REVISION_LABEL = f"{GROUP}/revision"
CARD_LABEL = f"{GROUP}/model-card"
"""On a Deployment: its record's `card`, which is needed even if the record is damaged."""

DRAIN_LABEL = f"{GROUP}/held"
"""The drain label, in both modes. It keeps a worker in discovery while its pod is being deleted."""
DRAIN_MARKED_ANNOTATION = f"{GROUP}/held-at"
"""On a worker with the drain label, when it was last marked for draining."""

# Pods carry these whichever operator made them.
DYNAMO_GRAPH_LABEL = "nvidia.com/dynamo-graph-deployment-name"
DYNAMO_COMPONENT_LABEL = "nvidia.com/dynamo-component"
DYNAMO_TYPE_LABEL = "nvidia.com/dynamo-component-type"

NAMESPACE_LABEL = "kubernetes.io/metadata.name"
"""The API server gives every namespace its name as this label."""

LAST_APPLIED_ANNOTATION = "kubectl.kubernetes.io/last-applied-configuration"

TUNED_ANNOTATION = f"{GROUP}/tuned"
"""On a DGD, the limits that the tuner applied: `{"decode": {"requestLimit": 16}}`."""
TUNED_FOR_ANNOTATION = f"{GROUP}/tuned-for"
"""On a DGD, the policy that its tuned limits belong to, and the numbers that they replace."""
TUNER_STATE_ANNOTATION = f"{GROUP}/tuner-state"
"""On a DGD, the tuner's state for that DGD."""
PREFILL_RATE_ANNOTATION = f"{GROUP}/prefill-rate"
"""On a DGD, what `Live` has measured of its workers."""

PING_ANNOTATION = f"{GROUP}/ping"
PING_ANSWER = f"{PING_ANNOTATION} is only for `dgd-admission ping`"
"""The webhook refuses an object that has the ping annotation with this text, to prove it is up."""

INJECTED_ANNOTATION = f"{GROUP}/injected"
"""On a DGD, the record of what the mutating webhook wrote into it."""
REVISION_ANNOTATION = f"{GROUP}/revision"
"""On a write of a DGD, asks the mutating webhook to inject the policy's limits. Never stored."""
SETTLED_ANNOTATION = f"{GROUP}/settled"
"""On a DGD whose limits depend on a ConfigMap or a ceiling, the hash of all their other inputs."""
ENFORCED_ANNOTATION = f"{GROUP}/enforced"
"""On a DGD in companion mode, the policies whose settings are in force in it."""
RENDERED_ANNOTATION = f"{GROUP}/rendered"
"""The record of what `render` wrote. To the cluster those values are hand-written."""

MODEL_REVISION_ANNOTATION = f"{GROUP}/model-revision"
"""On a DGD: a new value declares a change of model that its flags do not show."""

REPORT_ANNOTATION = f"{GROUP}/report"
"""On a worker pod, the limits that it logged. Log rotation soon removes those lines."""
THRESHOLDS_ANNOTATION = f"{GROUP}/thresholds-before"
"""On a frontend under `Live`, the thresholds that it started with."""
ROUTER_POLICY_ANNOTATION = f"{GROUP}/router-policy"
"""On a frontend that admits by size, the text of its router's policy file."""

ORIGINAL_ANNOTATION = f"{GROUP}/before-compare"

RECORD_ANNOTATION = f"{GROUP}/record"
"""On a Deployment, the record of its revision."""
GENERATION_ANNOTATION = f"{GROUP}/generation"
"""On a Deployment, a generation at which only the operator had changed it."""
ACCEPTED_ANNOTATION = f"{GROUP}/accepted"
"""On a Deployment, the digest of the spec that the API server stored for us, to detect drift."""
