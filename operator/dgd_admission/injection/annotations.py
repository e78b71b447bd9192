"""Edits a DGD's annotations, and restores ours after a write that replaces the whole object."""

from collections.abc import Mapping

from dgd_admission.api.meta import annotations_of
from dgd_admission.api.names import (
    INJECTED_ANNOTATION,
    MANAGER,
    SETTLED_ANNOTATION,
    TUNED_ANNOTATION,
    TUNED_FOR_ANNOTATION,
    TUNER_STATE_ANNOTATION,
    Json,
)

_TUNER_RECORDS = {TUNED_FOR_ANNOTATION, TUNER_STATE_ANNOTATION}
_RESTORED = {TUNED_ANNOTATION, SETTLED_ANNOTATION, *_TUNER_RECORDS}


def lost_annotations(old: Json, new: Json, writer: str | None) -> dict[str, str]:
    """Returns the annotations to restore after `kubectl replace`, which drops all of ours.

    A user who removes the tuned limits and leaves our records in place means to reset the tuner.
    """
    before, after = annotations_of(old), annotations_of(new)
    dropped = before.keys() - after.keys()
    replaced = INJECTED_ANNOTATION in dropped or (
        TUNED_ANNOTATION in dropped
        and dropped & _TUNER_RECORDS
        and after.keys().isdisjoint({INJECTED_ANNOTATION, *_TUNER_RECORDS})
    )
    if not replaced or writer == MANAGER:
        return {}
    return {key: value for key, value in before.items() if key in dropped & _RESTORED}


def annotated(dgd: Json, changes: Mapping[str, str | None]) -> Json:
    """Returns a shallow copy of the DGD with these annotations. None removes an annotation."""
    metadata = {key: value for key, value in dgd["metadata"].items() if key != "annotations"}
    merged = {**annotations_of(dgd), **changes}
    annotations = {key: value for key, value in merged.items() if value is not None}
    return dgd | {"metadata": metadata | ({"annotations": annotations} if annotations else {})}
