"""Why a pod is unschedulable, and whether a node would take it.

The default scheduler and quotas give their reasons only as prose, which is parsed only here.
Another scheduler's messages match nothing, so no serving pod is removed because of them.
"""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

from dgd_admission.api.meta import condition_of
from dgd_admission.api.names import Json
from dgd_admission.api.quantity import quantity

_LACKING = ("Insufficient ", "exceeded quota", "free ports", "anti-affinity", "cannot allocate")
_CLOSED = ("were unschedulable", "node.kubernetes.io/", "ToBeDeleted")
_MISMATCHED = ("node affinity", "untolerated taint")


class SchedulingFailure(NamedTuple):
    lacks_resources: bool
    """A quota or some node has too little left. That node may be unsuitable in other ways too."""
    lacks_gpu: bool
    closed_nodes: bool
    """Some nodes are cordoned or out of order."""
    mismatched_nodes: bool
    """Some nodes do not suit the pod's selector or tolerations."""


@lru_cache(maxsize=64)
def failure_in(message: str) -> SchedulingFailure:
    lacking, closed, mismatched = (
        any(sign in message for sign in signs) for signs in (_LACKING, _CLOSED, _MISMATCHED)
    )
    return SchedulingFailure(lacking, lacking and "gpu" in message.lower(), closed, mismatched)


def obstacle(node: Json, pod: Json) -> str:
    """Returns why a pod with this spec could not start on the node even if it were empty."""
    found = next(_obstacles(node, pod), "")
    return found and f"node {node['metadata']['name']} {found}"


def outgrown(old: Json, new: Json, message: str) -> str:
    """Returns a resource that is lacking, and of which the `new` pod spec needs more than `old`."""
    names = (name for container in new["containers"] for name in _requests(container))
    short = (name for name in names if name in message)
    return next((name for name in short if _total(new, name) > _total(old, name)), "")


def _obstacles(node: Json, pod: Json) -> Iterator[str]:
    spec = node.get("spec") or {}
    if spec.get("unschedulable"):
        yield "is cordoned"
    if condition_of(node, "Ready").get("status", "True") != "True":
        yield "is not ready"
    for taint in spec.get("taints") or ():
        tolerated = any(_tolerates(each, taint) for each in pod.get("tolerations") or ())
        if taint["effect"] != "PreferNoSchedule" and not tolerated:
            yield f"has the taint {taint['key']}"
    if not _selects(pod, node):
        yield "does not match the new pod's selector"
    allocatable = (node.get("status") or {}).get("allocatable") or {}
    for name, available in allocatable.items():
        if _total(pod, name) > (quantity(available) or 0):
            yield f"has less {name} than the new pod asks for"


def _tolerates(toleration: Json, taint: Json) -> bool:
    return (
        toleration.get("key", "") in ("", taint["key"])
        and toleration.get("effect", "") in ("", taint["effect"])
        and (
            toleration.get("operator") == "Exists"
            or toleration.get("value", "") == taint.get("value", "")
        )
    )


def _selects(pod: Json, node: Json) -> bool:
    labels = node["metadata"].get("labels") or {}
    affinity = (pod.get("affinity") or {}).get("nodeAffinity") or {}
    required = affinity.get("requiredDuringSchedulingIgnoredDuringExecution") or {}
    fields = {"metadata.name": node["metadata"]["name"]}
    return (pod.get("nodeSelector") or {}).items() <= labels.items() and any(
        all(_meets(each, labels) for each in term.get("matchExpressions") or ())
        and all(_meets(each, fields) for each in term.get("matchFields") or ())
        for term in required.get("nodeSelectorTerms") or [{}]
    )


def _meets(requirement: Json, labels: Mapping[str, str]) -> bool:
    value, values = labels.get(requirement["key"]), requirement.get("values") or []
    operator = requirement["operator"]
    if operator in ("Gt", "Lt"):
        found, bound = quantity(value), quantity(values[0])
        if found is None or bound is None:
            return False
        return found > bound if operator == "Gt" else found < bound
    matches = value in values if operator in ("In", "NotIn") else value is not None
    return matches == (operator in ("In", "Exists"))


def _requests(container: Json) -> Json:
    resources = container.get("resources") or {}
    return {**(resources.get("limits") or {}), **(resources.get("requests") or {})}


def _total(pod: Json, name: str) -> float:
    return sum(float(quantity(_requests(each).get(name)) or 0) for each in pod["containers"])
