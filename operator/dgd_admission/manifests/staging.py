"""Copies a kustomization's files to a scratch folder, which is all that kustomize can read.

Every path in the copy is rewritten to the target that its entry was resolved to. A file outside
a kustomization's folder is put inside it. So kustomize keeps its own restriction on loading files,
and still builds what Flux builds without one.
"""

import json
import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from dgd_admission.api.meta import unshared_copy
from dgd_admission.api.names import Json
from dgd_admission.manifests.bounds import is_file, is_folder
from dgd_admission.manifests.kustomizations import Kustomization
from dgd_admission.manifests.paths import field_at
from dgd_admission.manifests.references import Use
from dgd_admission.manifests.sources import KUSTOMIZATION_NAMES

_BROUGHT_IN = ".brought-in"
_INLINE = ".inline-{}.yaml"


def stage(root: Kustomization, scratch: Path, edits: Mapping[Path, bytes], more: Json) -> Path:
    """Makes the copy, and returns the folder to build. `more` adds fields to its kustomization."""

    def copied(path: Path) -> Path:
        copy = scratch.joinpath(*path.parts[1:])
        copy.parent.mkdir(parents=True, exist_ok=True)
        return copy

    for each in reversed(root.tree):
        for file in (*each.resources, *each.patches):
            if file in edits:
                copied(_inside(file, each.folder)).write_bytes(edits[file])
            else:
                shutil.copyfile(file, copied(_inside(file, each.folder)))
        for index, reference in enumerate(each.inline):
            copied(each.folder / _INLINE.format(index)).write_text(reference.text, "utf-8")
        spec = _rewritten(each) | (more if each is root else {})
        copied(each.file).write_text(json.dumps(spec, ensure_ascii=False), "utf-8")
    return copied(root.file).parent


def original(path: str) -> str:
    """Returns the original of a copied file. `path` is given without the scratch folder."""
    _, moved, rest = path.rpartition(f"/{_BROUGHT_IN}/")
    return f"/{rest}" if moved else path


def _inside(file: Path, folder: Path) -> Path:
    if file.is_relative_to(folder) and file.name not in KUSTOMIZATION_NAMES:
        return file
    return folder.joinpath(_BROUGHT_IN, *file.parts[1:])


def _rewritten(kustomization: Kustomization) -> Json:
    spec: Json = unshared_copy(kustomization.spec)
    folder = kustomization.folder
    for reference, path in kustomization.links.items():
        target = _inside(path, folder) if is_file(path) else path
        # The `./` keeps kustomize from reading the name as a remote repository.
        text = f"./{Path(os.path.relpath(target, folder)).as_posix()}"
        if reference.use is Use.DATA and not is_folder(path):
            text = f"{reference.key or Path(reference.path).name}={text}"
        field_at(spec, reference.at[:-1])[reference.at[-1]] = text
    # Kustomize treats inline text that fails to parse as a path, so inline text becomes a file.
    for index, reference in enumerate(kustomization.inline):
        field_at(spec, reference.at[:-1])[reference.at[-1]] = f"./{_INLINE.format(index)}"
    # A patch or replacement is removed with its path. Reverse order keeps the indexes valid.
    entries = {gap.at[:-1] if gap.at[-1] == "path" else gap.at for gap in kustomization.gaps}
    for at in sorted(entries, reverse=True, key=lambda at: [str(step).zfill(9) for step in at]):
        del field_at(spec, at[:-1])[at[-1]]
    return spec
