"""Collects a Flux Kustomization's variables from the ConfigMaps that are applied to its cluster."""

import json
from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from dgd_admission.engines.values import ENCRYPTED
from dgd_admission.manifests.documents import Manifest
from dgd_admission.manifests.gitops.envsubst import Variables
from dgd_admission.manifests.gitops.model import Delivery
from dgd_admission.manifests.paths import list_at, mapping_at, text_at

_Values = dict[str, str | None]


class _Definition(NamedTuple):
    namespace: str
    cluster: Hashable
    values: _Values


@dataclass
class Stores:
    """ConfigMaps and Secrets by kind and name. Of a Secret only the keys are read."""

    definitions: dict[tuple[str, str], list[_Definition]]

    @classmethod
    def of(cls, placed: Iterable[tuple[Manifest, Hashable]]) -> "Stores":
        definitions = defaultdict(list)
        for manifest, cluster in placed:
            kind = manifest.obj.get("kind")
            if kind in ("ConfigMap", "Secret"):
                data = mapping_at(manifest.obj, "data") | mapping_at(manifest.obj, "stringData")
                values = {k: _value(v) if kind == "ConfigMap" else None for k, v in data.items()}
                definition = _Definition(manifest.metadata("namespace"), cluster, values)
                definitions[kind, manifest.metadata("name")].append(definition)
        return cls(definitions)

    def variables(self, delivery: Delivery, cluster: Hashable) -> Variables | None:
        """Returns the delivery's variables, or None if Flux substitutes nothing."""
        settings = mapping_at(delivery.settings, "postBuild")
        values: _Values = {}
        are_all = True
        for reference in list_at(settings, "substituteFrom"):
            key = text_at(reference, "kind"), text_at(reference, "name")
            found = self._values(key, delivery.manifest.metadata("namespace"), cluster)
            if found is None:  # Even an optional source may exist in the cluster.
                values, are_all = dict.fromkeys(values), False
            values |= found or {}
        values |= {key: _value(value) for key, value in mapping_at(settings, "substitute").items()}
        is_on = values or not are_all or settings.get("substituteStrategy") == "Always"
        return Variables(values, are_all) if is_on else None

    def _values(self, key: tuple[str, str], namespace: str, cluster: Hashable) -> _Values | None:
        """Returns a source's values. A value is None where several definitions disagree."""
        alike = [
            each
            for each in self.definitions.get(key, ())
            if each.namespace == namespace or not (each.namespace and namespace)
        ]
        own = [each.values for each in alike if each.cluster == cluster]
        found = own or [each.values for each in alike if None in (each.cluster, cluster)]
        if not found:
            return None
        first = found[0]
        return {
            name: first.get(name)
            if all(each.get(name) == first.get(name) for each in found)
            else None
            for values in found
            for name in values
        }


def _value(value: object) -> str | None:
    text = value if isinstance(value, str) else json.dumps(value)
    # A placeholder here is one that an outer Kustomization could not fill in.
    return None if text.startswith(ENCRYPTED) or "${" in text else text.replace("\n", "")
