"""Finds the files that a kustomization consists of. Building it is left to kustomize."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from os.path import lexists
from pathlib import Path
from typing import NamedTuple

from dgd_admission.api.meta import FieldPath
from dgd_admission.api.names import Json
from dgd_admission.manifests import references
from dgd_admission.manifests.bounds import (
    Boundary,
    is_file,
    is_folder,
    kustomization_file,
    resolved,
)
from dgd_admission.manifests.documents import Manifest, read_manifests
from dgd_admission.manifests.paths import list_at
from dgd_admission.manifests.references import Reference, Use
from dgd_admission.manifests.sources import SUFFIXES, Source, Unreadable, read_source

FLUX_GROUP = "kustomize.toolkit.fluxcd.io"
PIPE = "pipe `kustomize build` into `check -`"

_ONLY_A_LIST = {"apiVersion", "kind", "metadata", "resources", "bases"}
_CHART_FIELDS = ("helmcharts", "helmchartinflationgenerator")


class Gap(NamedTuple):
    """An entry of a kustomization that is withheld from kustomize, such as a remote resource."""

    at: FieldPath
    message: str
    hides_objects: bool
    """Whether the entry may produce objects of any kind, including a DGD."""
    is_fatal: bool = False
    """Whether the kustomization is not worth building without the entry."""


@dataclass(eq=False)
class Kustomization:
    """A kustomization and the files that it refers to. All paths are resolved."""

    file: Path
    spec: Json
    resources: list[Path] = field(default_factory=list)
    patches: list[Path] = field(default_factory=list)
    """The patches, and other files that contain no whole object, such as a generator's data."""
    children: list["Kustomization"] = field(default_factory=list)
    links: dict[Reference, Path] = field(default_factory=dict)
    """The target of each entry that is not a gap. It may be a missing file in the same folder."""
    inline: list[Reference] = field(default_factory=list)
    """The entries that contain inline YAML in place of a path."""
    gaps: list[Gap] = field(default_factory=list)
    problem: str = ""
    """Why the kustomization file cannot be read. Empty if it can."""

    @property
    def folder(self) -> Path:
        return self.file.parent

    @property
    def is_component(self) -> bool:
        return self.spec.get("kind") == "Component"

    @property
    def generated(self) -> list[str]:
        """The ConfigMaps that it generates, by their names before any prefix or hash."""
        generators = list_at(self.spec, "configMapGenerator")
        return [str(each.get("name")) for each in generators if isinstance(each, dict)]

    @cached_property
    def tree(self) -> list["Kustomization"]:
        """This kustomization and all that it includes, the nearest first."""
        found, seen = [self], {self}
        for each in found:
            found += [child for child in dict.fromkeys(each.children) if child not in seen]
            seen.update(each.children)
        return found

    @cached_property
    def files(self) -> dict[Path, None]:
        """Every file of its tree, in order."""
        return dict.fromkeys(
            path for each in self.tree for path in (each.file, *each.patches, *each.resources)
        )


