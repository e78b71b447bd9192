"""Follows each delivery of the input, and the deliveries that each one applies.

A nested delivery counts only in the form that its parent gives it, after patches and variables.
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from dgd_admission.manifests import mentions
from dgd_admission.manifests.bounds import resolved
from dgd_admission.manifests.documents import Manifest
from dgd_admission.manifests.gitops import argo, flux
from dgd_admission.manifests.gitops.applied import Applied
from dgd_admission.manifests.gitops.locate import file_of
from dgd_admission.manifests.gitops.loops import waiting_in_a_loop
from dgd_admission.manifests.gitops.model import Delivery, DeliveryKind, Remark, Remarks
from dgd_admission.manifests.gitops.prepare import InputFiles, Prepared, Preparer
from dgd_admission.manifests.gitops.variables import Stores
from dgd_admission.manifests.kustomize import Builder, Built, Originals
from dgd_admission.manifests.paths import list_at
from dgd_admission.manifests.sources import Unreadable

MAX_COPIES = 256
"""The most copies of one delivery, such as one per tenant. Each nesting level can double them."""
_MAX_PASSES = 4
"""A ConfigMap with variables may itself come from a build, which may need variables."""


@dataclass
class Followed:
    builds: dict[Applied, list[Built | Unreadable]] = field(default_factory=dict)
    files: set[Path] = field(default_factory=set)
    """The files that are checked through these builds, including the kustomization files."""
    remarks: Remarks = field(default_factory=Remarks)
    placed: list[tuple[Delivery, Hashable]] = field(default_factory=list)
    """Each delivery, with the cluster that contains its object."""
    bootstraps: dict[Hashable, Path] = field(default_factory=dict)
    """The repository root of each cluster for which the input shows all that Flux applies."""

    def extend(self, other: "Followed") -> None:
        self.builds |= other.builds
        self.files |= other.files
        self.remarks.extend(other.remarks)
        self.placed += other.placed
        self.bootstraps |= other.bootstraps


@dataclass(frozen=True, eq=False)
class _Step:
    delivery: Delivery
    top: Manifest
    cluster: Hashable
    """The cluster that contains the delivery's object."""
    above: tuple[tuple[Delivery, Path], ...] = ()
    """The parent deliveries, outermost first, with their folders."""


def follow(
    loose: Sequence[Manifest], files: InputFiles, builder: Builder, originals: Originals
) -> Followed:
    """Builds every delivery. `loose` are the input's objects without Flux and Argo CD."""
    follower = _Follower(loose, files, builder, originals)
    stores = Stores({})
    for _ in range(_MAX_PASSES):
        result = follower.run(stores)
        if result.remarks.loops or not any(
            list_at(each.settings, "postBuild", "substituteFrom") for each, _ in result.placed
        ):
            break
        before, stores = stores, Stores.of(_placed(loose, result))
        if stores == before:
            break
    result.remarks.loops += waiting_in_a_loop(result.placed)
    return result


def cluster_of(path: Path, files: InputFiles) -> Path | None:
    """Returns a file's cluster, by the convention that `clusters/NAME` belongs to one cluster."""
    folders = (each for each in path.parents if each.parent.name == "clusters")
    return next((each for each in folders if files.bounds.contains(each)), None)


def home_of(manifest: Manifest) -> Path:
    """Returns the file whose application creates the object: its own, or its kustomization."""
    if isinstance(manifest, Built):
        return manifest.build.kustomization.file
    return resolved(Path(), manifest.file) or Path()


def _placed(loose: Sequence[Manifest], result: Followed) -> Iterator[tuple[Manifest, Hashable]]:
    clusters = {cluster for _, cluster in result.placed}
    for each in loose:
        if (home := home_of(each)) not in result.files:
            yield each, next((folder for folder in home.parents if folder in clusters), None)
    for build, objects in result.builds.items():
        yield from ((each, build.cluster) for each in objects if isinstance(each, Built))


