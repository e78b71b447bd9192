"""A review as text for people, as JSON, and as GitHub's annotations."""

import json
import sys
from collections.abc import Iterator

from dgd_admission.admission.findings import Severity
from dgd_admission.admission.plan import PoolPlan
from dgd_admission.api.limits import Limit
from dgd_admission.api.meta import format_path
from dgd_admission.api.names import Json
from dgd_admission.cli.offline.review import Located, Review, Reviewed
from dgd_admission.cli.terminal import counted, paint, printable
from dgd_admission.manifests.sources import STDIN


def place(file: str, line: int | None) -> str:
    name = "<stdin>" if file == STDIN else printable(file)
    return f"{name}:{line}" if line else name


def finding_lines(graph: Reviewed, *, colour: bool = True) -> Iterator[str]:
    for finding, line in sorted(graph.findings, key=lambda located: located.line):
        where, severity = place(graph.manifest.file, line), str(finding.severity)
        if colour:
            where = paint(where, "bold")
            severity = paint(severity, "red" if finding.severity == Severity.ERROR else "yellow")
        yield f"{where}: {severity}: {printable(str(finding))}"


def summary(review: Review) -> str:
    pools = sum(len(graph.plan.pools) for graph in review.graphs)
    inputs = review.inputs
    read = f"{counted(len(review.graphs), 'graph')} ({counted(pools, 'pool')})"
    if inputs.policies:
        read += f" and {counted(len(inputs.policies), 'policy')}"
    found = [counted(review.count(severity), severity) for severity in Severity]
    if broken := {problem.file for problem in review.unreadable}:
        found.append(f"{counted(len(broken), 'file')} with unreadable input")
    return f"Checked {read} in {counted(len(inputs.sources), 'file')}: {', '.join(found)}."


def print_problems(review: Review) -> None:
    """On standard error, which leaves standard output to the chosen format."""
    sys.stdout.flush()
    for file, line, message in review.unreadable:
        print(f"{place(file, line)}: error: {printable(message)}", file=sys.stderr)
    for note in review.notes:
        print(f"note: {printable(note)}", file=sys.stderr)


def print_json(review: Review) -> None:
    print(json.dumps({"graphs": [_graph_json(graph) for graph in review.graphs]}, indent=2))


def print_annotations(review: Review) -> None:
    for file, line, message in review.unreadable:
        print(_annotation("error", file, line, "unreadable input", message))
    for graph in review.graphs:
        for finding, at in graph.findings:
            print(_annotation(finding.severity, graph.manifest.file, at, finding.rule, finding))


def _annotation(level: str, file: str, line: int | None, title: str, message: object) -> str:
    def escape(text: object, special: str) -> str:
        return str(text).translate({ord(char): f"%{ord(char):02X}" for char in f"%\r\n{special}"})

    properties = {"file": file, "line": line} if file != STDIN else {}
    listed = (f"{k}={escape(v, ':,')}" for k, v in (properties | {"title": title}).items() if v)
    return printable(f"::{level} {','.join(listed)}::{escape(message, '')}")


def _graph_json(graph: Reviewed) -> Json:
    return {
        "file": graph.manifest.file,
        "namespace": graph.plan.graph.namespace,
        "name": graph.plan.graph.name,
        "workers": [_pool_json(pool) for pool in graph.plan.pools],
        "findings": [_finding_json(located) for located in graph.findings],
    }


def _pool_json(pool: PoolPlan) -> Json:
    return {
        "component": pool.component.name,
        "role": pool.role,
        "backend": pool.backend,
        "dialect": pool.dialect,
        "ranks": pool.ranks,
        **{limit.value: pool.limits[limit]._asdict() for limit in Limit},
    }


def _finding_json(located: Located) -> Json:
    finding = located.finding
    return {
        "rule": finding.rule,
        "severity": finding.severity,
        "component": finding.component or None,
        "path": format_path(finding.path),
        "line": located.line,
        "message": finding.message,
    }
