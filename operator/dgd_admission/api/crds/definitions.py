"""The policies' CRDs, which the chart installs, and standalone mode's stand-ins for NVIDIA's."""

from pydantic import BaseModel

from dgd_admission.api import cluster_policy, policy
from dgd_admission.api.crds import graph_schema
from dgd_admission.api.crds.schema import (
    INTEGER,
    OPAQUE,
    STRING,
    CelRule,
    described,
    fields,
    of_spec,
    of_status,
)
from dgd_admission.api.names import (
    ADAPTER_KIND,
    CLUSTER_POLICY_KIND,
    DGD_GROUP,
    DGD_KIND,
    GROUP,
    MANAGER,
    POLICY_API_VERSION,
    POLICY_KIND,
    Json,
)
from dgd_admission.api.status import DgdStatus, PolicyStatus

_WIDE = {"priority": 1}


def _stated(part: str) -> str:
    return f"has({part}.ttft) || has({part}.itl)"


_ABOVE_ZERO = " && ".join(
    f"(!has({path}) || duration({path}) > duration('0s'))" for path in ("self.ttft", "self.itl")
)
_STATED_IN_PARTS = (
    f"(has(self.models) && self.models.exists(m, {_stated('self.models[m]')}))"
    f" || (has(self.classes) && self.classes.exists(c, {_stated('c')}))"
)

POLICY_RULES: dict[type[BaseModel], list[CelRule]] = {
    policy.Requirement: [
        CelRule(
            "(has(self.values) && size(self.values) > 0) == (self.operator in ['In', 'NotIn'])",
            "`In` and `NotIn` need values; `Exists` and `DoesNotExist` take none",
        )
    ],
    policy.Target: [
        CelRule("has(self.name) != has(self.selector)", "set exactly one of `name` and `selector`")
    ],
    policy.Bounds: [
        CelRule(
            "!has(self.minRequestLimit) || !has(self.maxRequestLimit)"
            " || self.minRequestLimit <= self.maxRequestLimit",
            "`minRequestLimit` is above `maxRequestLimit`; swap them",
        )
    ],
    policy.Tuning: [
        CelRule(
            "self.mode == 'Disabled'"
            f" || ({_ABOVE_ZERO} && ({_stated('self')} || {_STATED_IN_PARTS}))",
            "tuning needs an objective above zero: set `ttft`, `itl` or both",
        ),
        CelRule(
            f"self.mode in ['Disabled', 'Live'] || {_stated('self')} || !({_STATED_IN_PARTS})",
            policy.ONLY_UNDER_LIVE,
        ),
        CelRule(
            "!has(self.classes)"
            " || self.classes.all(a, self.classes.exists_one(b, a.name == b.name))",
            "two of `classes` have the same name; rename one",
        ),
    ],
    policy.ModelObjective: [CelRule(_ABOVE_ZERO, policy.ZERO_OBJECTIVE)],
    policy.TrafficClass: [CelRule(_ABOVE_ZERO, policy.ZERO_OBJECTIVE)],
    policy.PolicySpec: [
        CelRule(
            "!has(self.tuning) || self.tuning.mode != 'Apply' || has(self.target.name)",
            "`tuning.mode: Apply` tunes one DGD; set `target.name`",
        )
    ],
    cluster_policy.ClusterTarget: [
        CelRule(
            "!(has(self.name) && has(self.selector))", "set at most one of `name` and `selector`"
        )
    ],
    cluster_policy.Maximum: [CelRule(_ABOVE_ZERO, policy.ZERO_OBJECTIVE)],
    cluster_policy.ClusterPolicySpec: [
        CelRule(
            "!has(self.tuning) || self.tuning.mode != 'Apply'",
            "`tuning.mode: Apply` tunes one DGD; use a policy in its namespace",
        )
    ],
}
"""The policy models' validators in CEL, which the API server enforces even without the webhook."""


def policy_crd() -> Json:
    version = _policy_version(policy.Policy, policy.PolicySpec)
    return _crd(GROUP, POLICY_KIND, "dynamoadmissionpolicies", "dap", [version])


def cluster_policy_crd() -> Json:
    version = _policy_version(cluster_policy.ClusterPolicy, cluster_policy.ClusterPolicySpec)
    crd = _crd(GROUP, CLUSTER_POLICY_KIND, "clusterdynamoadmissionpolicies", "cdap", [version])
    crd["spec"]["scope"] = "Cluster"
    return crd


