"""NVIDIA's own manifests and CRDs. They are not ours to ship, so their tests skip without them."""

import functools
from pathlib import Path

import pytest
import yaml

from dgd_admission.api.names import DGD_KIND
from dgd_admission.manifests.documents import Manifest, read_manifests
from dgd_admission.manifests.sources import read_sources

SHARED = Path(__file__).resolve().parents[3] / "shared"
CORPUS = SHARED / "corpus"
UPSTREAM_CRDS = SHARED / "upstream-crds"

needs_corpus = pytest.mark.skipif(
    not (CORPUS.is_dir() and UPSTREAM_CRDS.is_dir()),
    reason=f"NVIDIA's manifests and CRDs are not in {SHARED}",
)


@functools.cache
def crd(plural):
    """Returns one of NVIDIA's CRDs. The result is cached, so do not change it."""
    text = (UPSTREAM_CRDS / f"nvidia.com_{plural}.yaml").read_bytes()
    return yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))


@functools.cache
def graphs():
    """Returns every DGD of the corpus by file and line. The result is cached: do not change it."""
    return {
        f"{Path(found.file).relative_to(CORPUS)}:{found.line()}": found.obj
        for found in _manifests()
        if found.obj.get("kind") == DGD_KIND
    }


def config_maps_beside(place):
    """Returns by name the ConfigMaps in the folder of a DGD, whose key in `graphs` is `place`.

    A ConfigMap in the DGD's own file takes precedence.
    """
    file = CORPUS / place.rpartition(":")[0]
    near = (each for each in _manifests() if Path(each.file).parent == file.parent)
    return {
        each.obj["metadata"]["name"]: each.obj
        for each in sorted(near, key=lambda each: Path(each.file) == file)
        if each.obj.get("kind") == "ConfigMap"
    }


@functools.cache
def _manifests():
    every = (found for source in read_sources([str(CORPUS)]) for found in read_manifests(source))
    return [found for found in every if isinstance(found, Manifest)]
