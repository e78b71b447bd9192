"""Loads the files and folders that a command names, which may be a whole GitOps repository.

Kustomizations are built, and Flux and Argo CD objects are followed. Patches, chart templates and
unrelated files are skipped.
"""

import os
from collections.abc import Hashable, Sequence
from pathlib import Path

from dgd_admission.api.names import DGD_KIND, POLICY_KINDS
from dgd_admission.cli.offline.builds import PlainBuilds, gap_notices
from dgd_admission.cli.offline.deliveries import Delivered, delivered
from dgd_admission.cli.offline.inputs import Inputs
from dgd_admission.cli.offline.overlays import skip_stray_patches, stale_references
from dgd_admission.cli.offline.scopes import shared_with
from dgd_admission.manifests import helm
from dgd_admission.manifests.bounds import Boundary
from dgd_admission.manifests.documents import Manifest, read_manifests
from dgd_admission.manifests.kustomize import Build, Built, Originals
from dgd_admission.manifests.mentions import OURS
from dgd_admission.manifests.sources import STDIN, Source, Unreadable, read_sources


def read_inputs(
    names: Sequence[str],
    namespace: str = "default",
    exclude: Sequence[str] = (),
    *,
    use_unlisted: bool = False,
) -> Inputs:
    """With `use_unlisted`, a policy in a kustomization's folder applies even if not listed."""
    inputs = Inputs(namespace, exclude)
    for source in read_sources(names, exclude):
        if isinstance(source, Unreadable):
            inputs.unreadable.append(source)
        else:
            path = source.name if source.name == STDIN else os.path.realpath(source.name)
            inputs.given[path] = source
    bounds = Boundary.of(names)
    originals = Originals(relative=not all(map(os.path.isabs, names)))
    plain = PlainBuilds(inputs.given, bounds, originals)
    applied = delivered(plain, bounds, exclude, inputs)
    builds = plain.keep(applied.files, inputs) | applied.builds
    _add_files(plain, applied, list(builds), inputs, use_unlisted=use_unlisted)
    for build, found in builds.items():
        _add_build(build, found, applied, inputs)
    applied.add_namespaces(inputs)
    skip_stray_patches(inputs)
    inputs.notices = list(dict.fromkeys(inputs.notices))  # Builds share their bases.
    inputs.notes = list(dict.fromkeys(inputs.notes))
    return inputs


def _add_files(
    plain: PlainBuilds,
    applied: Delivered,
    builds: list[Build],
    inputs: Inputs,
    *,
    use_unlisted: bool,
) -> None:
    users: dict[Path, list[Build]] = {}
    for build in builds:
        for each in build.kustomization.tree:
            users.setdefault(each.folder, []).append(build)
    built_files = plain.built_files | set(map(str, applied.files))
    for path, source in inputs.given.items():
        if path in built_files:
            continue
        serves, policy_serves = shared_with(applied.cluster_of(path)), None
        folders = Path(path).parents if users or plain.unused else ()
        owner = next((each for each in folders if each in users or each in plain.unused), None)
        if owner in users:
            inputs.unlisted[source] = _why_unlisted(users[owner], owner)
            serves = [serves[0], *(users[owner] if use_unlisted else ())]
        elif owner or path in plain.only_in_unused:
            serves = []
        elif not use_unlisted:
            policy_serves = applied.served_by_policy(path)
        for manifest in _read_file(source, inputs):
            _add(manifest, serves, policy_serves, inputs)


def _add(
    manifest: Manifest, serves: list[Hashable], policy_serves: list[Hashable] | None, inputs: Inputs
) -> None:
    if policy_serves and serves and manifest.obj.get("kind") in POLICY_KINDS:
        inputs.unapplied.add(manifest)
        serves = policy_serves
    inputs.add(manifest, serves)


def _why_unlisted(builds: list[Build], folder: Path) -> str:
    build = builds[0]
    file = next(each.file for each in build.kustomization.tree if each.folder == folder)
    if build.applier and not file.exists():
        return f"{build.applier} does not apply this file; move it, or change what that includes"
    return f"{build.originals.shown(file)} does not list this file; add it to `resources`"


def _read_file(source: Source, inputs: Inputs) -> list[Manifest]:
    if chart := helm.chart_of(source):
        if OURS.search(source.text):
            inputs.notes.append(
                f"{source.name} is a chart's template, and is not checked; "
                f"pipe `helm template {chart}` into `check -`"
            )
        return []
    found = list(read_manifests(source))
    problems = [each for each in found if isinstance(each, Unreadable)]
    if problems and source.in_folder and not OURS.search(source.text):
        file, line, message = problems[0]
        inputs.notes.append(f"{file} names no DGD or policy; skipped at line {line}: {message}")
    else:
        inputs.sources.append(source)
        inputs.unreadable += problems
    return [each for each in found if isinstance(each, Manifest)]


def _add_build(
    build: Build, found: list[Built | Unreadable], applied: Delivered, inputs: Inputs
) -> None:
    inputs.unreadable += (each for each in found if isinstance(each, Unreadable))
    inputs.builds[build] = objects = [each for each in found if isinstance(each, Built)]
    policy_serves = None
    if not build.applier:
        build.cluster = applied.cluster_of(file := str(build.kustomization.file))
        policy_serves = applied.served_by_policy(file)
    # Overlays go to different clusters, so an object built with a DGD applies only in that build.
    # A Namespace is the exception: it is written once, in the folder of any one of its graphs.
    is_shared = all(each.obj.get("kind") != DGD_KIND for each in objects)
    for each in objects:
        is_wide = is_shared or each.obj.get("kind") == "Namespace"
        _add(each, shared_with(build.cluster) if is_wide else [], policy_serves, inputs)
    inputs.notices += gap_notices(build.kustomization, build.originals)
    inputs.notices += stale_references(build, objects)
