"""Completes a written pod template with what Dynamo needs to be found, probed and drained.

Whatever the DGD sets itself is kept.
"""

from dgd_admission.admission.live import CLOSE_ADMIN_API_VARIABLE
from dgd_admission.admission.neighbours import dynamo_namespace
from dgd_admission.api.names import (
    DYNAMO_COMPONENT_LABEL,
    DYNAMO_GRAPH_LABEL,
    DYNAMO_TYPE_LABEL,
    GRAPH_LABEL,
    MANAGED_BY_LABEL,
    MANAGER,
    ROLE_LABEL,
    Json,
)
from dgd_admission.engines.dynamo import Tls
from dgd_admission.graph.shapes import MAIN
from dgd_admission.graph.template import all_containers, frontend_sidecar, merged_env, port_of
from dgd_admission.injection import drain
from dgd_admission.standalone import guard_scripts
from dgd_admission.standalone.blueprint import Blueprint
from dgd_admission.standalone.guard_container import guard_container
from dgd_admission.standalone.guard_layout import layout_of, moved
from dgd_admission.standalone.naming import account_name

DISCOVERY_LABELS = {
    "nvidia.com/dynamo-discovery-backend": "kubernetes",
    "nvidia.com/dynamo-discovery-enabled": "true",
}

_WORKER_ENV = {
    "DYN_SYSTEM_ENABLED": "true",
    "DYN_SYSTEM_USE_ENDPOINT_HEALTH_STATUS": '["generate"]',
    "DYN_HEALTH_CHECK_ENABLED": "false",
    "NIXL_TELEMETRY_ENABLE": "n",
}
_POD_FIELDS = {"POD_NAME": "name", "POD_NAMESPACE": "namespace", "POD_UID": "uid"}
_HANDLERS = {"exec", "grpc", "httpGet", "tcpSocket"}
_STARTUP_SECONDS = 2 * 3600
# A failed probe runs the preStop hook too, and a hung process is not worth a long drain.
_KILL_SOON = {"terminationGracePeriodSeconds": 30}


def pod_template(blueprint: Blueprint, scope: str, image: str) -> Json:
    """Builds the template. `scope` is the Dynamo namespace to join, or a frontend's prefix."""
    component, written = blueprint.component, blueprint.template
    pod = dict(written["spec"])
    for field in ("containers", "initContainers"):
        if field in pod:
            pod[field] = [dict(container) for container in pod[field]]
    containers = {container.get("name"): container for container in all_containers(pod)}
    main = containers[MAIN]
    env = _common_env(blueprint, scope)

    if component.is_frontend:
        if layout := layout_of(blueprint):
            _add_hook(main, guard_scripts.frontend_hook(layout))
        _as_frontend(main, {**env, **blueprint.buckets}, component.tls, blueprint.opens_admin_api)
        if blueprint.runs_other_program:
            _complete_probes(main, port_of(main, "http"))
        else:
            _add_probes(main, port_of(main, "http"), component.tls)
            port = layout.frontend if layout else port_of(main, "http")
            main.setdefault("startupProbe", _startup(_has_model(port, component.tls)))
    else:
        if main.get("args") and not main.get("command"):
            main["command"] = ["/bin/sh", "-c"]
        gate = containers[component.worker.gate_container] if component.worker else main
        _add_env(gate, env)
        gate.setdefault("image", image)
        if component.worker:
            _as_worker(gate)
            # `main` is stopped before any sidecar, so its hook keeps gate and engine running.
            _add_hook(main, drain.worker_hook(port_of(gate, "system")))
    if sidecar := containers.get(frontend_sidecar(component)):
        _as_frontend(sidecar, env | {"DYN_COMPONENT": "frontend"}, component.tls)
        _add_probes(sidecar, port_of(sidecar, "http"), component.tls)
    main.setdefault("image", image)
    for container in containers.values():
        container.setdefault("terminationMessagePolicy", "FallbackToLogsOnError")

    defaults = {
        "serviceAccountName": account_name(blueprint.graph.name),
        "terminationGracePeriodSeconds": drain.GRACE_SECONDS,
        "securityContext": {"fsGroup": 1000},
        # A Service named `dyn-system` would otherwise set DYN_SYSTEM_PORT to a URL.
        "enableServiceLinks": False,
    }
    metadata = written["metadata"] | {"labels": written["metadata"]["labels"] | _labels(blueprint)}
    return {"metadata": metadata, "spec": defaults | pod}


def with_guard(blueprint: Blueprint, template: Json) -> tuple[Json, Json]:
    """Adds the guard to a template. Also returns the originals of the changed fields of `main`."""
    if not (blueprint.guard and (layout := layout_of(blueprint))):
        return template, {}
    main, *others = template["spec"]["containers"]
    fields = moved(main)
    containers = [main | fields, *others, guard_container(blueprint, layout, blueprint.guard)]
    displaced = {name: main[name] for name in fields if main[name] != fields[name]}
    return template | {"spec": template["spec"] | {"containers": containers}}, displaced