class _Follower:
    def __init__(
        self, loose: Sequence[Manifest], files: InputFiles, builder: Builder, originals: Originals
    ) -> None:
        self._files, self._builder, self._originals = files, builder, originals
        self._sources = flux.Sources(loose)
        self._tops = [each for manifest in loose for each in self._deliveries(manifest)]
        self._preparer = Preparer(files, self._sources, self._tops)

    def run(self, stores: Stores) -> Followed:
        trees = {each.manifest: Followed() for each in self._tops}
        steps = [
            _Step(each, each.manifest, cluster_of(home_of(each.manifest), self._files))
            for each in self._tops
        ]
        copies: Counter[Hashable] = Counter()
        while steps:
            ready = []
            for step in steps:
                tree = trees[step.top]
                prepared = self._preparer.prepare(step.delivery, tree.remarks)
                if not prepared:
                    tree.placed.append((step.delivery, step.cluster))
                elif _may_enter(step, prepared.kustomization.folder, copies, tree.remarks):
                    ready.append((step, prepared))
            self._builder.run_all([each.kustomization for _, each in ready if not each.is_verbatim])
            steps = [
                child
                for step, prepared in ready
                for child in self._apply(step, prepared, stores, trees[step.top])
            ]
        return _outermost(trees)

    def _deliveries(self, manifest: Manifest) -> list[Delivery]:
        found = [*flux.deliveries(manifest, self._sources), *argo.deliveries(manifest)]
        return [each for each in found if not self._files.leaves_out(file_of(each))]

    def _apply(
        self, step: _Step, prepared: Prepared, stores: Stores, tree: Followed
    ) -> list[_Step]:
        delivery, kustomization = prepared.delivery, prepared.kustomization
        cluster = step.cluster
        if prepared.root and not step.above and home_of(step.top) in kustomization.files:
            cluster = kustomization.folder  # It applies itself, as a cluster's bootstrap does.
            tree.bootstraps[cluster] = prepared.root
        tree.placed.append((delivery, cluster))
        text = None if prepared.is_verbatim else self._text(prepared, tree.remarks)
        if text is None and not prepared.is_verbatim:
            return []
        variables = (
            stores.variables(delivery, cluster) if delivery.kind == DeliveryKind.FLUX else None
        )
        build = Applied(kustomization, text, self._originals, delivery, variables)
        build.cluster = delivery.destination or cluster
        build.family = step.top, build.cluster
        if isinstance(cluster, Path) and not file_of(delivery).is_relative_to(cluster):
            build.applier = f"{build.applier}, for {self._originals.shown(cluster)}"
        tree.builds[build] = objects = list(build.manifests())
        tree.files.update(kustomization.files)
        tree.remarks.extend(build.remarks)
        above = (*step.above, (delivery, kustomization.folder))
        return [
            _Step(child, step.top, build.cluster, above)
            for each in objects
            if isinstance(each, Built)
            for child in self._deliveries(each)
        ]

    def _text(self, prepared: Prepared, remarks: Remarks) -> str | None:
        delivery, kustomization = prepared.delivery, prepared.kustomization
        [built] = self._builder.run_all([kustomization])
        if isinstance(built, str):
            return built
        message = f"{delivery} cannot be built, so its settings are not checked: {built}"
        if mentions.may_matter(kustomization):
            remarks.unbuilt.append(Remark(delivery.manifest.place(), message))
        else:
            remarks.notes.append(message)
        return None


def _may_enter(step: _Step, folder: Path, copies: Counter[Hashable], remarks: Remarks) -> bool:
    delivery = step.delivery
    folders = [each for _, each in step.above]
    if folder in folders:
        chain = [each.name for each, _ in step.above[folders.index(folder) :]]
        # A bootstrap applies itself. In Argo CD, so may an app of apps by way of another.
        if delivery.kind == DeliveryKind.FLUX and chain != [delivery.name]:
            message = (
                f"Flux Kustomizations apply each other in a loop: "
                f"{' -> '.join([*chain, delivery.name])}; move one out of the other's path"
            )
            remarks.loops.append(Remark(delivery.manifest.place(("spec", "path")), message))
        return False
    copies[key := (step.top, delivery.manifest.file, folder)] += 1
    if copies[key] == MAX_COPIES + 1:
        message = f"{delivery} is applied over {MAX_COPIES} times, and the rest are not followed"
        remarks.unbuilt.append(Remark(delivery.manifest.place(), message))
    return copies[key] <= MAX_COPIES


def _outermost(trees: dict[Manifest, Followed]) -> Followed:
    """Merges the trees, omitting those that another tree applies. One tree of a cycle is kept."""
    users = Counter(file for tree in trees.values() for file in tree.files)

    def is_inside(top: Manifest) -> bool:
        return users[home_of(top)] > (home_of(top) in trees[top].files)

    result = Followed()
    for top in sorted(trees, key=is_inside):
        if not (is_inside(top) and home_of(top) in result.files):
            result.extend(trees[top])
    return result
