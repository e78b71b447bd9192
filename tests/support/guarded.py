"""Real HAProxy with the guard's configuration, before a server that records what reaches it."""

import asyncio
import contextlib
import os
import subprocess
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

import aiohttp
from aiohttp import web

from dgd_admission.standalone.guard import LOOPBACK, METRICS_PATH, GuardLayout, configuration
from e2e.host.commands import free_port
from e2e.rig import guard
from e2e.rig.processes import answers


@dataclass
class Backend:
    """`/stream` sends a line, and another once `finish` is set. `/silent` sends nothing."""

    seen: list[web.BaseRequest] = field(default_factory=list)
    finish: asyncio.Event = field(default_factory=asyncio.Event)
    arrived: asyncio.Event = field(default_factory=asyncio.Event)
    cancelled: asyncio.Event = field(default_factory=asyncio.Event)

    async def handle(self, request):
        self.seen.append(request)
        if request.path == "/socket":
            socket = web.WebSocketResponse()
            await socket.prepare(request)
            async for message in socket:
                await socket.send_str(message.data.upper())
            return socket
        size = sum([len(chunk) async for chunk in request.content.iter_any()])
        self.arrived.set()
        if request.path not in ("/stream", "/silent"):
            told = {"Retry-After": request.query["told"]} if "told" in request.query else {}
            status = int(request.query.get("status", 200))
            return web.Response(status=status, text=str(size), headers=told)
        response = web.StreamResponse()
        if request.path == "/stream":
            await response.prepare(request)
            await response.write(b"first\n")
        try:
            await self.finish.wait()
        except asyncio.CancelledError:
            self.cancelled.set()
            raise
        await response.write(b"last\n")
        return response

    @contextlib.asynccontextmanager
    async def listening(self, port):
        server = web.Server(self.handle, handler_cancellation=True)
        runner = web.ServerRunner(server, shutdown_timeout=0.1)
        await runner.setup()
        await web.TCPSite(runner, LOOPBACK, port).start()
        try:
            yield self
        finally:
            await runner.cleanup()


@dataclass
class Guarded:
    layout: GuardLayout
    process: subprocess.Popen
    backend: Backend
    session: aiohttp.ClientSession
    frontend: contextlib.AsyncExitStack
    """Closing this stops the backend."""

    def url(self, path):
        return f"http://{LOOPBACK}:{self.layout.clients}{path}"

    def admin(self, path):
        return f"http://{LOOPBACK}:{self.layout.admin}{path}"


@contextlib.asynccontextmanager
async def guarded(sizing=None, **options) -> AsyncIterator[Guarded]:
    guard.install()
    async with contextlib.AsyncExitStack() as frontend, aiohttp.ClientSession() as session:
        port = free_port()
        backend = await frontend.enter_async_context(Backend().listening(port))
        layout = guard.free_layout(port)
        command, env = guard.launch(layout, configuration(layout, sizing, **options))
        process = subprocess.Popen(command, env=os.environ | env)
        try:
            running = Guarded(layout, process, backend, session, frontend)
            await asyncio.wait_for(answers(running.admin(METRICS_PATH)), 60)
            yield running
        finally:
            process.kill()
            process.wait()
