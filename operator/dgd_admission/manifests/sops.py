"""Detects values that SOPS has encrypted. Nothing here decrypts."""

from collections.abc import Iterator
from typing import Any

from dgd_admission.api.meta import FieldPath
from dgd_admission.engines.values import ENCRYPTED
from dgd_admission.manifests.documents import Manifest, objects_in
from dgd_admission.manifests.paths import walk
from dgd_admission.manifests.sources import Source

METADATA_KEY = "sops"
ADVICE = "pipe `sops decrypt` into `check -`"

_OUTLINE = frozenset({"args", "command", "componentType", "env", "envFrom", "envs", "type"})


def encrypted_paths(value: Any, path: FieldPath = ()) -> Iterator[FieldPath]:
    return (at for at, v in walk(value, path) if isinstance(v, str) and v.startswith(ENCRYPTED))


def is_sealed(source: Source) -> bool:
    """Whether SOPS has encrypted a file. Any edit, even of a plain value, breaks its checksum."""
    return METADATA_KEY in source.text and (
        ENCRYPTED in source.text or any(METADATA_KEY in each.obj for each in objects_in(source))
    )


def hidden_outline(dgd: Manifest) -> FieldPath | None:
    """Returns the path of the first encrypted value that hides a program or a variable's name."""
    if METADATA_KEY not in dgd.obj:
        return None
    paths = encrypted_paths(dgd.obj.get("spec"), ("spec",))
    return next((p for p in paths if p[-1] != "value" and not _OUTLINE.isdisjoint(p)), None)
