"""Files, folders and standard input as text."""

import json
import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

MAX_FILE_BYTES = 64 * 2**20
STDIN = "-"
SUFFIXES = (".yaml", ".yml", ".json")
KUSTOMIZATION_NAMES = ("kustomization.yaml", "kustomization.yml", "Kustomization")


class Unreadable(NamedTuple):
    """A part of the input that cannot be used. The rest of the input is still checked."""

    file: str
    line: int | None
    message: str


@dataclass(frozen=True, eq=False)
class Source:
    name: str
    text: str
    """The text without its byte order mark. Bytes that are not UTF-8 are kept as surrogates."""
    encoding: str = "utf-8"
    in_folder: bool = False
    """Whether the file was found by searching a folder, and so may be unrelated to Dynamo."""

    def encode(self, text: str) -> bytes:
        return text.encode(self.encoding, "surrogateescape")


def read_sources(
    names: Sequence[str], exclude: Sequence[str] = ()
) -> Iterator[Source | Unreadable]:
    """Reads each file that `names` name or contain, once."""
    files: dict[str | Unreadable, str | Unreadable] = {}
    in_folders = set()
    for name in names:
        if is_excluded(name, exclude):
            continue
        is_folder = name != STDIN and os.path.isdir(name)  # noqa: PTH112 (Path raises on some names)
        for file in _files_in(name, exclude) if is_folder else [name]:
            identity = os.path.realpath(file) if isinstance(file, str) else file
            files.setdefault(identity, file)
            if is_folder:
                in_folders.add(identity)
    for identity, file in files.items():
        found = identity in in_folders
        yield read_source(file, in_folder=found) if isinstance(file, str) else file


def read_source(name: str, *, in_folder: bool = False) -> Source | Unreadable:
    try:
        if name == STDIN:
            data = sys.stdin.buffer.read(MAX_FILE_BYTES + 1) if sys.stdin else b""
        else:
            with Path(name).open("rb") as stream:
                data = stream.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        return Unreadable(name, None, _describe(error))
    if len(data) > MAX_FILE_BYTES:
        limit = MAX_FILE_BYTES // 2**20
        return Unreadable(name, None, f"is larger than the limit of {limit} MiB; split it")
    if name == STDIN and not data.strip():
        return Unreadable(name, None, "is empty; did the command before the pipe fail?")
    encoding = json.detect_encoding(data)  # YAML tells its encodings apart as JSON does.
    try:
        return Source(name, data.decode(encoding, "surrogateescape"), encoding, in_folder)
    except UnicodeDecodeError:
        return Unreadable(name, None, f"is damaged {encoding.upper()}; save it as UTF-8")


def _files_in(folder: str, exclude: Sequence[str]) -> list[str | Unreadable]:
    found: list[str | Unreadable] = []
    entered = set()

    def failed(error: OSError) -> None:
        found.append(Unreadable(error.filename, None, _describe(error)))

    def wanted(parent: str, names: list[str]) -> list[str]:
        # Hidden names are .git, editors' lock files and macOS's ._ companions.
        shown = (name for name in sorted(names) if not name.startswith("."))
        return [name for name in shown if not is_excluded(f"{parent}/{name}", exclude)]

    for parent, folders, files in os.walk(folder, onerror=failed, followlinks=True):
        if (identity := os.path.realpath(parent)) in entered:  # Links may form a cycle.
            folders.clear()
            continue
        entered.add(identity)
        folders[:] = wanted(parent, folders)
        found += (
            str(Path(parent, name))
            for name in wanted(parent, files)
            if name.lower().endswith(SUFFIXES) or name in KUSTOMIZATION_NAMES
        )
    return found or [Unreadable(folder, None, f"contains no {', '.join(SUFFIXES)} file")]


def is_excluded(name: str, patterns: Sequence[str]) -> bool:
    """Whether a pattern matches whole segments anywhere in the path."""
    return any(
        fnmatchcase(f"/{Path(name).as_posix()}/", f"*/{Path(pattern).as_posix().strip('/')}/*")
        for pattern in patterns
    )


def _describe(error: OSError) -> str:
    return f"cannot be read: {(error.strerror or str(error)).lower()}"
