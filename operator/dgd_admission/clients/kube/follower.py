"""The list-and-watch loop."""

import asyncio
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Collection

from dgd_admission.api.meta import Key, key_of
from dgd_admission.api.names import Json
from dgd_admission.clients.kube.api import Api
from dgd_admission.clients.kube.errors import ApiError
from dgd_admission.clients.kube.kinds import Kind

RETRY_SECONDS = 2


class Follower(ABC):
    """Lists and watches the objects of one kind. A subclass handles the events."""

    def __init__(
        self,
        api: Api,
        kind: Kind,
        namespace: str | None,
        *,
        label_selector: str | None = None,
        name: str | None = None,
        resync_seconds: float = math.inf,
    ) -> None:
        self.api, self.kind, self.namespace = api, kind, namespace
        self.resync_seconds = resync_seconds
        self._selection = {"label_selector": label_selector, "name": name}
        self._version: str | None = None

    @abstractmethod
    def on_object(self, obj: Json) -> None:
        """Called for an object that was listed, added or changed."""

    @abstractmethod
    def on_deleted(self, obj: Json) -> None: ...

    @abstractmethod
    def on_listed(self, keys: Collection[Key], version: str) -> None:
        """Called after a listing. An object that is not in `keys` was deleted between watches."""

    @abstractmethod
    def on_error(self, error: ApiError) -> None:
        """Called after a request has failed. The loop then lists again."""

    async def run(self) -> None:
        """Lists and watches forever. If `relist` was called first, it starts from that listing."""
        while True:
            try:
                if self._version is None:
                    await self.relist()
                await self.until_resync()
            except ApiError as error:
                if not error.expired:
                    self.on_error(error)
                await asyncio.sleep(RETRY_SECONDS)
            self._version = None

    async def relist(self) -> None:
        keys: set[Key] = set()
        version = ""
        pages = self.api.pages(self.kind, self.namespace, **self._selection)
        async for items, version in pages:  # noqa: B007
            for item in items:
                keys.add(key_of(item))
                self.on_object(item)
        self._version = version
        self.on_listed(keys, version)

    async def until_resync(self) -> None:
        until = time.monotonic() + self.resync_seconds
        while time.monotonic() < until:
            await self.watch_once()

    async def watch_once(self) -> None:
        """Handles events until the server ends the watch."""
        assert self._version is not None
        events = self.api.watch(self.kind, self.namespace, self._version, **self._selection)
        async for change, obj in events:
            self._version = obj["metadata"]["resourceVersion"]
            if change == "DELETED":
                self.on_deleted(obj)
            elif change != "BOOKMARK":
                self.on_object(obj)
