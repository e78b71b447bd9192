"""Which files a kustomization is made of. What it makes of them is left to kustomize."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from dgd_admission.manifests.documents import Manifest, read_manifests
from dgd_admission.manifests.sources import KUSTOMIZATION_NAMES, Source, read_source

_OBJECT_LISTS = ("resources", "bases", "components")
_PLUGIN_LISTS = ("generators", "transformers", "validators")


@dataclass(eq=False)
class Kustomization:
    """All paths are resolved."""

    file: Path
    is_component: bool = False
    fetches: bool = False
    """Whether it takes objects from a URL or a chart, which its own files do not show."""
    resources: list[Path] = field(default_factory=list)
    patches: list[Path] = field(default_factory=list)
    """With the other files that hold no whole object, such as a generated ConfigMap's."""
    generated: list[str] = field(default_factory=list)
    """The ConfigMaps that it generates, by their names before any prefix or hash."""
    children: list["Kustomization"] = field(default_factory=list)

    @property
    def folder(self) -> Path:
        return self.file.parent

    @cached_property
    def tree(self) -> list["Kustomization"]:
        """Itself, and all that it includes, the nearest first."""
        found = [self]
        for each in found:
            found += [child for child in dict.fromkeys(each.children) if child not in found]
        return found

    @cached_property
    def files(self) -> list[Path]:
        """Every file of its tree."""
        return [path for each in self.tree for path in (each.file, *each.patches, *each.resources)]


class Kustomizations:
    """Finds kustomizations, and reads each once."""

    def __init__(self) -> None:
        self._in: dict[Path, Kustomization | None] = {}
        self._above: dict[Path, list[Kustomization]] = {}

    def above(self, path: Path) -> list[Kustomization]:
        """Those in the folders that hold a file, the nearest first. Only they may load it."""
        folder = path.parent
        if folder not in self._above:
            own, further = self._at(folder), self.above(folder) if folder != path else []
            self._above[folder] = [own, *further] if own else further
        return self._above[folder]

    def _at(self, folder: Path) -> Kustomization | None:
        if folder not in self._in:
            files = (folder / name for name in KUSTOMIZATION_NAMES)
            file = next(filter(os.path.isfile, files), None)
            spec = next(_objects(file), {}) if file else {}
            # Flux has a kind of this name, which people save under this name too.
            is_flux = str(spec.get("apiVersion")).startswith("kustomize.toolkit.fluxcd.io/")
            self._in[folder] = found = Kustomization(file) if file and not is_flux else None
            if found:
                self._fill(found, spec)
        return self._in[folder]

    def _fill(self, kustomization: Kustomization, spec: dict[str, Any]) -> None:
        kustomization.is_component = spec.get("kind") == "Component"
        kustomization.fetches = bool(spec.get("helmCharts"))
        generators = spec.get("configMapGenerator")
        for generator in generators if isinstance(generators, list) else ():
            if isinstance(generator, dict):
                kustomization.generated.append(str(generator.get("name")))
        for key, value in spec.items():
            for text in _strings(value):
                path = _existing(kustomization.folder, text)
                if path is None:
                    kustomization.fetches |= key in _OBJECT_LISTS and _is_remote(text)
                elif path.is_dir():
                    if key in (*_OBJECT_LISTS, *_PLUGIN_LISTS) and (child := self._at(path)):
                        kustomization.children.append(child)
                elif key in _OBJECT_LISTS:
                    kustomization.resources.append(path)
                else:
                    named = _strings(list(_objects(path))) if key in _PLUGIN_LISTS else ()
                    more = (_existing(kustomization.folder, each) for each in named)
                    kustomization.patches += [path, *(p for p in more if p and p.is_file())]


def _objects(file: Path) -> Iterator[dict[str, Any]]:
    """What cannot be read is for kustomize to report."""
    source = read_source(str(file))
    for found in read_manifests(source) if isinstance(source, Source) else ():
        if isinstance(found, Manifest):
            yield found.obj


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)


def _existing(folder: Path, text: str) -> Path | None:
    """A generator's file may be given as `key=path`."""
    paths = (folder / name for name in (text, text.partition("=")[2]) if name)
    return next((path.resolve() for path in paths if os.path.exists(path)), None)  # noqa: PTH110 (Path raises on some names)


def _is_remote(text: str) -> bool:
    return "://" in text or text.startswith(("git@", "github.com"))
