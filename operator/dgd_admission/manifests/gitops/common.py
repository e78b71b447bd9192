"""The settings that Flux and Argo CD both write into a folder's own kustomization."""

import os
from collections.abc import Iterable
from pathlib import Path

from dgd_admission.api.names import Json
from dgd_admission.manifests.bounds import Boundary, resolved
from dgd_admission.manifests.paths import list_at, text_at


def with_common_settings(spec: Json, settings: Json, folder: Path, bounds: Boundary) -> Json:
    """Returns `spec` with the settings applied.

    A name prefix, suffix or namespace replaces the folder's own, whereas an overlay would add to
    it.
    """
    names = ("namespace", "namePrefix", "nameSuffix")
    spec = spec | {key: settings[key] for key in names if text_at(settings, key)}
    components = list_at(settings, "components")
    if settings.get("ignoreMissingComponents"):
        components = [each for each in components if not _is_missing(folder, str(each), bounds)]
    spec = appended(spec, "components", components)
    return appended(spec, "patches", list_at(settings, "patches"))


def appended(spec: Json, key: str, items: Iterable[object]) -> Json:
    more = list(items)
    return spec | {key: [*list_at(spec, key), *more]} if more else spec


def with_images(spec: Json, images: Iterable[Json]) -> Json:
    entries = {
        text_at(each, "name"): each for each in list_at(spec, "images") if isinstance(each, dict)
    }
    for image in images:
        entry = dict(entries.get(text_at(image, "name"), {}))
        if image.get("newTag") or image.get("digest"):
            entry = {key: value for key, value in entry.items() if key not in ("newTag", "digest")}
        entries[text_at(image, "name")] = entry | {key: text for key, text in image.items() if text}
        spec = spec | {"images": list(entries.values())}
    return spec


def _is_missing(folder: Path, text: str, bounds: Boundary) -> bool:
    path = resolved(folder, text)
    return path is not None and bounds.contains(path) and not os.path.lexists(path)
