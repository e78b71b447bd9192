"""What an API server would refuse in a DGD. Only a check of files needs this rule."""

from collections.abc import Iterable, Iterator
from typing import Any

from dgd_admission.admission.findings import Finding, Rule, Severity
from dgd_admission.api.crds.conform import foreign_fields, structural_problems, value_problems
from dgd_admission.api.meta import FieldPath
from dgd_admission.api.names import Json
from dgd_admission.api.parse import UnknownField
from dgd_admission.engines.values import Value
from dgd_admission.graph.model import Graph

_CHECKED_ON_READ = (("metadata",), ("metadata", "name"), ("spec",))
_MAY_BE_NEWER = ". Unless your release of the CRD has this field, Kubernetes refuses the DGD"


def invalid_fields(dgd: Json, graph: Graph, reported: Iterable[FieldPath]) -> Iterator[Finding]:
    """Checks a DGD against its schema, except the fields for which an error is `reported`."""
    seen = set(reported)
    foreign = foreign_fields(dgd, graph.shape)
    for problem in (*foreign, *structural_problems(dgd), *value_problems(dgd)):
        path = problem.path
        covered = any(path[:end] in seen for end in range(2, len(path) + 1))
        if covered or path in _CHECKED_ON_READ or _is_placeholder(_at(dgd, path)):
            continue
        seen.add(path)
        owner = next((c.name for c in graph.components if path[: len(c.path)] == c.path), "")
        if isinstance(problem, UnknownField):
            message = problem.message.removesuffix("?") + _MAY_BE_NEWER
            yield Finding(Rule.INVALID_FIELD, Severity.WARNING, owner, path, message)
        else:
            message = f"Kubernetes refuses the DGD: this field {problem.message}"
            yield Finding(Rule.INVALID_FIELD, Severity.ERROR, owner, path, message)


def _at(value: Any, path: FieldPath) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else value[key]
    return value


def _is_placeholder(value: object) -> bool:
    """YAML reads an unquoted `{{ name }}` as a mapping with no value."""
    if isinstance(value, dict):
        return len(value) == 1 and None in value.values()
    return isinstance(value, str) and not Value(value, ()).known
