"""A mock frontend behind each frontend pod's address, for the real client."""

import asyncio

import orjson

from dgd_admission.admission.live import CLOSE_ADMIN_API_VARIABLE
from dgd_admission.clients.frontend import (
    FrontendClient,
    FrontendError,
    HangError,
    NoConnectionError,
    error_of,
)
from dgd_admission.shedding.sizing import DRIFT, Measurement
from dgd_admission.shedding.unresponsive import CheckResult
from tests.support.frontend import MockFrontend

_DEADLINE_SECONDS = 2
_ADMIN_HOST, _ADMIN_PORT = "DYN_FRONTEND_ADMIN_HOST", 8002


class Mocks:
    def __init__(self, store):
        self._store, self._by_address = store, {}
        self.start = {}
        """The options of the mock frontends that start from now on."""
        self.separate_admin = False
        """Whether frontends that start from now on serve the admin API on a separate port."""
        self.tls = False
        """Whether every clients' port speaks TLS."""
        self.asked = set()
        self.running = None
        """The number of running requests that every worker reports. With None, none answers."""
        self.frozen = set()
        """The addresses of the workers that answer no health check."""
        self.prefill_rate = None
        """The prefill rate that low load shows for every graph, or None without such load."""
        self.guard_was_read = False

    def of(self, pod):
        address = pod["status"]["podIP"]
        if address not in self._by_address:
            self._by_address[address] = mock = MockFrontend(filler=False, **self.start)
            env = {e["name"]: e.get("value") for e in pod["spec"]["containers"][0].get("env", ())}
            mock.admin_api = env.get(CLOSE_ADMIN_API_VARIABLE) != "true"
            if self.separate_admin:
                mock.separate_admin, mock.admin_api = True, _ADMIN_HOST in env
        return self._by_address[address]

    def at(self, address):
        self.asked.add(address)
        pods = (p for p in self._store.all("Pod") if p.get("status", {}).get("podIP") == address)
        return next(map(self.of, pods), None)

    def due(self, stored, states, now, by_header):
        """Stands in for the measurement, since these frontends see no requests."""
        rate = self.prefill_rate
        if not (rate and states) or (by_header and not self.guard_was_read):
            return None
        complete = stored and (stored.bytes_per_token or not by_header)
        if complete and 1 / DRIFT < rate / stored.prefill_rate < DRIFT:
            return None
        return Measurement(rate, 4.0 if by_header else None)

    def client(self):
        return _Client(self)


class _Client(FrontendClient):
    def __init__(self, mocks):
        self._mocks = mocks

    async def running(self, worker):
        return self._mocks.running

    async def health(self, worker):
        if worker.host not in self._mocks.frozen:
            return CheckResult.IDLE
        await asyncio.sleep(1.8)
        return CheckResult.NONE

    async def body_bytes(self, admin):
        self._mocks.guard_was_read = True
        return await super().body_bytes(admin)

    async def _request(self, method, url, body=None):
        mock, for_admin = self._mocks.at(url.host), url.port == _ADMIN_PORT
        if not mock or (for_admin and not (mock.separate_admin and mock.admin_api)):
            raise NoConnectionError(f"{url.path} failed: ClientConnectorError")
        if (url.scheme == "https") != (self._mocks.tls and not for_admin):
            raise FrontendError(f"{url.path} failed: ServerDisconnectedError")
        answer = mock.answer_admin if for_admin else mock.answer
        try:
            async with asyncio.timeout(_DEADLINE_SECONDS):
                reply = await answer(method, url.path, body and orjson.loads(body))
        except TimeoutError as error:
            raise HangError(f"{url.path} took over {_DEADLINE_SECONDS} s") from error
        if reply.status != 200:
            raise error_of(method, url, reply.status)
        return reply.body
