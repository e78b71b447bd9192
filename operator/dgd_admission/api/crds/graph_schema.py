"""The schema of a DGD's spec in standalone mode.

There is no conversion webhook, so both API versions share one schema that contains both shapes.
Fields that standalone mode cannot render are here too: the webhook refuses them by name, which
is more helpful than "unknown field".
"""

from typing import NamedTuple

from dgd_admission.api.crds.pod_schema import (
    CONTAINER_FIELDS,
    ENV_VAR,
    POD_SPEC_FIELDS,
    POD_TEMPLATE,
    STRING_MAP,
    STRINGS,
)
from dgd_admission.api.crds.schema import (
    BOOLEAN,
    INT_OR_STRING,
    INTEGER,
    OPAQUE,
    STRING,
    CelRule,
    described,
    fields,
    list_of,
    map_of,
    one_of,
    ruled,
)

_MAX_COMPONENTS = 25
_ENV = list_of(ENV_VAR)
COMPONENT_TYPES = ("frontend", "worker", "prefill", "decode", "planner", "epp", "lpx")

_NOT_RENDERED = described(OPAQUE, "Needs NVIDIA's operator. Standalone mode does not support it.")
_AMOUNTS = fields(cpu=STRING, memory=STRING, gpu=STRING, gpuType=STRING, custom=STRING_MAP)

_IN_BOTH_SHAPES = {
    "replicas": described(
        INTEGER | {"minimum": 0}, "The number of pods. Unset: the current number, or 1 at first."
    ),
    "minAvailable": INTEGER | {"minimum": 1},
    "runtimeVersionOverride": described(
        STRING | {"pattern": r"^[0-9]{1,4}\.[0-9]{1,4}\.[0-9]{1,4}$"},
        "The image's Dynamo version, such as 1.7.0, if its tag does not show it.",
    ),
    "globalDynamoNamespace": described(BOOLEAN, "Register in the Dynamo namespace `dynamo`."),
    "modelRef": fields("name", name=STRING, revision=STRING),
    "multinode": fields(nodeCount=INTEGER | {"minimum": 2}),
    "eppConfig": _NOT_RENDERED,
    "topologyConstraint": _NOT_RENDERED,
}

_COMPONENT = fields(
    "name",
    name=described(
        STRING | {"maxLength": 63, "pattern": "^[A-Za-z0-9]([-A-Za-z0-9]*[A-Za-z0-9])?$"},
        "The component's name, unique in its graph whatever the case.",
    ),
    type=described(one_of(*COMPONENT_TYPES), "What the component does."),
    podTemplate=described(
        POD_TEMPLATE,
        "The pod. Container `main` runs the component; with no image it runs the bundled engine.",
    ),
    sharedMemorySize=described(INT_OR_STRING, "The size of /dev/shm. Unset: 8Gi. 0: no volume."),
    compilationCache=fields("pvcName", pvcName=STRING, mountPath=STRING),
    frontendSidecar=described(STRING, "The name of a container that runs a frontend."),
    scalingAdapter=described(OPAQUE, "Set it to `{}` to have a scaling adapter own `replicas`."),
    experimental=_NOT_RENDERED,
    providerOverride=_NOT_RENDERED,
    roles=list_of(_NOT_RENDERED),
    **_IN_BOTH_SHAPES,
)

_SERVICE = fields(
    componentType=described(STRING, "What the service does: `frontend` or `worker`."),
    subComponentType=described(STRING, "A worker's role: `prefill` or `decode`."),
    serviceName=STRING,
    dynamoNamespace=STRING,
    labels=STRING_MAP,
    annotations=STRING_MAP,
    envs=_ENV,
    envFromSecret=STRING,
    resources=fields(requests=_AMOUNTS, limits=_AMOUNTS, claims=list_of(OPAQUE)),
    volumeMounts=list_of(fields(name=STRING, mountPoint=STRING, useAsCompilationCache=BOOLEAN)),
    sharedMemory=fields(size=INT_OR_STRING, disabled=BOOLEAN),
    livenessProbe=OPAQUE,
    readinessProbe=OPAQUE,
    extraPodMetadata=fields(labels=STRING_MAP, annotations=STRING_MAP),
    extraPodSpec=described(
        fields(mainContainer=fields(**CONTAINER_FIELDS), **POD_SPEC_FIELDS),
        "The pod. `mainContainer` runs the service; with no image it runs the bundled engine.",
    ),
    frontendSidecar=fields("image", image=STRING, args=STRINGS, envs=_ENV, envFromSecret=STRING),
    scalingAdapter=fields(enabled=BOOLEAN),
    autoscaling=_NOT_RENDERED,
    checkpoint=_NOT_RENDERED,
    failover=_NOT_RENDERED,
    gpuMemoryService=_NOT_RENDERED,
    ingress=_NOT_RENDERED,
    **_IN_BOTH_SHAPES,
)

_PVC = fields(
    "name",
    name=STRING,
    create=BOOLEAN,
    size=INT_OR_STRING,
    storageClass=STRING,
    volumeAccessMode=STRING,
)

_RESTART = fields(
    "id",
    id=STRING | {"minLength": 1},
    strategy=fields(type=one_of("Sequential", "Parallel"), order=STRINGS),
)

_COMPONENTS = ruled(
    list_of(_COMPONENT, key="name") | {"maxItems": _MAX_COMPONENTS},
    CelRule(
        "self.all(a, self.exists_one(b, a.name.lowerAscii() == b.name.lowerAscii()))",
        "component names must differ by more than case",
    ),
)

SPEC = ruled(
    fields(
        backendFramework=described(one_of("vllm", "sglang", "trtllm"), "The workers' engine."),
        labels=described(STRING_MAP, "Labels for every pod."),
        annotations=described(STRING_MAP, "Annotations for every pod."),
        priorityClassName=described(STRING, "The priority class of every pod."),
        restart=described(_RESTART, "Set a new `id` to restart the graph's pods."),
        topologyConstraint=_NOT_RENDERED,
        experimental=_NOT_RENDERED,
        providerOverride=_NOT_RENDERED,
        components=described(_COMPONENTS, "v1beta1: the graph's frontend and worker pools."),
        env=described(_ENV, "v1beta1: variables for every component."),
        services=described(
            map_of(_SERVICE) | {"maxProperties": _MAX_COMPONENTS},
            "v1alpha1: the graph's frontend and worker pools, by name.",
        ),
        envs=described(_ENV, "v1alpha1: variables for every service."),
        pvcs=described(list_of(_PVC), "v1alpha1: claims that `volumeMounts` refer to."),
    ),
    CelRule(
        "!((has(self.components) || has(self.env))"
        " && (has(self.services) || has(self.envs) || has(self.pvcs)))",
        "use either components and env (v1beta1), or services, envs and pvcs (v1alpha1)",
    ),
)


class Fields(NamedTuple):
    """The fields of one API version."""

    spec: tuple[str, ...]
    """The fields that the other version's spec lacks. The first contains the components."""
    component: frozenset[str]


SHAPES = {
    "v1beta1": Fields(("components", "env"), frozenset(_COMPONENT["properties"])),
    "v1alpha1": Fields(("services", "envs", "pvcs"), frozenset(_SERVICE["properties"])),
}
