"""Fills the cache: kopf for DGDs and policies, plain watches for what belongs to a graph.

Children and pods outnumber graphs more than ten to one, and kopf spends several times as much on
an event as the cache does.
"""

import asyncio
import logging
import math
from collections.abc import Collection

from dgd_admission.api.meta import Key, key_of
from dgd_admission.api.names import DYNAMO_GRAPH_LABEL, MANAGED_BY_LABEL, MANAGER, Json
from dgd_admission.clients.kube.api import Api
from dgd_admission.clients.kube.errors import ApiError
from dgd_admission.clients.kube.follower import Follower
from dgd_admission.clients.kube.kinds import (
    ADAPTER,
    CHILDREN,
    CLUSTER_POLICY,
    DGD,
    NAMESPACE,
    POD,
    POLICY,
    Kind,
)
from dgd_admission.controller.cache import kopf_watch
from dgd_admission.controller.cache.store import Cache, version_of
from dgd_admission.controller.runtime.health import LoopHealth
from dgd_admission.controller.runtime.settings import OperatingMode, Settings
from dgd_admission.controller.runtime.tasks import forever, race, wait_for

log = logging.getLogger(__name__)

_BY_KOPF = (DGD, POLICY)
_OPTIONAL = (CLUSTER_POLICY, ADAPTER)
"""Users who manage CRDs themselves may not have installed these kinds."""
_SELECTORS = {
    POD: DYNAMO_GRAPH_LABEL,
    **dict.fromkeys(CHILDREN, f"{DYNAMO_GRAPH_LABEL},{MANAGED_BY_LABEL}={MANAGER}"),
}


async def relist(api: Api, cache: Cache, kind: Kind, namespace: str | None) -> None:
    """Replaces the cached objects of a kind with a fresh listing."""
    try:
        await _Feed(api, cache, kind, namespace, LoopHealth(), math.inf).relist()
    except ApiError as error:
        if not (error.not_found and kind in _OPTIONAL):
            raise


class _Feed(Follower):
    """Feeds the cache with one kind, from one namespace or from all."""

    def __init__(
        self,
        api: Api,
        cache: Cache,
        kind: Kind,
        namespace: str | None,
        health: LoopHealth,
        resync_seconds: float,
    ) -> None:
        super().__init__(
            api, kind, namespace, label_selector=_SELECTORS.get(kind), resync_seconds=resync_seconds
        )
        self._cache, self._health = cache, health
        self.name = kopf_watch.watch_name(kind.plural, namespace)
        self.listed, self.gap = asyncio.Event(), asyncio.Event()

    def on_object(self, obj: Json) -> None:
        self._cache.put(self.kind, obj)

    def on_deleted(self, obj: Json) -> None:
        self._cache.remove(self.kind, key_of(obj), version_of(obj))

    def on_listed(self, keys: Collection[Key], version: str) -> None:
        self._cache.prune(self.kind, self.namespace, keys, int(version))
        self.listed.set()

    def on_error(self, error: ApiError) -> None:
        if error.not_found and self.kind in _OPTIONAL:
            self._health.watch_beat(self.name)
            self.listed.set()
        else:
            log.warning("%s failed: %s", self.name, error)

    async def run(self) -> None:
        self._health.watch_beat(self.name)
        try:
            await super().run()
        finally:
            self._health.rest(self.name)

    async def until_resync(self) -> None:
        if self.kind in _BY_KOPF:
            await wait_for(self.gap, self.resync_seconds)
            self.gap.clear()
        else:
            await super().until_resync()

    async def watch_once(self) -> None:
        self._health.watch_beat(self.name)
        await super().watch_once()


async def watch(
    api: Api,
    cache: Cache,
    settings: Settings,
    mode: OperatingMode,
    health: LoopHealth,
    synced: asyncio.Event,
) -> None:
    """Keep the cache current, and set `synced` once it is complete."""
    kinds = (DGD, POLICY, POD, *(CHILDREN if mode == OperatingMode.STANDALONE else ()))
    namespaces: tuple[str | None, ...] = settings.namespaces or (None,)
    scopes = [(kind, namespace) for kind in kinds for namespace in namespaces]
    if not settings.namespaces:
        scopes += [(CLUSTER_POLICY, None), (NAMESPACE, None)]
    sources = [_Feed(api, cache, *scope, health, settings.resync_seconds) for scope in scopes]
    by_kopf = {source.name: source for source in sources if source.kind in _BY_KOPF}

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
