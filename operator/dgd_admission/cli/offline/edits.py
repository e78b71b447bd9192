"""Computes the new text of each file that `render` changes, also through kustomize builds."""

import copy
import json
import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from dgd_admission.api.names import DGD_KIND, Json
from dgd_admission.cli.errors import CommandError
from dgd_admission.cli.offline.inputs import Inputs
from dgd_admission.cli.offline.review import Reviewed
from dgd_admission.cli.terminal import printable
from dgd_admission.manifests import sops
from dgd_admission.manifests.documents import Document, Manifest, Place, tree
from dgd_admission.manifests.kustomize import Build, BuildError, Built
from dgd_admission.manifests.paths import field_at
from dgd_admission.manifests.sources import Source
from dgd_admission.manifests.splice import SpliceError, splice
from dgd_admission.manifests.strings import differences

_INSTEAD = "leave out --in-place, and apply what is printed"


class Rendered(NamedTuple):
    graph: Reviewed
    dgd: Json


def _refusal(message: str) -> CommandError:
    return CommandError(printable(message))


def new_texts(changes: Iterable[tuple[Manifest, Json]]) -> dict[Source, str]:
    """Returns the new text of each file in which a DGD changes."""
    files: dict[Source, dict[Document, list[tuple[Manifest, Json]]]] = defaultdict(dict)
    for manifest, dgd in changes:
        if dgd != manifest.obj:
            document = manifest.document
            files[document.source].setdefault(document, []).append((manifest, dgd))
    texts = {}
    for source, documents in files.items():
        if sops.is_sealed(source):
            raise _refusal(
                f"{Place(source.name)} is encrypted by SOPS, which refuses a file after any edit; "
                "render the decrypted file and encrypt it again, or leave it out with --exclude"
            )
        parts, done = [], 0
        for document in sorted(documents, key=lambda document: document.start):
            parts += [source.text[done : document.start], _edited(document, documents[document])]
            done = document.end
        texts[source] = "".join([*parts, source.text[done:]])
    return texts


def _edited(document: Document, changes: list[tuple[Manifest, Json]]) -> str:
    holder = [copy.deepcopy(tree(document).value)]
    for manifest, dgd in changes:
        *parents, last = 0, *manifest.path
        field_at(holder, tuple(parents))[last] = dgd
    try:
        return splice(document.text, holder[0], is_json=document.is_json)
    except SpliceError:
        raise _refusal(
            f"{Place(document.source.name, document.first_line)}: this document's layout "
            "cannot be edited with certainty; write its workers as plain block YAML"
        ) from None


def through_builds(rendered: list[Rendered], inputs: Inputs) -> dict[Source, str]:
    """Edits the DGDs' source files, and verifies that each build then gives the rendered DGD."""
    wanted: dict[Manifest, Rendered] = {}
    builds: dict[Build, list[Rendered]] = defaultdict(list)
    for graph, dgd in rendered:
        built = graph.manifest
        if not isinstance(built, Built):
            continue
        builds[built.build].append(Rendered(graph, dgd))
        origin = built.origin
        if dgd != built.obj and not (origin and str(built.origin_file) in inputs.given):
            raise _refusal(
                f"{graph.plan.graph.name} of {built.build.name} comes from {built.file}, which is "
                f"not a file of this input; name a folder that contains both, or {_INSTEAD}"
            )
        if origin:
            edited = _rebased(origin.obj, built.obj, dgd)
            before, after = (json.dumps(each).count("$") for each in (origin.obj, edited))
            if built.unsubstituted and after < before:
                raise _refusal(
                    f"the limits of {graph.plan.graph.name} go into text of {origin.place()} in "
                    f"which Flux fills in variables, so nothing is written; {_INSTEAD}"
                )
            other, other_edit = wanted.setdefault(origin, Rendered(graph, edited))
            if edited != other_edit:
                raise _refusal(
                    f"{origin.place()} is shared by {_overlay(other)} and {_overlay(graph)}, "
                    "which need different limits in it, so nothing is written; "
                    f"render each overlay alone: {_INSTEAD}"
                )
    texts = new_texts((manifest, each.dgd) for manifest, each in wanted.items())
    edits = {Path(os.path.realpath(each.name)): each.encode(text) for each, text in texts.items()}
    for build, graphs in builds.items():
        if any(dgd != graph.manifest.obj for graph, dgd in graphs):
            _verify_build(build, edits, graphs)
    return texts


def _overlay(graph: Reviewed) -> str:
    policies = " and ".join(f"policy in {each.manifest.file}" for each in graph.policies)
    at = graph.manifest.file_place
    return f"{at.applier or at.kustomization} ({policies or 'no policy'})"


def _rebased(written: Any, old: Any, new: Any) -> Any:
    """Applies the change from `old` to `new` to `written`. It is a guess, so verify the result."""
    if old == new:
        return written
    if all(isinstance(each, dict) for each in (written, old, new)):
        result = dict(written)
        for key in old | new:
            if key in new and old.get(key) != new[key]:
                empty: Json | None = {} if isinstance(new[key], dict) else None
                result[key] = _rebased(written.get(key, empty), old.get(key, empty), new[key])
            elif key not in new:
                result.pop(key, None)
            # A mapping that only an overlay still fills would be left empty in the file.
            if result.get(key) == {} != written.get(key):
                del result[key]
        return result
    if all(isinstance(each, list) for each in (written, old, new)) and len(written) == len(old):
        items = list(written)
        changes = differences([repr(item) for item in old], [repr(item) for item in new])
        for start, end, new_start, new_end in reversed(list(changes)):
            added = new[new_start:new_end]
            paired = list(map(_rebased, written[start:end], old[start:end], added))
            items[start:end] = paired + added[len(paired) :]
        return items
    return new


def _verify_build(build: Build, edits: dict[Path, bytes], graphs: list[Rendered]) -> None:
    try:
        objects = list(build.after(edits).manifests())
    except BuildError as error:
        message = f"{build.name} cannot be built with the limits written in: {error}; {_INSTEAD}"
        raise _refusal(message) from None
    got = [each.obj for each in objects if isinstance(each, Built)]
    by_name = {_identity(obj): obj for obj in got if obj.get("kind") == DGD_KIND}
    for graph, dgd in graphs:
        if by_name.get(_identity(dgd)) != dgd:
            raise _refusal(
                f"{build.name} patches the fields of {graph.manifest.file} that would contain the "
                f"limits of {graph.plan.graph.name}, so nothing is written; {_INSTEAD}"
            )


def _identity(obj: Json) -> tuple[object, object]:
    return obj["metadata"].get("namespace"), obj["metadata"].get("name")
