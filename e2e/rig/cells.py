"""Runs experiments side by side, each in a network namespace of its own.

A cell is a frozen dataclass with `async run(processes) -> dict`. Its result is kept under its
`repr`, so a benchmark that was interrupted goes on where it stopped.
"""

import argparse
import asyncio
import contextlib
import hashlib
import json
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Protocol

import uvloop

from dgd_admission.api.names import Json
from e2e.host import dynamo
from e2e.host.cache import CACHE, REPOSITORY
from e2e.host.commands import say
from e2e.host.programs import program
from e2e.rig.processes import Processes

_RESULTS = CACHE / "bench-results"
_START_GAP_SECONDS = 3  # Starting costs far more CPU than running.
_ISOLATED = ["unshare", "--net", *([] if os.geteuid() == 0 else ["--map-root-user"])]


class Cell(Protocol):
    async def run(self, processes: Processes) -> Json: ...


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--jobs", type=int, default=3 * (os.cpu_count() or 1), help="runs at a time"
    )
    parser.add_argument(
        "--resume", action="store_true", help="use the results that earlier runs have left"
    )


def install() -> None:
    """A cell has no network to install its programs from."""
    dynamo.python()
    dynamo.model()
    program("prometheus")


def result_file(cell: Cell) -> Path:
    return _RESULTS / f"{hashlib.sha256(repr(cell).encode()).hexdigest()[:20]}.json"


class Runner:
    def __init__(self, jobs: int, resume: bool) -> None:
        self._jobs, self._slots = jobs, asyncio.Semaphore(jobs)
        self._starting = asyncio.Lock()
        self._resume = resume
        self._runs: dict[str, asyncio.Task[Json]] = {}
        install()
        _RESULTS.mkdir(parents=True, exist_ok=True)

    async def result(self, cell: Cell, keep: bool = False, jobs: int = 1) -> Json:
        """`keep`: an earlier run's result will do, even without `resume`.

        A cell that needs much CPU time counts as several `jobs`.
        """
        if repr(cell) not in self._runs:
            self._runs[repr(cell)] = asyncio.create_task(self._load_or_run(cell, keep, jobs))
        return await self._runs[repr(cell)]

    def forget(self, cell: Cell) -> None:
        """Drops a finished cell's result, so that the next call runs the cell again.

        A run that another caller has started since is left to go on.
        """
        if (run := self._runs.get(repr(cell))) and run.done():
            del self._runs[repr(cell)]
            result_file(cell).unlink(missing_ok=True)

    async def _load_or_run(self, cell: Cell, keep: bool, jobs: int) -> Json:
        kept = result_file(cell)
        if not ((keep or self._resume) and kept.exists()):
            async with contextlib.AsyncExitStack() as slots:
                async with self._starting:
                    for _ in range(min(jobs, self._jobs)):
                        await slots.enter_async_context(self._slots)
                    await asyncio.sleep(_START_GAP_SECONDS)
                result = await run_isolated(cell)
            kept.write_text(json.dumps({"cell": repr(cell), **result}))
            say(f"finished {cell}")
        return dict(json.loads(kept.read_text()))


async def run_isolated(cell: Cell) -> Json:
    child = await asyncio.create_subprocess_exec(
        *(*_ISOLATED, sys.executable, "-m", __name__),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        cwd=REPOSITORY,
        start_new_session=True,
    )
    try:
        output, _ = await child.communicate(pickle.dumps(cell))
    finally:
        if child.returncode is None:
            child.terminate()  # It ends its own children.
            await child.wait()
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)  # What those have started, as vLLM does.
    if child.returncode:
        raise RuntimeError(f"{cell} failed; its error is above")
    return dict(json.loads(output))


def _main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    cell: Cell = pickle.load(sys.stdin.buffer)
    with contextlib.suppress(OSError):
        # Where Linux shares CPU time out by session, `nice` counts only once the session has it.
        Path("/proc/self/autogroup").write_text(str(os.nice(0)))
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    with (
        tempfile.TemporaryDirectory(prefix="dgd-rig-") as folder,
        Processes(dynamo.python(), Path(folder)) as processes,
        # With no buffer, a signal can cut a long write to the pipe short.
        open(sys.stdout.fileno(), "w", closefd=False) as output,
    ):
        json.dump(uvloop.run(cell.run(processes)), output)


if __name__ == "__main__":
    _main()
