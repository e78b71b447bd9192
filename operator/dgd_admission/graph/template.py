"""A component's pod template as its author wrote it, in one form for both API versions."""

import re
from collections.abc import Iterable
from contextlib import suppress

from dgd_admission.api.names import Json
from dgd_admission.engines.values import Value
from dgd_admission.graph.fields import Field
from dgd_admission.graph.model import Component, Shape
from dgd_admission.graph.shapes import FRONTEND_SIDECAR, MAIN, Template, service_template

HTTP_PORT = 8000
SYSTEM_PORT = 9090
MAX_PORT = 65535
RESTART_ANNOTATION = "nvidia.com/restartAt"

_SHARED_MEMORY = "shared-memory"
_DEFAULT_SHARED_MEMORY = "8Gi"
_DEFAULT_CACHE_PATH = "/root/.cache/vllm"


def written_template(spec: Json, shape: Shape, component: Component) -> Json:
    """Returns the pod template that the DGD's `spec` gives one component, with `main` first."""
    raw = component.raw if shape == "v1beta1" else _from_v1alpha1(component.raw)
    template = raw.get("podTemplate") or {}
    metadata = template.get("metadata") or {}
    pod = dict(template.get("spec") or {})
    containers = pod.get("containers") or []
    main = dict(next((c for c in containers if c.get("name") == MAIN), {"name": MAIN}))
    pod["containers"] = [main, *(dict(c) for c in containers if c.get("name") != MAIN)]
    if pod.get("initContainers"):
        pod["initContainers"] = [dict(container) for container in pod["initContainers"]]

    graph_env = spec.get("env") or spec.get("envs")
    gate = component.worker.gate_container if component.worker else MAIN
    for container in all_containers(pod):
        if container.get("name") in (MAIN, gate):
            container["env"] = merged_env(graph_env, container.get("env"))
    if cache := raw.get("compilationCache"):
        _mount_compilation_cache(main, cache)
    _add_volumes(pod, main, raw.get("sharedMemorySize", _DEFAULT_SHARED_MEMORY))
    if spec.get("priorityClassName"):
        pod.setdefault("priorityClassName", spec["priorityClassName"])

    labels, annotations = (
        (spec.get(field) or {}) | (metadata.get(field) or {}) for field in ("labels", "annotations")
    )
    if restart := spec.get("restart"):
        annotations[RESTART_ANNOTATION] = restart["id"]
    return {"metadata": {"labels": labels, "annotations": annotations}, "spec": pod}


def frontend_sidecar(component: Component) -> str | None:
    """The name of the container that runs a frontend beside the worker."""
    sidecar = component.raw.get("frontendSidecar")
    return FRONTEND_SIDECAR if isinstance(sidecar, dict) else sidecar


def all_containers(pod: Json) -> list[Json]:
    return [*pod["containers"], *(pod.get("initContainers") or [])]


def needs_gpu(pod: Json) -> bool:
    limits = ((c.get("resources") or {}).get("limits") or {} for c in all_containers(pod))
    devices = (amount for each in limits for name, amount in each.items() if "/" in name)
    return bool(pod.get("resourceClaims")) or any(str(amount) != "0" for amount in devices)


def merged_env(*layers: Iterable[Json] | None) -> list[Json]:
    """Merges `env` lists. A name's last entry wins and keeps its place, so `$(VAR)` resolves."""
    entries: dict[str, Json] = {}
    for layer in layers:
        for entry in layer or ():
            entries.pop(entry["name"], None)
            entries[entry["name"]] = entry
    return list(entries.values())


def _mount_compilation_cache(main: Json, cache: Json) -> None:
    path = cache.get("mountPath") or _DEFAULT_CACHE_PATH
    mounts = main.get("volumeMounts") or []
    if all(mount.get("mountPath") != path for mount in mounts):
        main["volumeMounts"] = [*mounts, {"name": cache["pvcName"], "mountPath": path}]
    main["env"] = merged_env([{"name": "VLLM_CACHE_ROOT", "value": path}], main["env"])


