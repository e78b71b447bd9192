"""A delivery: a Flux or Argo CD object's instruction to apply one folder of a repository."""

import re
from collections.abc import Hashable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from dgd_admission.api.names import Json
from dgd_admission.manifests.documents import Manifest, Place


class DeliveryKind(StrEnum):
    FLUX = "Flux Kustomization"
    ARGO = "Argo CD Application"
    ARGO_SET = "Argo CD ApplicationSet"
    HELM = "HelmRelease"


class Repository(NamedTuple):
    """Where a delivery takes its files from."""

    name: str
    """The last part of the URL, which mirrors and protocols share, or else the object's name."""
    is_declared: bool = True
    """False for a Flux source whose object is not in the input, which is usual for a bootstrap."""
    is_git: bool = True


BOOTSTRAP = Repository("GitRepository/flux-system", is_declared=False)
"""The repository that Flux is installed from, if its object is not in the input."""


@dataclass(frozen=True, eq=False)
class Delivery:
    kind: DeliveryKind
    manifest: Manifest
    repository: Repository
    path: str
    settings: Json
    """The part of the object that configures how the folder is built."""
    destination: Hashable = None
    """The target cluster, or None if that is the cluster that contains the object."""

    @property
    def name(self) -> str:
        return self.manifest.metadata("name")

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"


class Remark(NamedTuple):
    """A message about a delivery, with its place in the input."""

    place: Place
    message: str


@dataclass
class Remarks:
    unbuilt: list[Remark] = field(default_factory=list)
    unset: list[Remark] = field(default_factory=list)
    """Variables that Flux finds no value for."""
    loops: list[Remark] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def extend(self, other: "Remarks") -> None:
        self.unbuilt += other.unbuilt
        self.unset += other.unset
        self.loops += other.loops
        self.notes += other.notes


def repository_name(url: str) -> str:
    return re.split("[/:]", url.lower().rstrip("/").removesuffix(".git"))[-1]


def is_of(obj: Json, group: str, kind: str) -> bool:
    return obj.get("kind") == kind and str(obj.get("apiVersion")).startswith(f"{group}/")
