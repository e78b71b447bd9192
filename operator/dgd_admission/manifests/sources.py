"""Files, folders and standard input as text."""

import codecs
import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple

MAX_FILE_BYTES = 64 * 2**20
STDIN = "-"
SUFFIXES = (".yaml", ".yml", ".json")

_ENCODINGS = (
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
    (b"", "utf-8"),
)


class Unreadable(NamedTuple):
    """A part of the input that cannot be used. The rest still is."""

    file: str
    line: int | None
    message: str


@dataclass(frozen=True, eq=False)
class Source:
    name: str
    text: str
    """Without its byte order mark. Bytes that are not UTF-8 are kept, as surrogates."""
    bom: bytes = b""
    encoding: str = "utf-8"

    def encode(self, text: str) -> bytes:
        """`text` saved the way that this file was."""
        return self.bom + text.encode(self.encoding, "surrogateescape")


def read_sources(names: Sequence[str]) -> Iterator[Source | Unreadable]:
    """Each file that `names` lead to, once."""
    seen = set()
    for name in names:
        for file in _files_in(name) if name != STDIN and os.path.isdir(name) else [name]:  # noqa: PTH112 (Path raises on some names)
            if isinstance(file, Unreadable):
                yield file
            elif (identity := os.path.realpath(file)) not in seen:
                seen.add(identity)
                yield _read(file)


def _files_in(folder: str) -> list[str | Unreadable]:
    found: list[str | Unreadable] = []

    def failed(error: OSError) -> None:
        found.append(Unreadable(error.filename, None, _describe(error)))

    for parent, folders, files in os.walk(folder, onerror=failed):
        # Hidden names are .git, editors' lock files and macOS's ._ companions.
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        wanted = (name for name in files if name.lower().endswith(SUFFIXES) and name[0] != ".")
        found.extend(str(Path(parent, name)) for name in sorted(wanted))
    return found or [Unreadable(folder, None, f"holds no {', '.join(SUFFIXES)} file")]


def _read(name: str) -> Source | Unreadable:
    try:
        if name == STDIN:
            return _decode(name, sys.stdin.buffer)
        with Path(name).open("rb") as stream:
            return _decode(name, stream)
    except OSError as error:
        return Unreadable(name, None, _describe(error))


def _decode(name: str, stream: BinaryIO) -> Source | Unreadable:
    data = stream.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        limit = MAX_FILE_BYTES // 2**20
        return Unreadable(name, None, f"is larger than the limit of {limit} MiB; split it")
    if name == STDIN and not data.strip():
        return Unreadable(name, None, "is empty; did the command before the pipe fail?")
    bom, encoding = next(pair for pair in _ENCODINGS if data.startswith(pair[0]))
    try:
        text = data[len(bom) :].decode(
            encoding, "strict" if "16" in encoding else "surrogateescape"
        )
    except UnicodeDecodeError:
        return Unreadable(name, None, "is damaged UTF-16; save it as UTF-8")
    if "\0" in text:
        message = "is not text in UTF-8, or in UTF-16 with a byte order mark; save it as UTF-8"
        return Unreadable(name, None, message)
    return Source(name, text, bom, encoding)


def _describe(error: OSError) -> str:
    return f"cannot be read: {(error.strerror or str(error)).lower()}"
