"""Turns a delivery into an equivalent kustomization, or reports why it has none."""

import json
import posixpath
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from dgd_admission.api.names import Json
from dgd_admission.manifests import mentions
from dgd_admission.manifests.bounds import Boundary, is_file
from dgd_admission.manifests.gitops import argo, flux
from dgd_admission.manifests.gitops.locate import Locator, NotLocated, RepositoryFolder
from dgd_admission.manifests.gitops.model import Delivery, DeliveryKind, Remark, Remarks
from dgd_admission.manifests.kustomizations import Kustomization, Kustomizations
from dgd_admission.manifests.paths import text_at
from dgd_admission.manifests.sources import KUSTOMIZATION_NAMES, Source, is_excluded


class InputFiles(NamedTuple):
    """The files that the command was given, and the rules for reading more."""

    bounds: Boundary
    exclude: Sequence[str]
    files: Mapping[str, Source]
    """The files, by their real paths."""

    def leaves_out(self, path: Path) -> bool:
        """Whether `--exclude` matches a path. Folders above the named input are not matched."""
        tops = (each for each in (path, *path.parents) if each in self.bounds.named)
        top = next(tops, None) if self.exclude else None
        if top is None:
            return False
        here = Path.cwd()
        start = here if top.is_relative_to(here) else top.parent
        return is_excluded(str(path.relative_to(start)), self.exclude)


class Prepared(NamedTuple):
    delivery: Delivery
    kustomization: Kustomization
    is_verbatim: bool = False
    root: Path | None = None
    """For a Flux Kustomization, the root of its repository."""


class Preparer:
    def __init__(self, files: InputFiles, sources: flux.Sources, known: Sequence[Delivery]) -> None:
        self._input, self._sources = files, sources
        self._locator = Locator(files.bounds, sources.bootstrapped, known)
        self._finder = Kustomizations(files.bounds)

    def prepare(self, delivery: Delivery, remarks: Remarks) -> Prepared | None:
        if delivery.kind == DeliveryKind.ARGO_SET:
            self._report_set(delivery, remarks)
            return None
        found = self._locator.locate(delivery)
        if isinstance(found, NotLocated):
            written = text_at(delivery.settings, "path") or delivery.path or "."
            message = f"{delivery} is not followed: `{written}` {found.reason}"
            is_ours = found.is_ours and delivery.kind != DeliveryKind.HELM
            if is_ours or mentions.OURS.search(json.dumps(delivery.settings)):
                remarks.unbuilt.append(Remark(delivery.manifest.place(("spec", "path")), message))
            else:
                remarks.notes.append(message)
            return None
        if self._input.leaves_out(found.folder):
            return None
        if delivery.kind == DeliveryKind.HELM:
            self._report_tool(delivery, found.folder, "Helm", remarks)
            return None
        if delivery.kind == DeliveryKind.ARGO:
            delivery = argo.with_overrides(delivery, found.folder, self._input.bounds)
            return self._for_argo(delivery, found.folder, remarks)
        return self._for_flux(delivery, found)._replace(root=found.root)

    def _for_flux(self, delivery: Delivery, found: RepositoryFolder) -> Prepared:
        bounds, folder = self._input.bounds, found.folder
        if own := self._finder.at(folder):
            return self._with_spec(
                delivery, own, flux.with_settings(own.spec, delivery, folder, bounds)
            )
        listed = self._listing(folder, flux.scan(found, self._sources.ignored(delivery), bounds))
        spec = flux.with_settings(listed, delivery, folder, bounds)
        return Prepared(delivery, self._finder.made_of(folder / KUSTOMIZATION_NAMES[0], spec))

    def _for_argo(self, delivery: Delivery, folder: Path, remarks: Remarks) -> Prepared | None:
        chosen, own = argo.chosen_tool(delivery), self._finder.at(folder)
        if own and chosen in ("kustomize", None):
            spec = argo.with_settings(own.spec, delivery, folder, self._input.bounds)
            return self._with_spec(delivery, own, spec)
        if chosen not in ("directory", None) or (not chosen and is_file(folder / "Chart.yaml")):
            tool = {"plugin": "a plugin", "kustomize": "a missing kustomization"}.get(chosen or "")
            self._report_tool(delivery, folder, tool or "Helm", remarks)
            return None
        spec = self._listing(folder, argo.scan(folder, delivery))
        listing = self._finder.made_of(folder / KUSTOMIZATION_NAMES[0], spec)
        if programs := [each for each in listing.resources if each.suffix == ".jsonnet"]:
            listing.resources = [each for each in listing.resources if each.suffix != ".jsonnet"]
            if mentions.in_files(programs):
                remarks.unbuilt.append(_not_run(delivery, "Jsonnet"))
        return Prepared(delivery, listing, is_verbatim=True)

    def _with_spec(self, delivery: Delivery, own: Kustomization, spec: Json) -> Prepared:
        return Prepared(delivery, own if own.problem else self._finder.made_of(own.file, spec))

    def _listing(self, folder: Path, paths: Iterable[Path]) -> Json:
        kept = (each for each in paths if not self._input.leaves_out(each))
        return {"resources": [f"./{each.relative_to(folder).as_posix()}" for each in kept]}

    def _report_tool(self, delivery: Delivery, folder: Path, tool: str, remarks: Remarks) -> None:
        if folder in self._our_folders:
            remarks.unbuilt.append(_not_run(delivery, tool))

    def _report_set(self, delivery: Delivery, remarks: Remarks) -> None:
        pattern = posixpath.normpath(delivery.path)
        if any(
            folder.is_relative_to(root)
            and fnmatchcase(folder.relative_to(root).as_posix(), pattern)
            for root in self._locator.roots(delivery)
            if pattern == "*" or self._input.bounds.contains(root / pattern)
            for folder in self._our_folders
        ):
            message = (
                f"{delivery} is not expanded, so `{delivery.path}` is checked without its "
                "settings; add what `argocd appset generate` prints, and --exclude this file"
            )
            remarks.unbuilt.append(Remark(delivery.manifest.place(), message))

    @cached_property
    def _our_folders(self) -> set[Path]:
        """The folders with a DGD or a policy below them, or in their kustomization."""
        folders: set[Path] = set()
        for name, source in self._input.files.items():
            file = Path(name)
            own = self._finder.at(file.parent) if file.name in KUSTOMIZATION_NAMES else None
            if mentions.in_tree(own) if own else mentions.OURS.search(source.text):
                folders.update(filter(self._input.bounds.contains, file.parents))
        return folders


def _not_run(delivery: Delivery, tool: str) -> Remark:
    message = (
        f"{delivery} makes a DGD or a policy from `{delivery.path}` with {tool}, which is not run; "
        "pipe its output into `check -`, and --exclude this file"
    )
    return Remark(delivery.manifest.place(), message)
