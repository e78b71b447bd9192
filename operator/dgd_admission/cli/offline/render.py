"""`dgd-admission render`: the input with its limits written in, or the workloads that it gives."""

import argparse
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from dgd_admission.admission.dialects import DEFAULT_ENGINE_IMAGE
from dgd_admission.admission.plan import make_plan
from dgd_admission.api.crds.conform import structural_problems
from dgd_admission.api.names import DGD_GROUP, RENDERED_ANNOTATION, Json
from dgd_admission.api.parse import Problem
from dgd_admission.cli.errors import EXIT_OK, CommandError
from dgd_admission.cli.offline import inputs, output
from dgd_admission.cli.offline.edits import Rendered, new_texts, through_builds
from dgd_admission.cli.offline.load import read_inputs
from dgd_admission.cli.offline.notices import POLICY_UNCERTAIN
from dgd_admission.cli.offline.outline import outline_problems
from dgd_admission.cli.offline.review import Review, Reviewed, review
from dgd_admission.cli.terminal import printable
from dgd_admission.injection.wanted import injected
from dgd_admission.manifests.emit import Style
from dgd_admission.manifests.kustomize import Built
from dgd_admission.manifests.saving import SaveError, save_all
from dgd_admission.manifests.sources import STDIN
from dgd_admission.standalone import guard_image
from dgd_admission.standalone.blueprint import blueprints
from dgd_admission.standalone.decide import bundled_versions
from dgd_admission.standalone.guard_image import GuardImage
from dgd_admission.standalone.guard_layout import unguarded
from dgd_admission.standalone.rollout.desired import render_workloads
from dgd_admission.standalone.unsupported import unsupported


def configure(parser: argparse.ArgumentParser) -> None:
    inputs.add_arguments(parser)
    result = parser.add_mutually_exclusive_group()
    result.add_argument(
        "-i", "--in-place", action="store_true", help="change the files instead of printing them"
    )
    result.add_argument(
        "--workloads", action="store_true", help="print what standalone mode would create"
    )
    parser.add_argument(
        "--engine-image",
        metavar="IMAGE",
        default=DEFAULT_ENGINE_IMAGE,
        help="with --workloads, the image of components that name none (default: %(default)s)",
    )
    guard_image.add_arguments(parser)
    parser.epilog = "Findings go to standard error. After an error, nothing is printed or changed."


def run(args: argparse.Namespace) -> int:
    if args.in_place and STDIN in args.files:
        raise CommandError("--in-place cannot change standard input; name files, or leave it out")
    result = review(
        read_inputs(args.files, args.namespace, args.exclude, use_unlisted=not args.workloads),
        args.runtime_version,
        rerender=not args.workloads,
        standalone=args.workloads,
    )
    result.make_errors(POLICY_UNCERTAIN)
    guard = guard_image.from_arguments(args)
    for graph in result.graphs:
        if args.workloads:
            _check_for_standalone(graph, result, guard)
        if not graph.plan.policy and graph.dgd != graph.manifest.obj:
            result.notes.append(
                f"no policy in this input targets {graph.plan.graph.name}, "
                "so the limits from its last render are removed"
            )
        for line in output.finding_lines(graph, colour=False):
            print(line, file=sys.stderr)
    for line in output.notice_lines(result, colour=False):
        print(line, file=sys.stderr)
    output.print_problems(result)
    if result.exit_code != EXIT_OK:
        print(output.summary(result), "Nothing was rendered.", file=sys.stderr)
    elif args.workloads:
        _print(_workloads(result, args.engine_image, guard))
    elif args.in_place:
        _save(result)
    else:
        _print(_texts(result))
    return result.exit_code


def _check_for_standalone(graph: Reviewed, result: Review, guard: GuardImage | None) -> None:
    """Reports what the API server and the webhook would refuse only in standalone mode."""
    problems = structural_problems(graph.dgd)
    reported = {problem.path for problem in outline_problems(graph.dgd, graph.plan.graph)}
    result.unreadable += (
        graph.manifest.unreadable(each.path, str(each))
        for each in problems
        if each.path not in reported
    )
    refused = [] if problems else unsupported(graph.dgd, graph.plan.graph)
    for finding in refused:
        graph.add(finding)
    if not (problems or refused or graph.plan.errors):
        with _building_pods(graph):
            wanted = blueprints(graph.dgd, graph.plan.enforced())
            for finding in unguarded(replace(each, guard=guard) for each in wanted):
                graph.add(finding)


@contextmanager
def _building_pods(graph: Reviewed) -> Iterator[None]:
    """Turns a builder's crash into an error. Builders expect pod specs that a server validated."""
    try:
        yield
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        cause = (
            f"lacks the field {error}" if isinstance(error, KeyError) else f"is malformed ({error})"
        )
        problem = [*structural_problems(graph.dgd), Problem(("spec",), f"a pod {cause}")][0]
        at = graph.manifest.place(problem.path)
        raise CommandError(printable(f"{at}: {problem}{at.remark}")) from error


def _workloads(result: Review, engine_image: str, guard: GuardImage | None) -> Iterator[str]:
    for graph in result.graphs:
        if result.inputs.is_left_out(graph.manifest.document.source):
            continue
        plan = graph.plan
        versions = {**bundled_versions(plan.graph, lambda _: engine_image), **plan.versions}
        plan = make_plan(plan.graph, plan.policies, versions=versions).enforced()
        with _building_pods(graph):
            objects = render_workloads(
                result.inputs.namespaced(graph.dgd), plan, engine_image, guard
            )
        for obj in objects:
            yield _as_text(obj)


def _as_text(obj: Json) -> str:
    return "\n".join([*Style().block(obj), ""])


def _texts(result: Review) -> Iterator[str]:
    """Yields the rendered text of each plain file, and then of each object of a build."""
    rendered = {graph.manifest: _rendered(graph) for graph in result.graphs}
    changed = new_texts(each for each in rendered.items() if not isinstance(each[0], Built))
    for source in result.inputs.sources:
        if not result.inputs.is_left_out(source):
            yield changed.get(source, source.text)
    for objects in result.inputs.builds.values():
        yield from (_as_text(rendered.get(each, each.obj)) for each in objects)


def _save(result: Review) -> None:
    rendered = [Rendered(graph, _rendered(graph)) for graph in result.graphs]
    plain = ((graph.manifest, dgd) for graph, dgd in rendered)
    texts = new_texts(each for each in plain if not isinstance(each[0], Built))
    texts |= through_builds(rendered, result.inputs)
    try:
        save_all(texts)
    except SaveError as error:
        raise CommandError(printable(str(error))) from None
    for source in texts:
        print(f"changed {output.place(source.name, None)}", file=sys.stderr)


def _rendered(graph: Reviewed) -> Json:
    with _building_pods(graph):
        dgd = injected(graph.dgd, graph.plan, annotation=RENDERED_ANNOTATION)
    # Our CRD serves either shape under either version. NVIDIA's reads the other shape as empty.
    return dgd | {"apiVersion": f"{DGD_GROUP}/{graph.plan.graph.shape}"}


def _print(texts: Iterable[str]) -> None:
    first, *more = list(texts) or [""]
    stream = first
    if more:
        # Begin with a separator too: older kubectl reads a stream that begins with `{` as JSON.
        stream = "".join(
            ("" if text.startswith("---") else "---\n") + text.removesuffix("\n") + "\n"
            for text in (first, *more)
        )
    # Written as bytes, so that line endings are kept and the locale's encoding is not applied.
    sys.stdout.buffer.write(stream.encode("utf-8", "surrogateescape"))
