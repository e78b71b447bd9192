import asyncio
import contextlib

from dgd_admission.api.meta import Key
from dgd_admission.controller.runtime import queue
from dgd_admission.controller.runtime.health import LoopHealth

A, B = Key("team", "a"), Key("team", "b")


@contextlib.asynccontextmanager
async def running(reconcile, *keys, health=None):
    work = queue.WorkQueue("test", health or LoopHealth(), workers=2)
    task = asyncio.create_task(work.run(reconcile, keys))
    try:
        async with asyncio.timeout(30):
            yield work
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)


async def test_changes_during_a_reconcile_cause_one_more_reconcile():
    passes, release = asyncio.Queue(), asyncio.Event()

    async def reconcile(key):
        passes.put_nowait(key)
        if key == A:
            await release.wait()

    async with running(reconcile, A) as work:
        assert await passes.get() == A
        for key in (A, A, A, B):
            work.add(key)
        assert await passes.get() == B
        release.set()
        assert await passes.get() == A
        work.add(B)
        assert await passes.get() == B
        assert passes.empty()


async def test_a_key_that_crashes_is_retried_and_blocks_no_other(monkeypatch):
    monkeypatch.setattr(queue, "FIRST_RETRY", 0.001)
    seen, recovered = [], asyncio.Event()

    async def reconcile(key):
        seen.append(key)
        if key == A and seen.count(A) < 3:
            raise RecursionError
        if key == A:
            recovered.set()

    async with running(reconcile, A, B):
        await recovered.wait()
    assert seen == [A, B, A, A]


async def test_a_reconcile_that_hangs_is_cut_off_and_retried(monkeypatch):
    monkeypatch.setattr(queue, "RECONCILE_TIMEOUT", 0.01)
    monkeypatch.setattr(queue, "FIRST_RETRY", 0.001)
    passes, health = asyncio.Queue(), LoopHealth()

    async def reconcile(key):
        passes.put_nowait(list(health.ages()))
        await asyncio.Event().wait()

    async with running(reconcile, A, health=health):
        assert [len(await passes.get()), len(await passes.get())] == [1, 1]
    assert health.ages() == {}


async def test_a_returned_delay_brings_another_reconcile():
    passes = asyncio.Queue()

    async def reconcile(key):
        passes.put_nowait(key)
        return 0.001

    async with running(reconcile, A) as work:
        assert [await passes.get(), await passes.get()] == [A, A]
        assert work.caught_up.is_set()
    assert not work.caught_up.is_set()
