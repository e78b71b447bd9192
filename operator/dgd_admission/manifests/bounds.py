"""Limits which files a path in a manifest may refer to."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from dgd_admission.manifests.sources import KUSTOMIZATION_NAMES, STDIN, Source, read_source


@dataclass(frozen=True)
class Boundary:
    """The files and folders that may be read. Paths are resolved, so links are followed."""

    named: frozenset[Path]
    """The input: the files and folders of the command line."""
    bases: frozenset[Path] = frozenset()
    """The other folders in which a kustomization may have its bases."""

    @classmethod
    def of(cls, names: Sequence[str]) -> Self:
        return cls(frozenset(Path(os.path.realpath(name)) for name in names if name != STDIN))

    def with_bases(self) -> Self:
        """Returns a boundary that also allows an overlay's bases, within the same repository."""
        folders = {path if is_folder(path) else path.parent for path in self.named}
        return replace(self, bases=frozenset(map(_repository_of, folders)))

    def contains(self, path: Path) -> bool:
        return _is_in(path, self.named)

    def read(self, folder: Path, name: str) -> Source:
        """Reads an optional file. It is empty if it is absent, unreadable or outside the input."""
        file = resolved(folder, name)
        source = file and self.contains(file) and is_file(file) and read_source(str(file))
        return source if isinstance(source, Source) else Source(name, "")

    def contains_base(self, folder: Path) -> bool:
        return self.contains(folder) or _is_in(folder, self.bases)


def resolved(folder: Path, text: str) -> Path | None:
    """Returns the real path of `text` relative to `folder`, or None if it is not a valid path."""
    try:
        return Path(os.path.realpath(folder / text))
    except ValueError:
        return None


def is_folder(path: Path) -> bool:
    return os.path.isdir(path)  # noqa: PTH112 (Path raises on some names)


def is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 (Path raises on some names)


def kustomization_file(folder: Path) -> Path | None:
    return next(filter(is_file, (folder / name for name in KUSTOMIZATION_NAMES)), None)


def git_root(folder: Path) -> Path | None:
    return next((each for each in _upwards(folder) if os.path.lexists(each / ".git")), None)


def _repository_of(folder: Path) -> Path:
    if root := git_root(folder):
        return root
    if any(map(kustomization_file, _upwards(folder))):
        return Path(folder.anchor)  # Without `.git`, the overlay's repository has no known root.
    here = Path(os.path.realpath(os.curdir))
    return here if folder.is_relative_to(here) else folder


def _is_in(path: Path, places: frozenset[Path]) -> bool:
    return not places.isdisjoint(_upwards(path))


def _upwards(path: Path) -> Iterable[Path]:
    return (path, *path.parents)
