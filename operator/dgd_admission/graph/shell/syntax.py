"""Parses a script with tree-sitter's Bash grammar, which needs shielding from some input."""

import re

import tree_sitter_bash
from tree_sitter import Language, Node, Parser, Point

from dgd_admission.engines.values import UNKNOWN
from dgd_admission.graph.budget import Budget

_BASH = Language(tree_sitter_bash.language())
_MISREAD = re.compile(rb"`#[^`\n]*`|(?<![<\w])<[A-Za-z][\w.-]*>|\{\{ [^{}\n]* \}\}")
"""A comment in backticks, which the grammar overruns, and placeholders, which are not shell."""
_TO_PLAIN = bytes(b if 0 < b < 128 and b not in b"\r\v\f" else ord("%") for b in range(256))
"""The grammar's scanner hands characters to C's `isdigit`, and crashes on those beyond a byte.
It also takes a carriage return for a blank, which to a shell is a part of a word."""
_ESCAPE = re.compile(rb"\\.|\\\n(?=[ \t]*(?:\n|\Z))")
"""An escaped character, or a continuation that nothing follows."""
_CHUNK = 128


def parse(script: bytes, budget: Budget) -> tuple[Node, bytes]:
    """Returns the tree, and the masked script that its offsets refer to, of equal length."""
    source = _MISREAD.sub(_mask, script)
    plain = _ESCAPE.sub(_keep_blank, source).translate(_TO_PLAIN)

    # On broken input the parser takes quadratic memory in a pipeline's length, and may scan the
    # text over and over. Feeding it in pieces lets us count the latter, and stop.
    def read(offset: int, _: Point) -> bytes:
        budget.charge(1)
        return b"" if budget.exhausted else plain[offset : offset + _CHUNK]

    budget.spend(plain.count(b"|") ** 2 // 16, len(plain))
    root = Parser(_BASH).parse(read).root_node
    budget.spend(root.descendant_count // 4)
    budget.check_depth(depth_of(root))
    return root, source


def depth_of(root: Node) -> int:
    """How deeply a tree nests. The steps of one `&&` list count as siblings."""
    deepest, pending = 0, [(root, 1)]
    while pending:
        node, depth = pending.pop()
        deepest = max(deepest, depth)
        step = node.type != "list"
        pending += [(child, depth + step) for child in node.children if child.child_count]
    return deepest


def flatten_list(node: Node) -> list[tuple[str, Node]]:
    """The steps of `a && b || c`, each with the sign before it."""
    steps = []
    while node.type == "list":
        sign = next((child.type for child in node.children if child.type in ("&&", "||")), "&&")
        steps.append((sign, node.children[-1]))
        node = node.children[0]
    return [("", node), *reversed(steps)]


def _mask(match: re.Match[bytes]) -> bytes:
    """A stand-in of the same length, so that offsets stay valid."""
    if match[0].startswith(b"`"):
        return b" " * len(match[0])
    return UNKNOWN.encode().ljust(len(match[0]), b"_")


def _keep_blank(escape: re.Match[bytes]) -> bytes:
    """The grammar drops an escaped blank at the start of a word, and a shell does not.

    It also takes a continuation before an empty line, or at the end, for an error.
    """
    if escape[0] == b"\\\n":
        return b"  "
    return b"\\%" if escape[0] in (b"\\ ", b"\\\t") else escape[0]
