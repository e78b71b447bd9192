"""Generates load with NVIDIA's aiperf, which replays our schedule and records each request."""

import asyncio
import contextlib
import json
import os
import secrets
import shutil
import signal
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from dgd_admission.api.names import Json
from dgd_admission.cli.compare.report.figures import Request, RequestOutcome, Workload
from dgd_admission.cli.errors import CommandError

# A frontend rejects with 529 unless configured otherwise, and some routers reject with 503.
_OVERLOADED = (429, 503, 529)
_MIN_REQUEST_TIMEOUT = 120
_START_AND_STOP_SECONDS = 900
_LOG_LINES = 15


class Sent(NamedTuple):
    started: float
    """The Unix time at which the run began. The requests' times are relative to it."""
    requests: list[Request]


def find_program(name: str | None) -> str:
    beside_us = f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', '')}"
    if found := shutil.which(name or "aiperf", path=beside_us):
        return str(Path(found).absolute())
    raise CommandError(
        f"{name or 'aiperf'} was not found; install this package with its `compare` extra, "
        "or name the program with --aiperf"
    )


@dataclass(frozen=True)
class Aiperf:
    program: str
    url: str
    model: str
    tokenizer: str
    extra: Sequence[str]

    async def send(self, workload: Workload, arrivals: Sequence[float]) -> Sent:
        timeout = max(_MIN_REQUEST_TIMEOUT, 2 * workload.duration)
        lengths = {"input_length": workload.input_tokens, "output_length": workload.output_tokens}
        rows = (
            {"session_id": str(index), "timestamp": round(due * 1000), **lengths}
            for index, due in enumerate(arrivals)
        )
        with tempfile.TemporaryDirectory(prefix="compare-", ignore_cleanup_errors=True) as name:
            folder = Path(name)
            (folder / "trace.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
            deadline = arrivals[-1] + timeout + _START_AND_STOP_SECONDS
            await _run(self._command(folder, timeout), folder, deadline)
            # The exit code is ignored: aiperf fails a run in which every request was rejected.
            exported = folder / "profile_export.jsonl"
            lines = exported.read_text().splitlines() if exported.exists() else []
            if len(lines) != len(arrivals):
                log = (folder / "log").read_text(errors="replace").splitlines()[-_LOG_LINES:]
                problem = f"aiperf recorded {len(lines)} of {len(arrivals)} requests. Its log ends:"
                raise CommandError("\n".join([problem, *log]))
        return read_records([json.loads(line) for line in lines], arrivals)

    def _command(self, folder: Path, timeout: float) -> list[str]:
        return [
            *(self.program, "profile", f"--url={self.url}", f"--model={self.model}"),
            *(f"--tokenizer={self.tokenizer}", "--endpoint-type=chat", "--streaming"),
            *(f"--input-file={folder / 'trace.jsonl'}", "--custom-dataset-type=mooncake_trace"),
            *("--fixed-schedule", "--extra-inputs=ignore_eos:true", "--use-server-token-count"),
            # New text for each run. A pool that both arms share is not restarted between them,
            # and would answer the second arm's prompts from its prefix cache.
            f"--random-seed={secrets.randbits(31)}",
            *(f"--request-timeout-seconds={timeout}", f"--artifact-dir={folder}", "--ui=none"),
            *("--no-gpu-telemetry", "--no-server-metrics", *self.extra),
        ]


async def _run(command: Sequence[str], folder: Path, deadline: float) -> None:
    with (folder / "log").open("wb") as log:
        child = await asyncio.create_subprocess_exec(
            *command,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env=os.environ | {"TMPDIR": str(folder)},
            start_new_session=True,
        )
    try:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(child.wait(), deadline)
    finally:
        # aiperf's services ignore SIGTERM, and the load must stop before the policy is restored.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL)
        await child.wait()


def read_records(records: Sequence[Json], arrivals: Sequence[float]) -> Sent:
    dues = [arrivals[int(record["metadata"]["conversation_id"])] for record in records]
    # No request leaves early, so the most punctual one tells when the schedule began.
    started = min(
        record["metadata"]["credit_issued_ns"] / 1e9 - due
        for record, due in zip(records, dues, strict=True)
    )
    requests = [_request(record, due, started) for record, due in zip(records, dues, strict=True)]
    if all(request.outcome == RequestOutcome.FAILED for request in requests):
        cause = records[0].get("error", {}).get("message", "no tokens came back")
        raise CommandError(f"every request failed: {cause!s:.300}")
    return Sent(started, requests)


def _request(record: Json, due: float, started: float) -> Request:
    values = {name: metric["value"] for name, metric in record["metrics"].items()}

    def seconds(name: str) -> float | None:
        return values[name] / 1000 if name in values else None

    times, error = record["metadata"], record.get("error")
    # Time spent waiting for a connection in the client is not the server's latency.
    blocked = seconds("http_req_blocked") or 0
    sent = times["request_start_ns"] / 1e9 - started + blocked
    ended, ttft = times["request_end_ns"] / 1e9 - started, seconds("time_to_first_token")
    if error or ttft is None:
        overloaded = error and (
            error.get("code") in _OVERLOADED or '"Overloaded"' in str(error.get("message"))
        )
        return Request(
            due, sent, ended, RequestOutcome.REJECTED if overloaded else RequestOutcome.FAILED
        )
    return Request(
        due,
        sent,
        ended,
        RequestOutcome.ANSWERED,
        ttft - blocked,
        seconds("inter_token_latency"),
        output_tokens=values.get("output_sequence_length", 0),
        prompt_tokens=values.get("usage_prompt_tokens", 0),
        cached_tokens=values.get("usage_prompt_cache_read_tokens"),
    )
