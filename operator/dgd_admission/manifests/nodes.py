"""One YAML or JSON document as a tree that records the position of each value in the text.

The tree is built from libyaml's events. PyYAML's loader would not do: it recurses without a
bound, forgets where aliases are, and resolves scalars and merge keys unlike kubectl.
"""

import base64
import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

from dgd_admission.api.meta import FieldPath, unshared_copy
from dgd_admission.engines.config import YAML_LOADER
from dgd_admission.manifests.scalars import Scalar, resolve

MAX_DEPTH = 100
MAX_VALUES = 2_000_000
MAX_ALIAS_BYTES = 4 * 2**20

_TAG = "tag:yaml.org,2002:"
_TYPED_TAGS = tuple(_TAG + name for name in ("int", "float", "bool", "null"))
_NODE_BYTES = 8
_TOO_DEEP = f"values are nested deeper than the limit of {MAX_DEPTH}"
_JSON_TOKEN = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"|[{}\[\]]|[^\s,:{}\[\]]+')


class ParseError(Exception):
    def __init__(self, index: int, message: str) -> None:
        super().__init__(message)
        self.index = index


class YamlSyntaxError(ParseError):
    def __init__(self, index: int, problem: str) -> None:
        super().__init__(index, f"invalid YAML: {problem}")


@dataclass(slots=True, eq=False)
class Node:
    value: Any
    """The data, with aliases and merge keys expanded into copies."""
    start: int
    end: int
    style: str = ""
    """A scalar's quote, `|` or `>`; `flow` or `block` for a collection; `*` for an alias."""
    body: int = 0
    """Where a collection's opening token ends, after any anchor and tag."""
    children: list["Node"] = field(default_factory=list)
    """A sequence's items, or a mapping's keys and values, alternating."""
    anchored: bool = False
    target: "Node | None" = None
    """The node that an alias stands for."""
    size: int = _NODE_BYTES
    height: int = 0

    @property
    def is_merge_key(self) -> bool:
        return self.value == "<<" and not self.style

    def pairs(self) -> Iterator[tuple["Node", "Node"]]:
        return zip(self.children[::2], self.children[1::2], strict=True)

    def locate(self, path: FieldPath) -> tuple[int, "Node"]:
        """Returns the offset and node of the field at `path`, or else of its nearest ancestor."""
        node, index = self, self.start
        for step in path:
            if (found := node._child(step)) is None:
                break
            index, node = found
        return index, node.target or node

    def _child(self, step: str | int) -> tuple[int, "Node"] | None:
        node = self.target or self
        if isinstance(node.value, list) and isinstance(step, int) and step < len(node.children):
            return node.children[step].start, node.children[step]
        if isinstance(node.value, dict) and step in node.value:
            for key, value in reversed(list(node.pairs())):
                if key.is_merge_key:
                    for source in merge_sources(value):
                        if step in source.value:
                            return source._child(step)
                elif key.value == step:
                    return key.start, value
        return None


def merge_sources(node: Node) -> list[Node]:
    """The mappings that the value of a `<<` key names, in order of precedence."""
    return node.children if isinstance(node.value, list) and not node.target else [node]


class Composer:
    """Builds trees. Use one composer per file, since it limits the file's total alias expansion."""

    def __init__(self) -> None:
        self._alias_bytes = 0

    def compose(self, text: str, *, is_json: bool = False) -> Node | None:
        """The document in `text`, or None if there is only space and comments."""
        try:
            return self._build(_json_events(text) if is_json else yaml.parse(text, YAML_LOADER))
        except yaml.MarkedYAMLError as error:
            mark = error.problem_mark
            index = mark.index if mark else 0
            if "nesting depth" in str(error.problem):  # Newer libyaml has a limit of its own.
                raise ParseError(index, _TOO_DEEP) from None
            # At the end of the text, the place to look is where the open quote or bracket is.
            if error.context_mark and (index >= len(text) or "simple key" in str(error.context)):
                index = error.context_mark.index
            problem = " ".join(filter(None, (error.problem, error.context)))
            raise YamlSyntaxError(index, problem) from None
        except UnicodeDecodeError:
            raise YamlSyntaxError(0, "a tag is not UTF-8") from None

    def _build(self, events: Iterator[Any]) -> Node | None:
        anchors: dict[str, Node] = {}
        top = Node([], 0, 0)
        stack = [top]
        for count, event in enumerate(events):
            start, end = event.start_mark.index, event.end_mark.index
            if isinstance(event, yaml.NodeEvent):
                node = self._begin(event, start, end, anchors)
                _check_limits(node, len(stack), count)
                stack[-1].children.append(node)
                if isinstance(event, yaml.CollectionStartEvent):
                    stack.append(node)
            elif isinstance(event, yaml.CollectionEndEvent):
                _finish(stack.pop(), end)
            elif isinstance(event, yaml.DocumentStartEvent) and top.children:
                raise ParseError(start, "kubectl would ignore this document; use LF or CRLF lines")
        return top.children[0] if top.children else None

    def _begin(self, event: Any, start: int, end: int, anchors: dict[str, Node]) -> Node:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(str(event.anchor), start, end, anchors)
        if isinstance(event, yaml.ScalarEvent):
            size = _NODE_BYTES + len(event.value)
            node = Node(_scalar(event, start), start, end, event.style or "", size=size)
        else:
            empty: object = {} if isinstance(event, yaml.MappingStartEvent) else []
            node = Node(empty, start, -1, "flow" if event.flow_style else "block", body=end)
        if event.anchor:
            node.anchored = True
            anchors[event.anchor] = node
        return node

    def _alias(self, name: str, start: int, end: int, anchors: dict[str, Node]) -> Node:
        target = anchors.get(name)
        if target is None:
            raise ParseError(start, f"*{name} has no anchor &{name} before it in this document")
        if target.end < 0:
            raise ParseError(start, f"*{name} is inside the value that it stands for")
        self._alias_bytes += target.size
        if self._alias_bytes > MAX_ALIAS_BYTES:
            limit = MAX_ALIAS_BYTES // 2**20
            raise ParseError(start, f"aliases expand to more than the limit of {limit} MiB a file")
        value = unshared_copy(target.value)  # An edit to one pool must not change another.
        return Node(value, start, end, "*", target=target, size=target.size, height=target.height)


