"""A streaming client for Dynamo's frontend that tells apart each way a request can end."""

import asyncio
import collections
import json
import random
import threading
import time
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Self

import aiohttp

from dgd_admission.api.names import Json
from e2e.harness.graphs import MODEL
from e2e.host.wait import wait_until

OVERLOADED = 529
VOCABULARY = range(1000, 40000)


class Outcome(StrEnum):
    ANSWERED = "answered"
    REJECTED = "rejected"
    """Shed with HTTP 529."""
    FAILED = "failed"
    """Any other status, or no response."""
    CUT = "cut"
    """HTTP 200, and then a stream that ended before its last token."""


@dataclass(frozen=True)
class Request:
    tokens: int = 8
    prompt_tokens: int = 16
    model: str = MODEL
    extra: Json = field(default_factory=dict)
    timeout: float = 300

    def body(self) -> Json:
        # A new prompt each time, or the engine's prefix cache would skip the prefill.
        prompt = random.choices(VOCABULARY, k=self.prompt_tokens)
        length = {"max_tokens": self.tokens, "ignore_eos": True}
        return {"model": self.model, "prompt": prompt, "stream": True, **length, **self.extra}


@dataclass(frozen=True)
class Reply:
    outcome: Outcome
    started: float
    """On the clock of `time.monotonic`."""
    seconds: float
    detail: str = ""


class Tally(list[Reply]):
    def of(self, *outcomes: Outcome) -> list[Reply]:
        return [reply for reply in self if reply.outcome in outcomes]

    @property
    def answered(self) -> int:
        return len(self.of(Outcome.ANSWERED))

    @property
    def rejected(self) -> int:
        return len(self.of(Outcome.REJECTED))

    @property
    def lost(self) -> list[Reply]:
        """Those that failed or were cut."""
        return self.of(Outcome.FAILED, Outcome.CUT)

    def __repr__(self) -> str:
        counts = collections.Counter(f"{r.outcome} {r.detail}".strip() for r in self)
        return ", ".join(f"{count} {what}" for what, count in counts.most_common()) or "nothing"


def burst(url: str, count: int, retry_after: float | None = None, **request: Any) -> Tally:
    """Sends `count` requests at once and waits for them all. See `Request` for the options.

    With `retry_after`, one that is rejected is sent once more, that many seconds later.
    """

    async def send(session: aiohttp.ClientSession) -> Reply:
        reply = await _send(session, url, Request(**request))
        if retry_after is None or reply.outcome != Outcome.REJECTED:
            return reply
        await asyncio.sleep(retry_after)
        return await _send(session, url, Request(**request))

    async def send_all() -> Tally:
        async with _session() as session:
            return Tally(await asyncio.gather(*(send(session) for _ in range(count))))

    return asyncio.run(send_all())


def wait_until_serving(url: str, model: str = MODEL) -> None:
    """A Ready pod is not yet one that the frontend routes to."""

    def answers() -> bool:
        tally = burst(url, 1, tokens=1, model=model, timeout=30)
        assert tally.answered, tally
        return True

    wait_until(answers, f"an answer from the model {model}", timeout=300)


class Traffic:
    """Clients that send one request after another for the length of a `with` block.

    Leaving the block waits for the requests that are under way. `tally` grows as they end.
    """

    LONGEST = 1800
    """Seconds after which the clients stop by themselves."""

    def __init__(
        self, url: str, clients: int = 2, pause: float = 0.2, reuse: bool = False, **request: Any
    ) -> None:
        """With `reuse`, a connection lasts until the frontend closes it."""
        self.tally = Tally()
        self._reuse = reuse
        self._url, self._clients, self._pause = url, clients, pause
        self._request = Request(**request)
        self._stopping = self._abandoning = False
        self._thread = threading.Thread(target=lambda: asyncio.run(self._run()), daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, error: object, *_: object) -> None:
        self._stopping, self._abandoning = True, error is not None
        self._thread.join()

    def wait_for_answers(self, count: int = 1) -> None:
        """Waits for that many answers to requests that start from now on."""
        since = time.monotonic()

        def enough() -> bool:
            fresh = Tally(reply for reply in self.tally if reply.started >= since)
            assert fresh.answered >= count, fresh
            return True

        wait_until(enough, f"{count} more answers", timeout=300)

    async def _run(self) -> None:
        deadline = time.monotonic() + self.LONGEST

        async def client(session: aiohttp.ClientSession) -> None:
            while not self._stopping and time.monotonic() < deadline:
                self.tally.append(await _send(session, self._url, self._request))
                await asyncio.sleep(self._pause)

        async with _session(self._reuse) as session:
            running = {asyncio.create_task(client(session)) for _ in range(self._clients)}
            while running and not self._abandoning:
                done, running = await asyncio.wait(running, timeout=0.2)
                for task in done:
                    task.result()
            for task in running:
                task.cancel()


def _session(reuse: bool = False) -> aiohttp.ClientSession:
    """The Service spreads connections, not requests. Either way, aiohttp retries no POST."""
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0, force_close=not reuse))


async def _send(session: aiohttp.ClientSession, url: str, request: Request) -> Reply:
    started = time.monotonic()
    outcome, detail = Outcome.FAILED, ""
    timeout = aiohttp.ClientTimeout(total=request.timeout)
    try:
        async with session.post(
            f"{url}/v1/completions", json=request.body(), timeout=timeout
        ) as response:
            if response.status == OVERLOADED:
                outcome = Outcome.REJECTED
            elif response.status != 200:
                detail = f"HTTP {response.status}: {(await response.text())[:200]}"
            else:
                outcome = Outcome.CUT
                detail = _stream_fault(await response.text())
                outcome = Outcome.CUT if detail else Outcome.ANSWERED
    except (aiohttp.ClientError, TimeoutError) as error:
        detail = type(error).__name__
    return Reply(outcome, started, time.monotonic() - started, detail)


def _stream_fault(stream: str) -> str:
    """Why a stream of server-sent events is not a whole answer, or nothing."""
    data = [line[5:].strip() for line in stream.splitlines() if line.startswith("data:")]
    if data[-1:] != ["[DONE]"]:
        return "the stream has no end marker"
    events = [json.loads(event) for event in data[:-1]]
    if errors := [event["error"] for event in events if "error" in event]:
        return str(errors[0])[:200]
    reasons = {choice.get("finish_reason") for event in events for choice in event["choices"]}
    return "" if reasons & {"length", "stop"} else "the stream ended before its last token"
