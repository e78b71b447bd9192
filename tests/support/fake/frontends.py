"""A mock frontend behind each frontend pod's address, for the real client."""

import asyncio

import orjson

from dgd_admission.admission.live import CLOSE_ADMIN_API_VARIABLE
from dgd_admission.clients.frontend import FrontendError, Frontends, NotFoundError
from tests.support.builders import env_of
from tests.support.frontend import MockFrontend

_DEADLINE_SECONDS = 2


class Mocks:
    def __init__(self, store):
        self._store, self._by_address = store, {}
        self.start = {}
        """The options of those that are yet to start."""
        self.asked = set()
        self.running = None
        """The requests that every worker says it runs. None: workers do not answer."""

    def of(self, pod):
        address = pod["status"]["podIP"]
        if address not in self._by_address:
            self._by_address[address] = mock = MockFrontend(filler=False, **self.start)
            env = env_of(pod["spec"]["containers"][0])
            mock.admin_api = env.get(CLOSE_ADMIN_API_VARIABLE) != "true"
        return self._by_address[address]

    def at(self, address):
        self.asked.add(address)
        pods = (p for p in self._store.all("Pod") if p.get("status", {}).get("podIP") == address)
        return next(map(self.of, pods), None)

    def client(self):
        return _Client(self)


class _Client(Frontends):
    def __init__(self, mocks):
        self._mocks = mocks

    async def running(self, worker):
        return self._mocks.running

    async def _request(self, method, url, body=None):
        if not (mock := self._mocks.at(url.host)):
            raise FrontendError(f"{url.path} failed: ClientConnectorError")
        try:
            async with asyncio.timeout(_DEADLINE_SECONDS):
                reply = await mock.answer(method, url.path, body and orjson.loads(body))
        except TimeoutError as error:
            raise FrontendError(f"{url.path} took over {_DEADLINE_SECONDS} s") from error
        if reply.status != 200:
            raise NotFoundError(f"{method} {url.path} gave HTTP {reply.status}")
        return reply.body
