"""The guard's configuration and scripts, run by real HAProxy."""

import asyncio
import signal
import subprocess

import pytest
from yarl import URL

from dgd_admission.admission.sizes import CLASS_HEADER, SizeBucket
from dgd_admission.clients.frontend import FrontendClient, NoConnectionError
from dgd_admission.standalone import guard, guard_scripts
from dgd_admission.standalone.guard import Sizing
from e2e.harness import spellings
from e2e.harness.metrics import total
from e2e.rig.processes import answers
from tests.support.guarded import Backend, guarded

SIZING = Sizing((SizeBucket(0, 9), SizeBucket(100, 5), SizeBucket(10_000, 1)), 2.5)
CHAT = "/v1/chat/completions"


async def chunks(size):
    for start in range(0, size, 1000):
        yield b"a" * min(1000, size - start)


async def test_no_spelling_of_an_admin_route_reaches_the_frontend():
    async with guarded() as pod:
        for request in spellings.requests(b"{}"):
            await asyncio.to_thread(spellings.exchange, pod.url(""), request)
        assert {request.path for request in pod.backend.seen} == {"/live"}
        assert not any("Upgrade" in request.headers for request in pod.backend.seen)
        for spell in (spellings.http1, spellings.http2):
            await asyncio.to_thread(spellings.exchange, pod.url(""), spell("POST", CHAT, b"{}"))
        assert [request.path for request in pod.backend.seen[-2:]] == [CHAT, CHAT]


async def test_the_admin_port_serves_only_admin_routes_from_whichever_port_has_them():
    async with guarded() as pod, asyncio.timeout(60):
        await answers(pod.admin("/busy_threshold"))
        assert (await pod.session.post(pod.admin(CHAT))).status == 404
        assert [request.path for request in pod.backend.seen] == ["/busy_threshold"]
        async with Backend().listening(pod.layout.frontend_admin) as separate:
            while not separate.seen:
                await answers(pod.admin("/router_policy"))
                await asyncio.sleep(0.1)


async def test_a_refusal_has_a_retry_after_header():
    async def told(query):
        async with pod.session.post(pod.url(f"{CHAT}?{query}")) as response:
            return response.headers.get("Retry-After")

    async with guarded() as pod:
        for status in guard.REFUSALS:
            waits = {int(await told(f"status={status}")) for _ in range(30)}
            assert len(waits) > 1
            assert waits <= set(guard.RETRY_AFTER)
        assert [await told(f"status={status}") for status in (200, 400, 500)] == [None] * 3
        assert await told("status=529&told=77") == "77"


async def test_without_its_frontend_it_sends_clients_elsewhere_and_is_not_ready():
    async with guarded() as pod, asyncio.timeout(60):
        await answers(pod.admin(guard.READY_PATH))
        await pod.frontend.aclose()
        response = await pod.session.post(pod.url(CHAT))
        assert (await response.json())["code"] == response.status == 503
        assert "Retry-After" in response.headers
        assert response.headers["Connection"] == "close"
        async with FrontendClient() as operator:
            with pytest.raises(NoConnectionError):
                await operator.metrics(URL(pod.url("")), ())
        while (await pod.session.get(pod.admin(guard.READY_PATH))).ok:
            await asyncio.sleep(0.2)


async def test_the_body_size_overrides_the_clients_class_header():
    forged = [(CLASS_HEADER, "tokens-0"), (CLASS_HEADER.upper(), "mine")]
    cases = {0: 0, 249: 0, 250: 100, 24_999: 100, 25_000: 10_000, 3_000_000: 10_000}
    async with guarded(SIZING) as pod:
        for size, tokens in cases.items():
            for body in (b"a" * size, chunks(size)) if size < 2**20 else (chunks(size),):
                response = await pod.session.post(pod.url(CHAT), data=body, headers=forged)
                assert await response.text() == str(size)
                assert pod.backend.seen[-1].headers.getall(CLASS_HEADER) == [f"tokens-{tokens}"]
        padding = {f"padding-{index}": "a" * 8000 for index in range(10)}
        await pod.session.post(pod.url(CHAT), data=chunks(30_000), headers=padding)
        assert pod.backend.seen[-1].headers[CLASS_HEADER] == "tokens-10000"


async def test_without_sizes_the_clients_class_header_is_passed_on():
    async with guarded() as pod:
        await pod.session.post(pod.url(CHAT), headers={CLASS_HEADER: "mine"})
        await pod.session.post(pod.url(CHAT))
        assert [r.headers.get(CLASS_HEADER) for r in pod.backend.seen] == ["mine", None]


