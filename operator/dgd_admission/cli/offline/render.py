"""`dgd-admission render`: the input with its limits written in, or the workloads that it means."""

import argparse
import copy
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import Any

from dgd_admission.admission.dialects import DEFAULT_ENGINE_IMAGE
from dgd_admission.admission.plan import make_plan
from dgd_admission.api.crds.conform import structural_problems
from dgd_admission.api.names import DGD_GROUP, RENDERED_ANNOTATION, Json
from dgd_admission.api.parse import Problem
from dgd_admission.cli.errors import EXIT_OK, CommandError
from dgd_admission.cli.offline import inputs, output
from dgd_admission.cli.offline.outline import slips
from dgd_admission.cli.offline.review import Review, Reviewed, review
from dgd_admission.cli.terminal import printable
from dgd_admission.injection.wanted import injected
from dgd_admission.manifests.documents import Document, tree
from dgd_admission.manifests.emit import Style
from dgd_admission.manifests.sources import STDIN, Source
from dgd_admission.manifests.splice import SpliceError, splice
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
    parser.epilog = "Findings go to standard error. After an error, nothing is printed or changed."


def run(args: argparse.Namespace) -> int:
    if args.in_place and STDIN in args.files:
        raise CommandError("--in-place cannot change standard input; name files, or leave it out")
    result = review(
        inputs.read_inputs(args.files, args.namespace),
        args.runtime_version,
        rerender=not args.workloads,
    )
    for graph in result.graphs:
        if args.workloads:
            _check_for_standalone(graph, result)
        if not graph.plan.policy and graph.dgd != graph.manifest.obj:
            result.notes.append(
                f"no policy in this input targets {graph.plan.graph.name}, "
                "so the limits from its last render are taken out"
            )
        for line in output.finding_lines(graph, colour=False):
            print(line, file=sys.stderr)
    output.print_problems(result)
    if result.exit_code != EXIT_OK:
        print(output.summary(result), "Nothing was rendered.", file=sys.stderr)
    elif args.workloads:
        _print(_workloads(result, args.engine_image))
    elif args.in_place:
        for source, text in _render(result).items():
            if text != source.text:
                _save(source, text)
    else:
        _print(_render(result).values())
    return result.exit_code


def _check_for_standalone(graph: Reviewed, result: Review) -> None:
    """What the API server, and then the webhook, would refuse in that mode alone."""
    problems = structural_problems(graph.dgd)
    reported = {slip.path for slip in slips(graph.dgd, graph.plan.graph.shape)}
    result.unreadable += (
        graph.manifest.unreadable(each.path, str(each))
        for each in problems
        if each.path not in reported
    )
    for finding in () if problems else unsupported(graph.dgd, graph.plan.graph):
        graph.add(finding)


@contextmanager
def _building_pods(graph: Reviewed) -> Iterator[None]:
    """The builders expect pod specs that an API server has let in, and a file may hold anything."""
    try:
        yield
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        cause = (
            f"lacks the field {error}" if isinstance(error, KeyError) else f"is malformed ({error})"
        )
        problem = [*structural_problems(graph.dgd), Problem(("spec",), f"a pod {cause}")][0]
        where = output.place(graph.manifest.file, graph.manifest.line(problem.path))
        raise CommandError(f"{where}: {printable(str(problem))}") from error


def _workloads(result: Review, engine_image: str) -> Iterator[str]:
    for graph in result.graphs:
        plan = graph.plan
        if plan.audits:
            plan = make_plan(plan.graph, None)
        with _building_pods(graph):
            objects = render_workloads(result.inputs.namespaced(graph.dgd), plan, engine_image)
        for obj in objects:
            yield "\n".join([*Style().block(obj), ""])


def _render(result: Review) -> dict[Source, str]:
    """The new text of every file."""
    texts = {source: source.text for source in result.inputs.sources}
    for source, in_file in groupby(result.graphs, lambda graph: graph.manifest.document.source):
        parts, done = [], 0
        for document, graphs in groupby(in_file, lambda graph: graph.manifest.document):
            parts += [source.text[done : document.start], _render_document(document, list(graphs))]
            done = document.end
        texts[source] = "".join([*parts, source.text[done:]])
    return texts


def _render_document(document: Document, graphs: list[Reviewed]) -> str:
    changed = [(g.manifest.path, dgd) for g in graphs if (dgd := _rendered(g)) != g.manifest.obj]
    if not changed:
        return document.text
    holder = [copy.deepcopy(tree(document).value)]
    for path, dgd in changed:
        *parents, last = 0, *path
        parent: Any = holder
        for step in parents:
            parent = parent[step]
        parent[last] = dgd
    try:
        return splice(document.text, holder[0], is_json=document.is_json)
    except SpliceError:
        raise CommandError(
            f"{output.place(document.source.name, document.first_line)}: this document's layout "
            "cannot be edited with certainty; write its workers as plain block YAML"
        ) from None


def _rendered(graph: Reviewed) -> Json:
    with _building_pods(graph):
        dgd = injected(graph.dgd, graph.plan, annotation=RENDERED_ANNOTATION)
    # Our CRD serves either shape under either version. NVIDIA's reads the other shape as empty.
    return dgd | {"apiVersion": f"{DGD_GROUP}/{graph.plan.graph.shape}"}


def _print(texts: Iterable[str]) -> None:
    first, *more = list(texts) or [""]
    stream = first
    if more:
        # The first separator too: a stream that begins with `{` is JSON to older kubectl.
        stream = "".join(
            ("" if text.startswith("---") else "---\n") + text.removesuffix("\n") + "\n"
            for text in (first, *more)
        )
    # As bytes, so that line ends stay as they are and the locale has no say.
    sys.stdout.buffer.write(stream.encode("utf-8", "surrogateescape"))


def _save(source: Source, text: str) -> None:
    """Replaces a file in one step, so that a full disk or Ctrl-C cannot leave half of it."""
    path = Path(source.name).resolve()
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as folder:
            new = Path(folder, path.name)
            new.write_bytes(source.encode(text))
            shutil.copymode(path, new)
            new.replace(path)
    except OSError as error:
        raise CommandError(f"{source.name} cannot be written: {error.strerror}") from None
    print(f"changed {output.place(source.name, None)}", file=sys.stderr)
