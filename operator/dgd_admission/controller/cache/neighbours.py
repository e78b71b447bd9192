"""An index of the DGDs whose workers may take text, and of the frontends that may discover them."""

import asyncio
import logging
from collections.abc import Callable, Iterable

from dgd_admission.admission.neighbours import Neighbourhood, as_neighbours, dynamo_namespace
from dgd_admission.api.meta import Key
from dgd_admission.api.names import Json
from dgd_admission.controller.runtime.tasks import is_large
from dgd_admission.graph.model import GraphError, Neighbour
from dgd_admission.graph.read import read_graph

log = logging.getLogger(__name__)

_LONGEST_PREFIX = 63 + 1 + 253
"""A namespace, a hyphen and a DGD's name."""


class NeighbourIndex(Neighbourhood):
    def __init__(self, notify: Callable[[Key], None]) -> None:
        """`notify` is called with each graph whose neighbours may have changed."""
        super().__init__()
        self._notify = notify
        self._of_graph: dict[Key, tuple[Neighbour, ...]] = {}
        self._by_prefix: dict[tuple[str, str], set[Key]] = {}
        self._reading: dict[Key, asyncio.Task[None]] = {}

    def put(self, key: Key, dgd: Json) -> None:
        """Indexes a DGD's workers. A large DGD is read on a thread, and so indexed a bit later."""
        self._stop_reading(key)
        self._by_prefix.setdefault(_prefix(key), set()).add(key)
        if is_large(dgd):
            self._reading[key] = asyncio.create_task(self._put_later(key, dgd))
        else:
            self._set(key, _read(key, dgd))

    def discard(self, key: Key) -> None:
        self._stop_reading(key)
        if rest := self._by_prefix.pop(_prefix(key), set()) - {key}:
            self._by_prefix[_prefix(key)] = rest
        self._set(key, ())

    def hosts_of(self, neighbours: Iterable[Neighbour]) -> list[Key]:
        """Returns the other graphs whose frontends discover any of `neighbours` in either mode."""
        hosts = {
            host
            for each in neighbours
            for length in range(min(len(each.scope), _LONGEST_PREFIX))
            for host in self._by_prefix.get((each.namespace, each.scope[: length + 1]), ())
            if host.name != each.graph
        }
        return sorted(hosts)

    async def _put_later(self, key: Key, dgd: Json) -> None:
        self._set(key, await asyncio.to_thread(_read, key, dgd))
        del self._reading[key]

    def _stop_reading(self, key: Key) -> None:
        if task := self._reading.pop(key, None):
            task.cancel()

    def _set(self, key: Key, new: tuple[Neighbour, ...] | None) -> None:
        if new is None:
            return  # An unreadable DGD keeps its pods, so it keeps its entries too.
        old = self._of_graph.pop(key, ())
        if new:
            self._of_graph[key] = new
        for each in old:
            self.remove(each)
        for each in new:
            self.add(each)
        for host in self.hosts_of(set(old) ^ set(new)):
            self._notify(host)


def _read(key: Key, dgd: Json) -> tuple[Neighbour, ...] | None:
    try:
        return as_neighbours(read_graph(dgd))
    except GraphError:
        return None
    except Exception:  # The watch must go on.
        log.exception("the workers of DGD %s could not be read", key)
        return None


def _prefix(key: Key) -> tuple[str, str]:
    return key.namespace, dynamo_namespace(*key)
