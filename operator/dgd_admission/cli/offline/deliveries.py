"""What the input's Flux Kustomizations and Argo CD Applications apply."""

import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from dgd_admission.cli.offline.builds import PlainBuilds
from dgd_admission.cli.offline.inputs import Inputs
from dgd_admission.cli.offline.notices import InputRule, Notice
from dgd_admission.cli.offline.scopes import shared_with, shared_with_only
from dgd_admission.manifests import helm
from dgd_admission.manifests.bounds import Boundary
from dgd_admission.manifests.documents import Manifest, objects_in
from dgd_admission.manifests.kustomize import Build, Built
from dgd_admission.manifests.sources import STDIN, Unreadable

_GROUPS = ("fluxcd.io/", "argoproj.io/")
_NEEDED = re.compile("|".join((*_GROUPS, "ConfigMap", "Secret")))


@dataclass
class Delivered:
    builds: dict[Build, list[Built | Unreadable]] = field(default_factory=dict)
    files: set[Path] = field(default_factory=set)
    """The files that are checked through these builds."""
    clusters: set[Hashable] = field(default_factory=set)
    bootstraps: dict[Hashable, Path] = field(default_factory=dict)
    namespaces: list[tuple[Build, str, dict[str, str]]] = field(default_factory=list)
    """The namespaces that Argo CD creates, with their labels."""

    def cluster_of(self, file: str) -> Path | None:
        """Returns the cluster in whose folder a file lies, for a file that nothing applies."""
        folders = Path(file).parents if self.clusters else ()
        return next((each for each in folders if each in self.clusters), None)

    def served_by_policy(self, file: str) -> list[Hashable] | None:
        """Returns where an unapplied policy counts, or None outside Flux's bootstrap repository."""
        if not any(Path(file).is_relative_to(root) for root in set(self.bootstraps.values())):
            return None
        return shared_with_only(self.clusters - self.bootstraps.keys() - {None})

    def add_namespaces(self, inputs: Inputs) -> None:
        """Adds the namespaces that Argo CD creates, unless a build already defines them."""
        for build, name, labels in self.namespaces:
            scopes = [(name, part) for part in (build, *shared_with(build.cluster))]
            if inputs.catalog.namespace_labels(scopes[:1]) is None:
                inputs.catalog.add_namespace(labels, scopes)


def delivered(
    plain: PlainBuilds, bounds: Boundary, exclude: Sequence[str], inputs: Inputs
) -> Delivered:
    sources = (*inputs.given.values(), *(build.source for build in plain.builds))
    if not any(group in source.text for source in sources for group in _GROUPS):
        return Delivered()
    # Imported late, because these imports take a tenth of the time of a run on one file.
    from dgd_admission.manifests.gitops import argo
    from dgd_admission.manifests.gitops.follow import follow
    from dgd_admission.manifests.gitops.prepare import InputFiles

    files = InputFiles(bounds, exclude, {k: v for k, v in inputs.given.items() if k != STDIN})
    followed = follow(list(_loose(plain, inputs)), files, plain.builder, plain.originals)
    remarks = followed.remarks
    inputs.notices += (Notice(InputRule.NOT_BUILT, *each) for each in remarks.unbuilt)
    inputs.notices += (Notice(InputRule.UNSET_VARIABLE, *each) for each in remarks.unset)
    loops = (Unreadable(place.file, place.line, message) for place, message in remarks.loops)
    inputs.unreadable += dict.fromkeys(loops)
    inputs.notes += remarks.notes
    result = Delivered(files=followed.files, clusters={cluster for _, cluster in followed.placed})
    result.bootstraps = followed.bootstraps
    for build, objects in followed.builds.items():
        result.builds[build] = objects
        if created := argo.created_namespace(build.delivery):
            name, labels = created
            result.namespaces.append((build, name, {k: str(v) for k, v in labels.items()}))
    return result


def _loose(plain: PlainBuilds, inputs: Inputs) -> Iterator[Manifest]:
    for path, source in inputs.given.items():
        if path not in plain.built_files and _NEEDED.search(source.text):
            yield from () if helm.chart_of(source) else objects_in(source)
    for objects in plain.builds.values():
        yield from (each for each in objects if isinstance(each, Built))
