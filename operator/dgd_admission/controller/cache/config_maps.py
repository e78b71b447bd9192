"""The ConfigMaps of each graph that refers to any, as the leader last read them."""

from datetime import datetime
from typing import NamedTuple

from dgd_admission.api.meta import Key, key_of
from dgd_admission.api.names import Json
from dgd_admission.clients.kube.api import Api
from dgd_admission.clients.kube.config_maps import read_config_maps, referred_to
from dgd_admission.graph.model import ConfigMaps

_REFRESH_SECONDS = 60.0
_MISSING_SECONDS = 5.0
"""A missing ConfigMap is often about to be applied, and pods are waiting for it."""


class CachedConfigMaps(NamedTuple):
    data: ConfigMaps
    recheck: float | None = None
    """The seconds until the ConfigMaps are due to be read again."""


class _Entry(NamedTuple):
    inputs: object
    at: datetime
    data: ConfigMaps
    ttl: float


class ConfigMapCache:
    def __init__(self) -> None:
        self._entries: dict[Key, _Entry] = {}

    async def read(self, api: Api, dgd: Json, policies: object, now: datetime) -> CachedConfigMaps:
        """Also rereads after an edit of the DGD or `policies`: ConfigMaps often change with it."""
        key = key_of(dgd)
        if not (names := referred_to(dgd)):
            self.forget(key)
            return CachedConfigMaps({})
        inputs = (dgd["metadata"].get("uid"), dgd["metadata"].get("generation"), policies)
        entry = self._entries.get(key)
        if entry and entry.inputs == inputs:
            left = entry.ttl - (now - entry.at).total_seconds()
            if left > 0:
                return CachedConfigMaps(entry.data, left)
        data = await read_config_maps(api, dgd)
        ttl = _REFRESH_SECONDS if len(data) == len(names) else _MISSING_SECONDS
        if entry and entry.inputs == inputs and ttl == _MISSING_SECONDS:
            # Back off, because an optional ConfigMap may never appear.
            ttl = min(2 * entry.ttl, _REFRESH_SECONDS)
        self._entries[key] = _Entry(inputs, now, data, ttl)
        return CachedConfigMaps(data, ttl)

    def last(self, graph: Key) -> ConfigMaps:
        entry = self._entries.get(graph)
        return entry.data if entry else {}

    def forget(self, graph: Key) -> None:
        self._entries.pop(graph, None)

    def clear(self) -> None:
        self._entries.clear()
