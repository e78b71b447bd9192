"""From a command's arguments to its input, in a repository as people keep it.

Kustomizations are built. Patches, a chart's templates and unrelated files are set aside.
"""

import os
import re
from collections.abc import Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from dgd_admission.api.names import DGD_GROUP, DGD_KIND, GROUP, POLICY_KIND
from dgd_admission.cli.offline.inputs import BUILDS, PLAIN_FILES, Inputs
from dgd_admission.cli.offline.notices import InputRule, Notice
from dgd_admission.cli.offline.overlays import set_patches_aside, stale_references
from dgd_admission.manifests import helm, kustomize
from dgd_admission.manifests.documents import Manifest, Place, read_manifests
from dgd_admission.manifests.kustomizations import Kustomization, Kustomizations
from dgd_admission.manifests.kustomize import Build, BuildError, Built, Originals
from dgd_admission.manifests.sources import STDIN, Source, Unreadable, read_source, read_sources

_OURS = re.compile(
    rf"\b(?:{DGD_KIND}|(?:Cluster)?{POLICY_KIND})\b|apiVersion\W+(?:{DGD_GROUP}|{GROUP})/",
    re.IGNORECASE,
)


def read_inputs(
    names: Sequence[str],
    namespace: str = "default",
    exclude: Sequence[str] = (),
    *,
    use_unlisted: bool = False,
) -> Inputs:
    """With `use_unlisted`, a policy that only lies in a kustomization's folder serves its build."""
    inputs = Inputs(namespace)
    for source in read_sources(names, exclude):
        if isinstance(source, Unreadable):
            inputs.unreadable.append(source)
        else:
            inputs.given[source.name if source.name == STDIN else os.path.realpath(source.name)] = (
                source
            )
    finder = Kustomizations()
    above = {path: finder.above(Path(path)) if path != STDIN else [] for path in inputs.given}
    parts = {
        each: {str(each.file), *map(str, each.patches)} for each in set().union(*above.values())
    }
    # A patch means nothing alone, so naming one names its kustomization.
    wanted = dict.fromkeys(each for path in above for each in above[path] if path in parts[each])
    included = {child for each in wanted for child in each.tree[1:]}
    roots = [each for each in wanted if each not in included and not each.is_component]
    originals = Originals(relative=not all(map(os.path.isabs, names)))
    builds, spoken_for = _build(roots, inputs, originals)
    for each in wanted:
        spoken_for |= parts[each]
        if each.is_component and each not in included and _concerns_us(each):
            folder = originals.shown(each.folder)
            inputs.notes.append(f"{folder} is not checked: no kustomization in the input uses it")
    users: dict[Kustomization, list[Build]] = {}
    for build in builds:
        for each in build.kustomization.tree:
            users.setdefault(each, []).append(build)
    for path, source in inputs.given.items():
        if path in spoken_for:
            continue
        serves: Sequence[Hashable] = [PLAIN_FILES, BUILDS]
        if owner := next((each for each in above[path] if each in users), None):
            inputs.unlisted[source] = originals.shown(owner.file)
            serves = [PLAIN_FILES, *(users[owner] if use_unlisted else ())]
        _add_file(source, serves, inputs)
    for build in builds:
        _add_build(build, inputs)
    set_patches_aside(inputs)
    return inputs


def _build(
    roots: list[Kustomization], inputs: Inputs, originals: Originals
) -> tuple[list[Build], set[str]]:
    """The builds, and the files that they stand for."""
    program = kustomize.command() if roots else None
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        runs = {root: threads.submit(kustomize.run, root.folder) for root in roots if program}
    builds, spoken_for = [], set[str]()
    for root in roots:
        file = originals.shown(root.file)
        fetches = any(each.fetches for each in root.tree)
        if not program:
            if fetches or _concerns_us(root):
                message = (
                    "neither `kustomize` nor `kubectl` is on PATH, so its patches, generators, "
                    "names and namespace are not checked, and its resources only as they are "
                    "written; install one of them"
                )
                inputs.notices.append(Notice(InputRule.NOT_BUILT, Place(file), message))
            continue
        spoken_for.update(map(str, root.files))
        try:
            builds.append(Build(root, runs[root].result(), originals))
        except BuildError as error:
            message = f"kustomize cannot build it: {error}"
            if fetches:
                message += "; to give it options, pipe `kustomize build` into `check -`"
            if _concerns_us(root):
                inputs.unreadable.append(Unreadable(file, None, message))
            elif fetches:
                inputs.notices.append(Notice(InputRule.NOT_BUILT, Place(file), message))
            else:
                inputs.notes.append(f"{file} names no DGD or policy, and is skipped: {message}")
    return builds, spoken_for


def _concerns_us(kustomization: Kustomization) -> bool:
    sources = (read_source(str(file)) for file in kustomization.files)
    return any(isinstance(source, Source) and _OURS.search(source.text) for source in sources)


def _add_file(source: Source, serves: Sequence[Hashable], inputs: Inputs) -> None:
    if chart := helm.chart_of(source):
        if _OURS.search(source.text):
            inputs.notes.append(
                f"{source.name} is a chart's template, and is not checked; "
                f"pipe `helm template {chart}` into `check -`"
            )
        return
    found = list(read_manifests(source))
    problems = [each for each in found if isinstance(each, Unreadable)]
    if problems and source.in_folder and not _OURS.search(source.text):
        file, line, message = problems[0]
        inputs.notes.append(f"{file} names no DGD or policy; skipped at line {line}: {message}")
    else:
        inputs.sources.append(source)
        inputs.unreadable += problems
    for each in found:
        if isinstance(each, Manifest):
            inputs.add(each, serves)


def _add_build(build: Build, inputs: Inputs) -> None:
    found = list(build.manifests())
    inputs.unreadable += (each for each in found if isinstance(each, Unreadable))
    inputs.builds[build] = objects = [each for each in found if isinstance(each, Built)]
    # Overlays go to different clusters, so what is built beside a DGD serves no other.
    is_shared = all(each.obj.get("kind") != DGD_KIND for each in objects)
    for each in objects:
        inputs.add(each, [PLAIN_FILES, BUILDS] if is_shared else [])
    inputs.notices += stale_references(build, objects)
