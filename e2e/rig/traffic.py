"""An open-loop load generator: Poisson arrivals that wait for no answer."""

import asyncio
import itertools
import json
import math
import random
import statistics
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import aiohttp

from dgd_admission.api.names import Json

TOKEN_IDS = range(1000, 40000)
BLOCK_TOKENS = 512


@dataclass(frozen=True)
class Arrival:
    at: float
    input_tokens: int
    output_tokens: int
    blocks: tuple[int, ...] = ()
    """A number for each `BLOCK_TOKENS` of the prompt. Equal numbers stand for equal tokens."""


@dataclass(frozen=True)
class Traffic:
    rate: float
    input_tokens: int
    output_tokens: int
    spread: float = 0.0
    """Each length is uniform within this share of its mean."""
    sigma: float = 0.0
    """Or log-normal, with this standard deviation of its logarithm."""

    def lengths(self, rng: random.Random) -> tuple[int, int]:
        """Of one request's prompt and answer."""

        def factor() -> float:
            if self.sigma:
                return rng.lognormvariate(-(self.sigma**2) / 2, self.sigma)
            return 1 + self.spread * rng.uniform(-1, 1)

        prompt, answer = (round(n * factor()) for n in (self.input_tokens, self.output_tokens))
        return max(prompt, 1), max(answer, 2)


@dataclass(frozen=True)
class Clump:
    """Requests that arrive in one instant. The rate of `traffic` plays no part."""

    requests: int
    traffic: Traffic


@dataclass(frozen=True)
class Objective:
    ttft: float
    itl: float


@dataclass
class Request:
    due: float
    lag: float
    """How late it was sent. A large lag means that the machine starved the run."""
    outcome: str = "open"
    ttft: float = math.inf
    itl: float = math.inf


class Client:
    """Sends requests without waiting for their answers. Those still open end with the block."""

    def __init__(
        self, model: str, seed: int = 0, overloaded: int = 529, words: Mapping[int, str] = {}
    ) -> None:
        """With `words`, prompts are sent as text: one word for each token."""
        self._words = words
        self.requests: list[Request] = []
        self._model = model
        self._overloaded = overloaded
        self._random = random.Random(seed)
        self._tasks: set[asyncio.Task[None]] = set()

    async def __aenter__(self) -> Self:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0), timeout=aiohttp.ClientTimeout()
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        tasks = list(self._tasks)
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self._session.close()

    def prompt(self, tokens: int, blocks: tuple[int, ...] = ()) -> list[int]:
        """Random token ids need no tokenizer. Only those of `blocks` can hit the prefix cache."""
        if not blocks:
            return self._random.choices(TOKEN_IDS, k=tokens)
        parts = (random.Random(block).choices(TOKEN_IDS, k=BLOCK_TOKENS) for block in blocks)
        return list(itertools.chain(*parts))[:tokens]

    async def wait(self, deadline: float) -> None:
        """Until every request has ended, or until `deadline`."""
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=deadline - time.monotonic())

    async def send_at(self, due: float, url: str, prompt: list[int], tokens: int) -> None:
        await asyncio.sleep(due - time.monotonic())
        task = asyncio.create_task(self._send(due, url, prompt, tokens))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _send(self, due: float, url: str, prompt: list[int], tokens: int) -> None:
        text_or_ids = "".join(map(self._words.__getitem__, prompt)) if self._words else prompt
        body = {"model": self._model, "prompt": text_or_ids, "max_tokens": tokens}
        data = json.dumps({**body, "ignore_eos": True, "stream": True})
        request = Request(due, lag=time.monotonic() - due)
        self.requests.append(request)
        try:
            async with self._session.post(
                f"{url}/v1/completions", data=data, headers={"Content-Type": "application/json"}
            ) as response:
                if response.status != 200:
                    shed = response.status == self._overloaded
                    request.outcome = "rejected" if shed else "failed"
                    return
                first, text = None, b""
                async for chunk in response.content.iter_any():
                    first = first or time.monotonic()
                    text = text[-1024:] + chunk
        except aiohttp.ClientError:
            request.outcome = "failed"
            return
        if first is None or b'"finish_reason":"length"' not in text:
            request.outcome = "rejected" if b'"code":529' in text else "failed"
            return
        request.outcome = "done"
        request.ttft, request.itl = first - due, (time.monotonic() - first) / (tokens - 1)


class Load(Client):
    """Sends `traffic`, which may be replaced at any time, for as long as the block runs."""

    def __init__(
        self, url: str, model: str, traffic: Traffic, seed: int = 0, overloaded: int = 529
    ) -> None:
        super().__init__(model, seed, overloaded)
        self.traffic = traffic
        self._url = url

    async def __aenter__(self) -> Self:
        await super().__aenter__()
        self._tasks.add(asyncio.create_task(self._arrive()))
        return self

    async def measure(self, seconds: float, objective: Objective) -> Json:
        """The fate of the requests due in the next `seconds`. Rejected ones count as misses."""
        start = time.monotonic()
        longest = self.traffic.output_tokens * (1 + self.traffic.spread)
        # Whatever is still open after this has missed the objective.
        await asyncio.sleep(seconds + objective.ttft + objective.itl * longest)
        sent = [request for request in self.requests if start <= request.due < start + seconds]
        done = [request for request in sent if request.outcome == "done"]
        good = [r for r in done if r.ttft <= objective.ttft and r.itl <= objective.itl]
        return {
            "offered": len(sent) / seconds,
            "goodput": len(good) / seconds,
            "completed": len(done) / seconds,
            "rejected": sum(request.outcome == "rejected" for request in sent) / len(sent),
            "failed": sum(request.outcome == "failed" for request in sent) / len(sent),
            "ttft_p50": _quantile([request.ttft for request in done], 50),
            "ttft_p95": _quantile([request.ttft for request in done], 95),
            "itl_p50": _quantile([request.itl for request in done], 50),
            "itl_p95": _quantile([request.itl for request in done], 95),
            "lag_p99": _quantile([request.lag for request in sent], 99),
        }

    async def _arrive(self) -> None:
        due = time.monotonic()
        while True:
            due += self._random.expovariate(self.traffic.rate)
            prompt, answer = self.traffic.lengths(self._random)
            await self.send_at(due, self._url, self.prompt(prompt), answer)


def _quantile(values: list[float], percent: int) -> float | None:
    if len(values) < 2:
        return None
    return statistics.quantiles(values, n=100, method="inclusive")[percent - 1]