def _add_volumes(pod: Json, main: Json, shared_memory: object) -> None:
    """Add /dev/shm, and a claim of the same name for each mount that has no volume."""
    mounts = list(main.get("volumeMounts") or [])
    volumes = {volume["name"]: volume for volume in pod.get("volumes") or []}
    if str(shared_memory) != "0" and all(m.get("mountPath") != "/dev/shm" for m in mounts):
        mounts.append({"name": _SHARED_MEMORY, "mountPath": "/dev/shm"})
        memory = {"medium": "Memory", "sizeLimit": shared_memory}
        volumes.setdefault(_SHARED_MEMORY, {"name": _SHARED_MEMORY, "emptyDir": memory})
    for name in (mount["name"] for mount in mounts):
        volumes.setdefault(name, {"name": name, "persistentVolumeClaim": {"claimName": name}})
    if mounts:
        main["volumeMounts"] = mounts
        pod["volumes"] = list(volumes.values())


def _from_v1alpha1(service: Json) -> Json:
    """The v1beta1 form of what `service_template` reads, with the fields that no limit needs."""
    template = service_template(Field(service), Field(None))
    pod = {key: value for key, value in template.pod.mapping().items() if key != "mainContainer"}
    pod["containers"] = [_v1alpha1_main(service, template), *(pod.get("containers") or [])]
    if sidecar := service.get("frontendSidecar"):
        fields = {"image": sidecar.get("image"), "args": sidecar.get("args")}
        fields |= {"env": sidecar.get("envs"), "envFrom": _secret_env(sidecar)}
        pod["containers"].append({"name": FRONTEND_SIDECAR, **_present(fields)})
    extra = service.get("extraPodMetadata") or {}
    metadata = {
        field: (service.get(field) or {}) | (extra.get(field) or {})
        for field in ("labels", "annotations")
    }
    component: Json = {"podTemplate": {"metadata": metadata, "spec": pod}}
    memory = service.get("sharedMemory") or {}
    if memory.get("disabled") or "size" in memory:
        component["sharedMemorySize"] = 0 if memory.get("disabled") else memory["size"]
    for mount in service.get("volumeMounts") or []:
        if mount.get("useAsCompilationCache"):
            cache = {"pvcName": mount["name"], "mountPath": mount.get("mountPoint")}
            component["compilationCache"] = cache
    return component


def _v1alpha1_main(service: Json, template: Template) -> Json:
    main = template.containers[0]
    overlay = main.fields.mapping()
    mounts = [
        {"name": mount["name"], "mountPath": mount.get("mountPoint") or _DEFAULT_CACHE_PATH}
        for mount in service.get("volumeMounts") or []
    ]
    mounts += overlay.get("volumeMounts") or []
    beneath = {probe: service.get(probe) for probe in ("livenessProbe", "readinessProbe")}
    merged = {
        "name": MAIN,
        "env": merged_env(*(layer.raw for layer in main.env_lists)),
        "resources": template.resources,
        "volumeMounts": list({mount.get("mountPath"): mount for mount in mounts}.values()),
    }
    return _present(beneath | {"envFrom": _secret_env(service)}) | overlay | _present(merged)


def _secret_env(holder: Json) -> list[Json]:
    name = holder.get("envFromSecret")
    return [{"secretRef": {"name": name}}] if name else []


def _present(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value}


def system_port(dgd: Json, shape: Shape, component: Component) -> int:
    """Where a worker serves its health and its metrics."""
    name = component.worker.gate_container if component.worker else None
    with suppress(AttributeError, KeyError, TypeError, ValueError):  # The rules report such a pod.
        for container in all_containers(written_template(dgd["spec"], shape, component)["spec"]):
            if container.get("name") == name:
                return port_of(container, "system")
    return SYSTEM_PORT


def port_of(container: Json, name: str) -> int:
    """Where a container serves `http` (a frontend) or `system` (a worker)."""
    words = [*(container.get("command") or []), *(container.get("args") or [])]
    flag = re.search(rf"--{name}-port[= ]+([0-9]{{1,5}})\b", " ".join(map(str, words)))
    variable = f"DYN_{name.upper()}_PORT"
    stated = [
        flag and flag[1],
        *(entry.get("value") for entry in container.get("env") or [] if entry["name"] == variable),
        *(p.get("containerPort") for p in container.get("ports") or [] if p.get("name") == name),
    ]
    default = HTTP_PORT if name == "http" else SYSTEM_PORT
    numbers = (Value(str(port), ()).integer for port in stated)
    return next((n for n in numbers if n is not None and 0 <= n <= MAX_PORT), default)
