"""Prints a review as text, as JSON, or as GitHub annotations."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import chain

from dgd_admission.admission.findings import Severity
from dgd_admission.admission.plan import PoolPlan
from dgd_admission.api.limits import Limit
from dgd_admission.api.meta import format_path
from dgd_admission.api.names import Json
from dgd_admission.cli.offline.review import Located, Review, Reviewed
from dgd_admission.cli.terminal import counted, paint, printable
from dgd_admission.manifests.documents import Place
from dgd_admission.manifests.sources import STDIN


def place(file: str, line: int | None) -> str:
    return printable(str(Place(file, line)))


def finding_lines(graph: Reviewed, *, colour: bool = True) -> Iterator[str]:
    for finding, at in sorted(
        graph.findings, key=lambda each: (each.place.file, each.place.line or 0)
    ):
        yield _line(at, finding.severity, str(finding), colour=colour)


def notice_lines(review: Review, *, colour: bool = True) -> Iterator[str]:
    for notice in review.notices:
        yield _line(notice.place, notice.severity, str(notice), colour=colour)


def _line(at: Place | None, severity: Severity, message: str, *, colour: bool) -> str:
    where, level = printable(str(at)), str(severity)
    if colour:
        where = paint(where, "bold")
        level = paint(level, "red" if severity == Severity.ERROR else "yellow")
    if at is None:
        return f"{level}: {printable(message)}"
    return f"{where}: {level}: {printable(message + at.remark)}"


def summary(review: Review) -> str:
    pools = sum(len(graph.plan.pools) for graph in review.graphs)
    inputs = review.inputs
    read = f"{counted(len(review.graphs), 'graph')} ({counted(pools, 'pool')})"
    if inputs.policies:
        read += f" and {counted(len(inputs.policies), 'policy')}"
    parts = [counted(len(inputs.builds), "kustomization")] if inputs.builds else []
    if inputs.sources or not parts:
        parts.append(counted(len(inputs.sources), "file"))
    found = [counted(review.count(severity), severity) for severity in Severity]
    if broken := {problem.file for problem in review.unreadable}:
        found.append(f"{counted(len(broken), 'file')} with unreadable input")
    verdict = (
        " With --strict, warnings fail." if review.strict and review.count(Severity.WARNING) else ""
    )
    return f"Checked {read} in {' and '.join(parts)}: {', '.join(found)}.{verdict}"


def print_review(review: Review, form: str, lines: Callable[[Reviewed], Iterable[str]]) -> None:
    """Prints a review in the format that `--output` names. `lines` gives the text of one graph."""
    if form == "json":
        _print_json(review)
    elif form == "github":
        _print_annotations(review)
    else:
        for line in chain(*map(lines, review.graphs), notice_lines(review)):
            print(line)
    print_problems(review)
    if form != "json":
        print(summary(review))


def print_problems(review: Review) -> None:
    """Prints unreadable input and notes to standard error, apart from the chosen format."""
    sys.stdout.flush()
    for file, line, message in review.unreadable:
        print(f"{place(file, line)}: error: {printable(message)}", file=sys.stderr)
    for note in review.notes:
        print(f"note: {printable(note)}", file=sys.stderr)


def _print_json(review: Review) -> None:
    document: Json = {"graphs": [_graph_json(graph) for graph in review.graphs]}
    findings = [
        _notice_json("unreadable-input", Severity.ERROR, Place(file, line), message)
        for file, line, message in review.unreadable
    ]
    findings += (_notice_json(n.rule, n.severity, n.place, n.message) for n in review.notices)
    print(json.dumps(document | ({"findings": findings} if findings else {}), indent=2))


def _print_annotations(review: Review) -> None:
    for file, line, message in review.unreadable:
        print(_annotation("error", Place(file, line), "unreadable input", message))
    for graph in review.graphs:
        for finding, at in graph.findings:
            print(_annotation(finding.severity, at, finding.rule, str(finding)))
    for notice in review.notices:
        print(_annotation(notice.severity, notice.place, notice.rule, str(notice)))


def _annotation(level: str, at: Place | None, title: str, message: str) -> str:
    def escape(text: object, special: str) -> str:
        return str(text).translate({ord(char): f"%{ord(char):02X}" for char in f"%\r\n{special}"})

    at = at or Place(STDIN)
    # A line of Helm's output is not a line of its template.
    properties = {"file": at.template} if at.file == STDIN else {"file": at.file, "line": at.line}
    listed = (f"{k}={escape(v, ':,')}" for k, v in (properties | {"title": title}).items() if v)
    return printable(f"::{level} {','.join(listed)}::{escape(message + at.remark, '')}")


def _graph_json(graph: Reviewed) -> Json:
    file = graph.manifest.file
    return {
        "file": file,
        **_origin_json(graph.manifest.file_place),
        "namespace": graph.plan.graph.namespace,
        "name": graph.plan.graph.name,
        "workers": [_pool_json(pool) for pool in graph.plan.pools],
        "findings": [_finding_json(located, file) for located in graph.findings],
    }


def _origin_json(at: Place) -> Json:
    origins = {"kustomization": at.kustomization, "template": at.template, "appliedBy": at.applier}
    return {key: value for key, value in origins.items() if value}


def _notice_json(rule: str, severity: Severity, at: Place | None, message: str) -> Json:
    file, line, origin = (at.file, at.line, _origin_json(at)) if at else (None, None, {})
    where = {"file": file, "line": line, **origin}
    return {"rule": rule, "severity": severity, **where, "message": message}


def _pool_json(pool: PoolPlan) -> Json:
    return {
        "component": pool.component.name,
        "role": pool.role,
        "backend": pool.backend,
        "dialect": pool.dialect,
        "ranks": pool.ranks,
        **{limit.value: pool.limits[limit]._asdict() for limit in Limit},
        **({"policy": str(pool.policy.ref)} if pool.policy and pool.wanted else {}),
        **({"capped": {k: str(v.policy) for k, v in pool.capped.items()}} if pool.capped else {}),
    }


def _finding_json(located: Located, graph_file: str) -> Json:
    finding, at = located
    return {
        "rule": finding.rule,
        "severity": finding.severity,
        "component": finding.component or None,
        "path": format_path(finding.path),
        **({"file": at.file} if at.file != graph_file else {}),
        "line": at.line,
        "message": finding.message,
    }
