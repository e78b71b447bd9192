"""Expands the words of a command as the shell does: quotes, variables, then field splitting."""

import operator
import re
from collections.abc import Callable, Iterator, Sequence
from enum import Enum, auto
from typing import TypeAlias

from tree_sitter import Node

from dgd_admission.engines.values import OPTIONAL, UNKNOWN
from dgd_admission.graph.budget import Budget
from dgd_admission.graph.env import MAX_TEXT
from dgd_admission.graph.shell.scope import Scope, Word

ReadFile: TypeAlias = Callable[[Scope, str], str | None]
"""The text at a path, as a shell in that state finds it; None where it is not known."""

_CONTINUATIONS = re.compile(r"(\\\n)*")
_BARE_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
_QUOTED_ESCAPE = re.compile(r'\\([$`"\\\n])')
_HEREDOC_ESCAPE = re.compile(r"\\([$`\\\n])")
_BLANKS = re.compile(r"[ \t\n]+")
_BRACE_EXPANSION = re.compile(r"\{[^{}]*(,|\.\.)[^{}]*\}")
_EXPANSIONS = ("simple_expansion", "expansion", "command_substitution", "arithmetic_expansion")
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*|[0-9@*]")
_FILE_TEXT = re.compile(r"""(?:\$\(|`)\s*(?:cat\s+|<\s*)(["']?)([\w./-]+)\1\s*[)`]""")
_SPECIAL = re.compile(r"[\\~{]")
_DECIMAL = re.compile(r"0|[1-9][0-9]{0,9}")
_GROUPS = ("arithmetic_expansion", "parenthesized_expression", "binary_expression")
_ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.floordiv,
}


class _Is(Enum):
    """How a piece of a word takes part in field splitting."""

    FIXED = auto()
    SPLIT = auto()
    BREAK = auto()
    """Between two items of `"$@"`."""


_Pieces = Iterator[tuple[str, _Is]]


