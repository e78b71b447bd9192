"""The two listeners: webhooks over TLS, and probes and metrics in the clear."""

import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, REGISTRY, generate_latest

from dgd_admission.controller.runtime.settings import SetupError


def probes(unhealthy: Callable[[], list[str]], unready: Callable[[], list[str]]) -> web.Application:
    """Returns the app for probes and metrics. Each check returns a list of problems."""

    def probe(check: Callable[[], list[str]]) -> Handler:
        async def answer(_: web.Request) -> web.Response:
            problems = check()
            text = "\n".join(problems or ["ok"]) + "\n"
            return web.Response(status=503 if problems else 200, text=text)

        return answer

    app = web.Application()
    app.router.add_get("/healthz", probe(unhealthy))
    app.router.add_get("/readyz", probe(unready))
    app.router.add_get("/metrics", _metrics)
    return app


async def _metrics(request: web.Request) -> web.Response:
    """prometheus_client has such a handler from 0.24, which cannot be installed beside aiperf."""
    names = request.query.getall("name[]", [])
    page = generate_latest(REGISTRY.restricted_registry(names) if names else REGISTRY)
    return web.Response(body=page, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})


@asynccontextmanager
async def listening(
    app: web.Application, address: str | None, port: int, tls: ssl.SSLContext | None = None
) -> AsyncIterator[None]:
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=2)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, address, port, ssl_context=tls).start()
        except (OSError, OverflowError) as error:
            raise SetupError(f"cannot listen on port {port}: {error}") from error
        yield
    finally:
        await runner.cleanup()
