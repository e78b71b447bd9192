"""Reads Argo CD's objects as deliveries, and renders a folder as its repository server does."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from dgd_admission.api.names import Json
from dgd_admission.manifests.bounds import Boundary
from dgd_admission.manifests.documents import Manifest, objects_in
from dgd_admission.manifests.gitops.common import appended, with_common_settings, with_images
from dgd_admission.manifests.gitops.model import (
    Delivery,
    DeliveryKind,
    Repository,
    is_of,
    repository_name,
)
from dgd_admission.manifests.paths import list_at, mapping_at, text_at
from dgd_admission.manifests.sources import SUFFIXES

SKIP_MARK = "+argocd:skip-file-rendering"

_GROUP = "argoproj.io"
_OWN_CLUSTER = ("", "in-cluster", "https://kubernetes.default.svc")
_PARAMETER = re.compile(r"\{\{.*?\}\}")
_FOLDER_PARAMETER = re.compile(r"\{\{\s*(?:path|\.path\.path)\s*\}\}")
_CHOICE = re.compile(r"\{([^{}]*)\}")
_MAX_PATTERNS = 1024
_IMAGE = re.compile(
    r"(?:(?P<name>[^=]+)=)?(?P<newName>[^@]+?)(?::(?P<newTag>[^:/@]+))?(?:@(?P<digest>.+))?"
)


def deliveries(manifest: Manifest) -> Iterator[Delivery]:
    spec = mapping_at(manifest.obj, "spec")
    if is_of(manifest.obj, _GROUP, "Application"):
        cluster = text_at(spec, "destination", "name") or text_at(spec, "destination", "server")
        remote = None if cluster.rstrip("/") in _OWN_CLUSTER else cluster
        for repository, source in _sources(spec):
            yield Delivery(DeliveryKind.ARGO, manifest, repository, source["path"], source, remote)
    elif is_of(manifest.obj, _GROUP, "ApplicationSet"):
        folders = list(_generated_folders(spec.get("generators"))) or ["*"]
        for repository, source in _sources(mapping_at(spec, "template", "spec")):
            head, *tail = _FOLDER_PARAMETER.split(source["path"], maxsplit=1)
            for path in [head + each + tail[0] for each in folders] if tail else [head]:
                yield Delivery(
                    DeliveryKind.ARGO_SET, manifest, repository, _PARAMETER.sub("*", path), source
                )


def _sources(spec: Json) -> Iterator[tuple[Repository, Json]]:
    one = mapping_at(spec, "sourceHydrator", "drySource") or spec.get("source")
    for source in list_at(spec, "sources") or [one]:
        if text_at(source, "path") and not source.get("chart"):
            yield Repository(repository_name(text_at(source, "repoURL"))), source


def _generated_folders(generators: Any) -> Iterator[str]:
    for generator in generators if isinstance(generators, list) else ():
        for each in list_at(generator, "git", "directories"):
            if text_at(each, "path") and not each.get("exclude"):
                yield each["path"]
        for key in ("matrix", "merge"):
            yield from _generated_folders(list_at(generator, key, "generators"))


def with_overrides(delivery: Delivery, folder: Path, bounds: Boundary) -> Delivery:
    """Returns the delivery with the overrides of the folder's `.argocd-source*.yaml` files."""
    settings = delivery.settings
    for name in (".argocd-source.yaml", f".argocd-source-{delivery.name}.yaml"):
        for found in objects_in(bounds.read(folder, name)):
            settings = _merged(settings, found.obj)
    return replace(delivery, settings=settings)


def _merged(old: Any, new: Any) -> Any:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return old | {key: _merged(old.get(key), value) for key, value in new.items()}


def chosen_tool(delivery: Delivery) -> str | None:
    """Returns the tool with non-empty settings, or None if Argo CD detects it from the files."""
    settings = delivery.settings
    tools = (k for k in ("kustomize", "helm", "directory") if any(mapping_at(settings, k).values()))
    return "plugin" if isinstance(settings.get("plugin"), dict) else next(tools, None)


def with_settings(spec: Json, delivery: Delivery, folder: Path, bounds: Boundary) -> Json:
    settings = mapping_at(delivery.settings, "kustomize")
    spec = with_common_settings(spec, settings, folder, bounds)
    if labels := mapping_at(settings, "commonLabels"):
        spec = appended(spec, "labels", [{"pairs": labels}])
        if own := mapping_at(spec, "commonLabels"):  # Kustomize applies these last.
            spec["commonLabels"] = own | labels
    if annotations := mapping_at(settings, "commonAnnotations"):
        spec["commonAnnotations"] = mapping_at(spec, "commonAnnotations") | annotations
    images = (_IMAGE.fullmatch(str(each)[:1024]) for each in list_at(settings, "images"))
    return with_images(spec, (_image(each) for each in images if each))


def _image(written: re.Match[str]) -> Json:
    fields = {key: text for key, text in written.groupdict().items() if text != "*"}
    return fields if fields.get("name") else fields | {"name": written["newName"], "newName": None}


def scan(folder: Path, delivery: Delivery) -> Iterator[Path]:
    """Yields the files that Argo CD reads from a plain directory."""
    options = mapping_at(delivery.settings, "directory")
    include, exclude = (_patterns(text_at(options, key)) for key in ("include", "exclude"))
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(set(folders) - {".git"}) if options.get("recurse") else []
        for path in (Path(parent, name) for name in sorted(files)):
            name = path.relative_to(folder).as_posix()
            if path.suffix in (*SUFFIXES, ".jsonnet") and not _matches(name, exclude):
                yield from [path] if not include or _matches(name, include) else []


def _patterns(glob: str) -> list[str]:
    """Expands each `{a,b}` of a glob into separate patterns."""
    done, pending = [], [glob] if glob else []
    for _ in range(_MAX_PATTERNS):
        if not pending:
            break
        pattern = pending.pop()
        if choice := _CHOICE.search(pattern):
            head, tail = pattern[: choice.start()], pattern[choice.end() :]
            pending += (head + each + tail for each in choice[1].split(",")[:_MAX_PATTERNS])
        else:
            done.append(pattern)
    return done


def _matches(name: str, patterns: list[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def created_namespace(delivery: Delivery) -> tuple[str, Json] | None:
    """The name and labels of the namespace that the Application manages."""
    spec = mapping_at(delivery.manifest.obj, "spec")
    labels = mapping_at(spec, "syncPolicy", "managedNamespaceMetadata", "labels")
    creates = "CreateNamespace=true" in list_at(spec, "syncPolicy", "syncOptions")
    return (text_at(spec, "destination", "namespace"), labels) if creates and labels else None
