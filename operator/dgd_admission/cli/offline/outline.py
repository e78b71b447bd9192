"""Finds mistakes in a DGD's structure that would let it pass with its limits unchecked.

This is not a schema check: NVIDIA's CRD gains and loses fields, and templates have placeholders.
"""

import difflib
import json
import re
from collections.abc import Iterable, Iterator

from dgd_admission.admission.dialects import GATE_VARIABLES
from dgd_admission.api.crds.conform import structural_problems
from dgd_admission.api.crds.graph_schema import COMPONENT_TYPES
from dgd_admission.api.names import DGD_GROUP, DGD_VERSIONS, Json
from dgd_admission.api.parse import Problem, UnknownField, unknown_field
from dgd_admission.engines.flags import LIMIT_FLAGS
from dgd_admission.engines.values import Value
from dgd_admission.graph.model import Component, Graph, Shape
from dgd_admission.manifests.paths import field_at

_API_VERSIONS = [f"{DGD_GROUP}/{version}" for version in DGD_VERSIONS]
_TOP_LEVEL = ("apiVersion", "kind", "metadata", "spec", "status")
_GRAPH_ENV = {"v1alpha1": ("envs", "env"), "v1beta1": ("env", "envs")}
"""Each shape's name for the graph's variables, and the other shape's."""
_TYPE_KEYS = {"v1alpha1": "componentType", "v1beta1": "type"}
_LIMIT_OR_ENGINE = re.compile(
    "|".join([*GATE_VARIABLES, *LIMIT_FLAGS, r"dynamo\.(?:vllm|sglang|trtllm|mocker)\b"])
)


def outline_problems(dgd: Json, graph: Graph) -> Iterator[Problem]:
    """Yields the structural problems of `dgd`. `graph` is the result of `read_graph(dgd)`."""
    shape = graph.shape
    if dgd.get("apiVersion") not in _API_VERSIONS:
        yield Problem(("apiVersion",), f"must be {DGD_GROUP}/{shape}")
    metadata = dgd.get("metadata") or {}
    if not (metadata.get("name") or metadata.get("generateName")):
        yield Problem(("metadata", "name"), "is required; Kubernetes refuses a DGD without one")
    for problem in _unread_fields(dgd, shape):
        if lost := _LIMIT_OR_ENGINE.search(json.dumps(field_at(dgd, problem.path))):
            yield Problem(problem.path, f"contains {lost[0]}, but is not read: {problem.message}")
    for component in graph.components:
        yield from _type_problems(component, shape)


def _type_problems(component: Component, shape: Shape) -> Iterator[Problem]:
    key = _TYPE_KEYS[shape]
    path, written = (*component.path, key), component.type
    is_hidden = not (component.worker or component.gateless)
    if not written and is_hidden:
        for other, value in component.raw.items():
            if (
                other != "subComponentType"
                and value in COMPONENT_TYPES
                and _near(other, _TYPE_KEYS.values())
            ):
                message = f"is {value}, but is not read: {shape} calls this field `{key}`"
                yield Problem((*component.path, other), message)
    elif written and written not in COMPONENT_TYPES and Value(written, path).known:
        meant = _near(written, COMPONENT_TYPES)
        fix = f"write `{meant}`" if meant else f"the types are {', '.join(COMPONENT_TYPES)}"
        if shape == "v1beta1":
            yield Problem(
                path, f"{written[:64]!r} is not a type, so Kubernetes refuses the DGD; {fix}"
            )
        elif meant and is_hidden:  # v1alpha1 accepts any type.
            yield Problem(
                path, f"{written[:64]!r} is not a type, so the component is skipped; {fix}"
            )


def _near(word: str, known: Iterable[str]) -> str | None:
    by_lower = {each.lower(): each for each in known}
    close = difflib.get_close_matches(word[:64].lower(), by_lower, n=1, cutoff=0.8)
    return by_lower[close[0]] if close else None


def _unread_fields(dgd: Json, shape: Shape) -> Iterator[Problem]:
    spec = dgd.get("spec") or {}
    if not (spec.get("services") or spec.get("components")):
        # If the spec has components, an unknown top-level field is only a place for YAML anchors.
        yield from (unknown_field((key,), _TOP_LEVEL) for key in dgd if key not in _TOP_LEVEL)
    own, other = _GRAPH_ENV[shape]
    if other in spec:
        yield Problem(("spec", other), f"{shape} calls this field `{own}`")
    yield from (p for p in structural_problems(dgd) if isinstance(p, UnknownField))
