"""Runs kustomize, and traces what it builds back to the files that it came from."""

import copy
import json
import os
import shutil
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import yaml

from dgd_admission.api.meta import FieldPath
from dgd_admission.api.names import Json
from dgd_admission.engines.config import YAML_LOADER
from dgd_admission.manifests import staging
from dgd_admission.manifests.documents import Manifest, Place, objects_in, read_manifests
from dgd_admission.manifests.kustomizations import Gap, Kustomization
from dgd_admission.manifests.paths import ABSENT, field_at, mapping_at
from dgd_admission.manifests.sources import Source, Unreadable, read_source

_ORIGIN = "config.kubernetes.io/origin"


class BuildError(Exception):
    """A build has failed. The message is kustomize's own."""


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
        """Returns the object in `file` that `obj` was built from, allowing for name affixes."""
        if file not in self._objects:
            index = self._objects[file] = defaultdict[tuple[str, str], list[Manifest]](list)
            for found in objects_in(read_source(self.shown(file))):
                index[str(found.obj.get("kind")), found.metadata("name")].append(found)
        kind, name = str(obj.get("kind")), str(field_at(obj, ("metadata", "name")))[:253]
        namespace = field_at(obj, ("metadata", "namespace"))
        for length in range(len(name), 0, -1):
            for start in range(len(name) - length + 1):
                if alike := self._objects[file].get((kind, name[start : start + length])):
                    return max(alike, key=lambda each: each.metadata("namespace") == namespace)
        return None


class Build:
    """The objects that one kustomization makes."""

    applier: str | None = None
    """The Flux or Argo CD object that applies the build."""
    cluster: Hashable = None
    """The cluster that the objects go to, or None if the input does not show it."""
    family: Hashable = None
    """A key shared by the builds that one top-level applier leads to in one cluster."""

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
                origin = take_origin(found.obj, self.kustomization)
                yield Built(found.obj, found.document, found.path, self, origin)

    def after(self, edits: Mapping[Path, bytes]) -> "Build":
        """Returns the build that would result if its files were edited."""
        other = copy.copy(self)
        other.source = Source(self.name, run(self.kustomization, edits))
        return other


@dataclass(frozen=True, eq=False)
class Built(Manifest):
    """An object as kustomize built it, which may differ from every file."""

    build: Build
    origin_file: Path | None
    """The file that defines the object, or None if the object is generated."""
    unsubstituted: Json | None = None
    """The object before Flux filled in its variables."""

    @property
    def file(self) -> str:
        return self.build.originals.shown(self.origin_file or self.build.kustomization.file)

    @property
    def file_place(self) -> Place:
        return Place(self.file, kustomization=self.build.name, applier=self.build.applier)

    @cached_property
    def origin(self) -> Manifest | None:
        obj = self.unsubstituted or self.obj
        return self.build.originals.find(obj, self.origin_file) if self.origin_file else None

    def place(self, path: FieldPath = (), near: str = "") -> Place:
        """Returns a field's place: the nearest patch that sets it, or else the source file."""
        obj = self.unsubstituted or self.obj
        writer, value = self.origin, field_at(obj, path)
        if value is not ABSENT and not (writer and field_at(writer.obj, path) == value):
            files = (file for each in self.build.kustomization.tree for file in each.patches)
            patches = filter(None, (self.build.originals.find(obj, file) for file in files))
            writer = next((each for each in patches if field_at(each.obj, path) == value), writer)
        found = writer.place(path, near) if writer else Place(self.file)
        return found._replace(kustomization=self.build.name, applier=self.build.applier)


class Builder:
    """Runs kustomize on all cores, and once for each kustomization."""

    def __init__(self) -> None:
        self._results: dict[tuple[Path, str], str | BuildError] = {}

    def run_all(self, kustomizations: Sequence[Kustomization]) -> list[str | BuildError]:
        keys = [(each.file, json.dumps([each.spec, _gaps(each)])) for each in kustomizations]
        pairs = zip(keys, kustomizations, strict=True)
        new = {key: each for key, each in pairs if key not in self._results}
        with ThreadPoolExecutor(os.cpu_count()) as threads:
            self._results.update(zip(new, threads.map(_attempt, new.values()), strict=True))
        return [self._results[key] for key in keys]


def _gaps(kustomization: Kustomization) -> list[Gap]:
    return [gap for each in kustomization.tree for gap in each.gaps]


def _attempt(kustomization: Kustomization) -> str | BuildError:
    try:
        return run(kustomization)
    except BuildError as error:
        return error


def run(kustomization: Kustomization, edits: Mapping[Path, bytes] = {}) -> str:
    """Returns kustomize's output, with origin annotations if this kustomize supports them."""
    if not (program := command()):
        raise BuildError("neither `kustomize` nor `kubectl` is on PATH")
    if broken := next((each for each in kustomization.tree if each.problem), None):
        raise BuildError(f"{broken.file}: {broken.problem}")
    if fatal := next((gap for gap in _gaps(kustomization) if gap.is_fatal), None):
        raise BuildError(fatal.message)
    try:
        return _run(program, kustomization, edits, {"buildMetadata": ["originAnnotations"]})
    except BuildError:
        return _run(program, kustomization, edits, {})  # Older kustomize has no such field.


def _run(program: list[str], root: Kustomization, edits: Mapping[Path, bytes], more: Json) -> str:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name).resolve()
        try:
            done = subprocess.run(
                [*program, staging.stage(root, scratch, edits, more)],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                env=os.environ | {"GIT_ALLOW_PROTOCOL": "none"},
                check=False,
            )
        except OSError as error:
            raise BuildError(f"{error.filename or program[0]}: {error.strerror}") from None
    if done.returncode:
        lines = done.stderr.decode(errors="replace").replace(str(scratch), "").splitlines()
        output = " ".join(line.strip() for line in lines if not line.startswith("#"))
        raise BuildError(output or f"it exited with code {done.returncode}")
    return done.stdout.decode(errors="surrogateescape")


def take_origin(obj: Json, root: Kustomization) -> Path | None:
    """Removes the annotation that `run` asked for, and returns the file that it names."""
    annotations = mapping_at(obj, "metadata", "annotations")
    if _ORIGIN not in annotations:
        return None
    try:
        origin = yaml.load(str(annotations.pop(_ORIGIN)), YAML_LOADER)
    except yaml.YAMLError:
        origin = None
    if not annotations:
        del obj["metadata"]["annotations"]
    if not isinstance(origin, dict) or "path" not in origin:
        return None
    path = Path(staging.original(os.path.normpath(root.folder / str(origin["path"]))))
    return path if path in root.files else None
