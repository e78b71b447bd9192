"""`dgd-admission report`: whether the objective was met, and what was refused."""

import argparse
import asyncio
import json
import re
import sys
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from dgd_admission.cli import cluster
from dgd_admission.cli.errors import EXIT_OK, CommandError
from dgd_admission.cli.options import add_output_argument
from dgd_admission.cli.report import wording
from dgd_admission.cli.report.page import render_page
from dgd_admission.cli.report.read import read_records
from dgd_admission.cli.report.record import DAY, HOUR, MINUTE, Record, Window
from dgd_admission.cli.report.summary import GraphSummary, moment, summarise
from dgd_admission.cli.terminal import paint, printable, table
from dgd_admission.clients import prometheus_settings
from dgd_admission.clients.kube.api import Api
from dgd_admission.clients.prometheus import Prometheus, PrometheusError

_UNITS = {"w": 7 * DAY, "d": DAY, "h": HOUR, "m": MINUTE}
_LONGEST = 366 * DAY


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "The report covers DGDs in Live mode, from the operator's metrics in Prometheus. "
        "With -n or -A it needs no kubeconfig."
    )
    add = parser.add_argument
    add("name", nargs="?", type=_name, metavar="DGD", help="only this DGD (default: all)")
    add("-A", "--all-namespaces", action="store_true", help="look in every namespace")
    add(
        "--since",
        type=_duration,
        default="7d",
        metavar="DURATION",
        help="how far back to look (default: 7d)",
    )
    add("--until", type=_time, metavar="TIME", help="when the period ends (default: now)")
    add("--html", type=Path, metavar="FILE", help="also write an HTML page with plots")
    add_output_argument(parser)
    cluster.add_arguments(parser)
    prometheus_settings.add_arguments(parser)


def run(args: argparse.Namespace) -> int:
    window = Window.ending(args.until or time.time(), args.since)
    graphs = [(record, summarise(record)) for record in _read(args, window)]
    summaries = [summary for _, summary in graphs]
    try:
        if args.html:
            _write(args.html, render_page(window, graphs))
    finally:
        print(_as_json(window, summaries) if args.output == "json" else as_text(window, summaries))
    return EXIT_OK


def _read(args: argparse.Namespace, window: Window) -> list[Record]:
    settings = prometheus_settings.PrometheusSettings.from_args(args)
    if settings is None:
        raise CommandError("the report comes from Prometheus: give --prometheus-url")
    namespace = None if args.all_namespaces else _namespace(args)
    if namespace and not namespace.isprintable():
        raise CommandError(f"{printable(namespace)} is not the name of a namespace")
    try:
        records = asyncio.run(read_records(Prometheus(settings), window, namespace, args.name))
    except PrometheusError as error:
        raise CommandError(str(error)) from error
    if not records:
        what = f"the DGD {args.name}" if args.name else "any DGD"
        where = f"namespace {namespace}" if namespace else "any namespace"
        raise CommandError(
            printable(
                f"Prometheus at {settings.address} has no data on {what} in {where} for these "
                f"{wording.span(window.seconds)}; a DGD needs a policy with tuning.mode Live, and "
                "Prometheus must scrape the operator with honor_labels, as the chart's "
                "monitoring.podMonitors does"
            )
        )
    return records


def _namespace(args: argparse.Namespace) -> str:
    async def of_context(_: Api, namespace: str) -> str:
        return namespace

    try:
        return args.namespace or cluster.with_cluster(args, of_context)
    except CommandError as error:
        raise CommandError(f"{error}; with -n or -A the report needs no kubeconfig") from error


def _write(path: Path, page: str) -> None:
    try:
        path.write_text(page, "utf-8")
    except OSError as error:
        raise CommandError(f"--html: {path} cannot be written: {error.strerror}") from error
    print(f"Wrote {path}.", file=sys.stderr)


def _as_json(window: Window, summaries: Sequence[GraphSummary]) -> str:
    start, end = (f"{moment(at):%Y-%m-%dT%H:%M:%SZ}" for at in (window.start, window.end))
    graphs = [summary.model_dump(mode="json", by_alias=True) for summary in summaries]
    return json.dumps({"start": start, "end": end, "graphs": graphs}, indent=2)


def as_text(window: Window, summaries: Sequence[GraphSummary]) -> str:
    blocks = [wording.period(window)]
    for summary in summaries:
        name = paint(printable(f"{summary.namespace}/{summary.name}"), "bold")
        verdict = f"{name}: {printable(wording.verdict(summary))}"
        blocks.append("\n".join([verdict, *wording.caveats(summary, window)]))
        for each in wording.tables(summary):
            rows = [[printable(cell) for cell in row] for row in each.rows]
            lines = (
                each.title,
                table([h.upper() for h in each.header], rows),
                printable(each.note),
            )
            blocks.append("\n".join(filter(None, lines)))
    return "\n\n".join(blocks)


def _name(text: str) -> str:
    if not text or not text.isprintable():
        raise argparse.ArgumentTypeError("expected the name of a DGD")
    return text


def _duration(text: str) -> int:
    if not re.fullmatch(r"([0-9]{1,9}[wdhm])+", text):
        raise argparse.ArgumentTypeError("expected a duration such as 30m, 12h, 7d or 4w")
    seconds = sum(int(count) * _UNITS[unit] for count, unit in re.findall(r"(\d+)(\D)", text))
    if not MINUTE <= seconds <= _LONGEST:
        raise argparse.ArgumentTypeError("must be from 1m to 366d")
    return seconds


def _time(text: str) -> float:
    try:
        when = datetime.fromisoformat(text)
    except ValueError:
        raise argparse.ArgumentTypeError(
            "expected a time such as 2026-03-02 or 2026-03-02T09:00+01:00; the default zone is UTC"
        ) from None
    unix_time = when.replace(tzinfo=when.tzinfo or UTC).timestamp()
    if not _LONGEST < unix_time <= time.time():
        raise argparse.ArgumentTypeError("must be in the past, and after 1970")
    return unix_time
