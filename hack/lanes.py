"""Runs make targets in lanes at once: `python -m hack.lanes e2e-nodes lint,unit`.

The first lane's output appears as it comes. Each target of the others appears in one piece when it
ends. The last lane gives way to the others for the processor. A lane goes on after a failure.
"""

import asyncio
import contextlib
import os
import signal
import sys
import time
from collections.abc import Sequence
from typing import NamedTuple

STOP_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)
EXIT_INTERRUPTED = 130
MAKE = ("make", "--no-print-directory")
LONGEST_LINE = 2**26


class Result(NamedTuple):
    target: str
    code: int
    seconds: float
    output: Sequence[str]

    def summary(self) -> str:
        """Returns the verdict with pytest's last lines, which may have scrolled out of sight."""
        verdict = "FAILED" if self.code else "ok"
        counts = [line.strip("=\n") for line in self.output if line.startswith("====")][-1:]
        failures = [line for line in self.output if line.startswith(("FAILED ", "ERROR "))]
        head = f"{self.target:<12} {verdict:<6} {clock(self.seconds)} {''.join(counts)}".rstrip()
        return "".join([head, "\n", *(f"    {line}" for line in failures)])


class Lanes:
    def __init__(self) -> None:
        self._running: set[int] = set()
        self.stopped = False

    async def run(self, lanes: Sequence[Sequence[str]]) -> list[Result]:
        for stop in STOP_SIGNALS:
            asyncio.get_running_loop().add_signal_handler(stop, self._stop)
        running = (self._lane(lane, lane is lanes[0], lane is lanes[-1]) for lane in lanes)
        return [result for results in await asyncio.gather(*running) for result in results]

    async def _lane(self, targets: Sequence[str], live: bool, nice: bool) -> list[Result]:
        return [await self._make(target, live, nice) for target in targets if not self.stopped]

    async def _make(self, target: str, live: bool, nice: bool) -> Result:
        started = time.monotonic()
        process = await asyncio.create_subprocess_exec(
            *(("nice",) if nice else ()),
            *MAKE,
            target,
            env={**os.environ, "PYTHONUNBUFFERED": "1"},
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
            limit=LONGEST_LINE,
            # Not a session of its own: Linux shares the processor between sessions, nice or not.
            process_group=0,
        )
        self._running.add(process.pid)
        if self.stopped:
            interrupt(process.pid)
        assert process.stdout
        output = []
        async for line in process.stdout:
            output.append(line.decode(errors="replace"))
            if live:
                show(output[-1])
        code = await process.wait()
        self._running.remove(process.pid)
        if not live:
            show(f"\n>>> make {target}\n{''.join(output)}<<< make {target}\n\n")
        return Result(target, code, time.monotonic() - started, output)

    def _stop(self) -> None:
        """Each target gets one Ctrl-C, because a second would cut its clean-up short."""
        if not self.stopped:
            self.stopped = True
            for group in self._running:
                interrupt(group)
        show("\n==> Stopping, once each lane has cleaned up\n")


def interrupt(group: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(group, signal.SIGINT)


def show(text: str) -> None:
    print(text, end="", flush=True)


def clock(seconds: float) -> str:
    return f"{seconds // 60:2.0f}:{int(seconds % 60):02}"


def main(arguments: Sequence[str]) -> int:
    started, lanes = time.monotonic(), Lanes()
    show(f"==> Running at once: {' | '.join(arguments)}\n")
    results = asyncio.run(lanes.run([lane.split(",") for lane in arguments]))
    failed = any(result.code for result in results)
    verdict = "Interrupted" if lanes.stopped else "Failed" if failed else "Passed"
    show(f"\n{''.join(result.summary() for result in results)}")
    show(f"==> {verdict} after {clock(time.monotonic() - started).strip()}\n")
    return EXIT_INTERRUPTED if lanes.stopped else int(failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
