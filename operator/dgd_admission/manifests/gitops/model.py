"""An order to apply one folder, whichever tool's object gives it."""

import re
from collections.abc import Hashable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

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
    """The last part of its URL, which mirrors and protocols share, or else its object's name."""
    is_declared: bool = True
    """False for a source of Flux that the input does not hold, as a bootstrap's need not be."""
    is_git: bool = True


BOOTSTRAP = Repository("GitRepository/flux-system", is_declared=False)
"""The one that Flux is installed from, where the input does not hold its object."""


@dataclass(frozen=True, eq=False)
class Delivery:
    kind: DeliveryKind
    manifest: Manifest
    repository: Repository
    path: str
    settings: Json
    """The part of the object that says how the folder is built."""
    destination: Hashable = None
    """The cluster, where it is not the one that holds the object."""

    @property
    def name(self) -> str:
        return self.manifest.metadata("name")

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"


class Remark(NamedTuple):
    """Something that may hold a DGD or a policy, and is not built."""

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


def value_at(value: Any, *keys: str) -> Any:
    """These objects are for their own tools to validate, so a wrong type reads as absent."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def mapping_at(value: Any, *keys: str) -> Json:
    found = value_at(value, *keys)
    return found if isinstance(found, dict) else {}


def list_at(value: Any, *keys: str) -> list[Any]:
    found = value_at(value, *keys)
    return found if isinstance(found, list) else []


def text_at(value: Any, *keys: str) -> str:
    found = value_at(value, *keys)
    return found if isinstance(found, str) else ""