class Kustomizations:
    """Finds kustomizations, and reads each once. It follows no entry out of `bounds`."""

    def __init__(self, bounds: Boundary) -> None:
        self._bounds = bounds
        self._in: dict[Path, Kustomization | None] = {}
        self._above: dict[Path, list[Kustomization]] = {}

    def above(self, path: Path) -> list[Kustomization]:
        """Returns the kustomizations in the folders above a file, the nearest first."""
        folder = path.parent
        if folder not in self._above:
            own, further = self.at(folder), self.above(folder) if folder != path else []
            self._above[folder] = [own, *further] if own else further
        return self._above[folder]

    def at(self, folder: Path) -> Kustomization | None:
        if folder not in self._in:
            file = kustomization_file(folder)
            self._in[folder] = found = self._read(file) if file else None
            if found:
                self._fill(found)
        return self._in[folder]

    def made_of(self, file: Path, spec: Json) -> Kustomization:
        """Returns the kustomization that `file` would be if it contained `spec`."""
        self._fill(kustomization := Kustomization(file, spec))
        return kustomization

    def _read(self, file: Path) -> Kustomization | None:
        if not self._may_load(resolved(file.parent, file.name), file.parent):
            return Kustomization(file, {}, problem="it is a link that leads out of the input")
        first = next(_contents(read_source(str(file))), None)
        if isinstance(first, Unreadable):
            where = f"line {first.line}: " if first.line else ""
            return Kustomization(file, {}, problem=f"{where}{first.message}")
        spec = first.obj if first else {}
        # Flux's own kind Kustomization is often saved under this file name too.
        is_flux = str(spec.get("apiVersion")).startswith(f"{FLUX_GROUP}/")
        return None if is_flux else Kustomization(file, spec)

    def _may_load(self, path: Path | None, folder: Path) -> bool:
        return path is not None and (path.is_relative_to(folder) or self._bounds.contains(path))

    def _fill(self, kustomization: Kustomization) -> None:
        kustomization.gaps += (
            Gap((key,), f"the charts under `{key}` are not rendered; {PIPE}", hides_objects=True)
            for key, value in kustomization.spec.items()
            if value and key.casefold() in _CHART_FIELDS
        )
        for reference in references.in_kustomization(kustomization.spec):
            gap = None if reference.is_inline else self._link(kustomization, reference)
            if not gap and reference.use is Use.PLUGINS:
                gap = self._link_plugins(kustomization, reference)
            if gap:
                kustomization.links.pop(reference, None)
                kustomization.gaps.append(gap)
            elif reference.is_inline:
                kustomization.inline.append(reference)

    def _link(self, kustomization: Kustomization, reference: Reference) -> Gap | None:
        def gap(what: str, *, is_fatal: bool = True) -> Gap:
            message = f"`{reference.path}` {what}"
            return Gap(reference.at, message, reference.use is Use.OBJECTS, is_fatal)

        folder = kustomization.folder
        path = resolved(folder, reference.path)
        if reference.is_remote and not (path and self._may_load(path, folder) and lexists(path)):
            return gap(f"is remote, and nothing is fetched; {PIPE}", is_fatal=False)
        outside = f"is outside the input; name a folder that contains both, or {PIPE}"
        takes_folder = reference.use in (Use.OBJECTS, Use.PLUGINS)
        if path is None:
            return gap("is not a valid path; correct it")
        if not (
            self._may_load(path, folder) or (takes_folder and self._bounds.contains_base(path))
        ):
            return gap(outside)
        if takes_folder and is_folder(path):
            if not (child := self.at(path)):
                return gap("has no kustomization, so its objects are not known; add one")
            kustomization.children.append(child)
        elif is_file(path):
            if not self._may_load(path, folder):
                return gap(outside)
            is_whole = reference.use is Use.OBJECTS
            (kustomization.resources if is_whole else kustomization.patches).append(path)
        elif not path.is_relative_to(folder) or (takes_folder and path.suffix not in SUFFIXES):
            return gap("does not exist, so its contents are not known; correct the path")
        kustomization.links[reference] = path
        return None

    def _link_plugins(self, kustomization: Kustomization, reference: Reference) -> Gap | None:
        """Checks an entry's plugins. Their paths are not rewritten, so must stay in the folder."""
        folder = kustomization.folder
        linked = kustomization.links.get(reference)
        child = self.at(linked) if linked and is_folder(linked) else None
        if child and any(each.spec.keys() - _ONLY_A_LIST for each in child.tree):
            message = f"`{reference.path}` changes its plugins, so they are not run; {PIPE}"
            return Gap(reference.at, message, hides_objects=False)
        for config in self._plugins(linked, reference):
            kind = str(config.get("kind"))
            is_chart = kind.startswith("HelmChart")
            if is_chart or config.get("apiVersion") != "builtin":
                return Gap(reference.at, f"the plugin {kind} is not run; {PIPE}", is_chart)
            for inner in references.in_plugin(config):
                if inner.is_inline and not inner.is_remote:
                    continue
                path = resolved(folder, inner.path)
                if inner.is_remote or not (path and path.is_relative_to(folder)):
                    message = f"{kind} reads `{inner.path}`, which is outside its folder; {PIPE}"
                    return Gap(reference.at, message, hides_objects=False)
                if is_file(path):
                    kustomization.patches.append(path)
        return None

    def _plugins(self, path: Path | None, reference: Reference) -> Iterator[Json]:
        sources: list[Source | Unreadable] = [Source("", reference.text)]
        if path and is_folder(path) and (child := self.at(path)):
            sources = [read_source(str(file)) for each in child.tree for file in each.resources]
        elif path:
            sources = [read_source(str(path))] if is_file(path) else []
        for found in (each for source in sources for each in _contents(source)):
            yield found.obj if isinstance(found, Manifest) else {"kind": "that cannot be read"}


def _contents(source: Source | Unreadable) -> Iterator[Manifest | Unreadable]:
    return read_manifests(source) if isinstance(source, Source) else iter([source])
