"""Detects whether text that is not checked may contain a DGD or a policy."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from dgd_admission.api.meta import FieldPath
from dgd_admission.api.names import DGD_GROUP, DGD_KIND, GROUP, POLICY_KIND, Json
from dgd_admission.manifests.documents import OUR_KINDS
from dgd_admission.manifests.kustomizations import FLUX_GROUP, Kustomization
from dgd_admission.manifests.sources import Source, read_source

OURS = re.compile(
    rf"\b(?:{DGD_KIND}|(?:Cluster)?{POLICY_KIND})\b|apiVersion\W+(?:{DGD_GROUP}|{GROUP})/",
    re.IGNORECASE,
)
GRAPH = re.compile(rf"""\bkind["']?: *["']?{DGD_KIND}\b""")

_FOLLOWED = re.compile(rf"{FLUX_GROUP}/v\d|\bkind\W+Application(?:Set)?\b")
_KIND_LINE = re.compile(rf"""\bkind["']?: *["']?({"|".join(OUR_KINDS)})\b""")
_SPEC_LINE = re.compile(r"""\b(?:services|components|target|defaults|tuning|maximum)["']?:""")
_PATCHES = ("patches", "patchesStrategicMerge", "patchesJson6902")


def in_tree(kustomization: Kustomization, pattern: re.Pattern[str] = OURS) -> bool:
    in_spec = pattern.search(json.dumps(kustomization.spec))
    return bool(in_spec) or in_files(kustomization.files, pattern)


def in_files(files: Iterable[Path], pattern: re.Pattern[str] = OURS) -> bool:
    sources = (read_source(str(file)) for file in files)
    return any(isinstance(source, Source) and pattern.search(source.text) for source in sources)


def may_matter(kustomization: Kustomization) -> bool:
    """Whether a kustomization that cannot be built may hide a DGD or a policy."""
    tree = kustomization.tree
    is_open = any(each.problem or any(gap.hides_objects for gap in each.gaps) for each in tree)
    return is_open or in_tree(kustomization) or in_tree(kustomization, _FOLLOWED)


def embedded(obj: Json) -> Iterator[tuple[FieldPath, str]]:
    """Yields the path and kind of each DGD or policy inside another object, as data or as text."""
    for key, value in obj.items():
        if key not in ("metadata", "status", *_PATCHES):
            yield from _embedded(value, (key,))


def _embedded(value: Any, path: FieldPath) -> Iterator[tuple[FieldPath, str]]:
    if isinstance(value, str):
        if (found := _KIND_LINE.search(value)) and _SPEC_LINE.search(value):
            yield path, found[1]
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _embedded(item, (*path, index))
    elif isinstance(value, dict):
        # A post-render patch is the only visible sign that a chart contains a DGD.
        is_patched = "postRenderers" in path and path[-1] == "target"
        if value.get("kind") in OUR_KINDS and ("spec" in value or is_patched):
            yield path, value["kind"]
            return
        for key, item in value.items():
            if key not in _PATCHES or "postRenderers" in path:
                yield from _embedded(item, (*path, key))
