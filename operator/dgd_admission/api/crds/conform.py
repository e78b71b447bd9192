"""Finds what the API server would refuse in a DGD's structure, for checks without a cluster."""

import re
from collections.abc import Iterator
from typing import Any

from dgd_admission.api.crds.graph_schema import SHAPES, SPEC
from dgd_admission.api.crds.pod_schema import STRING_MAP
from dgd_admission.api.crds.schema import OPAQUE, STRING, fields
from dgd_admission.api.meta import FieldPath
from dgd_admission.api.names import Json
from dgd_admission.api.parse import Problem, unknown_field

_METADATA = OPAQUE | fields("name", name=STRING, labels=STRING_MAP, annotations=STRING_MAP)
_DGD = OPAQUE | fields("metadata", "spec", metadata=_METADATA, spec=SPEC)
_TYPES = {"object": dict, "array": list, "string": str, "integer": int, "boolean": bool}


def structural_problems(dgd: Json) -> list[Problem]:
    """Wrong types, and unknown or missing fields, by the schema of standalone mode."""
    return list(_problems(dgd, _DGD, ()))


def _problems(value: Any, schema: Json, path: FieldPath) -> Iterator[Problem]:
    allowed = [schema["type"]] if "type" in schema else ["integer", "string"]
    if type(value) not in [_TYPES[name] for name in allowed]:
        yield Problem(path, f"must be of type {' or '.join(allowed)}")
    elif value not in schema.get("enum", [value]):
        yield Problem(path, f"must be one of {', '.join(schema['enum'])}")
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _problems(item, schema["items"], (*path, index))
    elif isinstance(value, dict):
        yield from _field_problems(value, schema, path)


def _field_problems(value: Json, schema: Json, path: FieldPath) -> Iterator[Problem]:
    known = schema.get("properties", {})
    for key in schema.get("required", ()):
        if value.get(key) is None:
            yield Problem((*path, key), "is required")
    for key, item in value.items():
        inner = known.get(key) or schema.get("additionalProperties")
        if inner and item is not None:
            yield from _problems(item, inner, (*path, key))
        elif not inner and not schema.get("x-kubernetes-preserve-unknown-fields"):
            yield unknown_field((*path, key), tuple(known))


def foreign_fields(dgd: Json, shape: str) -> Iterator[Problem]:
    """Finds fields of the other API version. `shape` is the version that the components use."""
    (other,) = SHAPES.keys() - {shape}
    own, foreign, spec = SHAPES[shape], SHAPES[other], dgd.get("spec") or {}
    message = f"belongs to {other}, and the components are written as {shape}; use one version"
    yield from (
        Problem(("spec", key), message) for key in foreign.spec if spec.get(key) is not None
    )
    listed = spec.get(own.spec[0]) or {}
    for at, component in listed.items() if isinstance(listed, dict) else enumerate(listed):
        for key in (k for k in component or () if k in foreign.component - own.component):
            yield Problem(("spec", own.spec[0], at, key), message)


def value_problems(dgd: Json) -> Iterator[Problem]:
    """Values of the right type that the schema does not allow."""
    return _value_problems(dgd, _DGD, ())


def _value_problems(value: Any, schema: Json, path: FieldPath) -> Iterator[Problem]:
    if isinstance(value, str):
        shortest, longest = schema.get("minLength", 0), schema.get("maxLength", len(value))
        if not shortest <= len(value) <= longest:
            yield Problem(path, f"may have {longest} characters at most" if value else "is empty")
        elif not re.search(schema.get("pattern", ""), value):
            yield Problem(path, f"must match {schema['pattern']}")
    elif type(value) is int and value < schema.get("minimum", value):
        yield Problem(path, f"must be {schema['minimum']} or more")
    elif isinstance(value, list | dict):
        most = schema.get("maxItems") or schema.get("maxProperties")
        if most and len(value) > most:
            yield Problem(path, f"may have {most} entries at most")
        if isinstance(value, list) and "x-kubernetes-list-map-keys" in schema:
            yield from _duplicate_names(value, path)
        known, rest = schema.get("properties", {}), schema.get("additionalProperties")
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if inner := known.get(key) or rest or schema.get("items"):
                yield from _value_problems(item, inner, (*path, key))


def _duplicate_names(items: list[Any], path: FieldPath) -> Iterator[Problem]:
    seen, any_case = set(), path == ("spec", "components")
    for index, item in enumerate(items):
        if isinstance(name := item.get("name") if isinstance(item, dict) else None, str):
            if (name := name.lower() if any_case else name) in seen:
                but = ", whatever the case" if any_case else ""
                yield Problem((*path, index, "name"), f"must be unique in its list{but}")
            seen.add(name)
