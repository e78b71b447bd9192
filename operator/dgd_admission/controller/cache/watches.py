"""Fills the cache: kopf for DGDs and policies, plain watches for what belongs to a graph.

Children and pods outnumber graphs more than ten to one, and kopf spends several times as much on
an event as the cache does.
"""

import asyncio
import logging
import time
from dataclasses import dataclass, field

from dgd_admission.api.meta import Key, key_of
from dgd_admission.api.names import DYNAMO_GRAPH_LABEL, MANAGED_BY_LABEL, MANAGER
from dgd_admission.clients.kube.api import Api, ApiError
from dgd_admission.clients.kube.kinds import CHILDREN, DGD, POD, POLICY, Kind
from dgd_admission.controller.cache import kopf_watch
from dgd_admission.controller.cache.store import Cache
from dgd_admission.controller.runtime.health import Health
from dgd_admission.controller.runtime.settings import OperatingMode, Settings
from dgd_admission.controller.runtime.tasks import forever, race, wait_for

log = logging.getLogger(__name__)

RETRY_SECONDS = 2
_SELECTORS = {
    POD: DYNAMO_GRAPH_LABEL,
    **dict.fromkeys(CHILDREN, f"{DYNAMO_GRAPH_LABEL},{MANAGED_BY_LABEL}={MANAGER}"),
}


async def relist(api: Api, cache: Cache, kind: Kind, namespace: str | None) -> str:
    """Replace what the cache holds of a kind. Returns the listing's resource version."""
    listed: set[Key] = set()
    version = ""
    pages = api.pages(kind, namespace, label_selector=_SELECTORS.get(kind))
    async for items, version in pages:  # noqa: B007
        for item in items:
            listed.add(key_of(item))
            cache.put(kind, item)
    cache.prune(kind, namespace, listed, int(version))
    return version


@dataclass
class _Source:
    """One kind, in one namespace or in all."""

    api: Api
    cache: Cache
    settings: Settings
    health: Health
    kind: Kind
    namespace: str | None
    listed: asyncio.Event = field(default_factory=asyncio.Event)
    gap: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def name(self) -> str:
        return kopf_watch.watch_name(self.kind.plural, self.namespace)

    async def run(self) -> None:
        self.health.beat(self.name)
        try:
            while True:
                await self._round()
        finally:
            self.health.rest(self.name)

    async def _round(self) -> None:
        try:
            self.gap.clear()
            version = await relist(self.api, self.cache, self.kind, self.namespace)
            self.listed.set()
            if self.kind in _SELECTORS:
                await self._follow(version)
            else:
                await wait_for(self.gap, self.settings.resync_seconds)
        except ApiError as error:
            if error.status != 410:
                log.warning("%s failed: %s", self.name, error)
            await asyncio.sleep(RETRY_SECONDS)

    async def _follow(self, version: str) -> None:
        api, cache, selector = self.api, self.cache, _SELECTORS[self.kind]
        until = time.monotonic() + self.settings.resync_seconds
        while time.monotonic() < until:
            self.health.beat(self.name)
            events = api.watch(self.kind, self.namespace, version, label_selector=selector)
            async for change, obj in events:
                version = obj["metadata"]["resourceVersion"]
                cache.on_event(self.kind, change, obj)


async def watch(
    api: Api,
    cache: Cache,
    settings: Settings,
    mode: OperatingMode,
    health: Health,
    synced: asyncio.Event,
) -> None:
    """Keep the cache current, and set `synced` once it is complete."""
    kinds = (DGD, POLICY, POD, *(CHILDREN if mode == OperatingMode.STANDALONE else ()))
    namespaces: tuple[str | None, ...] = settings.namespaces or (None,)
    sources = [
        _Source(api, cache, settings, health, kind, namespace)
        for kind in kinds
        for namespace in namespaces
    ]
    by_kopf = {source.name: source for source in sources if source.kind not in _SELECTORS}

    async def run_kopf() -> None:
        # kopf discovers the kinds once, and a listing shows that they are served.
        for source in by_kopf.values():
            await source.listed.wait()
        await kopf_watch.run(
            api,
            cache,
            settings.namespaces,
            health,
            {name: source.gap for name, source in by_kopf.items()},
        )

    async def when_complete() -> None:
        for source in sources:
            await source.listed.wait()
        synced.set()
        await forever()

    await race(*(source.run() for source in sources), run_kopf(), when_complete())
