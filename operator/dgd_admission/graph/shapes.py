"""Where each API version keeps a component's containers."""

import re
from typing import NamedTuple

from dgd_admission.api.names import Json
from dgd_admission.graph.fields import Field
from dgd_admission.graph.model import GraphError, Shape

MAIN = "main"
RUNTIME = "runtime"
FRONTEND_SIDECAR = "sidecar-frontend"
GPU = "nvidia.com/gpu"

_ANY_GPU = re.compile(r"(^|/)(gpu$|mig-)|\.com/gpu", re.IGNORECASE)
"""The resources that NVIDIA's operator counts as GPUs."""


class ContainerSpec(NamedTuple):
    name: str
    fields: Field
    env_lists: tuple[Field, ...]
    """The container's `env` lists. Later lists take precedence."""


class Template(NamedTuple):
    role_name: str | None
    pod: Field
    containers: tuple[ContainerSpec, ...]
    """The containers, with `main` first even if the DGD does not list it."""
    resources: Json
    """The resources of `main`, in the form of a pod spec."""

    @property
    def gpus(self) -> int | None:
        """The GPUs that `main` asks for; None where a claim or a placeholder hides their number."""
        for side in ("requests", "limits"):
            amounts = Field(self.resources, (*self.containers[0].fields.path, "resources")).at(side)
            named = [amount for name, amount in amounts.entries() if _ANY_GPU.search(name)]
            if named:
                return max(named, key=lambda amount: amount.path[-1] == GPU).value().integer
        return None if self.resources.get("claims") else 0

    @property
    def has_runtime_sidecar(self) -> bool:
        return any(
            container.name == RUNTIME and container.fields.at("restartPolicy").raw == "Always"
            for container in self.containers
        )


def shape_of(dgd: Field) -> Shape:
    """Returns the API version that the DGD's fields belong to.

    With no conversion webhook, `apiVersion` is only the version that the client asked for.
    """
    services, components = dgd.at("spec", "services"), dgd.at("spec", "components")
    if services.raw and components.raw:
        raise GraphError(services.path, "set `services` (v1alpha1) or `components`, not both")
    if services.raw or components.raw:
        return "v1alpha1" if services.raw else "v1beta1"
    return "v1alpha1" if dgd.at("apiVersion").text().endswith("/v1alpha1") else "v1beta1"


def components_of(spec: Field, shape: Shape) -> list[tuple[str, Field]]:
    if shape == "v1alpha1":
        return list(spec.at("services").entries())
    components: dict[str, Field] = {}
    for component in spec.at("components").items():
        name = component.at("name")
        if not name.text():
            raise GraphError(name.path, "a component needs a name")
        if components.setdefault(name.text(), component) is not component:
            raise GraphError(name.path, f"two components are named {name.value()}; rename one")
    return list(components.items())


def type_of(component: Field, shape: Shape) -> str:
    if shape == "v1beta1":
        return component.at("type").text()
    kind, sub_kind = component.at("componentType").text(), component.at("subComponentType").text()
    return sub_kind if kind == "worker" and sub_kind in ("prefill", "decode") else kind


def templates_of(spec: Field, component: Field, shape: Shape) -> list[Template]:
    """The component's pod template, or those of its `roles` with the leader's first."""
    graph_env = spec.at("envs" if shape == "v1alpha1" else "env")
    templates = [
        _pod_template(role.at("name").text(), role, graph_env)
        for role in component.at("roles").items()
        if role.at("podTemplate").raw
    ]
    if templates:
        return sorted(templates, key=lambda template: template.role_name != "leader")
    if shape == "v1beta1":
        return [_pod_template(None, component, graph_env)]
    return [service_template(component, graph_env)]


def _pod_template(role_name: str | None, owner: Field, graph_env: Field) -> Template:
    pod = owner.at("podTemplate", "spec")
    containers = _listed(pod, graph_env)
    main = next((container for container in containers if container.name == MAIN), None)
    if main is None:
        listed = pod.at("containers")
        main = ContainerSpec(MAIN, Field(None, (*listed.path, len(listed.items()))), (graph_env,))
    others = [container for container in containers if container is not main]
    return Template(role_name, pod, (main, *others), main.fields.at("resources").mapping())


def service_template(service: Field, graph_env: Field) -> Template:
    """Returns a v1alpha1 service's template, in which `mainContainer` overrides the service."""
    pod = service.at("extraPodSpec")
    fields = pod.at("mainContainer")
    main = ContainerSpec(MAIN, fields, (graph_env, service.at("envs"), fields.at("env")))
    others = _listed(pod, graph_env)
    if (sidecar := service.at("frontendSidecar")).raw:
        others.append(ContainerSpec(FRONTEND_SIDECAR, sidecar, (sidecar.at("envs"),)))
    resources = _resources(service.at("resources"), fields.at("resources"))
    return Template(None, pod, (main, *others), resources)


def _resources(written: Field, overlay: Field) -> Json:
    requests, limits = written.at("requests"), written.at("limits")
    gpu = limits.at("gpuType").text() or requests.at("gpuType").text() or GPU
    resources = {"claims": overlay.at("claims").raw or written.at("claims").raw}
    for side, field in (("requests", requests), ("limits", limits)):
        amounts = field.mapping()
        named = {
            "cpu": amounts.get("cpu"),
            "memory": amounts.get("memory"),
            # Kubernetes refuses a request for a device that comes with no limit.
            gpu: amounts.get("gpu", requests.at("gpu").raw),
        }
        stated = {name: amount for name, amount in named.items() if amount}
        resources[side] = stated | field.at("custom").mapping() | overlay.at(side).mapping()
    return {name: value for name, value in resources.items() if value}


def _listed(pod: Field, graph_env: Field) -> list[ContainerSpec]:
    containers = []
    for key, reached in (("containers", MAIN), ("initContainers", RUNTIME)):
        for fields in pod.at(key).items():
            name = fields.at("name").text()
            inherited = (graph_env,) if name == reached else ()
            containers.append(ContainerSpec(name, fields, (*inherited, fields.at("env"))))
    return containers
