"""The input's policies, ConfigMaps and namespaces, and which of them a DGD sees.

Where one name is defined more than once, as in overlays, a DGD sees the nearest definition.
"""

from collections import ChainMap, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from dgd_admission.api.names import Json
from dgd_admission.api.policy import Policy, Target
from dgd_admission.graph.model import ConfigMaps, Graph
from dgd_admission.manifests.documents import Manifest

Reach: TypeAlias = tuple[str, Hashable]
"""A namespace or none, and a part of the input: a file, a folder, a build, or more."""


class _Mark(NamedTuple):
    """What a DGD must have for a policy to target it. With no field set: nothing."""

    name: str | None = None
    label: str | None = None
    value: str | None = None


@dataclass(frozen=True, eq=False)
class Definition:
    policy: Policy
    manifest: Manifest
    reaches: Sequence[Reach]


class Catalog:
    def __init__(self) -> None:
        self.definitions: list[Definition] = []
        self._policies: dict[tuple[Reach, str], list[Definition]] = defaultdict(list)
        self._names: dict[tuple[Reach, _Mark], set[str]] = defaultdict(set)
        self._config_maps: dict[Reach, dict[str, Json]] = defaultdict(dict)
        self._namespaces: dict[Reach, Json] = {}
        self._disputed: dict[Reach, set[str]] = defaultdict(set)

    def add_policy(self, definition: Definition) -> None:
        self.definitions.append(definition)
        policy = definition.policy
        for reach in definition.reaches:
            self._policies[reach, policy.metadata.name].append(definition)
            # Filed under its rarest condition: many selectors share a label such as `app`.
            marks = min(
                _conditions(policy.spec.target),
                key=lambda marks: sum(len(self._names.get((reach, each), ())) for each in marks),
            )
            for mark in marks:
                self._names[reach, mark].add(policy.metadata.name)

    def add_config_map(self, name: str, data: Json, reaches: Sequence[Reach]) -> None:
        nearest, *wider = reaches
        self._config_maps[nearest][name] = data
        for reach in wider:
            # Which of two files gets applied is not known, so keep what they agree on.
            other = self._config_maps[reach].get(name, data)
            self._config_maps[reach][name] = dict(data.items() & other.items())

    def add_namespace(self, labels: Json, reaches: Sequence[Reach]) -> None:
        nearest, *wider = reaches
        self._namespaces[nearest] = labels
        for reach in wider:
            other = self._namespaces.get(reach, labels)
            self._namespaces[reach] = dict(labels.items() & other.items())
            self._disputed[reach].update(key for key, _ in labels.items() ^ other.items())

    def disputed_labels(self, reaches: Sequence[Reach]) -> set[str]:
        """The keys on which the nearest definitions of a namespace differ."""
        return next((self._disputed[each] for each in reaches if each in self._namespaces), set())

    def namespace_labels(self, reaches: Sequence[Reach]) -> Json | None:
        """None if the input does not hold the namespace."""
        return next((self._namespaces[each] for each in reaches if each in self._namespaces), None)

    def policies_for(self, graph: Graph, reaches: Sequence[Reach]) -> Iterator[list[Definition]]:
        """For each name that may target a DGD, the nearest definitions, in the input's order."""
        marks = list(_marks(graph.name, graph.labels))
        names = {
            name
            for reach in reaches
            for mark in marks
            for name in self._names.get((reach, mark), ())
        }
        for name in sorted(names):
            yield next(filter(None, (self._policies.get((reach, name)) for reach in reaches)))

    def config_maps_for(self, reaches: Sequence[Reach]) -> ConfigMaps:
        return ChainMap(*(self._config_maps.get(reach, {}) for reach in reaches))


def _conditions(target: Target) -> list[list[_Mark]]:
    """A DGD that is targeted has a mark from each of these lists."""
    if target.selector is None:
        return [[_Mark(name=target.name)]]
    selector = target.selector
    found = [[_Mark(None, label, value)] for label, value in selector.match_labels.items()]
    found += (
        [_Mark(None, each.key, value) for value in each.values or [None]]
        for each in selector.match_expressions
        if each.operator in ("In", "Exists")
    )
    return found or [[_Mark()]]


def _marks(name: str, labels: Mapping[str, str]) -> Iterator[_Mark]:
    yield from (_Mark(), _Mark(name=name))
    for label, value in labels.items():
        yield from (_Mark(None, label), _Mark(None, label, value))
