"""The schema of a pod inside a DGD, typed down to a container's fields.

Deeper fields are stored as written, and Kubernetes checks them when the workload is applied.
"""

from dgd_admission.api.crds.schema import BOOLEAN, INTEGER, OPAQUE, STRING, fields, list_of, map_of
from dgd_admission.api.names import Json

STRINGS = list_of(STRING)
STRING_MAP = map_of(STRING)
ENV_VAR = fields("name", name=STRING, value=STRING, valueFrom=OPAQUE)


def _each(schema: Json, names: str) -> dict[str, Json]:
    return dict.fromkeys(names.split(), schema)


CONTAINER_FIELDS = {
    **_each(STRING, "name image imagePullPolicy restartPolicy workingDir"),
    **_each(STRING, "terminationMessagePath terminationMessagePolicy"),
    **_each(BOOLEAN, "stdin stdinOnce tty"),
    **_each(STRINGS, "command args"),
    **_each(OPAQUE, "resources securityContext lifecycle"),
    **_each(OPAQUE, "livenessProbe readinessProbe startupProbe"),
    **_each(list_of(OPAQUE), "envFrom ports resizePolicy restartPolicyRules"),
    **_each(list_of(OPAQUE), "volumeDevices volumeMounts"),
    "env": list_of(ENV_VAR, key="name"),
}

_CONTAINERS = list_of(fields("name", **CONTAINER_FIELDS), key="name")

POD_SPEC_FIELDS = {
    **_each(_CONTAINERS, "containers initContainers"),
    **_each(STRING, "dnsPolicy hostname hostnameOverride nodeName preemptionPolicy"),
    **_each(STRING, "priorityClassName restartPolicy runtimeClassName schedulerName"),
    **_each(STRING, "serviceAccount serviceAccountName subdomain"),
    **_each(BOOLEAN, "automountServiceAccountToken enableServiceLinks setHostnameAsFQDN"),
    **_each(BOOLEAN, "hostIPC hostNetwork hostPID hostUsers shareProcessNamespace"),
    **_each(INTEGER, "activeDeadlineSeconds priority terminationGracePeriodSeconds"),
    **_each(OPAQUE, "affinity dnsConfig os overhead resources schedulingGroup securityContext"),
    **_each(list_of(OPAQUE), "ephemeralContainers hostAliases imagePullSecrets readinessGates"),
    **_each(list_of(OPAQUE), "resourceClaims schedulingGates tolerations"),
    **_each(list_of(OPAQUE), "topologySpreadConstraints"),
    "nodeSelector": STRING_MAP,
    "volumes": list_of(OPAQUE | fields("name", name=STRING), key="name"),
}

POD_TEMPLATE = fields(
    metadata=fields(
        name=STRING,
        namespace=STRING,
        labels=STRING_MAP,
        annotations=STRING_MAP,
        finalizers=STRINGS,
    ),
    spec=fields(**POD_SPEC_FIELDS),
)
