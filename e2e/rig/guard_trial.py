"""The guard before real Dynamo: its cost in time, what it hides, and a client's disconnect."""

import asyncio
import json
import statistics
import time
from dataclasses import dataclass
from pathlib import Path

import aiohttp

from dgd_admission.admission.sizes import sizes_of
from dgd_admission.api.names import Json
from dgd_admission.standalone.guard import LOOPBACK, Sizing
from e2e.harness import spellings
from e2e.harness.load import Request
from e2e.harness.metrics import total
from e2e.host import dynamo
from e2e.rig import guard
from e2e.rig.processes import MODEL_NAME, Pod, Processes, answers

PAIRS = 400
PROMPT_TOKENS = (256, 4096)
_CANCEL_SECONDS = 10
_MINUTES_OF_TOKENS = 4000


@dataclass(frozen=True)
class Trial:
    version: str

    async def run(self, processes: Processes) -> Json:
        with Processes(dynamo.python(self.version), _folder(processes)) as own:
            frontend = await own.frontend([], {})
            await _mocker(own, MODEL_NAME, 100)
            slow = await _mocker(own, "slow", 0.1)
            for model in (MODEL_NAME, "slow"):
                await answers(f"{frontend.url}/v1/models", f'"{model}"')
            guarded = await guard.start(own, frontend, Sizing(sizes_of(1, 10_000), 4))
            return {
                "added_ms": {n: await added_ms(frontend, guarded, n) for n in PROMPT_TOKENS},
                "cancelled_after_ms": {
                    name: await cancelled_after_ms(guarded, slow, stream)
                    for name, stream in (("stream", True), ("whole", False))
                },
                "admin": await admin_routes(frontend, guarded),
            }


def _folder(processes: Processes) -> Path:
    (folder := processes.folder / "trial").mkdir()
    return folder


async def _mocker(processes: Processes, model: str, speedup: float) -> Pod:
    args = [
        *("-m", "dynamo.mocker", "--model-path", str(dynamo.model()), "--model-name", model),
        *("--speedup-ratio", str(speedup), "--endpoint", f"dyn://{model}.backend.generate"),
    ]
    return await processes.worker(model, args, {})


async def added_ms(frontend: Pod, guarded: Pod, prompt_tokens: int) -> Json:
    """To the first token. Requests alternate between the two ways, each on a reused connection."""
    request = Request(tokens=1, prompt_tokens=prompt_tokens, model=MODEL_NAME)
    times: dict[str, list[float]] = {frontend.url: [], guarded.url: []}
    async with aiohttp.ClientSession(headers={"Content-Type": "application/json"}) as session:
        for _ in range(PAIRS):
            for url, taken in times.items():
                body = json.dumps(request.body())
                await asyncio.sleep(0.01)
                started = time.perf_counter()
                async with session.post(f"{url}/v1/completions", data=body) as response:
                    response.raise_for_status()
                    await response.content.readuntil(b"data:")
                    taken.append((time.perf_counter() - started) * 1000)
                    await response.read()
    direct, through = (statistics.quantiles(taken, n=20) for taken in times.values())
    return {
        "direct_median": round(direct[9], 2),
        "median": round(through[9] - direct[9], 2),
        "p95": round(through[18] - direct[18], 2),
    }


async def cancelled_after_ms(guarded: Pod, worker: Pod, stream: bool) -> float | None:
    """From a client's disconnect until the worker has dropped a request that would take minutes."""

    async def until_running(count: int) -> None:
        gauge = "dynamo_component_inflight_requests"
        while total(await answers(f"{worker.url}/metrics"), gauge) != count:
            await asyncio.sleep(0.01)

    body = Request(tokens=_MINUTES_OF_TOKENS, model="slow", extra={"stream": stream}).body()
    _, writer = await asyncio.open_connection(LOOPBACK, guarded.port)
    writer.write(spellings.http1("POST", "/v1/completions", json.dumps(body).encode()))
    await asyncio.wait_for(until_running(1), 60)
    await asyncio.sleep(1)
    await asyncio.wait_for(until_running(1), 1)
    writer.close()
    started = time.perf_counter()
    try:
        await asyncio.wait_for(until_running(0), _CANCEL_SECONDS)
    except TimeoutError:
        return None
    return round((time.perf_counter() - started) * 1000)


async def admin_routes(frontend: Pod, guarded: guard.Guard) -> Json:
    """The frontend's own port comes last, and shows that the spellings can work."""
    body = json.dumps({"model": MODEL_NAME, "active_decode_blocks_threshold": 0.123}).encode()
    through = await asyncio.to_thread(spellings.answered, guarded.url, body)
    changed = "0.123" in await answers(f"{guarded.admin_url}/busy_threshold", "thresholds")
    direct = await asyncio.to_thread(spellings.answered, frontend.url, body)
    return {
        "spellings": len(list(spellings.requests(body))),
        "answered": len(through),
        "changed": changed,
        "answered_without_guard": len(direct),
    }
