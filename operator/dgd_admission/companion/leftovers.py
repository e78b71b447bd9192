"""What must come out of a DGD when the mutating webhook goes for good."""

from dgd_admission.api.names import INJECTED_ANNOTATION, Json
from dgd_admission.injection.annotations import annotated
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
    """Removes the router's policy files from a DGD that is written as v1alpha1. No worker changes.

    An apply of that version replaces only the lists that its manifest has. So it can remove the
    file's volume or mount and leave the variable, and new frontends then do not start.
    """
    record = read_record(dgd)
    files = {file_item(key, file) for key, file in files_of(record).items()}
    stripped, _ = take_out(dgd, only(record, files))
    rest = with_files(record, {})
    return annotated(stripped, {INJECTED_ANNOTATION: dump_record(rest)}) if rest else stripped
