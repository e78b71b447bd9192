"""Changes a document's text to mean other data, and leaves every other byte as it is.

Nothing here knows what is being injected: the edits come from comparing the old data with the
new. The result is read back before it is returned, so a wrong edit cannot reach the user.
"""

import re
from collections import ChainMap
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from dgd_admission.manifests.documents import parse
from dgd_admission.manifests.emit import Style
from dgd_admission.manifests.layout import TextEntry, TextLayout
from dgd_admission.manifests.nodes import Node, ParseError, merge_sources
from dgd_admission.manifests.strings import differences, edit_string

_GONE = object()


class SpliceError(Exception):
    """The text is laid out in a way that cannot be edited with certainty."""


def splice(text: str, wanted: Any, *, is_json: bool = False) -> str:
    """Returns `text`, which is one readable document, edited so that it parses to `wanted`."""
    newline = "\r\n" if "\r\n" in text else "\n"
    ending = "" if text.endswith("\n") else newline
    root = parse(text + ending, is_json=is_json)
    assert root
    style = _style_of(text, root, is_json)
    # A new block scalar swallows an indented comment below it; a quoted string cannot.
    for attempt in (style, replace(style, literal_blocks=False)):
        layout = TextLayout(text + ending, attempt, newline)
        if _Splicer(layout).edit(root, wanted, in_flow=False):
            edited = layout.result().removesuffix(ending)
            if _reads_as(edited, wanted, is_json):
                return edited
    raise SpliceError


class _Splicer:
    """Walks the tree in the order of the text, so each anchor is settled before its aliases."""

    def __init__(self, layout: TextLayout) -> None:
        self._layout = layout
        self._anchors: dict[Node, Any] = {}

    def edit(self, node: Node, wanted: Any, *, in_flow: bool) -> bool:
        """Makes `node` mean `wanted`, or returns False, having changed nothing."""
        if node.target:
            return bool(self._meaning(node) == wanted)
        if type(node.value) is not type(wanted):
            return False
        if isinstance(wanted, dict | list) and not self._layout.can_express(node, wanted):
            return node.value == wanted and self._keep(node)
        if isinstance(wanted, dict):
            self._edit_mapping(node, wanted)
        elif isinstance(wanted, list):
            self._edit_sequence(node, wanted)
        elif node.value != wanted and not self._edit_scalar(node, wanted, in_flow):
            return False
        if node.anchored:
            self._anchors[node] = wanted
        return True

    def _meaning(self, alias: Node) -> Any:
        """What an alias stands for after the edits so far. An anchor not seen has been removed."""
        assert alias.target
        return self._anchors.get(alias.target, _GONE)

    def _edit_scalar(self, node: Node, wanted: Any, in_flow: bool) -> bool:
        layout = self._layout
        edited = isinstance(wanted, str) and edit_string(
            layout.text, node, wanted, in_flow=in_flow, is_json=layout.style.is_json
        )
        if edited:
            layout.put(node.start, node.end, edited)
        return bool(edited)

    def _edit_sequence(self, node: Node, wanted: list[Any]) -> None:
        entries = self._layout.entries(node)
        values = dict(enumerate(node.value))
        added: dict[int, list[Any]] = {}
        old, new = [repr(item) for item in node.value], [repr(item) for item in wanted]
        for start, end, new_start, new_end in differences(old, new):
            items = wanted[new_start:new_end]
            values.update(dict.fromkeys(range(start, end), _GONE))
            values.update(zip(range(start, end), items, strict=False))
            added[end] = [[item] for item in items[end - start :]]
        for index, (entry, item) in enumerate(zip(entries, node.children, strict=True)):
            entry.before = added.get(index, [])
            if values[index] is _GONE:
                entry.becomes = []
            elif not self.edit(item, values[index], in_flow=node.style == "flow"):
                entry.becomes = [[values[index]]]
        self._layout.arrange(node, entries, added.get(len(entries), []))

    def _edit_mapping(self, node: Node, wanted: dict[str, Any]) -> None:
        entries = self._layout.entries(node)
        pairs = list(node.pairs())
        last = {key.value: index for index, (key, _) in enumerate(pairs) if not key.is_merge_key}
        given: dict[str, Any] = {}
        for index, (entry, (key, value)) in enumerate(zip(entries, pairs, strict=True)):
            if key.is_merge_key:
                written = {name for name, at in last.items() if at < index}
                given |= self._merge(entry, value, wanted, written)
            elif key.value not in wanted:
                entry.becomes = []
            else:
                # Of a repeated key, only the last counts.
                goal = wanted[key.value] if last[key.value] == index else value.value
                given[key.value] = goal
                kept = self.edit(key, key.value, in_flow=True)
                if not (kept and self.edit(value, goal, in_flow=node.style == "flow")):
                    entry.becomes = [{key.value: goal}]
        added = [{name: item} for name, item in wanted.items() if given.get(name, _GONE) != item]
        self._layout.arrange(node, entries, added)

    def _merge(
        self, entry: TextEntry, value: Node, wanted: dict[str, Any], written: set[str]
    ) -> dict[str, Any]:
        """Returns the keys of a `<<` entry, or removes the entry if they cannot be overridden."""
        sources = merge_sources(value)
        meanings = [self._meaning(source) if source.target else source.value for source in sources]
        if all(isinstance(meaning, dict) for meaning in meanings):
            given = dict(ChainMap(*meanings))
            fits = all(
                name in wanted and (name not in written or item == wanted[name])
                for name, item in given.items()
            )
            if fits and all(source.target or self._keep(source) for source in sources):
                return given
        entry.becomes = []
        return {}

    def _keep(self, node: Node) -> bool:
        """Leaves a node as it is written, unless an alias in it no longer means the same."""
        if any(inner.target and self._meaning(inner) != inner.value for inner in _walk(node)):
            return False
        self._anchors.update((inner, inner.value) for inner in _walk(node) if inner.anchored)
        return True


def _walk(node: Node) -> Iterator[Node]:
    yield node
    for child in node.children:
        yield from _walk(child)


def _style_of(text: str, root: Node, is_json: bool) -> Style:
    indent = re.search(r"\n([ \t]+)\S", text)
    lists = re.search(r"^( *)[^\s#-].*:\r?\n( *)- ", text, re.MULTILINE)
    bare = (node.value for node in _walk(root) if not node.style and isinstance(node.value, str))
    return Style(
        is_json=is_json,
        indent=indent[1] if indent else "  ",
        indent_lists=not lists or lists[2] != lists[1],
        bare_placeholders=frozenset(value for value in bare if "$" in value),
    )


def _reads_as(text: str, wanted: Any, is_json: bool) -> bool:
    try:
        root = parse(text, is_json=is_json)
    except ParseError:
        return False
    return root is not None and bool(root.value == wanted)