def json_spans(text: str) -> list[tuple[int, int]]:
    """Returns the span of each value in a stream of JSON objects or arrays, and otherwise `[]`."""
    decoder = json.JSONDecoder(parse_int=str)
    spans: list[tuple[int, int]] = []
    end = 0
    while start := re.compile(r"\S").search(text, end):
        if start.group() not in "{[":
            return []
        try:
            end = decoder.raw_decode(text, start.start())[1]
        except (json.JSONDecodeError, RecursionError):
            return []
        spans.append((start.start(), end))
    return spans


def _json_events(text: str) -> Iterator[yaml.Event]:
    """Yields libyaml's events for valid JSON, since libyaml refuses some, such as escaped emoji."""
    for match in _JSON_TOKEN.finditer(text):
        token = match.group()
        marks: list[Any] = [yaml.Mark("", index, 0, 0, None, 0) for index in match.span()]
        if token in "{[":
            begin = yaml.MappingStartEvent if token == "{" else yaml.SequenceStartEvent
            yield begin(None, None, True, marks[0], marks[1], flow_style=True)
        elif token in "}]":
            yield yaml.CollectionEndEvent(*marks)
        else:
            quote = '"' if token[0] == '"' else ""
            value = re.sub("[\ud800-\udfff]", "\ufffd", json.loads(token)) if quote else token
            yield yaml.ScalarEvent(None, None, (not quote, False), value, marks[0], marks[1], quote)


def _check_limits(node: Node, depth: int, count: int) -> None:
    if depth + node.height > MAX_DEPTH:
        raise ParseError(node.start, _TOO_DEEP)
    if count > MAX_VALUES:
        raise ParseError(node.start, f"the document has over {MAX_VALUES:,} values; split it")


def _scalar(event: Any, start: int) -> Scalar:
    text: str = event.value
    if event.tag == f"{_TAG}binary":
        try:
            return base64.b64decode(text).decode(errors="replace")
        except ValueError:
            raise ParseError(start, "a !!binary value is not base64") from None
    if event.tag not in _TYPED_TAGS and (event.tag or event.style):
        return text
    value = resolve(text)
    if isinstance(value, float) and not math.isfinite(value):
        raise ParseError(start, f"Kubernetes has no number {text}; quote it")
    return value


def _finish(node: Node, end: int) -> None:
    children = node.children
    # libyaml ends a block collection at the next token, after any comments.
    node.end = end if node.style == "flow" else children[-1].end
    node.size += sum(child.size for child in children)
    node.height = 1 + max((child.height for child in children), default=0)
    if isinstance(node.value, list):
        node.value = [child.value for child in children]
        return
    # In kubectl the last writer wins, be it a repeated key or a merge key below the key itself.
    for key, value in node.pairs():
        if key.is_merge_key:
            for source in reversed(merge_sources(value)):
                if not isinstance(source.value, dict):
                    raise ParseError(source.start, "`<<` takes a mapping or a list of mappings")
                node.value.update(source.value)
        else:
            key.value = _key(key)
            node.value[key.value] = value.value


def _key(node: Node) -> str:
    if isinstance(node.value, dict):
        raise ParseError(node.start, "this looks like a {{ template }}; render it first")
    if node.value is None or isinstance(node.value, list):
        raise ParseError(node.start, "a key must be a string")
    return node.value if isinstance(node.value, str) else json.dumps(node.value)