class Expander:
    """Expands nodes of one script. What only a running shell could tell becomes `UNKNOWN`."""

    def __init__(self, source: bytes, budget: Budget, read_file: ReadFile) -> None:
        self._source = source
        self._read_file = read_file
        self._budget = budget

    def between(self, start: int, end: int) -> str:
        return self._source[start:end].decode(errors="replace")

    def source(self, node: Node) -> str:
        return self.between(node.start_byte, node.end_byte)

    def words(self, nodes: Sequence[Node], scope: Scope) -> list[Word]:
        self._budget.spend(len(nodes))
        words = []
        for group in self._join_continued(nodes):
            written = self.between(group[0].start_byte, group[-1].end_byte)
            if len(group) == 1 and group[0].type == "word" and not _SPECIAL.search(written):
                words.append(Word(written))
                continue
            parts = [part for node in group for part in _parts(node)]
            shown = written if "$" in written or "`" in written or group[-1].has_error else ""
            fields = (
                [UNKNOWN]
                if self._has_braces(parts)
                else _split(self._bounded(self._sequence(parts, scope)))
            )
            self._budget.spend(len(fields))
            words += [Word(text, shown) for text in fields]
        return words

    def string(self, node: Node, scope: Scope) -> str:
        """The value of an assignment, which is not split."""
        return self._join(self._pieces(node, scope))

    def here_document(self, body: Node, scope: Scope | None) -> str:
        """The text, expanded if there is a scope."""
        # The grammar leaves out the first line's indentation, which YAML needs.
        start = self._source.rfind(b"\n", 0, body.start_byte) + 1
        if scope is None:
            return self.between(start, body.end_byte)
        return self._join(self._interpolate(body, start, body.end_byte, scope, _HEREDOC_ESCAPE))

    def _bounded(self, pieces: _Pieces) -> _Pieces:
        """Cuts off a word that has outgrown what a process can be given."""
        length = 0
        for text, kind in pieces:
            self._budget.spend(1, len(text))
            length += len(text)
            if length > MAX_TEXT:
                yield UNKNOWN, _Is.FIXED
                return
            yield text, kind

    def _join(self, pieces: _Pieces) -> str:
        return "".join(text for text, _ in self._bounded(pieces))

    def _join_continued(self, nodes: Sequence[Node]) -> list[list[Node]]:
        # The grammar ends a word at a backslash and newline, where the shell goes on with it.
        groups: list[list[Node]] = []
        for node in nodes:
            gap = self.between(groups[-1][-1].end_byte, node.start_byte) if groups else " "
            if _CONTINUATIONS.fullmatch(gap):
                groups[-1].append(node)
            else:
                groups.append([node])
        return groups

    def _has_braces(self, parts: list[Node]) -> bool:
        bare = "".join(self.source(part) for part in parts if part.type in ("word", "number"))
        return bool(_BRACE_EXPANSION.search(_BARE_ESCAPE.sub("", bare[:1024])))

    def _sequence(self, parts: list[Node], scope: Scope, bare: _Is = _Is.FIXED) -> _Pieces:
        dollar = False
        for part in parts:
            # In `$A/$B/` the grammar separates the second dollar from its name.
            if dollar and (name := _NAME.match(self.source(part))):
                yield from _variable(name[0], scope, _Is.SPLIT)
                yield _unescape(_BARE_ESCAPE, name.string[name.end() :]), _Is.FIXED
            elif dollar:
                yield UNKNOWN, _Is.FIXED
            elif part.type != "$":
                yield from self._pieces(part, scope, bare)
            dollar = part.type == "$"
        if dollar:
            yield UNKNOWN, _Is.FIXED

    def _pieces(self, node: Node, scope: Scope, bare: _Is = _Is.FIXED) -> _Pieces:
        """Expands one node. `bare` is how its unquoted text splits, as inside `${X:-a b}`."""
        kind = node.type
        if kind in ("concatenation", "command_name"):
            yield from self._sequence(_parts(node), scope, bare)
        elif kind == "raw_string":
            yield self.source(node)[1:-1], _Is.FIXED
        elif kind == "string":
            yield from self._double_quoted(node, scope)
        elif kind in _EXPANSIONS:
            yield from self._expansion(node, scope, _Is.SPLIT)
        elif kind in ("word", "number", "variable_name", "regex") or not node.is_named:
            text = self.source(node)
            yield UNKNOWN if text.startswith("~") else _unescape(_BARE_ESCAPE, text), bare
        else:
            yield UNKNOWN, _Is.FIXED

    def _double_quoted(self, node: Node, scope: Scope) -> _Pieces:
        if node.children[-1].is_missing:  # The quote is never closed.
            yield UNKNOWN, _Is.FIXED
            return
        start = self._source.index(b'"', node.start_byte) + 1
        pieces = list(
            self._bounded(self._interpolate(node, start, node.end_byte - 1, scope, _QUOTED_ESCAPE))
        )
        # Quotes make an argument of nothing, except around an empty `$@` or array.
        yield from pieces or ([] if "@" in self.source(node) else [("", _Is.FIXED)])

    def _interpolate(
        self, node: Node, position: int, end: int, scope: Scope, escape: re.Pattern[str]
    ) -> _Pieces:
        for child in node.children:
            if child.type in _EXPANSIONS:
                # The grammar counts leading blanks as a part of the expansion.
                text = self.source(child)
                start = child.start_byte + len(text) - len(text.lstrip())
                if start > position:
                    yield _unescape(escape, self.between(position, start)), _Is.FIXED
                yield from self._expansion(child, scope, _Is.FIXED)
                position = child.end_byte
        if end > position:
            yield _unescape(escape, self.between(position, end)), _Is.FIXED

    def _expansion(self, node: Node, scope: Scope, how: _Is) -> _Pieces:
        if node.type == "arithmetic_expansion":
            number = self._arithmetic(node, scope)
            yield UNKNOWN if number is None else str(number), how
            return
        if node.type == "command_substitution":
            file = _FILE_TEXT.fullmatch(self.source(node).strip())
            text = self._read_file(scope, file[2]) if file else None
            yield UNKNOWN if text is None else text.rstrip("\n"), how
            return
        parts = node.children[1:-1] if node.type == "expansion" else node.children[1:]
        if not parts or not parts[0].is_named:
            yield UNKNOWN, how
            return
        name = self.source(parts[0])
        if len(parts) > 1:
            yield from self._with_operator(name, _lookup(name, scope), parts[1:], scope, how)
        elif node.type == "simple_expansion" and name[1:] and name[0].isdigit():
            yield from _variable(name[0], scope, how)  # `$12` is `${1}2`.
            yield name[1:], _Is.FIXED
        else:
            yield from _variable(name, scope, how)

    def _with_operator(
        self, name: str, items: tuple[str, ...] | None, parts: list[Node], scope: Scope, how: _Is
    ) -> _Pieces:
        """`${NAME:-default}` and its relatives."""
        sign = parts[0].type
        is_set = items is not None and (any(items) or not sign.startswith(":"))
        uncertain = scope.incomplete if items is None else _may_be_empty("".join(items))
        action = sign.removeprefix(":")
        if action not in ("-", "=", "+", "?") or uncertain or (action == "?" and not is_set):
            yield UNKNOWN, how
        elif is_set == (action != "+"):
            yield from _items((items or ()) if is_set else ("",), how)
        else:
            pieces = list(self._bounded(self._default(parts, scope, how)))
            if action == "=":
                scope.assign(name, (self._join(iter(pieces)),))
            yield from pieces or [("", how)]

    def _default(self, parts: list[Node], scope: Scope, how: _Is) -> _Pieces:
        position = parts[0].end_byte
        for part in parts[1:]:
            for child in _parts(part):
                if child.start_byte > position:
                    yield self.between(position, child.start_byte), how
                if how == _Is.FIXED and child.type == "raw_string":
                    yield self.source(child), how  # Inside double quotes, single ones are text.
                else:
                    for text, kind in self._pieces(child, scope, how):
                        yield text, how if kind == _Is.SPLIT else kind
                position = child.end_byte

    def _arithmetic(self, node: Node, scope: Scope) -> int | None:
        operands = (
            [self._arithmetic(child, scope) for child in node.named_children[:2]]
            if node.type in _GROUPS
            else []
        )
        if node.type == "binary_expression":
            function = _ARITHMETIC.get(node.children[1].type)
            left, right = (*operands, None, None)[:2]
            if function is None or left is None or right is None or left < 0 or right <= 0:
                return None
            return function(left, right) if max(left, right) < 2**31 else None
        if node.type in _GROUPS:
            return operands[0] if len(operands) == 1 else None
        if node.type == "variable_name":
            text = "".join(_lookup(self.source(node), scope) or ())
        else:
            text = self.string(node, scope)
        return int(text) if _DECIMAL.fullmatch(text) else None


