"""How the loop reaches a frontend, and what it posts to each release."""

import asyncio
import socket

import pytest
from aiohttp import web

from dgd_admission.api.live_status import LiveModel, Thresholds
from dgd_admission.clients.frontend import FrontendClient, FrontendError, root_url
from dgd_admission.controller.shedder.graph import GraphShedder
from dgd_admission.controller.shedder.link import restore_thresholds
from dgd_admission.controller.shedder.pods import _parsed
from tests.support.frontend import BATCH_TOKENS, FIELDS, MockFrontend

KV, TOKENS, BATCHES = FIELDS


@pytest.fixture
def asked(monkeypatch):
    """Returns the port of each request."""
    ports, request = [], FrontendClient._request

    def spy(self, method, url, body=None):
        ports.append(url.port)
        return request(self, method, url, body)

    monkeypatch.setattr(FrontendClient, "_request", spy)
    return ports


@pytest.fixture
def closed_port():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield root_url(*bound.getsockname())


@pytest.fixture
async def stranger():
    made = await MockFrontend().listen()
    yield made
    await made.close()


def remembering(loop, **thresholds):
    known = LiveModel(name="m", offered=0, shed_share=0, **thresholds)
    loop.shedder = GraphShedder(loop.client, loop.record, [known])


async def test_the_separate_admin_port_is_used_to_set_and_to_restore_thresholds(loop):
    mock = await loop.add("a", **{KV: 0.85})
    await mock.listen_for_admin()
    await loop.run(4)
    assert (loop.shedder.troubles, bool(mock.posts)) == ({}, True)
    mock.thresholds["m"][KV] = 0.1
    await restore_thresholds(loop.client, *loop.frontends)
    assert mock.kv_share() == 0.85


async def test_a_closed_separate_port_is_tried_once_for_each_start(loop, asked, closed_port):
    mock = await loop.add("a")
    loop.admin_urls["a"] = closed_port
    await loop.run(20)
    assert (asked.count(closed_port.port), len(mock.posts)) == (1, 20)
    mock.restart()
    await loop.run(20)
    assert (asked.count(closed_port.port), len(mock.posts)) == (2, 40)


async def test_a_separate_port_that_opens_late_is_found(loop, asked, stranger):
    mock, port = await loop.add("a"), stranger.url.port
    await stranger.close()
    mock.separate_admin, loop.admin_urls["a"] = True, stranger.url
    await loop.run(40)
    assert f"neither port {port}" in loop.shedder.troubles["a"]
    assert asked.count(port) < 10

    await mock.listen_for_admin(port)
    await loop.run(20)
    assert (loop.shedder.troubles, bool(mock.posts)) == ({}, True)


async def test_a_separate_port_that_never_answers_delays_no_post(loop, asked, stranger):
    mock = await loop.add("a")
    stranger.hangs, loop.admin_urls["a"] = True, stranger.url
    async with asyncio.timeout(1.9):
        await loop.run(5)
    assert (len(mock.posts), asked.count(stranger.url.port)) == (5, 1)


async def test_another_program_on_the_separate_port_gets_no_post(loop, stranger):
    methods = []

    async def answer(method, path, body):
        methods.append(method)
        return web.json_response({"status": "ok"})

    mock = await loop.add("a")
    stranger.answer, loop.admin_urls["a"] = answer, stranger.url
    await loop.run(5)
    assert (len(mock.posts), methods) == (5, ["GET"])


async def test_thresholds_behind_a_lost_admin_port_do_not_count_as_restored(loop, closed_port):
    mock = await loop.add("a")
    await mock.listen_for_admin()
    await loop.run(3)
    loop.admin_urls["a"] = closed_port
    with pytest.raises(FrontendError, match="neither port"):
        await restore_thresholds(loop.client, *loop.frontends)


def test_a_record_without_tls_or_an_admin_port_means_the_clients_port():
    record = _parsed('{"port":8000,"models":{"m":{"kvShare":0.85}}}')
    assert (record.ports, record.models) == ((8000, False, None), {"m": Thresholds(kv_share=0.85)})


@pytest.mark.parametrize("fate", ["ignored", "refused"])
async def test_without_the_absolute_token_threshold_the_fractional_one_is_set(loop, fate):
    remembering(loop, kv_threshold=0.3, prefill_tokens_threshold=2048)
    mock = await loop.add("a", **{BATCHES: 3.0})
    mock.token_threshold = fate
    await loop.run(1)
    assert mock.thresholds["m"][BATCHES] == 2048 / BATCH_TOKENS
    mock.posts = []
    await loop.run(3)
    assert [TOKENS in post for post in mock.posts] == [False] * 3
    assert (loop.shedder.troubles, loop.shedder.foreign_writes) == ({}, 0)

    await restore_thresholds(loop.client, *loop.frontends)
    assert mock.thresholds["m"][BATCHES] == 3


async def test_an_adapter_gets_no_post(loop):
    mock = await loop.add("a")
    mock.adapters = ["z-adapter"]
    await loop.run(4)
    assert {post["model"] for post in mock.posts} == set(loop.shedder.states) == {"m"}


async def test_an_adapter_on_record_does_not_undo_the_restore(loop):
    mock = await loop.add("a")
    mock.adapters = ["z-adapter"]
    loop.originals["a"] = {"m": Thresholds(kv_share=0.85), "z-adapter": Thresholds(kv_share=0.2)}
    await restore_thresholds(loop.client, *loop.frontends)
    assert mock.kv_share() == 0.85


async def test_a_frontend_whose_page_fails_still_gets_the_thresholds(loop):
    mock = await loop.add("a")
    await loop.run(4)
    before = mock.thresholds
    mock.page = lambda: "dynamo_frontend_queued_requests{model= many"
    mock.restart()
    await loop.run(1)
    assert (mock.thresholds, list(loop.shedder.troubles)) == (before, ["a"])


async def test_before_1_7_the_gauges_of_a_worker_that_has_gone_are_left_out(loop, samples):
    mock = await loop.add("a")
    page, answer = mock.page, mock.answer
    gone = 'dynamo_frontend_worker_active_decode_blocks{dp_rank="0",worker_id="9"} 0\n'
    mock.page = lambda: page().replace("router_worker_state", "unknown") + gone

    async def with_health(method, path, body):
        if path == "/health":
            return web.json_response({"instances": [{"instance_id": 0}]})
        return await answer(method, path, body)

    mock.answer = with_health
    await loop.run(3)
    assert (samples[-1].pool.ranks, samples[-1].router_load.kv_share) == (1, 0.1)
