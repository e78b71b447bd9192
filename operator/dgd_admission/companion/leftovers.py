"""What must come out of a DGD when the mutating webhook goes for good."""

from dgd_admission.api.meta import annotations_of
from dgd_admission.api.names import INJECTED_ANNOTATION, Json
from dgd_admission.injection.edit import take_out
from dgd_admission.injection.record import (
    dump_record,
    file_item,
    files_of,
    only,
    read_record,
    with_files,
)


def without_router_files(dgd: Json) -> Json:
    """For a DGD that is written as v1alpha1. No worker changes.

    An apply of that version replaces only the lists that its manifest has. So it can take the
    file's volume or mount and leave the variable, and new frontends then do not start.
    """
    record = read_record(dgd)
    files = {file_item(key, file) for key, file in files_of(record).items()}
    stripped, _ = take_out(dgd, only(record, files))
    if rest := with_files(record, {}):
        annotations = annotations_of(stripped) | {INJECTED_ANNOTATION: dump_record(rest)}
        return stripped | {"metadata": stripped["metadata"] | {"annotations": annotations}}
    return stripped
