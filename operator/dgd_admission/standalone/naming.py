"""The names of a graph's objects and of its Dynamo namespaces."""

import re

from dgd_admission.admission.neighbours import dynamo_namespace
from dgd_admission.api.meta import digest

GLOBAL_SCOPE = "dynamo"

_MAX_LABEL = 63
_MAX_DEPLOYMENT = 47  # Leaves room for what Kubernetes appends in a pod's name.


def deployment_name(graph: str, component: str, revision: str) -> str:
    return _suffixed(f"{graph}-{component}", revision, _MAX_DEPLOYMENT)


def unique_name(graph: str, component: str) -> str:
    """A name that tells `big-decode` of graph `llama` from `decode` of `llama-big`."""
    return _suffixed(f"{graph}-{component}", digest(graph, component), _MAX_LABEL)


def frontend_name(graph: str, component: str) -> str:
    """The name that clients know from NVIDIA's operator, where Kubernetes allows it."""
    name = _dns_label(f"{graph}-{component}")
    return name if len(name) <= _MAX_LABEL else unique_name(graph, component)


def adapter_name(graph: str, component: str) -> str:
    """Returns NVIDIA's name for an adapter, with invalid characters replaced."""
    return f"{graph}-{re.sub('[^a-z0-9]', '-', component.lower())}"


def drain_service_name(graph: str) -> str:
    return _suffixed(f"{graph}-drain", digest(graph), _MAX_LABEL)


def peers_service_name(graph: str) -> str:
    return _suffixed(f"{graph}-peers", digest(graph), _MAX_LABEL)


def account_name(graph: str) -> str:
    return f"{graph}-k8s-service-discovery"


def scope_prefix(namespace: str, graph: str) -> str:
    """What every Dynamo namespace of one graph, and of no other, begins with.

    A frontend finds workers by bare prefix. No graph's name can contain the underscore, and the
    digest tells `a.b` from `a-b`.
    """
    return f"{dynamo_namespace(namespace, graph)}_{digest(graph)[:4]}"


def _suffixed(text: str, suffix: str, limit: int) -> str:
    return f"{_dns_label(text)[: limit - len(suffix) - 1].rstrip('-')}-{suffix}"


def _dns_label(text: str) -> str:
    label = re.sub("[^a-z0-9]", "-", text.lower()).strip("-")
    return label if label[:1].isalpha() else f"dgd-{label}"
