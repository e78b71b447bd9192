"""The fields that Kubernetes objects of every kind have in common."""

from datetime import datetime

from dgd_admission.api.names import Json


def annotations_of(obj: Json) -> dict[str, str]:
    """Server-side apply sends null for a map whose last key it has removed."""
    return (obj.get("metadata") or {}).get("annotations") or {}


def condition_of(obj: Json, type_: str) -> Json:
    """Empty where the object has no such condition."""
    conditions = (obj.get("status") or {}).get("conditions") or ()
    return next((condition for condition in conditions if condition["type"] == type_), {})


def timestamp(moment: datetime) -> str:
    """A time in UTC, as conditions and Events hold it."""
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")
