"""Where the entries of mappings and lists begin and end, and how to add or remove one."""

import re
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from dgd_admission.manifests.emit import Style
from dgd_admission.manifests.nodes import Node

_DASH = re.compile(r"^ *-", re.MULTILINE)
_KEEPS_BLANK_LINES = re.compile(r"(?:[&!]\S*\s+)*[|>]\d?\+")


@dataclass
class TextEntry:
    """A `key: value` or an item, and its edit. Each new entry is a mapping or list of length 1."""

    start: int
    end: int
    becomes: list[Any] | None = None
    """None keeps the entry, an empty list removes it, and otherwise this replaces it."""
    before: list[Any] = field(default_factory=list)


class TextLayout:
    """A document's text, and the edits to it."""

    def __init__(self, text: str, style: Style, newline: str) -> None:
        self.text = text
        self.style = style
        self._newline = newline
        self._edits: list[tuple[int, int, str]] = []

    def put(self, start: int, end: int, text: str) -> None:
        self._edits.append((start, end, text))

    def result(self) -> str:
        parts, done = [], 0
        # The sort is stable: at one place, what was added to an inner collection comes first.
        for start, end, text in sorted(self._edits, key=lambda edit: edit[:2]):
            parts += [self.text[done:start], text]
            done = max(done, end)
        return "".join([*parts, self.text[done:]])

    def can_express(self, node: Node, wanted: Any) -> bool:
        """False if a block collection would become empty, and for the braceless map in `[a: b]`."""
        return bool(wanted) if node.style == "block" else self.text[node.end - 1] in "]}"

    def entries(self, node: Node) -> list[TextEntry]:
        if isinstance(node.value, dict):
            return [TextEntry(key.start, self._end(value)) for key, value in node.pairs()]
        entries = [TextEntry(item.start, self._end(item)) for item in node.children]
        if node.style == "block":
            # libyaml's opening token is the first dash, or else is empty and just before it.
            entries[0].start = node.body - (self.text[node.body] != "-")
            for previous, entry in pairwise(entries):
                dash = _DASH.search(self.text, previous.end)
                entry.start = dash.end() - 1 if dash else entry.start
        return entries

    def arrange(self, node: Node, entries: list[TextEntry], appended: list[Any]) -> None:
        """Applies the edit of each entry, and adds `appended` after the last entry."""
        if not appended and all(entry.becomes is None and not entry.before for entry in entries):
            return
        quoted = isinstance(node.value, list) and all(item.style == '"' for item in node.children)
        if node.style == "flow":
            self._arrange_flow(node, entries, appended, quoted and bool(entries))
        else:
            self._arrange_block(entries, appended, quoted)

    def _arrange_block(self, entries: list[TextEntry], appended: list[Any], quoted: bool) -> None:
        indent = " " * self._column(entries[0].start)

        def lines(new: list[Any]) -> list[str]:
            return [line for item in new for line in self.style.block(item, quoted=quoted)]

        def whole(new: list[str]) -> str:
            return "".join((indent + line if line else "") + self._newline for line in new)

        previous_end = entries[0].start - len(indent)
        for entry in entries:
            end = self._next_line(entry.end)
            if entry is entries[0] and not self._begins_line(entry.start):
                # It shares its line with a dash, which has to stay.
                if entry.before:
                    self.put(entry.start, entry.start, whole(lines(entry.before)).lstrip() + indent)
                if entry.becomes == []:
                    self.put(entry.start, end, self._newline)
            else:
                self.put(previous_end, previous_end, whole(lines(entry.before)))
                if entry.becomes == []:
                    self.put(entry.start - self._column(entry.start), end, "")
            if entry.becomes:
                # A comment after the old entry stays on the first line of the new one.
                first, *rest = lines(entry.becomes)
                self.put(entry.start, entry.end, first)
                self.put(end, end, whole(rest))
            previous_end = end
        self.put(previous_end, previous_end, whole(lines(appended)))

    def _arrange_flow(
        self, node: Node, entries: list[TextEntry], appended: list[Any], quoted: bool
    ) -> None:
        spread = bool(entries) and self._begins_line(entries[-1].start)
        start = entries[-1].start if spread else 0
        gap = self._newline + self.text[start - self._column(start) : start] if spread else " "

        def written(new: list[Any]) -> list[str]:
            return [gap.join(self.style.flow(item, spread=spread, quoted=quoted)) for item in new]

        if all(entry.becomes == [] for entry in entries):
            new = [item for entry in entries for item in entry.before] + appended
            self.put(node.body, node.end - 1, f",{gap}".join(written(new)))
            return
        previous: TextEntry | None = None
        for index, entry in enumerate(entries):
            self.put(entry.start, entry.start, "".join(f"{x},{gap}" for x in written(entry.before)))
            if entry.becomes == [] and previous:
                self.put(previous.end, entry.end, "")
            elif entry.becomes == []:
                self.put(entry.start, entries[index + 1].start, "")
                continue
            elif entry.becomes:
                self.put(entry.start, entry.end, written(entry.becomes)[0])
            previous = entry
        end = entries[-1].end
        self.put(end, end, "".join(f",{gap}{item}" for item in written(appended)))

    def _end(self, node: Node) -> int:
        """Where a node's last line ends. libyaml counts the blank lines after a block scalar."""
        while node.style == "block":
            node = node.children[-1]
        if node.style not in ("|", ">"):
            return node.end
        written = self.text[node.start : node.end]
        if _KEEPS_BLANK_LINES.match(written):
            return node.start + written.rfind(self._newline)
        return self._next_line(node.start + len(written.rstrip())) - len(self._newline)

    def _next_line(self, index: int) -> int:
        return self.text.index("\n", index) + 1

    def _column(self, index: int) -> int:
        return index - self.text.rfind("\n", 0, index) - 1

    def _begins_line(self, index: int) -> bool:
        return not self.text[index - self._column(index) : index].strip()
