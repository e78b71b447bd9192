"""Finds two mistakes in overlays: an unlisted patch, and a reference to a renamed ConfigMap."""

import json
from collections.abc import Iterator
from typing import Any

from dgd_admission.api.meta import FieldPath
from dgd_admission.api.names import DGD_KIND, Json
from dgd_admission.cli.offline.inputs import Inputs
from dgd_admission.cli.offline.notices import InputRule, Notice
from dgd_admission.graph.config_maps import REFERENCE_FIELDS
from dgd_admission.manifests.kustomize import Build, Built
from dgd_admission.manifests.paths import walk


def skip_stray_patches(inputs: Inputs) -> None:
    """Skips each partial DGD that no kustomization lists, such as a patch that Flux applies."""
    plain = (each for each in inputs.graphs if not isinstance(each, Built))
    partial = {each for each in plain if not has_command(each.obj.get("spec"))}
    whole: dict[str, set[str]] = {}
    for each in (each for each in inputs.graphs if each not in partial):
        whole.setdefault(each.metadata("name"), set()).add(each.metadata("namespace"))
    graphs = []
    for each in inputs.graphs:
        name, namespace = each.metadata("name"), each.metadata("namespace")
        there = whole.get(name, set())
        has_base = bool(there & {namespace, ""} if namespace else there)
        if each in partial and (has_base or each.document.source in inputs.unlisted):
            message = (
                f"{name} has no command here, so it is treated as a patch, and is not checked; "
                "list it in a kustomization, or pipe the patched DGD into `check -`"
            )
            inputs.notices.append(Notice(InputRule.NOT_CHECKED, each.place(), message))
        else:
            graphs.append(each)
    inputs.graphs = graphs


def has_command(part: Any) -> bool:
    """Whether any container in this part of a DGD specifies what it runs."""
    return any(_specifies_program(each) for _, each in _mappings(part, ()))


def _specifies_program(container: Json) -> bool:
    args = container.get("args")
    by_args = args and (container.get("image") or "dynamo." in json.dumps(args))
    return bool(container.get("command") or by_args)


def stale_references(build: Build, objects: list[Built]) -> Iterator[Notice]:
    """Reports references to a renamed ConfigMap, which kustomize updates only in kinds it knows."""
    config_maps = [each for each in objects if each.obj.get("kind") == "ConfigMap"]
    renamed = {name for each in build.kustomization.tree for name in each.generated}
    renamed |= {each.origin.metadata("name") for each in config_maps if each.origin}
    renamed -= {each.metadata("name") for each in config_maps}
    for dgd in (each for each in objects if renamed and each.obj.get("kind") == DGD_KIND):
        for path, reference in _mappings(dgd.obj.get("spec"), ("spec",)):
            if path[-1] in REFERENCE_FIELDS and (name := str(reference.get("name"))) in renamed:
                message = (
                    f"kustomize renames ConfigMap {name}, but {dgd.metadata('name')} still asks "
                    "for that name, so its pods will not find it; tell kustomize of the field "
                    "with a `nameReference`, or for a hash set `disableNameSuffixHash`"
                )
                yield Notice(InputRule.RENAMED_CONFIG_MAP, dgd.place((*path, "name")), message)


def _mappings(value: Any, path: FieldPath) -> Iterator[tuple[FieldPath, Json]]:
    return ((at, each) for at, each in walk(value, path) if isinstance(each, dict))
