"""What a shell knows at one point of a script."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import NamedTuple, Self

from dgd_admission.engines.values import OPTIONAL, UNKNOWN

_FLAG = re.compile(r"(--?[A-Za-z][\w.-]{0,80})(?:=|$)")


class Word(NamedTuple):
    """One argument after expansion."""

    text: str
    written: str = ""
    """The script's own text, if it contains an expansion."""


@dataclass
class Scope:
    variables: dict[str, tuple[str, ...]]
    """A string is an array of one, as in bash. `@` is the script's own arguments from `$0`."""
    exported: set[str]
    directory: str
    incomplete: bool = False
    """Whether a variable that we have not seen may still be set."""
    export_all: bool = False
    assigned: set[str] = field(default_factory=set)
    """The variables that the script has set or unset."""
    files: dict[str, str | None] = field(default_factory=dict)
    """What the script has written; None for a file whose text is not known."""

    def copy(self) -> Self:
        return type(self)(
            dict(self.variables),
            set(self.exported),
            self.directory,
            self.incomplete,
            self.export_all,
            set(self.assigned),
            dict(self.files),
        )

    def become(self, other: Self) -> None:
        vars(self).update(vars(other))

    def assign(self, name: str, value: tuple[str, ...], export: bool = False) -> None:
        self.variables[name] = value
        self.assigned.add(name)
        if export or self.export_all:
            self.exported.add(name)

    def unset(self, name: str) -> None:
        self.variables.pop(name, None)
        self.assigned.add(name)

    def absolute(self, path: str) -> str:
        return posixpath.normpath(posixpath.join(self.directory, path))

    def merge(self, other: Self) -> None:
        """Merges the scopes of two branches. What differs between them becomes unknown."""
        self.assigned |= other.assigned
        for name in (*self.assigned, "@"):
            ours, theirs = self.variables.get(name), other.variables.get(name)
            if ours != theirs:
                self.variables[name] = (
                    (UNKNOWN,) if ours is None or theirs is None else _common(ours, theirs)
                )
            elif (name in self.exported) != (name in other.exported):
                self.exported.discard(name)
                other.exported.discard(name)
        self.exported |= other.exported
        for path in self.files.keys() | other.files.keys():
            if self.files.get(path) != other.files.get(path):
                self.files[path] = None
        if self.directory != other.directory:
            self.directory = UNKNOWN
        self.incomplete |= other.incomplete


def _common(ours: tuple[str, ...], theirs: tuple[str, ...]) -> tuple[str, ...]:
    """The leading words that two values share, so `ARGS="$ARGS --more"` keeps the old `ARGS`."""
    if len(ours) == len(theirs) == 1:
        return (" ".join(_shared(ours[0].split(" "), theirs[0].split(" "))),)
    return _shared(ours, theirs)


def _shared(ours: Sequence[str], theirs: Sequence[str]) -> tuple[str, ...]:
    pairs = takewhile(lambda pair: pair[0] == pair[1], zip(ours, theirs, strict=False))
    shared = [word for word, _ in pairs]
    one, other = (_flags_in(words[len(shared) :]) for words in (ours, theirs))
    if one is None or other is None or not one | other:
        return (*shared, UNKNOWN)
    return (*shared, "".join(OPTIONAL + flag for flag in sorted(one | other)))


def _flags_in(words: Sequence[str]) -> set[str] | None:
    """The flags' names, where the words are nothing but flags, each with one value at most."""
    flags: set[str] = set()
    takes_value = False
    for word in filter(None, words):
        if word.startswith(OPTIONAL):
            flags.update(filter(None, word.split(OPTIONAL)))
            takes_value = False
        elif flag := _FLAG.match(word):
            flags.add(flag[1])
            takes_value = "=" not in word
        elif takes_value and not word.startswith("-"):
            takes_value = False
        else:
            return None
    return flags
