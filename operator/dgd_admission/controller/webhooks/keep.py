"""Keeps a DGD's tuned limits through a write that replaces the whole object, in either mode."""

from dgd_admission.api.meta import annotations_of
from dgd_admission.api.names import (
    INJECTED_ANNOTATION,
    MANAGER,
    TUNED_ANNOTATION,
    TUNED_FOR_ANNOTATION,
    TUNER_STATE_ANNOTATION,
    Json,
)

_TUNERS = (TUNED_ANNOTATION, TUNED_FOR_ANNOTATION, TUNER_STATE_ANNOTATION)
_BESIDE_THE_LIMITS = {TUNED_FOR_ANNOTATION, TUNER_STATE_ANNOTATION, INJECTED_ANNOTATION}


def keep_tuning(request: Json) -> list[Json]:
    """A JSON patch. `kubectl replace` drops all our annotations; removing only some is meant."""
    before, after = annotations_of(request["oldObject"]), annotations_of(request["object"])
    replaced = _BESIDE_THE_LIMITS & before.keys() and _BESIDE_THE_LIMITS.isdisjoint(after)
    if not replaced or (request.get("options") or {}).get("fieldManager") == MANAGER:
        return []
    kept = {key: before[key] for key in _TUNERS if key in before}
    return [{"op": "add", "path": "/metadata/annotations", "value": kept | after}]
