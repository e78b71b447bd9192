import aiohttp
import pytest

from dgd_admission.api.live_status import LiveModel, Thresholds
from dgd_admission.clients import frontend as client_module
from dgd_admission.clients.frontend import FrontendError
from dgd_admission.controller.shedder.graph import GraphShedder
from dgd_admission.controller.shedder.link import restore_thresholds
from dgd_admission.shedding.reading import PoolLayout
from tests.support.frontend import FIELDS

KV, TOKENS, BATCHES = FIELDS


async def test_every_frontend_gets_the_thresholds_of_every_model(loop):
    first, second = [await loop.add(name, models=("m", "other")) for name in "ab"]
    await loop.run(4)
    assert first.thresholds == second.thresholds
    assert all(0.1 < first.kv_share(model) < 0.6 for model in ("m", "other"))
    assert loop.shedder.states["m"].estimate.traffic.offered.value == pytest.approx(6)
    assert (loop.shedder.troubles, loop.shedder.foreign_writes) == ({}, 0)


async def test_frontends_that_track_load_separately_share_the_token_threshold(loop):
    first, _ = await loop.add("a"), await loop.add("b")
    await loop.run(4, layout=PoolLayout(shared_load=False))
    first.offered, first.refused = 30, 27
    await loop.run(4, layout=PoolLayout(shared_load=False))
    assert first.thresholds["m"][TOKENS] == loop.shedder.states["m"].thresholds.token_limit // 2


async def test_a_changed_metrics_prefix_is_followed(loop):
    mock = await loop.add("a", prefix="llm")
    await loop.run(4)
    assert mock.kv_share() < 1


async def test_a_restarted_frontend_has_the_thresholds_at_the_next_tick(loop):
    mock = await loop.add("a")
    await loop.run(6)
    before = mock.thresholds
    mock.restart()
    await loop.run(1)
    assert mock.thresholds == before
    assert loop.shedder.foreign_writes == 0


async def test_a_frontend_that_hangs_is_reported_and_the_other_is_served(loop, monkeypatch):
    sound, hanging = await loop.add("a"), await loop.add("b")
    await loop.run(4)
    hanging.hangs, before = True, len(sound.posts)
    monkeypatch.setattr(loop.client._session, "_timeout", aiohttp.ClientTimeout(total=1))
    await loop.run(1)
    assert list(loop.shedder.troubles) == ["b"]
    assert len(sound.posts) == before + 1
    assert loop.shedder.states["m"].estimate.traffic.offered.value == pytest.approx(6)


async def test_with_no_frontend_to_read_the_thresholds_are_kept(loop):
    mock = await loop.add("a")
    await loop.run(4)
    before = loop.shedder.states["m"].thresholds
    await mock.close()
    await loop.run(3)
    assert loop.shedder.states["m"].thresholds == before
    assert list(loop.shedder.troubles) == ["a"]


async def test_a_foreign_write_is_overwritten_and_counted(loop):
    mock = await loop.add("a")
    await loop.run(4)
    mock.thresholds["m"] |= {KV: 0.0, BATCHES: 0.0}
    await loop.run(2)
    assert mock.kv_share() > 0.1
    assert mock.thresholds["m"][BATCHES] == Thresholds().prefill_batches
    assert loop.shedder.foreign_writes == 1


async def test_audit_finds_thresholds_and_posts_none(loop):
    mock = await loop.add("a")
    await loop.run(4, enforce=False)
    assert loop.shedder.states["m"].thresholds.kv_share < 1
    assert (mock.posts, loop.originals) == ([], {})


async def test_a_closed_admin_api_is_reported(loop):
    mock = await loop.add("a")
    mock.admin_api = False
    await loop.run(2)
    assert loop.shedder.troubles == {"a": "its admin API is closed"}


async def test_nothing_is_posted_that_could_not_be_restored(loop):
    async def refuse(frontend, original):
        raise FrontendError("no record")

    mock, loop.shedder = await loop.add("a"), GraphShedder(loop.client, refuse)
    await loop.run(4)
    assert (mock.posts, loop.shedder.troubles) == ([], {"a": "no record"})


async def test_a_frontend_gets_back_what_it_started_with(loop):
    mock = await loop.add("a", **{KV: 0.85})
    await loop.run(4)
    assert mock.kv_share() < 0.85
    await restore_thresholds(loop.client, *loop.frontends)
    assert mock.thresholds["m"] == {KV: 0.85, TOKENS: 2**53, BATCHES: 1e9}


async def test_a_lost_record_is_written_again_with_the_original_thresholds(loop):
    mock = await loop.add("a", **{KV: 0.85})
    await loop.run(4)
    loop.originals.clear()
    await loop.run(1)
    await restore_thresholds(loop.client, *loop.frontends)
    assert mock.kv_share() == 0.85


async def test_a_reply_that_is_too_large_is_dropped(loop, monkeypatch):
    await loop.add("a")
    monkeypatch.setattr(client_module, "MAX_REPLY_BYTES", 1000)
    await loop.run(1)
    assert "is over" in loop.shedder.troubles["a"]


async def test_a_stored_threshold_of_0_does_not_wait_for_low_load(loop):
    stored = LiveModel(name="m", kv_threshold=0, offered=9, shed_share=1)
    mock, loop.shedder = await loop.add("a"), GraphShedder(loop.client, loop.record, [stored])
    mock.active = mock.offered = 0
    await loop.run(3)
    assert mock.kv_share() == 1
