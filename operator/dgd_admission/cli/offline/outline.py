"""Slips in a DGD's outline, with which it would pass while its limits go unchecked.

This is no schema check. NVIDIA's CRD gains and loses fields, and templates hold placeholders.
"""

import json
import re
from collections.abc import Iterator
from functools import reduce
from operator import getitem
from typing import Any

from dgd_admission.admission.dialects import GATE_VARIABLES
from dgd_admission.api.crds.conform import structural_problems
from dgd_admission.api.meta import FieldPath
from dgd_admission.api.names import DGD_GROUP, DGD_VERSIONS, Json
from dgd_admission.api.parse import Problem, UnknownField, unknown_field
from dgd_admission.engines.flags import LIMIT_FLAGS
from dgd_admission.graph.model import Shape

_API_VERSIONS = [f"{DGD_GROUP}/{version}" for version in DGD_VERSIONS]
_TOP_LEVEL = ("apiVersion", "kind", "metadata", "spec", "status")
_GRAPH_ENV = {"v1alpha1": ("envs", "env"), "v1beta1": ("env", "envs")}
"""Each shape's name for the graph's variables, and the other shape's."""
_LIMIT_OR_ENGINE = re.compile(
    "|".join([*GATE_VARIABLES, *LIMIT_FLAGS, r"dynamo\.(?:vllm|sglang|trtllm|mocker)\b"])
)


def slips(dgd: Json, shape: Shape) -> Iterator[Problem]:
    """For a DGD that `read_graph` has taken."""
    if dgd.get("apiVersion") not in _API_VERSIONS:
        yield Problem(("apiVersion",), f"must be {DGD_GROUP}/{shape}")
    metadata = dgd.get("metadata") or {}
    if not (metadata.get("name") or metadata.get("generateName")):
        yield Problem(("metadata", "name"), "is required; Kubernetes refuses a DGD without one")
    for problem in _unread_fields(dgd, shape):
        if lost := _LIMIT_OR_ENGINE.search(json.dumps(_at(dgd, problem.path))):
            yield Problem(problem.path, f"holds {lost[0]}, but is not read: {problem.message}")


def _unread_fields(dgd: Json, shape: Shape) -> Iterator[Problem]:
    spec = dgd.get("spec") or {}
    if not (spec.get("services") or spec.get("components")):
        # Beside a complete spec, such a field is a place to keep anchors.
        yield from (unknown_field((key,), _TOP_LEVEL) for key in dgd if key not in _TOP_LEVEL)
    own, other = _GRAPH_ENV[shape]
    if other in spec:
        yield Problem(("spec", other), f"{shape} calls this field `{own}`")
    yield from (p for p in structural_problems(dgd) if isinstance(p, UnknownField))


def _at(dgd: Any, path: FieldPath) -> Any:
    return reduce(getitem, path, dgd)
