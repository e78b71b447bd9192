"""The fields that Kubernetes objects of every kind have in common."""

import hashlib
import json
import re
from datetime import datetime
from typing import Any, NamedTuple, TypeAlias

from dgd_admission.api.names import LIMITS_MANAGER, MANAGER, Json

FieldPath: TypeAlias = tuple[str | int, ...]

_PLAIN_KEY = re.compile(r"[\w-]+")


class Key(NamedTuple):
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


def key_of(obj: Json) -> Key:
    """Returns an object's key. With `generateName`, a mutating webhook sees an empty name."""
    metadata = obj["metadata"]
    return Key(metadata.get("namespace", ""), metadata.get("name", ""))


def annotations_of(obj: Json) -> dict[str, str]:
    """Returns the annotations. Server-side apply sends null once it has removed the last one."""
    return (obj.get("metadata") or {}).get("annotations") or {}


def condition_of(obj: Json, type_: str) -> Json:
    """Returns the object's condition of this type, or an empty dict."""
    conditions = (obj.get("status") or {}).get("conditions") or ()
    return next((condition for condition in conditions if condition["type"] == type_), {})


def last_writer(obj: Json) -> str | None:
    """The field manager, other than ours, that has last changed an object's spec."""
    entries = [
        entry
        for entry in obj["metadata"].get("managedFields") or ()
        if entry.get("manager") not in (MANAGER, LIMITS_MANAGER)
        if entry.get("subresource") != "status"
        if (entry.get("fieldsV1") or {}).keys() - {"f:metadata", "f:status"}
    ]
    # An entry for `scale` may have no time.
    last = max(entries, key=lambda entry: entry.get("time") or "~", default=None)
    return str(last["manager"]) if last else None


def timestamp(moment: datetime) -> str:
    """Formats a time in UTC for a condition or an Event."""
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")


def format_path(path: FieldPath) -> str:
    """A path as Kubernetes prints it: `spec.components[1].name`."""
    parts = (
        f".{key}" if isinstance(key, str) and _PLAIN_KEY.fullmatch(key) else f"[{json.dumps(key)}]"
        for key in path
    )
    return "".join(parts).removeprefix(".")


def digest(*values: object) -> str:
    """A short, stable fingerprint of JSON values."""
    text = json.dumps(values, sort_keys=True, separators=(",", ":"), default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def unshared_copy(value: Any) -> Any:
    """Copies deeply without recursion. Unlike `deepcopy`, it separates what YAML aliases share."""
    holder = [value]
    pending: list[Any] = [holder]
    while pending:
        node = pending.pop()
        for key, child in node.items() if isinstance(node, dict) else enumerate(node):
            if isinstance(child, dict | list):
                node[key] = child.copy()
                pending.append(node[key])
    return holder[0]
