"""A policy from its JSON, with every mistake named by its field path."""

import difflib
import re
from collections.abc import Iterator
from typing import Any, NamedTuple, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from dgd_admission.api.cluster_policy import ClusterPolicy
from dgd_admission.api.meta import FieldPath, format_path
from dgd_admission.api.names import CLUSTER_POLICY_KIND, Json
from dgd_admission.api.policy import MAX_LIMIT, MAX_PERCENTILE, MIN_PERCENTILE, Policy

_TOP_LEVEL = ("apiVersion", "kind", "metadata", "spec", "status")
_EXPECTED = {
    "model_type": "must be a mapping",
    "dict_type": "must be a mapping",
    "tuple_type": "must be a list",
    "string_type": "must be a string",
    "bool_type": "must be true or false",
    "string_pattern_mismatch": "must be lower-case letters and digits, with `-` between them",
}
_DURATION = "must be a duration such as 100ms, 1.5s or 30m"
_DURATIONS = ("ttft", "itl", "cooldown", "readyTimeout")
_PERCENTILE = re.compile(r"[pP]?([0-9]+(?:\.[0-9]+)?) ?%?")
_MAX_SHOWN = 60


class Problem(NamedTuple):
    path: FieldPath
    message: str

    def __str__(self) -> str:
        return f"{format_path(self.path)}: {self.message}"


class UnknownField(Problem):
    """A field that its object does not have."""


class PolicyError(ValueError):
    """An invalid policy, with all of its problems."""

    def __init__(self, problems: list[Problem]) -> None:
        super().__init__("; ".join(map(str, problems)))
        self.problems = problems


def parse_policy(obj: Json) -> Policy:
    """Returns the policy in `obj`, or raises a `PolicyError`."""
    problems = [unknown_field((key,), _TOP_LEVEL) for key in obj if key not in _TOP_LEVEL]
    model = ClusterPolicy if obj.get("kind") == CLUSTER_POLICY_KIND else Policy
    try:
        policy = model.model_validate(_without_nulls(obj))
    except ValidationError as error:
        # Each branch of a union such as `int | "auto"` complains; one problem is enough.
        distinct = dict.fromkeys([*problems, *(_problem(model, each) for each in error.errors())])
        raise PolicyError(list(distinct)) from None
    if problems:
        raise PolicyError(problems)
    return policy


def _without_nulls(value: Any) -> Any:
    """Drops null fields as the API server does, such as `rollout:` with nothing under it."""
    if isinstance(value, list):
        return [_without_nulls(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {key: _without_nulls(item) for key, item in value.items() if item is not None}


def _problem(model: type[Policy], error: ErrorDetails) -> Problem:
    path, known = _locate(model, error["loc"])
    kind = error["type"]
    if kind == "extra_forbidden":
        return unknown_field(path, known)
    if kind == "missing":
        return Problem(path, "is required")
    if kind == "value_error":
        return Problem(path, str(error["ctx"]["error"]))
    if kind == "too_short":
        return Problem(path, "must have at least one valid entry")
    if kind == "too_long":
        return Problem(path, f"must have at most {error['ctx']['max_length']} entries")
    if path[-1] == "percentile" and path[-2:-1] == ("tuning",):
        return Problem(path, _percentile(error["input"]))
    if len(path) < len(error["loc"]):
        lowest = 0 if path[-1] == "queueLimit" else 1
        expected = f"must be `auto` or a whole number from {lowest} to {MAX_LIMIT}"
    elif path[-1] in _DURATIONS:
        expected = _DURATION
    else:
        expected = _EXPECTED.get(kind) or error["msg"].replace("Input should", "must")
    value = error["input"]
    unquote = "; remove the quotes" if isinstance(value, str) and value.isdigit() else ""
    hint = "" if path[-1] in _DURATIONS else unquote
    return Problem(path, f"{expected}, not {repr(value)[:_MAX_SHOWN]}{hint}")


def _percentile(value: object) -> str:
    """Describes a bad percentile, and suggests the right form of 0.95, `95%` or `p95`."""
    expected = f"must be a number from {MIN_PERCENTILE:g} to {MAX_PERCENTILE:g}"
    problem = f"{expected}, not {repr(value)[:_MAX_SHOWN]}"
    written = None if isinstance(value, bool) else _PERCENTILE.fullmatch(str(value))
    meant = float(written[1]) if written else 0
    meant = round(100 * meant, 6) if meant <= 1 else meant
    if meant == 100:
        return f"{problem}; no threshold keeps every request on time"
    if MIN_PERCENTILE <= meant <= MAX_PERCENTILE:
        return f"{problem}; write `percentile: {meant:g}`"
    return problem


def unknown_field(path: FieldPath, known: tuple[str, ...]) -> Problem:
    def plain(name: str) -> str:
        return name.replace("_", "").replace("-", "").lower()

    names = {plain(name): name for name in known}
    likely = difflib.get_close_matches(plain(str(path[-1])), names, n=1, cutoff=0.7)
    if likely:
        return UnknownField(path, f"unknown field; did you mean `{names[likely[0]]}`?")
    return UnknownField(path, f"unknown field; the fields here are {', '.join(known)}")


def _locate(model: type[Policy], location: FieldPath) -> tuple[FieldPath, tuple[str, ...]]:
    """Returns the field path of pydantic's location, and the field names that are valid there."""
    annotation: Any = model
    known: tuple[str, ...] = ()
    for depth, step in enumerate(location):
        container = next(_containers(annotation), None)
        if container is None:  # The rest names a branch of a union.
            return location[:depth], known
        if get_origin(container):
            annotation = get_args(container)[get_origin(container) is dict]
        else:
            fields = {field.alias: field.annotation for field in container.model_fields.values()}
            known, annotation = tuple(fields), fields.get(step)
    return location, known


def _containers(annotation: Any) -> Iterator[Any]:
    for option in (annotation, *get_args(annotation)):
        is_model = isinstance(option, type) and issubclass(option, BaseModel)
        if is_model or get_origin(option) in (dict, tuple):
            yield option
