"""A real Traefik as a pod, which serves the Gateway API's routes of its namespace."""

import contextlib
from collections.abc import Iterator

from dgd_admission.api.names import Json
from e2e.cluster.kubectl import Kubectl, condition
from e2e.host.commands import HostLimitError
from e2e.host.wait import wait_until

NAME = "gateway"
"""Of the Gateway and of its Service."""
LISTENERS = {"shared": 8080, "trusted": 8443}
NO_ROUTE = b"404 page not found\n"
"""The body of Traefik's own answer to a request that matches no route."""

_GROUP = "gateway.networking.k8s.io"
_GATEWAY_API = "Gateway API 1.5.1"
"""The release that this Traefik is built for."""


def require_gateway_api(kube: Kubectl) -> None:
    if not kube.exists("crd", f"httproutes.{_GROUP}"):
        raise HostLimitError(f"install the standard CRDs of {_GATEWAY_API} in this cluster")


@contextlib.contextmanager
def gateway(kube: Kubectl, image: str) -> Iterator[None]:
    """For the length of the block, the Gateway `NAME` has these `LISTENERS`."""
    name = f"traefik-{kube.namespace}"
    kinds = ("gatewayclass", "clusterrolebinding", "clusterrole")
    try:
        kube("create", "serviceaccount", NAME)
        kube.apply(_role(name), *_gateway(name))
        account = f"--serviceaccount={kube.namespace}:{NAME}"
        kube("create", "clusterrolebinding", name, f"--clusterrole={name}", account)
        kube("create", "service", "clusterip", NAME, *(f"--tcp={n}" for n in LISTENERS.values()))
        kube.apply(_pod(image, kube.namespace))
        wait_until(
            lambda: condition(kube.get("gateway", NAME), "Programmed")["status"] == "True",
            "Traefik to take the Gateway",
        )
        yield
    finally:
        kube.delete(",".join(kinds), name)


def _role(name: str) -> Json:
    read = {
        "": ["namespaces", "services", "secrets", "configmaps"],
        "discovery.k8s.io": ["endpointslices"],
    }
    rules = [
        {"apiGroups": [group], "resources": resources, "verbs": ["get", "list", "watch"]}
        for group, resources in read.items()
    ]
    own = {"apiGroups": [_GROUP], "resources": ["*"], "verbs": ["get", "list", "watch", "update"]}
    return {
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "ClusterRole",
        "metadata": {"name": name},
        "rules": [*rules, own],
    }


def _gateway(class_name: str) -> Iterator[Json]:
    listeners = [{"name": name, "port": n, "protocol": "HTTP"} for name, n in LISTENERS.items()]
    for kind, name, spec in (
        ("GatewayClass", class_name, {"controllerName": "traefik.io/gateway-controller"}),
        ("Gateway", NAME, {"gatewayClassName": class_name, "listeners": listeners}),
    ):
        yield {"apiVersion": f"{_GROUP}/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def _pod(image: str, namespace: str) -> Json:
    args = [
        f"--providers.kubernetesgateway.namespaces={namespace}",
        "--global.checknewversion=false",
        *(f"--entrypoints.{name}.address=:{port}" for name, port in LISTENERS.items()),
    ]
    container = {"name": "traefik", "image": image, "args": args}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": NAME, "labels": {"app": NAME}},
        "spec": {"serviceAccountName": NAME, "containers": [container]},
    }
