"""Additions to a copy of a DGD, made so that they can be taken out without a trace."""

import json
from collections.abc import Mapping
from typing import Any

from dgd_admission.api.meta import FieldPath, unshared_copy
from dgd_admission.api.names import Json
from dgd_admission.graph.shapes import MAIN

_LISTS = ("containers", "env", "volumeMounts", "volumes")
_BARE_MAIN = {"name": MAIN}


def value_at(node: Any, *path: str | int) -> Any:
    """Returns the value at a path, or None if a step is missing or of another type."""
    for key in path:
        if isinstance(key, int):
            node = node[key] if isinstance(node, list) and key < len(node) else None
        else:
            node = node.get(key) if isinstance(node, dict) else None
    return node


class DgdCopy:
    def __init__(self, dgd: Json) -> None:
        self.root: Json = unshared_copy(dgd)

    def get(self, path: FieldPath) -> Any:
        return value_at(self.root, *path)

    def make(self, path: FieldPath, empty: dict[str, str]) -> Any:
        """Returns the mapping or list at a path, creating it. `empty` records empty parents."""
        node: Any = self.root
        for key in path:
            if isinstance(key, int):
                if key == len(node):
                    node.append(dict(_BARE_MAIN))
                elif node[key] == _BARE_MAIN:
                    empty[MAIN] = "{}"
            elif not node.get(key):
                if key in node:
                    empty[key] = "null" if node[key] is None else json.dumps(node[key])
                node[key] = [] if key in _LISTS else {}
            node = node[key]
        return node

    def remove(self, path: FieldPath, empty: Mapping[str, str], keep: int) -> None:
        """Removes a field, and each parent that `make` created below the first `keep` keys."""
        for depth in range(len(path), keep, -1):
            parent, key = self.get(path[: depth - 1]), path[depth - 1]
            if depth < len(path):
                if parent[key] != _BARE_MAIN if isinstance(key, int) else parent[key]:
                    return
                if isinstance(key, int) and MAIN in empty:
                    return
                if isinstance(key, str) and key in empty:
                    parent[key] = None if empty[key] == "null" else parent[key]
                    return
            del parent[key]
