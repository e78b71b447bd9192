"""Flux's substitution of variables in text, where some values may not be known.

The syntax differs from a shell's: `$NAME` stays, `$$` is one `$`, and `:+` and `:?` give defaults.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from dgd_admission.manifests.documents import MAX_DOCUMENT_LENGTH

_MAX_DEPTH = 32
_MAX_OPERAND = 1024
"""Trimming takes quadratic time, and replacing quadratic space."""
_OUTSIDE = re.compile(r"\$\$|\$\{")
_INSIDE = re.compile(r"\$\{|\}")
_HEAD = re.compile(r"(#?)(\w+)(:[-=?+]|=|:|,,?|\^\^?|##?|%%?|/[/#%]?|(?=\}))")
_RANGE = re.compile(r"([-+]?\d{1,9})(?::(\d{1,9}))?")
_REPLACEMENT = re.compile(r"((?:\\.|[^/\\])+)/+(.*)", re.DOTALL)
_DEFAULTS = (":-", ":=", ":?", ":+", "=")
_CASES: dict[str, Callable[[str], str]] = {
    ",": lambda text: text[:1].lower() + text[1:],
    ",,": str.lower,
    "^": lambda text: text[:1].upper() + text[1:],
    "^^": str.upper,
}


class SubstitutionError(Exception):
    """Text that Flux refuses too."""


@dataclass(frozen=True)
class Variables:
    values: Mapping[str, str | None] = field(default_factory=dict)
    """Each variable's value, or None if the value is not known."""
    are_all: bool = True
    """False if a source that cannot be read may set more variables."""


class Substitution:
    """Substitutes in one text. A variable of unknown value stays `${NAME}`, with no default."""

    def __init__(self, text: str, variables: Variables) -> None:
        self._text, self._variables = text, variables
        self._at = self._length = 0
        self.unset: dict[str, None] = {}
        """The variables that have neither a value nor a default, and so became empty."""
        self.result = self._until_end(0)

    def _until_end(self, depth: int) -> str:
        """Substitutes up to the brace that closes a variable or, at depth 0, to the text's end."""
        parts = []
        while found := (_INSIDE if depth else _OUTSIDE).search(self._text, self._at):
            parts.append(self._text[self._at : found.start()])
            self._at = found.end()
            if found[0] == "}":
                return "".join(parts)
            parts.append("$" if found[0] == "$$" else self._variable(depth + 1))
            self._length += len(parts[-1])
            if self._length > MAX_DOCUMENT_LENGTH:
                raise SubstitutionError("its variables expand to too much text")
        if depth:
            raise SubstitutionError("a `${` is never closed")
        return "".join([*parts, self._text[self._at :]])

    def _variable(self, depth: int) -> str:
        head = _HEAD.match(self._text, self._at)
        if not head or depth > _MAX_DEPTH:
            written = self._text[self._at : self._at + 30].partition("}")[0].partition("\n")[0]
            raise SubstitutionError(
                f"`${{{written}}}` is not a valid Flux variable; write `$${{` for `${{`"
            )
        self._at = head.end()
        counts, name, operator = head.groups()
        argument = self._until_end(depth)
        value = self._variables.values.get(name, "" if self._variables.are_all else None)
        if value is None:
            return f"${{{name}}}"
        if operator in _DEFAULTS:
            return value or argument
        if name not in self._variables.values:
            self.unset[name] = None
        if counts:
            return str(len(value.encode(errors="replace")))
        if argument and ("${" in argument or max(len(value), len(argument)) > _MAX_OPERAND):
            return f"${{{name}}}"
        return _transformed(value, operator, argument) if operator else value


def _transformed(value: str, operator: str, argument: str) -> str:
    if operator in _CASES:
        return _CASES[operator](value)
    if operator == ":":
        if not (span := _RANGE.fullmatch(argument)):
            return value
        return value[int(span[1]) :][: int(span[2]) if span[2] else None]
    if operator[0] == "/":
        return _replaced(value, operator, argument)
    for size in sorted(range(1, len(value) + 1), reverse=len(operator) == 2):
        part, rest = (
            (value[:size], value[size:]) if operator[0] == "#" else (value[-size:], value[:-size])
        )
        if fnmatchcase(part, argument):
            return rest
    return value


def _replaced(value: str, operator: str, argument: str) -> str:
    if not (sides := _REPLACEMENT.fullmatch(argument)):
        raise SubstitutionError(f"Flux needs a second `/` after `{operator}{argument}`")
    old, new = (re.sub(r"\\([/\\])", r"\1", side) for side in sides.groups())
    if operator == "/#":
        return new + value[len(old) :] if new and value.startswith(old) else value
    if operator == "/%":
        return value[: -len(old)] + new if new and value.endswith(old) else value
    return value.replace(old, new, -1 if operator == "//" else 1)
