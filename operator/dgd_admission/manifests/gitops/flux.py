"""Reads Flux's objects as deliveries, and writes the kustomization that its controller would."""

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from pathspec import GitIgnoreSpec

from dgd_admission.api.names import Json
from dgd_admission.manifests.bounds import Boundary, kustomization_file
from dgd_admission.manifests.documents import Manifest
from dgd_admission.manifests.gitops.common import appended, with_common_settings, with_images
from dgd_admission.manifests.gitops.locate import RepositoryFolder
from dgd_admission.manifests.gitops.model import (
    Delivery,
    DeliveryKind,
    Repository,
    is_of,
    repository_name,
)
from dgd_admission.manifests.kustomizations import FLUX_GROUP
from dgd_admission.manifests.paths import list_at, mapping_at, text_at

_BOOTSTRAP = "flux-system"
_GIT = "GitRepository"
_NEVER_FETCHED = (
    *(".git/", ".github/", ".circleci/", ".gitlab-ci.yml", ".travis.yml", ".drone.yml"),
    *("appveyor.yml", "cloudbuild.yaml", "codeship-*.yml"),
    *(".sops.yaml", ".flux.yaml", ".goreleaser.yml"),
)


class _Copy(NamedTuple):
    source: Json
    folder: PurePosixPath
    target: PurePosixPath


class Sources:
    """The input's GitRepositories, and the artifacts that are generated from them, by name."""

    def __init__(self, manifests: Iterable[Manifest]) -> None:
        self._specs: dict[str, Json] = {}
        self._copies: dict[str, list[_Copy]] = defaultdict(list)
        self.bootstrapped: set[str] = set()
        for each in manifests:
            if is_of(each.obj, "source.extensions.fluxcd.io", "ArtifactGenerator"):
                self._add_artifacts(mapping_at(each.obj, "spec"))
            if is_of(each.obj, "source.toolkit.fluxcd.io", _GIT):
                self._specs[each.metadata("name")] = spec = mapping_at(each.obj, "spec")
                if each.metadata("name") == _BOOTSTRAP:
                    self.bootstrapped.add(repository_name(text_at(spec, "url")))

    def _add_artifacts(self, spec: Json) -> None:
        sources = {f"@{text_at(each, 'alias')}": each for each in list_at(spec, "sources")}
        for artifact in list_at(spec, "artifacts"):
            for copy in list_at(artifact, "copy"):
                alias, _, pattern = text_at(copy, "from").partition("/")
                if alias in sources and pattern.endswith("**"):
                    target = PurePosixPath(text_at(copy, "to").partition("/")[2])
                    found = _Copy(mapping_at(sources[alias]), PurePosixPath(pattern).parent, target)
                    self._copies[text_at(artifact, "name")].append(found)

    def resolve(self, reference: Json, path: str) -> tuple[Repository, str]:
        """Returns the repository and folder behind a path, following an artifact to its source."""
        wanted = PurePosixPath(path.lstrip("/"))
        if reference.get("kind") == "ExternalArtifact":
            copies = self._copies.get(text_at(reference, "name"), ())
            found = {
                (self.repository(source), str(folder / wanted.relative_to(target)))
                for source, folder, target in copies
                if wanted.is_relative_to(target)
            }
            if len(found) == 1:
                return found.pop()
            if copies:  # The artifact comes from the input, but its origin is ambiguous.
                return Repository("ExternalArtifact", is_declared=False, is_git=False), "."
        return self.repository(reference), path

    def repository(self, reference: Json) -> Repository:
        kind, name = text_at(reference, "kind") or _GIT, text_at(reference, "name")
        if kind != _GIT:
            return Repository(f"{kind}/{name}", is_git=False)
        if name in self._specs:
            return Repository(repository_name(text_at(self._specs[name], "url")))
        return Repository(f"{kind}/{name}", is_declared=False)

    def ignored(self, delivery: Delivery) -> list[str]:
        """Returns the `ignore` patterns of the delivery's source."""
        name = text_at(delivery.settings, "sourceRef", "name")
        return text_at(self._specs.get(name), "ignore").splitlines()