@pytest.mark.parametrize(("sizing", "counted"), [(None, (300, 2)), (SIZING, (350, 3))])
async def test_it_counts_admitted_inference_of_a_known_size(sizing, counted):
    async with guarded(sizing) as pod:
        for path, body in (
            (CHAT, b"a" * 100),
            ("/v1/completions", b"a" * 200),
            (CHAT, chunks(50)),
            (CHAT, chunks(500_000)),
            (f"{CHAT}?status=529", b"a" * 7),
            ("/v1/files", b"a" * 7),
        ):
            await (await pod.session.post(pod.url(path), data=body)).read()
        page = await answers(pod.admin(guard.METRICS_PATH))
        assert (total(page, guard.BYTES_COUNTER), total(page, guard.REQUESTS_COUNTER)) == counted
        async with FrontendClient() as client:
            assert await client.body_bytes(URL(pod.admin(""))) == counted[0]
            assert await client.body_bytes(URL(pod.url(""))) is None
        assert guard.BYTES_COUNTER not in await answers(pod.url(guard.METRICS_PATH))


@pytest.mark.parametrize("path", ["/stream", "/silent"])
async def test_a_disconnect_reaches_the_frontend(path):
    async with guarded(SIZING) as pod, asyncio.timeout(60):
        reader, writer = await asyncio.open_connection(guard.LOOPBACK, pod.layout.clients)
        writer.write(spellings.http1("POST", path, b"{}"))
        await (reader.readuntil(b"first") if path == "/stream" else pod.backend.arrived.wait())
        writer.close()
        await pod.backend.cancelled.wait()


async def test_a_websocket_works():
    async with guarded(SIZING) as pod, pod.session.ws_connect(pod.url("/socket")) as socket:
        await socket.send_str("hello")
        assert await socket.receive_str(timeout=60) == "HELLO"


async def test_the_drain_outlasts_a_stream_and_the_request_after_it_but_no_idle_connection():
    async with guarded() as pod, asyncio.timeout(120):
        idle, writer = await asyncio.open_connection(guard.LOOPBACK, pod.layout.clients)
        stream = await pod.session.post(pod.url("/stream"))
        assert await stream.content.readline() == b"first\n"
        pod.process.send_signal(signal.SIGUSR1)
        hook = await asyncio.create_subprocess_exec(
            *guard_scripts.frontend_hook(pod.layout)["exec"]["command"]
        )
        with pytest.raises(subprocess.TimeoutExpired):
            await asyncio.to_thread(pod.process.wait, 7)
        assert hook.returncode is None
        pod.backend.finish.set()
        assert await stream.read() == b"last\n"
        following = await pod.session.post(pod.url(CHAT))
        assert (following.status, following.headers["Connection"]) == (200, "close")
        assert await idle.read() == b""
        assert (await asyncio.to_thread(pod.process.wait), await hook.wait()) == (0, 0)
        writer.close()


async def test_once_it_stops_listening_it_tells_http2_to_leave_and_cuts_no_stream(monkeypatch):
    go_away = bytes([0, 0, 8, 7, 0, 0, 0, 0, 0])
    ping = bytes([0, 0, 8, 6, 0, 0, 0, 0, 0]) + bytes(8)
    monkeypatch.setattr(guard, "LISTENING_SECONDS", 1)
    async with guarded() as pod, asyncio.timeout(120):
        reader, writer = await asyncio.open_connection(guard.LOOPBACK, pod.layout.clients)
        writer.write(spellings.http2("POST", "/stream", b"{}"))
        await reader.readuntil(b"first")
        pod.process.terminate()
        with pytest.raises(ConnectionError):
            await connect_until_refused(pod.layout.clients)
        writer.write(ping)  # HAProxy 3.2 tells a client only once it hears from it.
        await reader.readuntil(go_away)
        pod.backend.finish.set()
        await reader.readuntil(b"last")
        writer.close()


async def connect_until_refused(port):
    while True:
        (await asyncio.open_connection(guard.LOOPBACK, port))[1].close()
        await asyncio.sleep(0.2)


async def test_the_frontends_hook_does_not_wait_for_a_guard_that_stays():
    async with guarded() as pod, asyncio.timeout(60):
        command = guard_scripts.frontend_hook(pod.layout)["exec"]["command"]
        assert await (await asyncio.create_subprocess_exec(*command)).wait() == 0
        assert "Connection" not in (await pod.session.post(pod.url(CHAT))).headers
