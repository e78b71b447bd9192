"""The `openai` client with its default retries, against an overloaded pool behind the guard."""

import asyncio
import collections
import random
import statistics
import time
from dataclasses import dataclass
from typing import NamedTuple

import openai

from dgd_admission.admission.dialects import PER_RANK_NAMES
from dgd_admission.api.limits import Limit
from dgd_admission.api.names import Json
from e2e.harness.load import OVERLOADED, VOCABULARY
from e2e.host import dynamo
from e2e.rig import guard
from e2e.rig.processes import MODEL_NAME, Processes, answers

PLACES = 16
_TOKENS = 6
_CALM = 0.6


class Arm(NamedTuple):
    retry_after: range
    retries: int = openai.DEFAULT_MAX_RETRIES


class Call(NamedTuple):
    answered: bool
    waited: float
    """Seconds until its answer began, or until it gave up."""
    broken: bool = False
    """It ended in something other than an answer or a refusal."""


@dataclass(frozen=True)
class Overload:
    """Calls arrive at `load` times the capacity for `seconds`, then calmly for `calm_seconds`."""

    load: float
    seconds: float
    calm_seconds: float
    arms: tuple[tuple[str, Arm], ...]
    seed: int = 0

    async def run(self, processes: Processes) -> Json:
        frontend = await processes.frontend([], {})
        limits = {Limit.REQUEST_LIMIT: PLACES, Limit.QUEUE_LIMIT: 2}
        args = [
            *("-m", "dynamo.mocker", "--model-path", str(dynamo.model())),
            *("--model-name", MODEL_NAME, "--speedup-ratio", "0.015"),
        ]
        env = {PER_RANK_NAMES[limit]: str(value) for limit, value in limits.items()}
        await processes.worker("aggregated", args, env)
        await answers(f"{frontend.url}/v1/models", f'"{MODEL_NAME}"')
        capacity = await _capacity(frontend.url)
        results: Json = {"capacity": round(capacity, 1)}
        for name, arm in self.arms:
            guarded = await guard.start(processes, frontend, retry_after=arm.retry_after)
            results[name] = await _offer(guarded.url, arm.retries, self._arrivals(capacity))
        return results

    def _arrivals(self, capacity: float) -> list[float]:
        rng, now, times = random.Random(self.seed), 0.0, []
        while now < self.seconds + self.calm_seconds:
            times.append(now)
            now += rng.expovariate(capacity * (self.load if now < self.seconds else _CALM))
        return times


async def _call(client: openai.AsyncOpenAI, delay: float = 0) -> Call:
    await asyncio.sleep(delay)
    started = time.monotonic()
    try:
        stream = await client.completions.create(
            model=MODEL_NAME,
            prompt=random.choices(VOCABULARY, k=16),
            max_tokens=_TOKENS,
            stream=True,
            extra_body={"ignore_eos": True},
        )
    except openai.APIError as error:
        refused = isinstance(error, openai.APIStatusError) and error.status_code == OVERLOADED
        return Call(False, time.monotonic() - started, broken=not refused)
    waited = time.monotonic() - started
    async for _ in stream:
        pass
    return Call(True, waited)


async def _capacity(url: str) -> float:
    """Calls a second, with every place taken."""
    async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="none") as client:
        await _call(client)
        started = time.monotonic()
        await asyncio.gather(*(_call(client) for _ in range(PLACES)))
        return PLACES / (time.monotonic() - started)


async def _offer(url: str, retries: int, arrivals: list[float]) -> Json:
    attempts: collections.Counter[int] = collections.Counter()
    started = time.monotonic()

    async def count(_: object) -> None:
        attempts[int(time.monotonic() - started)] += 1

    async def pulse() -> None:
        while True:
            before = time.monotonic()
            await asyncio.sleep(0.1)
            stalls.append(time.monotonic() - before - 0.1)

    stalls: list[float] = []
    watching = asyncio.create_task(pulse())
    async with openai.AsyncOpenAI(
        base_url=f"{url}/v1",
        api_key="none",
        max_retries=retries,
        http_client=openai.DefaultAsyncHttpxClient(event_hooks={"request": [count]}),
    ) as client:
        calls = await asyncio.gather(*(_call(client, delay) for delay in arrivals))
    watching.cancel()
    answered, failed = ([c.waited for c in calls if c.answered is ok] for ok in (True, False))
    return {
        "calls": len(calls),
        "answered": round(len(answered) / len(calls), 3),
        "broken": sum(call.broken for call in calls),
        "attempts_per_call": round(attempts.total() / len(calls), 2),
        "most_attempts_in_a_second": max(attempts.values()),
        "mean_wait_of_answered": round(statistics.mean(answered), 1),
        "mean_wait_of_failed": round(statistics.mean(failed), 1) if failed else None,
        # Of this process. A busy machine bunches the attempts, and the run then says little.
        "longest_stall": round(max(stalls), 1),
    }
