"""Typed access to JSON that has not been validated."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from dgd_admission.api.meta import FieldPath
from dgd_admission.api.names import Json
from dgd_admission.engines.values import Value
from dgd_admission.graph.model import GraphError

_KINDS = {dict: "a mapping", list: "a list", str: "a string", bool: "a boolean"}


class Field(NamedTuple):
    """A part of a DGD with its path. An absent or null field reads as empty."""

    raw: Any
    path: FieldPath = ()

    def at(self, *keys: str) -> "Field":
        raw = self.raw
        for depth, key in enumerate(keys):
            if isinstance(raw, dict):
                raw = raw.get(key)
            elif raw is not None:
                raise Field(raw, self.path + keys[:depth])._wrong("a mapping")
        return Field(raw, self.path + keys)

    def mapping(self) -> Json:
        if isinstance(self.raw, dict):
            return self.raw
        if self.raw is None:
            return {}
        raise self._wrong("a mapping")

    def entries(self) -> Iterator[tuple[str, "Field"]]:
        return ((str(key), Field(raw, (*self.path, key))) for key, raw in self.mapping().items())

    def items(self) -> list["Field"]:
        if isinstance(self.raw, list):
            return [Field(raw, (*self.path, index)) for index, raw in enumerate(self.raw)]
        if self.raw is None:
            return []
        raise self._wrong("a list")

    def text(self) -> str:
        """A scalar as text: YAML makes numbers of unquoted names and values."""
        if isinstance(self.raw, str):
            return self.raw
        if isinstance(self.raw, dict | list):
            raise self._wrong("a string")
        if isinstance(self.raw, int) and self.raw.bit_length() > 256:
            raise GraphError(self.path, "this number is too large")
        return "" if self.raw is None else str(self.raw).lower()

    def value(self) -> Value:
        return Value(self.text(), self.path, quoted=self.raw is None or isinstance(self.raw, str))

    def whole(self, default: int) -> int:
        """A whole number. A placeholder, which is text, counts as the default."""
        if self.raw is None or isinstance(self.raw, str):
            number = self.value().integer
            return default if number is None or number < 0 else number
        if isinstance(self.raw, int) and not isinstance(self.raw, bool) and self.raw >= 0:
            return self.raw
        raise GraphError(self.path, "expected a whole number, 0 or more")

    def _wrong(self, expected: str) -> GraphError:
        found = _KINDS.get(type(self.raw), "a number")
        return GraphError(self.path, f"expected {expected}, found {found}")