def _policy_version(whole: type[BaseModel], spec: type[BaseModel]) -> Json:
    schema = fields("spec", spec=of_spec(spec, POLICY_RULES), status=of_status(PolicyStatus))
    return _version(
        POLICY_API_VERSION.rpartition("/")[2],
        described(schema, str(whole.__doc__)),
        _column("Mode", ".spec.mode"),
        _column("Graphs", ".status.summary.graphs"),
        _column("Ready", _condition("Ready", "status")),
        _column("Reason", _condition("Ready", "reason")),
        _column("In force", _condition("InForce", "status")),
        _column("Limits", ".status.summary.limits"),
        _column("Suspended", ".spec.suspend", "boolean"),
        _column("Tuning", ".status.tuning.reason"),
        _column("Offered", ".status.tuning.live.offered"),
        _column("Shed", ".status.tuning.live.shed"),
        _column("On time", ".status.tuning.live.onTime"),
        _column("Measured", ".status.tuning.live.measuredAt", "date"),
        _column("Message", _condition("Ready", "message")) | _WIDE,
    )


def dgd_crd() -> Json:
    # Defaults are applied before admission, so the mutating webhook's match condition can tell
    # from this field alone that the CRD is ours and the call is needless.
    status: Json = of_status(DgdStatus) | {"default": {}}
    status["properties"]["managedBy"]["default"] = MANAGER
    schema = _marked(
        fields(spec=graph_schema.SPEC | {"default": {}}, status=status),
        "A Dynamo inference graph, run by dgd-admission in standalone mode.",
    )
    columns = (
        _column("Ready", _condition("Ready", "status")),
        _column("Reason", _condition("Ready", "reason")),
        _column("Policy", ".status.admission.policy"),
        _column("Backend", ".spec.backendFramework") | _WIDE,
        _column("Message", _condition("Ready", "message")) | _WIDE,
    )
    versions = [
        _version("v1alpha1", schema, *columns) | {"storage": False},
        _version("v1beta1", schema, *columns),
    ]
    return _crd(DGD_GROUP, DGD_KIND, "dynamographdeployments", "dgd", versions)


def worker_metadata_crd() -> Json:
    schema = _marked(
        fields(spec=fields("data", data=OPAQUE)),
        "The discovery data of a Dynamo process. The pod of that process writes and owns it.",
    )
    versions = [_version("v1alpha1", schema)]
    return _crd(DGD_GROUP, "DynamoWorkerMetadata", "dynamoworkermetadatas", "dwm", versions)


def adapter_crd() -> Json:
    """Builds the adapter's CRD. With no conversion webhook, it has both versions' fields."""
    target = fields("name", name=STRING, componentName=STRING, serviceName=STRING)
    spec = fields(
        "dgdRef",
        "replicas",
        dgdRef=described(target, "The DGD and the component to scale."),
        replicas=described(INTEGER | {"minimum": 0}, "The desired number of pods."),
    )
    schema = _marked(
        fields(spec=spec, status=fields(replicas=INTEGER, selector=STRING, lastScaleTime=STRING)),
        "The target of `kubectl scale` and of autoscalers for one component of a DGD.",
    )
    columns = (
        _column("DGD", ".spec.dgdRef.name"),
        _column("Component", ".spec.dgdRef.componentName"),
        _column("Replicas", ".status.replicas", "integer"),
    )
    scale = {
        "specReplicasPath": ".spec.replicas",
        "statusReplicasPath": ".status.replicas",
        "labelSelectorPath": ".status.selector",
    }
    versions = [
        _version(name, schema, *columns)
        | {"storage": name == "v1alpha1", "subresources": {"status": {}, "scale": scale}}
        for name in ("v1alpha1", "v1beta1")
    ]
    return _crd(DGD_GROUP, ADAPTER_KIND, "dynamographdeploymentscalingadapters", "dgdsa", versions)


def standalone_crds() -> list[Json]:
    """Returns the CRDs with the DGD's last, as the operator starts once that CRD is served."""
    return [worker_metadata_crd(), adapter_crd(), dgd_crd()]


def is_ours(crd: Json) -> bool:
    """Whether a CRD is one of our stand-ins, and not NVIDIA's own."""
    return all(
        version.get("schema", {}).get("openAPIV3Schema", {}).get("title") == MANAGER
        for version in crd["spec"]["versions"]
    )


def _marked(schema: Json, description: str) -> Json:
    # The marker is in the schema because a label would survive NVIDIA's CRD being applied on top.
    return described(schema, description) | {"title": MANAGER}


def _condition(kind: str, field: str) -> str:
    return f'.status.conditions[?(@.type=="{kind}")].{field}'


def _column(name: str, path: str, kind: str = "string") -> Json:
    return {"name": name, "type": kind, "jsonPath": path}


def _version(name: str, schema: Json, *columns: Json) -> Json:
    version: Json = {"name": name, "served": True, "storage": True}
    if "status" in schema["properties"]:
        version["subresources"] = {"status": {}}
    age = _column("Age", ".metadata.creationTimestamp", "date")
    return version | {
        "additionalPrinterColumns": [*columns, age],
        "schema": {"openAPIV3Schema": schema},
    }


def _crd(group: str, kind: str, plural: str, short_name: str, versions: list[Json]) -> Json:
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {
                "kind": kind,
                "listKind": f"{kind}List",
                "plural": plural,
                "singular": kind.lower(),
                "shortNames": [short_name],
            },
            "versions": versions,
        },
    }
