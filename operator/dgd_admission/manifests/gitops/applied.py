"""Applies the changes that Flux or Argo CD makes to a folder's objects after the build."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from dgd_admission.api.meta import FieldPath, format_path
from dgd_admission.api.names import DGD_KIND, POLICY_KIND, POLICY_KINDS, Json
from dgd_admission.manifests.documents import OUR_KINDS, read_manifests
from dgd_admission.manifests.gitops import argo
from dgd_admission.manifests.gitops.envsubst import Substitution, SubstitutionError, Variables
from dgd_admission.manifests.gitops.model import Delivery, DeliveryKind, Remark, Remarks
from dgd_admission.manifests.kustomizations import FLUX_GROUP, Kustomization
from dgd_admission.manifests.kustomize import Build, Built, Originals, take_origin
from dgd_admission.manifests.mentions import OURS
from dgd_admission.manifests.paths import mapping_at, text_at
from dgd_admission.manifests.sources import Source, Unreadable, read_source

_NAMESPACED = (DGD_KIND, POLICY_KIND, "ConfigMap", "Secret", "Kustomization", "Application")


class Applied(Build):
    """A delivery's build. With no `text`, files are read as written, as in an Argo CD directory."""

    def __init__(
        self,
        kustomization: Kustomization,
        text: str | None,
        originals: Originals,
        delivery: Delivery,
        variables: Variables | None,
    ) -> None:
        super().__init__(kustomization, text or "", originals)
        self.delivery = delivery
        self.applier = f"{delivery} in {delivery.manifest.file}"
        self.remarks = Remarks()
        """Complete only after `manifests` has been iterated to its end."""
        self._variables = variables
        self._is_verbatim = text is None
        self._edits: Mapping[Path, bytes] = {}

    def manifests(self) -> Iterator[Built | Unreadable]:
        for found in self._as_written() if self._is_verbatim else super().manifests():
            if isinstance(found, Unreadable):
                yield found
            elif self.delivery.kind == DeliveryKind.ARGO:
                yield self._in_destination(found)
            elif not self._is_skipped(built := self._with_metadata(self._substituted(found))):
                yield built

    def after(self, edits: Mapping[Path, bytes]) -> Build:
        other = copy.copy(self) if self._is_verbatim else super().after(edits)
        assert isinstance(other, Applied)
        other._edits, other.remarks = edits, Remarks()
        return other

    def _as_written(self) -> Iterator[Built | Unreadable]:
        for file in self.kustomization.resources:
            source = read_source(self.originals.shown(file))
            if isinstance(source, Unreadable):
                yield source
                continue
            if file in self._edits:
                text = self._edits[file].decode(source.encoding, "surrogateescape")
                source = replace(source, text=text)
            for found in read_manifests(source) if argo.SKIP_MARK not in source.text else ():
                if not isinstance(found, Unreadable):
                    yield Built(found.obj, found.document, found.path, self, file)
                elif OURS.search(source.text):
                    yield found

    def _in_destination(self, built: Built) -> Built:
        """Sets Argo CD's destination namespace, which never overrides an object's own namespace."""
        namespace = text_at(self.delivery.manifest.obj, "spec", "destination", "namespace")
        if namespace and built.obj.get("kind") in _NAMESPACED and not built.metadata("namespace"):
            built.obj["metadata"] = mapping_at(built.obj, "metadata") | {"namespace": namespace}
        return built

    def _substituted(self, built: Built) -> Built:
        """Substitutes in the text, as Flux does, so even a quoted `${N}` becomes a number."""
        text = built.document.text
        if (
            not self._variables
            or "$" not in text
            or _is_marked(built.obj, "substitute", "disabled")
        ):
            return built
        what = f"{built.obj.get('kind')} {built.metadata('name')}"
        is_ours = built.obj.get("kind") in OUR_KINDS
        try:
            substitution = Substitution(text, self._variables)
            obj = _only_object(substitution.result)
        except SubstitutionError as error:
            message = f"Flux cannot fill in the variables of {what}: {error}"
            if is_ours:
                self.remarks.unbuilt.append(Remark(built.place(), message))
            else:
                self.remarks.notes.append(message + built.file_place.remark)
            return built
        take_origin(obj, self.kustomization)
        if is_ours and substitution.unset:
            names = ", ".join(substitution.unset)
            message = (
                f"{what} uses {names}, for which `postBuild` has no value, so Flux fails or puts "
                "in empty text; set a value, or write `$${NAME}` for a shell's own variable"
            )
            self.remarks.unset.append(Remark(built.place(), message))
        if obj.get("kind") == DGD_KIND and (path := next(_unquoted(built.obj, obj, ()), None)):
            self.remarks.notes.append(
                f"{built.place(path)}: Flux drops the quotes around a variable, so "
                f"{format_path(path)} is no longer a string; put quotes into the variable's value"
            )
        return replace(built, obj=obj, unsubstituted=built.obj)

    def _with_metadata(self, built: Built) -> Built:
        for key in ("labels", "annotations"):
            if common := mapping_at(self.delivery.settings, "commonMetadata", key):
                metadata = mapping_at(built.obj, "metadata")
                built.obj["metadata"] = metadata | {key: mapping_at(metadata, key) | common}
        return built

    def _is_skipped(self, built: Built) -> bool:
        """Whether Flux skips this policy. A DGD that Flux skips is still worth checking."""
        marks = (("reconcile", "disabled"), ("ssa", "ignore"))
        if built.obj.get("kind") in POLICY_KINDS and any(_is_marked(built.obj, *m) for m in marks):
            name = built.metadata("name")
            self.remarks.notes.append(f"policy {name} in {built.file} tells Flux not to apply it")
            return True
        return False


def _unquoted(before: Any, after: Any, path: FieldPath) -> Iterator[FieldPath]:
    """The arguments and variables of containers that have become numbers or booleans."""
    if isinstance(before, dict) and isinstance(after, dict):
        for key in (key for key in before if key in after):
            yield from _unquoted(before[key], after[key], (*path, key))
    elif isinstance(before, list) and isinstance(after, list):
        for index, pair in enumerate(zip(before, after, strict=False)):
            yield from _unquoted(*pair, (*path, index))
    elif isinstance(before, str) and isinstance(after, int | float):
        yield from [path] if {"args", "command", "env", "envs"}.intersection(path) else []


def _is_marked(obj: Json, key: str, value: str) -> bool:
    return any(
        text_at(obj, "metadata", where, f"{FLUX_GROUP}/{key}").lower() == value
        for where in ("labels", "annotations")
    )


def _only_object(text: str) -> Json:
    found = next(read_manifests(Source("", text)), None)
    if found is None or isinstance(found, Unreadable):
        raise SubstitutionError(
            f"the result is not an object: {found.message if found else 'empty'}"
        )
    return found.obj
