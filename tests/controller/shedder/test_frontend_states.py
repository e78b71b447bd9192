"""What the control law is told while frontends start, drain, hang or die."""

import asyncio

import aiohttp
import pytest


async def idle(loop, name):
    mock = await loop.add(name)
    mock.active = mock.offered = 0
    return mock


def impatient(loop, monkeypatch):
    monkeypatch.setattr(loop.client._session, "_timeout", aiohttp.ClientTimeout(total=1))


async def test_an_old_frontend_that_carries_the_traffic_is_counted_once(loop, samples):
    old = await loop.add("old")
    old.kv_router = old.admin_api = False
    await loop.run(3)
    await idle(loop, "new")
    await loop.run(2)
    loop.leaving.add("old")
    await loop.run(3)
    assert {(s.offered, s.active, s.router_load, s.enforced) for s in samples} == {
        (3, 8, None, False)
    }

    old.active = old.offered = 0
    loop.mocks["new"].active, loop.mocks["new"].offered = 8, 3
    await loop.run(1)
    assert (samples[-1].router_load.kv_share, samples[-1].enforced) == (0.1, True)


async def test_a_frontend_that_has_died_stands_for_no_traffic(loop, samples):
    _, dying = await loop.add("a"), await loop.add("b")
    await loop.run(4)
    await dying.close()
    await loop.run(2)
    assert (samples[-1].offered, samples[-1].active) == (3, 8)


async def test_a_frontend_that_hangs_scales_every_count_and_delays_one_tick(
    loop, samples, monkeypatch
):
    sound, hanging = await loop.add("a"), await loop.add("b")
    await loop.run(4)
    hanging.hangs = True
    impatient(loop, monkeypatch)
    await loop.run(1)
    sound.posts = []
    async with asyncio.timeout(0.9):
        await loop.run(2)
    assert (len(sound.posts), list(loop.shedder.troubles)) == (2, ["b"])
    last = samples[-1]
    assert (last.offered, last.ttft.count, last.finished) == pytest.approx((6, 6, 6))
    assert (last.prompt_tokens, last.output_tokens) == pytest.approx((6 * 256, 6 * 48))

    loop.leaving.add("b")
    await loop.run(10)
    assert samples[-1].offered == 3


async def test_an_idle_frontend_does_not_stand_for_a_busy_one(loop, samples, monkeypatch):
    busy, _ = await loop.add("a"), await idle(loop, "b")
    await loop.run(4)
    busy.hangs, before = True, len(samples)
    impatient(loop, monkeypatch)
    await loop.run(2)
    assert len(samples) == before


async def test_a_drained_frontend_contributes_no_router_load(loop, samples):
    _, drained = await loop.add("a"), await idle(loop, "b")
    page = drained.page
    drained.page = lambda: page().replace('worker_type="decode"} 0', 'worker_type="decode"} 999')
    loop.leaving.add("b")
    await loop.run(3)
    assert samples[-1].router_load.kv_share == 0.1
