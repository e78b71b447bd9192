"""Finds the ConfigMaps that a DGD refers to, and tracks whether reading the DGD used any."""

import re
from collections.abc import Iterator, Mapping

from dgd_admission.api.names import Json
from dgd_admission.graph.model import ConfigMaps

REFERENCE_FIELDS = ("configMap", "configMapRef", "configMapKeyRef")
_NAME = re.compile(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?")


def config_map_names(dgd: Json) -> list[str]:
    """Returns the ConfigMaps in a DGD's volumes and variables. The DGD may be malformed."""
    names: set[str] = set()
    pending = [dgd.get("spec")]
    while pending:
        node = pending.pop()
        if isinstance(node, list):
            pending += node
        elif isinstance(node, dict):
            pending += node.values()
            references = (node[key] for key in REFERENCE_FIELDS if isinstance(node.get(key), dict))
            names.update(str(reference.get("name") or "") for reference in references)
    return sorted(filter(_NAME.fullmatch, names))


class Consulted(Mapping[str, Mapping[str, str]]):
    """A mapping of ConfigMaps that records whether any lookup succeeded."""

    def __init__(self, config_maps: ConfigMaps) -> None:
        self._config_maps = config_maps
        self.used = False

    def __getitem__(self, name: str) -> Mapping[str, str]:
        data = self._config_maps[name]
        self.used = True
        return data

    def __iter__(self) -> Iterator[str]:
        return iter(self._config_maps)

    def __len__(self) -> int:
        return len(self._config_maps)

    def __bool__(self) -> bool:
        return bool(self._config_maps)
