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
"""One that is missing is often about to be applied, and pods are waiting for it."""


class Reading(NamedTuple):
    data: ConfigMaps
    recheck: float | None = None
    """The seconds until they are due to be read again."""


class _Entry(NamedTuple):
    occasion: object
    at: datetime
    data: ConfigMaps
    lasts: float


class ConfigMapCache:
    def __init__(self) -> None:
        self._entries: dict[Key, _Entry] = {}

    async def read(self, api: Api, dgd: Json, policies: object, now: datetime) -> Reading:
        """Afresh after a change of the DGD or of `policies`, which may have come with theirs."""
        key = key_of(dgd)
        if not (names := referred_to(dgd)):
            self.forget(key)
            return Reading({})
        occasion = (dgd["metadata"].get("uid"), dgd["metadata"].get("generation"), policies)
        entry = self._entries.get(key)
        if entry and entry.occasion == occasion:
            left = entry.lasts - (now - entry.at).total_seconds()
            if left > 0:
                return Reading(entry.data, left)
        data = await read_config_maps(api, dgd)
        lasts = _REFRESH_SECONDS if len(data) == len(names) else _MISSING_SECONDS
        if entry and entry.occasion == occasion and lasts == _MISSING_SECONDS:
            # An optional one may be missing for good.
            lasts = min(2 * entry.lasts, _REFRESH_SECONDS)
        self._entries[key] = _Entry(occasion, now, data, lasts)
        return Reading(data, lasts)

    def last(self, graph: Key) -> ConfigMaps:
        entry = self._entries.get(graph)
        return entry.data if entry else {}

    def forget(self, graph: Key) -> None:
        self._entries.pop(graph, None)

    def clear(self) -> None:
        self._entries.clear()
