"""Formats tables for the terminal, with colour only when the output is a terminal."""

import os
import re
import signal
import sys
from collections.abc import Sequence
from typing import Literal, TypeAlias

from dgd_admission.cli.errors import CommandError

TextStyle: TypeAlias = Literal["bold", "dim", "red", "green", "yellow"]

_CODES: dict[TextStyle, int] = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33}
_PAINT = re.compile(r"\x1b\[\d+m")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def paint(text: str, style: TextStyle) -> str:
    """Returns `text` in `style` if standard output is a terminal that allows colour."""
    if not sys.stdout.isatty() or os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb":
        return text
    return f"\x1b[{_CODES[style]}m{text}\x1b[0m"


def printable(text: str) -> str:
    """Escapes control characters, so that a manifest's text cannot command the terminal."""
    return _CONTROL.sub(lambda match: ascii(match.group())[1:-1], text)


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Returns left-aligned columns, as kubectl prints them. Cells may be coloured."""
    lines = [[paint(cell, "bold") for cell in header], *rows]
    widths = [max(map(_width, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join(
            cell + " " * (width - _width(cell)) for cell, width in zip(line, widths, strict=True)
        ).rstrip()
        for line in lines
    )


def counted(number: int, noun: str) -> str:
    """`1 graph`, `2 graphs`, `2 policies`."""
    plural = f"{noun[:-1]}ies" if noun.endswith("y") else f"{noun}s"
    return f"{number} {noun if number == 1 else plural}"


def confirm(question: str) -> None:
    """Asks before a step that restarts pods. Raises `CommandError` unless the answer is yes."""
    if not sys.stdin.isatty():
        raise CommandError("there is no terminal to ask on; give --yes to restart the pods")
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    # asyncio's own handler would delay a Ctrl-C until the line has been read.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise CommandError("not confirmed; nothing was changed")


def _width(cell: str) -> int:
    return len(_PAINT.sub("", cell))