def _labels(blueprint: Blueprint) -> dict[str, str]:
    graph = blueprint.graph
    namespace = dynamo_namespace(graph.namespace, graph.name)[:63].strip("-")
    labels = {
        MANAGED_BY_LABEL: MANAGER,
        GRAPH_LABEL: graph.name,
        ROLE_LABEL: blueprint.role,
        DYNAMO_GRAPH_LABEL: graph.name,
        DYNAMO_COMPONENT_LABEL: blueprint.name,
        DYNAMO_TYPE_LABEL: blueprint.component.type,
        "nvidia.com/dynamo-namespace": namespace,
        **DISCOVERY_LABELS,
    }
    return labels | ({"nvidia.com/metrics-enabled": "true"} if blueprint.metrics else {})


def _common_env(blueprint: Blueprint, scope: str) -> dict[str, str]:
    # The whole name goes into DYN_NAMESPACE: older sidecars ignore the suffix variable.
    return {
        "DYN_NAMESPACE": scope,
        "DYN_COMPONENT": blueprint.component.type,
        "DYN_PARENT_DGD_K8S_NAME": blueprint.graph.name,
        "DYN_PARENT_DGD_K8S_NAMESPACE": blueprint.graph.namespace,
        "DYN_DISCOVERY_BACKEND": "kubernetes",
    }


def _as_worker(gate: Json) -> None:
    port = _declare_port(gate, "system")
    _add_env(gate, _WORKER_ENV | {"DYN_SYSTEM_PORT": str(port)})
    # Ten probes in a row outlast any pause of a worker that is merely busy. A frozen one leaves
    # discovery after 20 seconds and keeps its process, so it returns if it recovers.
    readiness = _get("/health", port) | _pace(period=2, failures=10, timeout=2)
    _add_probes(
        gate, port, None, readinessProbe=readiness, startupProbe=_startup(_get("/live", port))
    )


def _as_frontend(
    container: Json, env: dict[str, str], tls: Tls | None, admin_api: bool = False
) -> None:
    if not container.get("command"):
        container["command"] = ["python3"]
        container.setdefault("args", ["-m", "dynamo.frontend"])
    port = _declare_port(container, "http")
    own = {
        "DYNAMO_PORT": str(port),
        "DYN_HTTP_PORT": str(port),
        "DYN_HTTP_GRACEFUL_SHUTDOWN_TIMEOUT_SECS": str(drain.FRONTEND_SHUTDOWN_SECONDS),
        CLOSE_ADMIN_API_VARIABLE: "false" if admin_api else "true",
    }
    # A prefix would outrank a namespace that the DGD sets by hand.
    if all(entry["name"] != "DYN_NAMESPACE" for entry in container.get("env") or []):
        own["DYN_NAMESPACE_PREFIX"] = env["DYN_NAMESPACE"]
    _add_env(container, env | own)
    _add_hook(container, drain.frontend_hook(port, tls=tls is not None))


def _declare_port(container: Json, name: str) -> int:
    port, ports = port_of(container, name), container.get("ports") or []
    if all(p.get("name") != name and p.get("containerPort") != port for p in ports):
        container["ports"] = [*ports, {"name": name, "containerPort": port}]
    return port


def _add_env(container: Json, values: dict[str, str]) -> None:
    identity = [
        {"name": name, "valueFrom": {"fieldRef": {"fieldPath": f"metadata.{field}"}}}
        for name, field in _POD_FIELDS.items()
    ]
    ours = [{"name": name, "value": value} for name, value in values.items()]
    container["env"] = merged_env(identity, ours, container.get("env"))


def _add_hook(container: Json, hook: Json) -> None:
    container["lifecycle"] = {"preStop": hook} | (container.get("lifecycle") or {})


def _add_probes(container: Json, port: int, tls: Tls | None, **more: Json) -> None:
    # An unready pod leaves discovery, which cancels its queue, so readiness fails slowly.
    probes = {
        "readinessProbe": _get("/health", port, tls) | _pace(period=2, failures=15),
        "livenessProbe": _get("/live", port, tls) | _pace(period=10, failures=6) | _KILL_SOON,
    }
    for name, default in (probes | more).items():
        written = container.get(name) or {}
        if not _HANDLERS & written.keys():
            container[name] = default | written


def _complete_probes(container: Json, port: int) -> None:
    """Gives a TCP check to each probe with no handler, for a program whose routes are unknown."""
    for name in ("startupProbe", "readinessProbe", "livenessProbe"):
        if (written := container.get(name)) and not _HANDLERS & written.keys():
            container[name] = {"tcpSocket": {"port": port}} | written


def _startup(handler: Json) -> Json:
    return handler | _pace(period=2, failures=_STARTUP_SECONDS // 2) | _KILL_SOON


def _has_model(port: int, tls: Tls | None) -> Json:
    if tls and tls.client_authority:
        return _get("/health", port, tls)
    return drain.frontend_has_model(port, tls=tls is not None)


def _get(path: str, port: int, tls: Tls | None = None) -> Json:
    if tls and tls.client_authority:  # A probe has no certificate to show.
        return {"tcpSocket": {"port": port}}
    return {"httpGet": {"path": path, "port": port} | ({"scheme": "HTTPS"} if tls else {})}


def _pace(period: int, failures: int, timeout: int = 10) -> Json:
    return {"periodSeconds": period, "timeoutSeconds": timeout, "failureThreshold": failures}
