"""Indexes the input's policies, ConfigMaps and namespaces by the scopes in which they apply.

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

InputScope: TypeAlias = tuple[str, Hashable]
"""A namespace (empty if cluster-wide) and a part of the input, such as a file, folder or build."""


class _IndexKey(NamedTuple):
    """A name or label that a DGD needs for a policy to target it. An empty key matches any DGD."""

    name: str | None = None
    label: str | None = None
    value: str | None = None


@dataclass(frozen=True, eq=False)
class Definition:
    policy: Policy
    manifest: Manifest
    scopes: Sequence[InputScope]


class InputCatalog:
    def __init__(self) -> None:
        self.definitions: list[Definition] = []
        self._policies: dict[tuple[InputScope, str], list[Definition]] = defaultdict(list)
        self._names: dict[tuple[InputScope, _IndexKey], set[str]] = defaultdict(set)
        self._config_maps: dict[InputScope, dict[str, Json]] = defaultdict(dict)
        self._namespaces: dict[InputScope, Json] = {}
        self._disputed: dict[InputScope, set[str]] = defaultdict(set)

    def add_policy(self, definition: Definition) -> None:
        self.definitions.append(definition)
        policy = definition.policy
        for scope in definition.scopes:
            self._policies[scope, policy.metadata.name].append(definition)
            # A policy is indexed by its rarest condition, since many selectors share labels like
            # `app`.
            keys = min(
                _conditions(policy.spec.target),
                key=lambda keys: sum(len(self._names.get((scope, each), ())) for each in keys),
            )
            for key in keys:
                self._names[scope, key].add(policy.metadata.name)

    def add_config_map(self, name: str, data: Json, scopes: Sequence[InputScope]) -> None:
        nearest, *wider = scopes
        self._config_maps[nearest][name] = data
        for scope in wider:
            # Which of two files gets applied is not known, so only the keys that agree are kept.
            other = self._config_maps[scope].get(name, data)
            self._config_maps[scope][name] = dict(data.items() & other.items())

    def add_namespace(self, labels: Json, scopes: Sequence[InputScope]) -> None:
        nearest, *wider = scopes
        self._namespaces[nearest] = labels
        for scope in wider:
            other = self._namespaces.get(scope, labels)
            self._namespaces[scope] = dict(labels.items() & other.items())
            self._disputed[scope].update(key for key, _ in labels.items() ^ other.items())

    def disputed_labels(self, scopes: Sequence[InputScope]) -> set[str]:
        """Returns the label keys on which the nearest definitions of a namespace differ."""
        return next((self._disputed[each] for each in scopes if each in self._namespaces), set())

    def namespace_labels(self, scopes: Sequence[InputScope]) -> Json | None:
        """Returns a namespace's labels, or None if the input does not define the namespace."""
        return next((self._namespaces[each] for each in scopes if each in self._namespaces), None)

    def policies_for(
        self, graph: Graph, scopes: Sequence[InputScope]
    ) -> Iterator[list[Definition]]:
        """Yields the nearest definitions of each policy that may target `graph`, in input order."""
        keys = list(_index_keys(graph.name, graph.labels))
        names = {
            name for scope in scopes for key in keys for name in self._names.get((scope, key), ())
        }
        for name in sorted(names):
            yield next(filter(None, (self._policies.get((scope, name)) for scope in scopes)))

    def config_maps_for(self, scopes: Sequence[InputScope]) -> ConfigMaps:
        return ChainMap(*(self._config_maps.get(scope, {}) for scope in scopes))


def _conditions(target: Target) -> list[list[_IndexKey]]:
    """Returns a target's conditions. A targeted DGD has at least one key from each list."""
    if target.selector is None:
        return [[_IndexKey(name=target.name)]]
    selector = target.selector
    found = [[_IndexKey(None, label, value)] for label, value in selector.match_labels.items()]
    found += (
        [_IndexKey(None, each.key, value) for value in each.values or [None]]
        for each in selector.match_expressions
        if each.operator in ("In", "Exists")
    )
    return found or [[_IndexKey()]]


def _index_keys(name: str, labels: Mapping[str, str]) -> Iterator[_IndexKey]:
    yield from (_IndexKey(), _IndexKey(name=name))
    for label, value in labels.items():
        yield from (_IndexKey(None, label), _IndexKey(None, label, value))
