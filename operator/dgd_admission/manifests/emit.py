"""Writes YAML or JSON text that kubectl reads back as the same data."""

import io
import json
import sys
from dataclasses import dataclass
from typing import Any

import yaml

from dgd_admission.manifests.scalars import resolve

_STRING = "tag:yaml.org,2002:str"


@dataclass(frozen=True)
class Style:
    """The formatting conventions of a document, which new text follows."""

    is_json: bool = False
    indent: str = "  "
    indent_lists: bool = False
    literal_blocks: bool = True
    bare_placeholders: frozenset[str] = frozenset()
    """Unquoted placeholders, as in `replicas: ${N}`. In quotes, `envsubst` would give a string."""

    def block(self, value: Any, *, quoted: bool = False) -> list[str]:
        """The lines of a mapping or list."""
        return self._dump(value, flow=False, quoted=quoted).removesuffix("\n").split("\n")

    def flow(self, value: Any, *, spread: bool = False, quoted: bool = False) -> list[str]:
        """The lines of the one entry of a mapping or list, without the brackets around it."""
        if not self.is_json:
            return [self._dump(value, flow=True, quoted=quoted).strip()[1:-1]]
        if not spread:
            return [json.dumps(value, ensure_ascii=False)[1:-1]]
        lines = json.dumps(value, indent=self.indent, ensure_ascii=False).split("\n")
        return [line.removeprefix(self.indent) for line in lines[1:-1]]

    def _dump(self, value: Any, *, flow: bool, quoted: bool) -> str:
        stream = io.StringIO()
        dumper = _Dumper(
            stream,
            default_flow_style=flow,
            allow_unicode=True,
            sort_keys=False,
            width=sys.maxsize,
        )
        dumper.text_style, dumper.quoted = self, quoted
        dumper.open()
        dumper.represent(value)
        return stream.getvalue()


class _Dumper(yaml.SafeDumper):
    text_style: Style
    quoted: bool

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, indentless and not self.text_style.indent_lists)

    def represent_str(self, data: str) -> yaml.ScalarNode:
        return self.represent_scalar(_STRING, data, self._style(data))

    def _style(self, text: str) -> str | None:
        if any(character in text for character in "\x85\u2028\u2029"):
            return '"'
        if "\n" in text:
            # Blank lines at a block's end would depend on what follows it in the file.
            fits = text.strip() and not text.endswith("\n\n")
            return "|" if fits and self.text_style.literal_blocks else '"'
        if text in self.text_style.bare_placeholders:
            return None
        if self.quoted or "$" in text or resolve(text) != text:
            return '"'
        return None


_Dumper.add_representer(str, _Dumper.represent_str)
_Dumper.add_multi_representer(str, lambda dumper, member: dumper.represent_str(str(member)))
