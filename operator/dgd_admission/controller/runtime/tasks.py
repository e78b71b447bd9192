"""Helpers for sharing one event loop."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

import orjson

from dgd_admission.api.names import Json

T = TypeVar("T")

_LARGE_BYTES = 50_000


async def race(*coroutines: Coroutine[Any, Any, object]) -> None:
    """Runs the coroutines until one ends, cancels the others, and raises the first one's error."""
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    for task in done:
        task.result()


async def wait_for(event: asyncio.Event, seconds: float) -> bool:
    """Whether the event was set in time."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()


async def off_loop_if_large(dgd: Json, work: Callable[[], T]) -> T:
    """Runs `work` on a thread if the DGD is large, so that the Lease and probes are not delayed."""
    return await asyncio.to_thread(work) if is_large(dgd) else work()


def is_large(dgd: Json) -> bool:
    try:
        return len(orjson.dumps(dgd.get("spec"))) > _LARGE_BYTES
    except orjson.JSONEncodeError:
        return True


async def forever() -> None:
    await asyncio.Event().wait()
