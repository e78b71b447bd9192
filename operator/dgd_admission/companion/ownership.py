"""Tells the values that the webhook injected from the same values written by hand.

A value that differs from the record is plainly the user's. An equal value is the user's only if
the user's manifest states it, so this module recovers that manifest from the request.
"""

import json
from contextlib import suppress
from typing import Any

from dgd_admission.api.meta import annotations_of
from dgd_admission.api.names import (
    INJECTED_ANNOTATION,
    LAST_APPLIED_ANNOTATION,
    LIMITS_MANAGER,
    RENDERED_ANNOTATION,
    Json,
)
from dgd_admission.graph.model import GraphError
from dgd_admission.injection.edit import take_out, write
from dgd_admission.injection.record import Injected, Item, items_of, only, read_record


def claimed(old: Json, new: Json, writer: str | None, current: Injected) -> frozenset[Item]:
    """Returns the injected items that this write takes over. `writer` is its field manager."""
    if not current:
        return frozenset()
    rendered, before = (items_of(read_record(dgd, RENDERED_ANNOTATION)) for dgd in (new, old))
    stated = (rendered - before) & items_of(current)
    manifest = _manifest(old, new, writer, current)
    # A manifest that carries the record is a copy of the stored object, values and all.
    if manifest and INJECTED_ANNOTATION not in annotations_of(manifest):
        with suppress(GraphError):  # An unreadable manifest states none of our values.
            stated |= take_out(manifest, current)[1]
    if not stated:
        return stated
    # A v1alpha1 service may now set a variable in `envs`, while ours is still on its container.
    rest, found = take_out(new, current)
    return items_of(read_record(write(rest, only(current, stated & found))))


def _manifest(old: Json, new: Json, writer: str | None, current: Injected) -> Json | None:
    """Returns the manifest that the user sent, or None if the write is only an edit."""
    # Tools migrate to server-side apply with a patch that drops a manager and applies nothing.
    if _managers(old) <= _managers(new):
        for entry in _managed_fields(new):
            if (entry.get("manager"), entry.get("operation")) == (writer, "Apply"):
                applied = _owned(new, entry.get("fieldsV1") or {})
                metadata = new["metadata"] | {"annotations": annotations_of(applied)}
                return {**applied, "metadata": metadata}
    text = annotations_of(new).get(LAST_APPLIED_ANNOTATION)
    if text and text != annotations_of(old).get(LAST_APPLIED_ANNOTATION):
        return _parsed(text)
    # `kubectl replace` with a manifest loses the record and our values. An edit that only removes
    # the record keeps them all.
    has_record = INJECTED_ANNOTATION in annotations_of(new)
    return None if has_record or take_out(new, current)[1] == items_of(current) else new


def _managed_fields(obj: Json) -> list[Json]:
    return [e for e in obj["metadata"].get("managedFields") or () if not e.get("subresource")]


def _managers(obj: Json) -> set[str]:
    return {entry.get("manager", "") for entry in _managed_fields(obj)} - {LIMITS_MANAGER}


def _owned(value: Any, fields: Json) -> Any:
    """Returns the part of a value that the managed `fields` name. An atomic value is whole."""
    members = {name: inner for name, inner in fields.items() if name != "."}
    if members and isinstance(value, dict):
        return {
            key: _owned(inner, members[f"f:{key}"])
            for key, inner in value.items()
            if f"f:{key}" in members
        }
    keys = [(json.loads(name[2:]), inner) for name, inner in members.items() if name[:2] == "k:"]
    if keys and isinstance(value, list):
        return [
            _owned(item, inner)
            for item in value
            for key, inner in keys
            if key.items() <= item.items()
        ]
    return value


def _parsed(text: str) -> Json | None:
    try:
        manifest = json.loads(text)
        return manifest if isinstance(annotations_of(manifest), dict) else None
    except (ValueError, AttributeError, RecursionError):
        return None
