"""Finds values in parsed manifests by their field paths."""

from collections.abc import Iterator
from typing import Any

from dgd_admission.api.meta import FieldPath
from dgd_admission.api.names import Json

ABSENT = object()


def field_at(value: Any, path: FieldPath) -> Any:
    """Returns the value at `path`, or `ABSENT` if there is no such field."""
    for step in path:
        try:
            value = value[step]
        except (LookupError, TypeError):
            return ABSENT
    return value


def mapping_at(value: Any, *keys: str) -> Json:
    """Like `list_at` and `text_at`, reads a field of the wrong type as empty."""
    return found if isinstance(found := field_at(value, keys), dict) else {}


def list_at(value: Any, *keys: str) -> list[Any]:
    return found if isinstance(found := field_at(value, keys), list) else []


def text_at(value: Any, *keys: str) -> str:
    return found if isinstance(found := field_at(value, keys), str) else ""


def walk(value: Any, path: FieldPath = ()) -> Iterator[tuple[FieldPath, Any]]:
    """Yields `value` and every value nested in it, each with its path."""
    yield path, value
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from walk(item, (*path, key))
