"""Runs kustomize, and traces what it builds back to the files that it came from."""

import json
import os
import shutil
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from dgd_admission.api.meta import FieldPath
from dgd_admission.api.names import Json
from dgd_admission.engines.config import YAML_LOADER
from dgd_admission.manifests.documents import Manifest, Place, read_manifests
from dgd_admission.manifests.kustomizations import Kustomization
from dgd_admission.manifests.sources import Source, Unreadable, read_source

_ORIGIN = "config.kubernetes.io/origin"
_ABSENT = object()


class BuildError(Exception):
    """With kustomize's own message."""


def command() -> list[str] | None:
    if found := shutil.which("kustomize"):
        return [found, "build"]
    if found := shutil.which("kubectl"):
        return [found, "kustomize"]
    return None


class Originals:
    """The files that builds are made from, each read once for all of them."""

    def __init__(self, *, relative: bool) -> None:
        self._relative = relative
        self._objects: dict[Path, dict[tuple[str, str], list[Manifest]]] = {}

    def shown(self, path: Path) -> str:
        return os.path.relpath(path) if self._relative else str(path)

    def find(self, obj: Json, file: Path) -> Manifest | None:
        """The object in `file` that `obj` is made from. Its name may have been lengthened."""
        if file not in self._objects:
            index = self._objects[file] = defaultdict[tuple[str, str], list[Manifest]](list)
            source = read_source(self.shown(file))
            for found in read_manifests(source) if isinstance(source, Source) else ():
                if isinstance(found, Manifest):
                    index[str(found.obj.get("kind")), found.metadata("name")].append(found)
        kind, name = str(obj.get("kind")), str(_at(obj, ("metadata", "name")))[:253]
        namespace = _at(obj, ("metadata", "namespace"))
        for length in range(len(name), 0, -1):
            for start in range(len(name) - length + 1):
                if alike := self._objects[file].get((kind, name[start : start + length])):
                    return max(alike, key=lambda each: each.metadata("namespace") == namespace)
        return None


class Build:
    """The objects that one kustomization makes."""

    def __init__(self, kustomization: Kustomization, text: str, originals: Originals) -> None:
        self.kustomization = kustomization
        self.originals = originals
        self.name = originals.shown(kustomization.folder)
        self.source = Source(self.name, text)

    def manifests(self) -> Iterator["Built | Unreadable"]:
        for found in read_manifests(self.source):
            if isinstance(found, Unreadable):
                yield found._replace(line=None)
            else:
                yield Built(found.obj, found.document, found.path, self, _take_origin(found.obj))


@dataclass(frozen=True, eq=False)
class Built(Manifest):
    """An object as kustomize made it, which stands in no file."""

    build: Build
    origin_file: Path | None
    """None for what is generated, or fetched from elsewhere."""

    @property
    def file(self) -> str:
        return self.build.originals.shown(self.origin_file or self.build.kustomization.file)

    @property
    def whereabouts(self) -> Place:
        return Place(self.file, kustomization=self.build.name)

    @cached_property
    def origin(self) -> Manifest | None:
        return self.build.originals.find(self.obj, self.origin_file) if self.origin_file else None

    def place(self, path: FieldPath = (), near: str = "") -> Place:
        """In the nearest patch that sets the field, or else in the file of the whole object."""
        writer, value = self.origin, _at(self.obj, path)
        if value is not _ABSENT and not (writer and _at(writer.obj, path) == value):
            files = (file for each in self.build.kustomization.tree for file in each.patches)
            patches = filter(None, (self.build.originals.find(self.obj, file) for file in files))
            writer = next((each for each in patches if _at(each.obj, path) == value), writer)
        found = writer.place(path, near) if writer else Place(self.file)
        return found._replace(kustomization=self.build.name)


def run(folder: Path) -> str:
    """What kustomize prints for a folder, with each object's origin where that can be had."""
    with tempfile.TemporaryDirectory() as scratch:
        # Only a kustomization can ask for origins, so one that does is put around the user's.
        outer = Path(scratch).resolve()
        # From the root, so that each origin is some `../` and then a whole path.
        inner = "../" * len(outer.parts) + folder.relative_to(folder.anchor).as_posix()
        spec = {"resources": [inner], "buildMetadata": ["originAnnotations"]}
        (outer / "kustomization.yaml").write_text(json.dumps(spec))
        try:
            return _run(outer)
        except BuildError:
            return _run(folder)  # For a message that speaks of the user's files alone.


def trial(build: Build, edits: Mapping[Path, bytes]) -> Build:
    """The build as it would be after `edits`, made from a copy of its files."""
    kustomization = build.kustomization
    with tempfile.TemporaryDirectory() as scratch:

        def copied(path: Path) -> Path:
            return Path(scratch, *path.parts[1:])

        for file in kustomization.files:
            copied(file).parent.mkdir(parents=True, exist_ok=True)
            copied(file).write_bytes(edits.get(file) or file.read_bytes())
        return Build(kustomization, run(copied(kustomization.folder)), build.originals)


def _run(folder: Path) -> str:
    program = command() or ["kustomize", "build"]
    try:
        done = subprocess.run(
            [*program, folder], stdin=subprocess.DEVNULL, capture_output=True, check=False
        )
    except OSError as error:
        raise BuildError(f"{program[0]} cannot be run: {error.strerror}") from None
    if done.returncode:
        lines = done.stderr.decode(errors="replace").splitlines()
        said = " ".join(line.strip() for line in lines if not line.startswith("#"))
        raise BuildError(said or f"it ended with code {done.returncode}")
    return done.stdout.decode(errors="surrogateescape")


def _take_origin(obj: Json) -> Path | None:
    """Removes the annotation that `run` asked for, and returns the file that it names."""
    annotations = _at(obj, ("metadata", "annotations"))
    if not isinstance(annotations, dict) or _ORIGIN not in annotations:
        return None
    try:
        origin = yaml.load(str(annotations.pop(_ORIGIN)), YAML_LOADER)
    except yaml.YAMLError:
        origin = None
    if not annotations:
        del obj["metadata"]["annotations"]
    if not isinstance(origin, dict) or "repo" in origin or "path" not in origin:
        return None
    path = Path("/", str(origin["path"])).resolve()
    return path if path.is_file() else None


def _at(value: Any, path: FieldPath) -> Any:
    for step in path:
        try:
            value = value[step]
        except (LookupError, TypeError):
            return _ABSENT
    return value
