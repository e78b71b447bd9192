"""Keeps a DGD's tuned limits through a write that replaces the whole object, in either mode."""

from dgd_admission.api.meta import annotations_of
from dgd_admission.api.names import Json
from dgd_admission.injection.annotations import lost_annotations


def keep_tuning(request: Json) -> list[Json]:
    """Returns the JSON patch that restores the annotations which the request would lose."""
    new, writer = request["object"], (request.get("options") or {}).get("fieldManager")
    if not (lost := lost_annotations(request["oldObject"], new, writer)):
        return []
    return [{"op": "add", "path": "/metadata/annotations", "value": lost | annotations_of(new)}]
