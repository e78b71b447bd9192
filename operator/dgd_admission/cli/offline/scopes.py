"""Scopes: the parts of the input in which a policy applies, and in which a DGD finds policies."""

import os
from collections.abc import Hashable, Iterable

from dgd_admission.manifests.documents import Manifest
from dgd_admission.manifests.kustomize import Built

# These are tuples, so that they cannot collide with a file's name.
_PLAIN_FILES = ("all plain files",)
_BUILDS = ("all builds",)
_UNPLACED = ("the builds whose cluster is not known",)


def own_parts(manifest: Manifest) -> list[Hashable]:
    """Returns the file and folder, or the builds, that an object belongs to, the nearest first."""
    if not isinstance(manifest, Built):
        return [manifest.file, manifest.file.rpartition(os.sep)[0]]
    build = manifest.build
    cluster = [] if build.cluster is None or not build.applier else [("cluster", build.cluster)]
    return [build, *([build.family] if build.family else []), *cluster]


def shared_with(cluster: Hashable) -> list[Hashable]:
    """Returns the parts in which an object applies if it is not built with a DGD.

    The plain files come first.
    """
    return [_PLAIN_FILES, _BUILDS] if cluster is None else shared_with_only([cluster])


def shared_with_only(clusters: Iterable[Hashable]) -> list[Hashable]:
    return [_PLAIN_FILES, *(("cluster", each) for each in clusters), _UNPLACED]


def seen_by(dgd: Manifest) -> list[Hashable]:
    """Returns the parts, besides its `own_parts`, in which a DGD finds policies and ConfigMaps."""
    if not isinstance(dgd, Built):
        return [_PLAIN_FILES]
    cluster = dgd.build.cluster
    return [_BUILDS, _UNPLACED] if cluster is None else [("cluster", cluster), _BUILDS]


def are_apart(one: Manifest, other: Manifest) -> bool:
    """Whether two objects are known to go to different clusters."""
    return len({cluster_of(one), cluster_of(other)} - {None}) == 2


def cluster_of(manifest: Manifest) -> Hashable:
    """Returns the cluster that an object goes to, or None if that is not known."""
    return manifest.build.cluster if isinstance(manifest, Built) else None
