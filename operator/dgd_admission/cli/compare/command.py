"""`dgd-admission compare`: an A/B run of two settings on one graph, with a report."""

import argparse
import asyncio
import contextlib
import json
import math
import os
import signal
import sys
from collections.abc import Coroutine, Iterator
from pathlib import Path
from typing import Any

from dgd_admission.api.meta import Key, key_of
from dgd_admission.cli import cluster
from dgd_admission.cli.compare import options
from dgd_admission.cli.compare.experiment import Experiment
from dgd_admission.cli.compare.override import PolicyOverride, overridden_policy
from dgd_admission.cli.compare.prepare import prepare
from dgd_admission.cli.compare.report.comparison import METHOD, Comparison
from dgd_admission.cli.compare.report.metrics import title
from dgd_admission.cli.compare.report.page import render_page
from dgd_admission.cli.errors import EXIT_INTERRUPTED, EXIT_OK, CommandError
from dgd_admission.cli.terminal import confirm, counted, paint, printable, table
from dgd_admission.clients.kube.api import Api
from dgd_admission.clients.kube.kinds import POLICY

_LOADS = 3


configure = options.add_arguments


def run(args: argparse.Namespace) -> int:
    if args.restore:
        return cluster.with_cluster(args, lambda api, ns: _restore(api, Key(ns, args.dgd)))
    if not (args.b and args.url):
        raise CommandError("give two settings and the frontend: compare DGD A B --url URL")
    page = args.report or Path(f"compare-{args.dgd}.html")
    if page.is_dir() or not os.access(page if page.exists() else page.parent, os.W_OK):
        raise CommandError(f"{page} cannot be written; choose another with --report")
    return cluster.with_cluster(args, lambda api, ns: _compare(api, Key(ns, args.dgd), args, page))


async def _restore(api: Api, graph: Key) -> int:
    policy = overridden_policy(await api.list(POLICY, graph.namespace), graph.name)
    override = PolicyOverride(api, key_of(policy), None, may_have_written=True) if policy else None
    done = override and await override.restore()
    _log(done or f"No policy of {graph.name} is overridden by a comparison.")
    return EXIT_OK


async def _compare(api: Api, graph: Key, args: argparse.Namespace, page: Path) -> int:
    experiment = await prepare(api, graph, args, _log)
    _confirm(experiment, args)
    report, finished = experiment.report, False
    try:
        finished = await _until_signalled(experiment.run(args.repeats, args.rate, args.saturation))
    finally:
        try:
            if done := await experiment.override.restore():
                _log(f"{done} Follow the pods with `dgd-admission status {graph.name} --watch`.")
        finally:
            if not finished:
                report.notes.append("The comparison was stopped before its end.")
            if report.finished:
                _publish(report, args.output, page)
    return EXIT_OK if finished else EXIT_INTERRUPTED


async def _until_signalled(work: Coroutine[Any, Any, None]) -> bool:
    """Returns whether `work` ran to its end. Later signals cannot interrupt the restoration."""
    task = asyncio.create_task(work)

    def stop() -> None:
        _log("Stopping. The policy is being restored; please wait.")
        if not task.cancelling():
            task.cancel()

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
            asyncio.get_running_loop().add_signal_handler(number, stop)
    with contextlib.suppress(asyncio.CancelledError):
        await task
    return not task.cancelled()


def _confirm(experiment: Experiment, args: argparse.Namespace) -> None:
    report, runs = experiment.report, 2 * _LOADS * args.repeats
    minutes = math.ceil(runs * (args.warmup + args.duration) / 60)
    server = experiment.override.api.connection.configuration.host
    for line in _arm_lines(report):
        _log(line)
    if report.arms["a"].limits == report.arms["b"].limits:
        report.notes.append("A and B give every pool the same limits.")
        _log(report.notes[-1])
    _log(
        f"This overloads {report.namespace}/{report.graph} of the cluster at {server}, "
        "and restarts the pools whose limits change (under NVIDIA's operator, every pool) "
        f"up to {args.repeats + 2} times. "
        f"The {runs} runs take {counted(minutes, 'minute')}, plus the rollouts"
        f"{'' if args.saturation else ' and the search for saturation'}."
    )
    if not args.yes:
        confirm("Go on?")


def _publish(report: Comparison, output: str, page: Path) -> None:
    try:
        page.write_text(render_page(report), "utf-8")
        _log(f"Wrote {page}.")
    finally:
        print(json.dumps(report.to_json(), indent=2) if output == "json" else as_text(report))


def as_text(report: Comparison) -> str:
    sections = ["\n".join([*map(printable, _arm_lines(report)), report.conditions()])]
    for load in report.finished:
        rows = [
            [printable(title(key)), row.cell("a"), row.cell("b"), row.verdict]
            for key, row in load.rows().items()
        ]
        figures = table(["FIGURE", "A", "B", "DIFFERENCE"], rows)
        sections.append(f"{paint(load.title, 'bold')}\n{figures}")
    sections.append("\n".join(map(printable, [*METHOD, *report.caveats()])))
    sections.append("\n".join(f"{load.title}. {load.conclusion()}" for load in report.finished))
    return "\n\n".join(sections)


def _arm_lines(report: Comparison) -> Iterator[str]:
    for side, arm in report.arms.items():
        yield f"{side.upper()}: {arm.name}"
        yield from (f"  {line}" for line in arm.describe())


def _log(text: str) -> None:
    # After a hang-up there is no terminal, and the policy must still be restored.
    with contextlib.suppress(OSError):
        print(printable(text), file=sys.stderr)