def deliveries(manifest: Manifest, sources: Sources) -> Iterator[Delivery]:
    spec = mapping_at(manifest.obj, "spec")
    if is_of(manifest.obj, FLUX_GROUP, "Kustomization") and spec:
        repository, path = sources.resolve(mapping_at(spec, "sourceRef"), text_at(spec, "path"))
        remote = json.dumps(spec["kubeConfig"], sort_keys=True) if spec.get("kubeConfig") else None
        yield Delivery(DeliveryKind.FLUX, manifest, repository, path, spec, remote)
    elif is_of(manifest.obj, "helm.toolkit.fluxcd.io", "HelmRelease"):
        chart = mapping_at(spec, "chart", "spec")
        if text_at(chart, "sourceRef", "kind") == _GIT:
            repository = sources.repository(chart["sourceRef"])
            yield Delivery(DeliveryKind.HELM, manifest, repository, text_at(chart, "chart"), spec)


def with_settings(spec: Json, delivery: Delivery, folder: Path, bounds: Boundary) -> Json:
    settings = delivery.settings | {"namespace": delivery.settings.get("targetNamespace")}
    spec = with_common_settings(spec, settings, folder, bounds)
    # Versions before v1 have these two, with each patch as data and not as text.
    merges = map(json.dumps, list_at(settings, "patchesStrategicMerge"))
    operations = (
        {"target": each.get("target"), "patch": json.dumps(each.get("patch"))}
        for each in map(mapping_at, list_at(settings, "patchesJson6902"))
    )
    spec = appended(appended(spec, "patchesStrategicMerge", merges), "patchesJson6902", operations)
    return with_images(spec, map(mapping_at, list_at(settings, "images")))


def scan(found: RepositoryFolder, patterns: list[str], bounds: Boundary) -> Iterator[Path]:
    """Yields the resources that Flux lists for a folder that has no kustomization."""
    ignore = _Ignore(found.root, patterns, bounds)
    for parent, folders, files in os.walk(found.folder):
        folder = Path(parent)
        folders[:] = sorted(name for name in folders if name != ".git")
        if folder != found.folder and (file := kustomization_file(folder)):
            folders.clear()
            if not ignore.matches(file):
                yield folder
            continue
        paths = (folder / name for name in sorted(files) if name.endswith((".yaml", ".yml")))
        yield from (path for path in paths if not ignore.matches(path))


class _Ignore:
    """Flux's ignore rules: its defaults, each `.sourceignore` from the root down, then `ignore`."""

    def __init__(self, root: Path, patterns: list[str], bounds: Boundary) -> None:
        self._root, self._bounds = root, bounds
        self._first, self._last = _compiled(() if patterns else _NEVER_FETCHED), _compiled(patterns)
        self._files: dict[Path, GitIgnoreSpec] = {}

    def matches(self, file: Path) -> bool:
        if not file.is_relative_to(self._root):
            return False
        folders = (each for each in file.parents if each.is_relative_to(self._root))
        own = ((each, self._in(each)) for each in folders)
        for folder, patterns in ((self._root, self._last), *own, (self._root, self._first)):
            verdict = patterns.check_file(file.relative_to(folder).as_posix()).include
            if verdict is not None:
                return verdict
        return False

    def _in(self, folder: Path) -> GitIgnoreSpec:
        if folder not in self._files:
            lines = self._bounds.read(folder, ".sourceignore").text.splitlines()
            self._files[folder] = _compiled(lines)
        return self._files[folder]


def _compiled(lines: Iterable[str]) -> GitIgnoreSpec:
    return GitIgnoreSpec.from_lines(filter(_is_pattern, lines))


def _is_pattern(line: str) -> bool:
    try:
        GitIgnoreSpec.from_lines([line])
    except ValueError:
        return False
    return True