def _may_be_empty(text: str) -> bool:
    return set(text) == {UNKNOWN} or text.lstrip().startswith(OPTIONAL)


def _parts(node: Node) -> list[Node]:
    if node.type not in ("concatenation", "command_name"):
        return [node]
    return [part for child in node.children for part in _parts(child)]


def _variable(name: str, scope: Scope, how: _Is) -> _Pieces:
    items = _lookup(name, scope)
    return _items((UNKNOWN,) if items is None else items, how)


def _lookup(name: str, scope: Scope) -> tuple[str, ...] | None:
    """The items that `$name` stands for, or None if it is not set."""
    arguments = scope.variables.get("@", ())
    if name in ("@", "*"):
        return arguments[1:] if name == "@" else (" ".join(arguments[1:]),)
    array, _, subscript = name.removesuffix("]").partition("[")
    if _DECIMAL.fullmatch(name):
        array, subscript = "@", name
    items = scope.variables.get(array)
    if items is None or subscript == "@":
        return items
    if subscript == "*":
        return (" ".join(items),)
    if subscript and not _DECIMAL.fullmatch(subscript):
        return (UNKNOWN,)
    index = int(subscript or 0)
    return (UNKNOWN,) if UNKNOWN in items[:index] else items[index : index + 1] or None


def _items(items: tuple[str, ...], how: _Is) -> _Pieces:
    for index, item in enumerate(items):
        if index:
            yield " ", _Is.BREAK
        yield item, how


def _unescape(escape: re.Pattern[str], text: str) -> str:
    return escape.sub(lambda match: "" if match[1] == "\n" else match[1], text)


def _split(pieces: _Pieces) -> list[str]:
    fields: list[str | None] = [None]
    for text, kind in pieces:
        if kind == _Is.FIXED:
            fields[-1] = (fields[-1] or "") + text
            continue
        head, *rest = _BLANKS.split(text)
        if head:
            fields[-1] = (fields[-1] or "") + head
        fields += [part or None for part in rest]
    return [field for field in fields if field is not None]
