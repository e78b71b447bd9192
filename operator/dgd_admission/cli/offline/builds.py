"""Builds the input's kustomizations without Flux or Argo CD, and reports those that fail."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from dgd_admission.cli.offline.inputs import Inputs
from dgd_admission.cli.offline.notices import InputRule, Notice
from dgd_admission.manifests import kustomize, mentions
from dgd_admission.manifests.bounds import Boundary
from dgd_admission.manifests.documents import Place
from dgd_admission.manifests.kustomizations import Kustomization, Kustomizations
from dgd_admission.manifests.kustomize import Build, Builder, BuildError, Built, Originals
from dgd_admission.manifests.sources import STDIN, Source, Unreadable


class PlainBuilds:
    """The builds of the input's top-level kustomizations, which no other kustomization includes."""

    def __init__(self, given: Mapping[str, Source], bounds: Boundary, originals: Originals) -> None:
        self.originals, self.builder = originals, Builder()
        self._given = given
        finder = Kustomizations(bounds.with_bases())
        above = {path: finder.above(Path(path)) for path in given if path != STDIN}
        parts = {
            each: {str(each.file), *map(str, each.patches)} for each in set().union(*above.values())
        }
        # A patch cannot be checked alone, so giving a patch as input builds its kustomization.
        wanted = dict.fromkeys(k for path in above for k in above[path] if path in parts[k])
        included = {child for each in wanted for child in each.tree[1:]}
        tops = [each for each in wanted if each not in included]
        # Kustomizations in an include cycle have no top, so one of them is built as the top.
        reached = {each for top in tops for each in top.tree}
        for each in wanted:
            if each not in reached and any(each in other.children for other in each.tree):
                tops.append(each)
                reached.update(each.tree)
        self._components = [each for each in tops if each.is_component]
        self._roots = [each for each in tops if not each.is_component]
        self.built_files = {path for each in wanted for path in parts[each]}
        """The files that are checked through a build, and so not as they are written."""
        self.builds: dict[Build, list[Built | Unreadable]] = {}
        self._failures: dict[Kustomization, BuildError] = {}
        self._has_program = bool(self._roots and kustomize.command())
        if self._has_program:
            self._build()
        self.unused: set[Path] = set()
        """After `keep`, the folders of the components that nothing uses."""
        self.only_in_unused: set[str] = set()

    def _build(self) -> None:
        for root, result in zip(self._roots, self.builder.run_all(self._roots), strict=True):
            self.built_files.update(map(str, root.files))
            if isinstance(result, BuildError):
                self._failures[root] = result
            else:
                build = Build(root, result, self.originals)
                self.builds[build] = list(build.manifests())

    def keep(self, applied: set[Path], inputs: Inputs) -> dict[Build, list[Built | Unreadable]]:
        """Returns the builds that Flux and Argo CD do not replace, and reports failed builds."""
        for root in self._roots:
            if root.file not in applied and (root in self._failures or not self._has_program):
                self._report(root, inputs)
        for component in self._components:
            if component.file not in applied:
                self._skip_unused(component, inputs)
        return {k: v for k, v in self.builds.items() if k.kustomization.file not in applied}

    def _report(self, root: Kustomization, inputs: Inputs) -> None:
        file = self.originals.shown(root.file)
        if not self._has_program:
            message = (
                "neither `kustomize` nor `kubectl` is on PATH, so its patches, generators, "
                "names and namespace are not checked, and its resources only as they are "
                "written; install one of them"
            )
            if mentions.may_matter(root):
                inputs.notices.append(Notice(InputRule.NOT_BUILT, Place(file), message))
            return
        message = f"kustomize cannot build it: {self._failures[root]}"
        if gaps := list(gap_notices(root, self.originals)):
            inputs.notices += gaps
            if not any(gap.is_fatal for each in root.tree for gap in each.gaps):
                inputs.notices.append(Notice(InputRule.NOT_BUILT, Place(file), message))
        elif mentions.in_tree(root):
            inputs.unreadable.append(Unreadable(file, None, message))
        elif mentions.may_matter(root) or self._has_ours_beside(root):
            inputs.notices.append(Notice(InputRule.NOT_BUILT, Place(file), message))
        else:
            inputs.notes.append(f"{file} names no DGD or policy, and is skipped: {message}")

    def _has_ours_beside(self, root: Kustomization) -> bool:
        """Whether the folders of `root` contain a DGD or policy, as when its file was renamed."""
        folders = tuple(f"{each.folder}/" for each in root.tree)
        return any(
            path.startswith(folders) and mentions.OURS.search(source.text)
            for path, source in self._given.items()
        )

    def _skip_unused(self, component: Kustomization, inputs: Inputs) -> None:
        """Skips an unused component. A DGD among its resources is still checked as written."""
        files = set(map(str, component.files))
        self.unused.add(component.folder)
        self.only_in_unused |= files
        resources = {str(path) for each in component.tree for path in each.resources}
        sources = (self._given[path] for path in resources if path in self._given)
        if not any(mentions.GRAPH.search(source.text) for source in sources):
            self.built_files |= files
        if mentions.in_tree(component):
            folder = self.originals.shown(component.folder)
            inputs.notes.append(f"{folder} is not checked: no kustomization in the input uses it")


def gap_notices(root: Kustomization, originals: Originals) -> Iterator[Notice]:
    gaps = [(each, gap) for each in root.tree for gap in each.gaps]
    matters = bool(gaps) and mentions.in_tree(root)
    for each, gap in gaps:
        if gap.hides_objects or matters:
            where = each.file if each.file.exists() else each.folder
            yield Notice(InputRule.NOT_BUILT, Place(originals.shown(where)), gap.message)
