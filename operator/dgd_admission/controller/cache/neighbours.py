"""Which cached DGDs have workers that may take text, and whose frontends may find those."""

import logging
from collections.abc import Iterable

from dgd_admission.admission.neighbours import Neighbourhood, as_neighbours, dynamo_namespace
from dgd_admission.api.meta import Key
from dgd_admission.api.names import Json
from dgd_admission.graph.model import GraphError, Neighbour
from dgd_admission.graph.read import read_graph

log = logging.getLogger(__name__)

_LONGEST_PREFIX = 63 + 1 + 253
"""A namespace, a hyphen and a DGD's name."""


class NeighbourIndex(Neighbourhood):
    def __init__(self) -> None:
        super().__init__()
        self._of_graph: dict[Key, tuple[Neighbour, ...]] = {}
        self._by_prefix: dict[tuple[str, str], set[Key]] = {}

    def put(self, key: Key, dgd: Json) -> list[Key]:
        """Returns the other graphs that the change may concern."""
        self._by_prefix.setdefault(_prefix(key), set()).add(key)
        try:
            return self._set(key, as_neighbours(read_graph(dgd)))
        except GraphError:
            return []  # Its pods stay as they are, and so does what is known of them.
        except Exception:
            log.exception("the workers of DGD %s could not be read", key)  # The watch must go on.
            return []

    def discard(self, key: Key) -> list[Key]:
        if rest := self._by_prefix.pop(_prefix(key), set()) - {key}:
            self._by_prefix[_prefix(key)] = rest
        return self._set(key, ())

    def hosts_of(self, neighbours: Iterable[Neighbour]) -> list[Key]:
        """The other graphs whose frontends find one of these in at least one mode."""
        hosts = {
            host
            for each in neighbours
            for length in range(min(len(each.scope), _LONGEST_PREFIX))
            for host in self._by_prefix.get((each.namespace, each.scope[: length + 1]), ())
            if host.name != each.graph
        }
        return sorted(hosts)

    def _set(self, key: Key, new: tuple[Neighbour, ...]) -> list[Key]:
        old = self._of_graph.pop(key, ())
        if new:
            self._of_graph[key] = new
        for each in old:
            self.remove(each)
        for each in new:
            self.add(each)
        return self.hosts_of(set(old) ^ set(new))


def _prefix(key: Key) -> tuple[str, str]:
    return key.namespace, dynamo_namespace(*key)
