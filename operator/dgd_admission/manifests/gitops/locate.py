"""Finds the folder of the input that a delivery's path refers to.

A path starts at the root of some repository, and the input does not state which repository.
"""

import posixpath
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from dgd_admission.manifests.bounds import Boundary, git_root, is_folder, resolved
from dgd_admission.manifests.gitops.model import BOOTSTRAP, Delivery, DeliveryKind, Repository


class RepositoryFolder(NamedTuple):
    root: Path
    folder: Path


class NotLocated(NamedTuple):
    reason: str
    is_ours: bool = True
    """Whether the path appears to refer to the input's own repository."""


_ELSEWHERE = NotLocated("is in another repository, which is not fetched", is_ours=False)
_UNDECLARED = NotLocated(
    "is in a source that is not known; add its GitRepository, or pipe the build in"
)
_OUTSIDE = NotLocated("is outside the input; name the root of the repository")
_MISSING = NotLocated("is not in the input; correct it, or name the root of the repository")


class Locator:
    def __init__(self, bounds: Boundary, bootstrapped: set[str], known: Sequence[Delivery]) -> None:
        """`bootstrapped` are the names of the repositories that Flux itself is installed from."""
        self._bounds, self._bootstrapped, self._known = bounds, bootstrapped, known
        self._named = sorted(filter(is_folder, bounds.named))
        self._git_root = cache(git_root)
        self._sure_roots: set[Path] = set()
        self._sure_roots = {found.root for _, found in self._found()}

    def locate(self, delivery: Delivery) -> RepositoryFolder | NotLocated:
        path = _normal(delivery.path)
        if path.split("/")[0] == "..":
            return NotLocated("leads out of its repository; correct it")
        # This path exists in every repository.
        if path == "." and not self._is_own(delivery.repository):
            return _ELSEWHERE if delivery.repository.is_declared else _UNDECLARED
        found = self._find(delivery, path)
        if found != _MISSING or self._is_own(delivery.repository, proven=True):
            return found
        is_near = isinstance(self._find(delivery, path.split("/")[0]), RepositoryFolder)
        return _MISSING if is_near or not delivery.repository.is_declared else _ELSEWHERE

    def roots(self, delivery: Delivery) -> Iterator[Path]:
        """Yields the candidates for the root of the delivery's repository, the likeliest first."""
        file = file_of(delivery)
        if not self._is_foreign(delivery):
            top = self._git_root(file.parent)
            for each in file.parents[::-1]:
                if each.name != "clusters" and (not top or each.is_relative_to(top)):
                    yield each
                    if each in self._sure_roots:  # A repository's subfolders are not roots.
                        break
        yield from (each for each in self._named if not file.is_relative_to(each))

    def _find(self, delivery: Delivery, path: str) -> RepositoryFolder | NotLocated:
        top = self._git_root(file_of(delivery).parent)
        for root in self.roots(delivery):
            if root != top and not self._bounds.contains(root / path):
                continue
            folder = resolved(root, path)
            if folder and not self._bounds.contains(folder):
                if not folder.is_relative_to(root) or is_folder(folder):
                    return _OUTSIDE
            elif folder and is_folder(folder):
                return RepositoryFolder(root, folder)
        return _MISSING

    def _is_foreign(self, delivery: Delivery) -> bool:
        repository = delivery.repository
        can_tell = self._bootstrapped and repository.is_git and repository.is_declared
        return bool(can_tell and delivery.kind != DeliveryKind.ARGO) and (
            repository.name not in self._bootstrapped
        )

    def _is_own(self, repository: Repository, *, proven: bool = False) -> bool:
        if repository.name in self._own or repository == BOOTSTRAP:
            return True
        return not proven and repository.is_git and not self._own and len(self._names) == 1

    @cached_property
    def _names(self) -> set[str]:
        return {each.repository.name for each in self._known}

    @cached_property
    def _own(self) -> set[str]:
        return self._bootstrapped | {each.repository.name for each, _ in self._found()}

    def _found(self) -> Iterator[tuple[Delivery, RepositoryFolder]]:
        """Yields the deliveries whose paths exist in the input, each with its folder."""
        for each in self._known:
            path = _normal(each.path)
            if each.repository.is_git and path.split("/")[0] not in (".", ".."):
                found = self._find(each, path)
                yield from [(each, found)] if isinstance(found, RepositoryFolder) else []


def file_of(delivery: Delivery) -> Path:
    return resolved(Path(), delivery.manifest.file) or Path()


def _normal(path: str) -> str:
    """Makes a path relative: Flux resolves even an absolute path from the repository's root."""
    return posixpath.normpath(path.lstrip("/"))
