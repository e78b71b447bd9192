"""What the API server would refuse in a DGD's structure, for where there is no API server."""

from collections.abc import Iterator
from typing import Any

from dgd_admission.api.crds.graph_schema import SPEC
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
