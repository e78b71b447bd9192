"""kopf, as the source of DGD and policy events.

Only `on.event` is used: every other handler writes annotations or finalizers into objects that are
not ours. kopf gets a thread of its own, because on the main one it takes over the signals, and
cancels every task when it stops.
"""

import asyncio
import itertools
import logging
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, cast

import aiohttp
import kopf
import uvloop

from dgd_admission.api.names import DGD_GROUP, Json
from dgd_admission.clients.kube import api
from dgd_admission.clients.kube.api import Api
from dgd_admission.clients.kube.kinds import DGD, POLICY
from dgd_admission.controller.cache.store import Cache
from dgd_admission.controller.runtime.health import LoopHealth

log = logging.getLogger(__name__)

RESTART_AFTER = 2 * api.WATCH_TIMEOUT + 5
"""kopf can lose a watcher, or miss a kind at discovery, and carry on without it."""

_API_SERVER_NESTING = 10_000
_NOTHING = "metadata.name="


def watch_name(plural: str, namespace: str | None) -> str:
    return f"watch of {plural}" + (f" in {namespace}" if namespace else "")


async def run(
    client: Api,
    cache: Cache,
    namespaces: Sequence[str],
    health: LoopHealth,
    gaps: Mapping[str, asyncio.Event],
) -> None:
    """Feeds the cache. A watch's event in `gaps` is set when it may have missed a deletion."""
    # kopf parses with the standard library, and one deeply nested DGD would end its watch.
    sys.setrecursionlimit(max(sys.getrecursionlimit(), _API_SERVER_NESTING + 1000))
    while True:
        stop, started = threading.Event(), time.monotonic()
        bridge = _Bridge(client, cache, namespaces, health, gaps, stop)
        thread = threading.Thread(target=bridge.run, name="kopf", daemon=True)
        thread.start()
        try:
            while thread.is_alive():
                await asyncio.sleep(2)
                ages = health.watch_ages()
                silence = min(max(ages[name] for name in gaps), time.monotonic() - started)
                if silence > RESTART_AFTER:
                    break
        finally:
            stop.set()
        log.warning("the watch of DGDs or policies has stopped; starting it again")


class _Bridge:
    """Runs kopf, and hands what it sees to the operator's own thread."""

    def __init__(
        self,
        client: Api,
        cache: Cache,
        namespaces: Sequence[str],
        health: LoopHealth,
        gaps: Mapping[str, asyncio.Event],
        stop: threading.Event,
    ) -> None:
        self._api, self._cache, self._namespaces = client, cache, namespaces
        self._health, self._gaps, self._stop = health, gaps, stop
        self._main_loop = asyncio.get_running_loop()

    def run(self) -> None:
        registry, namespaces = kopf.OperatorRegistry(), self._namespaces
        kopf.on.login(registry=registry)(self._login)
        served = {DGD: f"{DGD_GROUP}/{self._api.dgd_version}", POLICY: POLICY.api_version}
        for kind, api_version in served.items():
            register = kopf.on.event(api_version, kind.plural, registry=registry, param=kind)
            register(self._on_event)
        operator = kopf.operator(
            registry=registry,
            settings=_settings(),
            standalone=True,
            clusterwide=not namespaces,
            namespaces=namespaces,
            stop_flag=self._stop,
        )
        try:
            with suppress(asyncio.CancelledError):
                uvloop.run(operator)
        except Exception:
            log.exception("kopf has stopped")

    async def _on_event(self, *, event: kopf.RawEvent, param: Any = None, **_: Any) -> None:
        obj = cast(Json, event["object"])
        self._on_main_loop(partial(self._cache.on_event, param, event["type"], obj))

    async def _login(self, **_: Any) -> kopf.AiohttpSession:
        configuration = self._api.connection.configuration
        session = self._api.connection.session(self._on_request)
        return kopf.AiohttpSession(server=configuration.host, aiohttp_session=session)

    async def _on_request(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        """Authorizes kopf's requests, and notes each relist and watch, which kopf does not tell."""
        connection = self._api.connection
        request.server_hostname = connection.configuration.tls_server_name
        asking = asyncio.run_coroutine_threadsafe(connection.authorization(), self._main_loop)
        if authorization := await asyncio.wrap_future(asking):
            request.headers["Authorization"] = authorization
        *scope, plural = request.url.parts
        name = watch_name(plural, scope[-1] if scope[-2:-1] == ["namespaces"] else None)
        if name not in self._gaps:
            return await send(request)
        if not (watching := "watch" in request.url.query):
            # Our own listing follows, page by page. kopf needs only the version to watch from.
            request.url = request.url.update_query(fieldSelector=_NOTHING)
        response = await send(request)
        if response.ok:
            beat = partial(self._health.watch_beat, name)
            self._on_main_loop(beat if watching else self._gaps[name].set)
        return response

    def _on_main_loop(self, action: Callable[[], None]) -> None:
        if not self._stop.is_set():
            self._main_loop.call_soon_threadsafe(lambda: None if self._stop.is_set() else action())


class _NoDiffs(kopf.DiffBaseStorage):
    """kopf copies each object to compare it for change handlers, of which there are none."""

    def build(self, **_: Any) -> kopf.BodyEssence:
        return {}

    def fetch(self, **_: Any) -> None:
        return None

    def store(self, **_: Any) -> None:
        return None


def _settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.persistence.diffbase_storage = _NoDiffs()
    settings.scanning.disabled = True
    settings.posting.enabled = False
    settings.process.ultimate_exiting_timeout = None
    settings.watching.server_timeout = api.WATCH_SECONDS
    settings.watching.client_timeout = api.WATCH_TIMEOUT
    settings.watching.reconnect_backoff = 0.5
    settings.networking.request_timeout = api.REQUEST_TIMEOUT
    settings.networking.error_backoffs = itertools.repeat(2)
    return settings
