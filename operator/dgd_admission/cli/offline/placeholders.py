"""Finds placeholders in a policy: values that a tool substitutes before the cluster sees them."""

from dgd_admission.api.meta import FieldPath
from dgd_admission.api.names import Json
from dgd_admission.api.parse import Problem, UnknownField
from dgd_admission.engines.values import Value
from dgd_admission.manifests.paths import field_at


def placeholder_at(obj: Json, path: FieldPath) -> Value | None:
    value = field_at(obj, path)
    return found if isinstance(value, str) and not (found := Value(value, path)).known else None


def split_problems(obj: Json, problems: list[Problem]) -> tuple[list[Value], list[Problem]]:
    """Returns the placeholders that cause problems, and the problems that have another cause."""
    values = (placeholder_at(obj, p.path) for p in problems if not isinstance(p, UnknownField))
    found = {each.path: each for each in values if each}
    # A list whose only entry is refused is also reported as empty.
    around = {path[:length] for path in found for length in range(len(path) + 1)}
    return list(found.values()), [each for each in problems if each.path not in around]
