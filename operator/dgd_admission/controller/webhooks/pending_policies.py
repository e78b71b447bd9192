"""Fetches recent policies, because a DGD in the same `kubectl apply` can outrun their watch."""

import asyncio
import logging
import time
from typing import NamedTuple

from dgd_admission.api.meta import Key, key_of
from dgd_admission.api.names import Json
from dgd_admission.clients.kube.api import ApiError
from dgd_admission.clients.kube.kinds import CLUSTER_POLICY, POLICY, policy_kind
from dgd_admission.controller.cache.namespaces import fetch_namespace
from dgd_admission.controller.cache.store import version_of
from dgd_admission.controller.cache.watches import relist
from dgd_admission.controller.context import Context

log = logging.getLogger(__name__)

_WATCH_LAG = 5
_TIMEOUT = 3


class _Write(NamedTuple):
    replaces: int
    """The policy's resource version before the write."""
    expires: float
    """When to stop waiting, because a write that the webhook allowed can still fail."""


class RecentPolicies:
    """The policy writes that this replica has allowed, and that its cache may not contain yet."""

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._writes: dict[Key, _Write] = {}

    def allowed(self, old: Json | None, new: Json | None) -> None:
        write = _Write(version_of(old) if old else 0, time.monotonic() + _WATCH_LAG)
        self._writes[key_of(new or old or {})] = write

    async def catch_up(self, namespace: str, everything: bool = False) -> None:
        """Fetches the awaited policies of a namespace, or of all for a cluster-wide write.

        `everything` also finds writes through other replicas.
        """
        self._writes = {key: w for key, w in self._writes.items() if self._awaited(key, w)}
        api, cache = self._ctx.api, self._ctx.cache
        try:
            async with asyncio.timeout(_TIMEOUT):
                for key in list(self._writes):
                    if not namespace or key.namespace in ("", namespace):
                        await self._fetch(key)
                if everything:
                    await relist(api, cache, POLICY, namespace)
                if everything and not self._ctx.settings.namespaces:
                    await relist(api, cache, CLUSTER_POLICY, None)
                if namespace:
                    await fetch_namespace(api, cache, namespace, afresh=everything)
        except (ApiError, TimeoutError):
            log.warning("could not read the policies of %s; using the cache", namespace)

    def _awaited(self, key: Key, write: _Write) -> bool:
        cached = self._ctx.cache.stored_policy(key)
        arrived = version_of(cached) > write.replaces if cached else write.replaces > 0
        return not arrived and time.monotonic() < write.expires

    async def _fetch(self, key: Key) -> None:
        cached, kind = self._ctx.cache.stored_policy(key), policy_kind(key)
        if policy := await self._ctx.api.get(kind, *key):
            self._ctx.cache.put(kind, policy)
        elif cached:
            self._ctx.cache.remove(kind, key, version_of(cached))
