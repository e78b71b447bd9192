"""A file's documents, split as kubectl splits them, and the Kubernetes objects in each."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from dgd_admission.api.meta import FieldPath
from dgd_admission.api.names import DGD_KIND, POLICY_KINDS, Json
from dgd_admission.manifests.nodes import Composer, Node, ParseError, YamlSyntaxError, json_spans
from dgd_admission.manifests.paths import mapping_at
from dgd_admission.manifests.sources import STDIN, Source, Unreadable

OUR_KINDS = (DGD_KIND, *POLICY_KINDS)
MAX_DOCUMENT_LENGTH = 32 * 2**20
MAX_DOCUMENT_LINES = 1_000_000

# A byte order mark inside a stream comes from `cat` on files saved by Windows.
_SEPARATOR = re.compile(r"^\ufeff?---(?=\s|#|\Z)[ \t]*(?:#.*)?(?P<rest>.*)\n?", re.MULTILINE)
_DIRECTIVE = re.compile(r"(?:\s|#.*)*+%")
_HELM_SOURCE = re.compile(r"\s*# Source: (.*\S)")
_HINTS = {
    "\t": "indent with spaces, not tabs",
    "\xa0": "there is a no-break space here or just above; type a plain one",
    "```": "remove the Markdown fence",
    "{{": "if this is a template, render it first",
    "${": "inside brackets a ${PLACEHOLDER} needs quotes",
}
_NOT_UTF8 = re.compile("[\ud800-\udfff]")
_CONTROL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ufffe\uffff]")


class Place(NamedTuple):
    """Where something is written."""

    file: str
    line: int | None = None
    template: str | None = None
    """The chart's template that Helm made the text from."""
    kustomization: str | None = None
    """The folder of the kustomization that builds the file."""
    applier: str | None = None
    """The Flux or Argo CD object that applies that build."""

    def __str__(self) -> str:
        name = "<stdin>" if self.file == STDIN else self.file
        return f"{name}:{self.line}" if self.line else name

    @property
    def remark(self) -> str:
        """The suffix for a message, which names the applier, the kustomization or the template."""
        if self.applier:
            return f" (as applied by {self.applier})"
        if self.kustomization:
            return f" (as built by {self.kustomization})"
        return f" (from {self.template})" if self.template else ""


@dataclass(frozen=True, eq=False)
class Document:
    source: Source
    start: int
    end: int
    first_line: int
    is_json: bool

    @property
    def text(self) -> str:
        return self.source.text[self.start : self.end]

    @property
    def template(self) -> str | None:
        found = _HELM_SOURCE.match(self.source.text, self.start, self.end)
        return found[1] if found else None

    def line_at(self, index: int) -> int:
        return self.first_line + bisect_left(self._line_ends, min(index, self.end - self.start - 1))

    @cached_property
    def _line_ends(self) -> list[int]:
        newline = "\n" if "\n" in self.source.text else "\r"
        return [match.start() for match in re.finditer(newline, self.text)]


@dataclass(frozen=True, eq=False)
class Manifest:
    """A Kubernetes object, and where it was read."""

    obj: Json
    document: Document
    path: FieldPath
    """The object's path from the document's root, such as `("items", 3)` in a List."""

    @property
    def file(self) -> str:
        return self.document.source.name

    def line(self, path: FieldPath = (), near: str = "") -> int:
        """Returns the line of a field or, in a script, of the last occurrence of `near`."""
        index, node = tree(self.document).locate((*self.path, *path))
        if near and isinstance(node.value, str):
            index = max(index, self.document.text.rfind(near, node.start, node.end))
        return self.document.line_at(index)

    @property
    def file_place(self) -> Place:
        """The object's place without a line number, which would take a second parse to find."""
        return Place(self.file, template=self.document.template)

    def place(self, path: FieldPath = (), near: str = "") -> Place:
        return self.file_place._replace(line=self.line(path, near))

    def unreadable(self, path: FieldPath, message: str) -> Unreadable:
        place = self.place(path)
        return Unreadable(place.file, place.line, message + place.remark)

    def metadata(self, key: str) -> str:
        """Returns a field of `metadata` as text, or an empty string if it is absent."""
        return str(mapping_at(self.obj, "metadata").get(key) or "")


def parse(text: str, *, is_json: bool, composer: Composer | None = None) -> Node | None:
    """Parses the text of one document. Returns None if it is empty."""
    if not is_json and (control := _CONTROL.search(text)):
        code = ord(control.group())
        raise ParseError(control.start(), f"YAML allows no control character U+{code:04X}")
    if directive := _DIRECTIVE.match(text):
        raise ParseError(directive.end(), "kubectl refuses a %YAML or %TAG directive; remove it")
    # Like kubectl, replace bytes that are not UTF-8, and terminate the last line.
    text = _NOT_UTF8.sub("\ufffd", text if text.endswith("\n") else f"{text}\n")
    return (composer or Composer()).compose(text, is_json=is_json)


@lru_cache(maxsize=1)
def tree(document: Document) -> Node:
    """Parses a readable document again. Trees are large and seldom needed, so only one is kept."""
    root = parse(document.text, is_json=document.is_json)
    assert root
    return root


def read_manifests(source: Source) -> Iterator[Manifest | Unreadable]:
    composer = Composer()
    for document in _split(source):
        if isinstance(document, Unreadable):
            yield document
            continue
        if excess := _excess(document):
            message = f"the document has over {excess}; split it with `---`, or into files"
            yield Unreadable(source.name, document.first_line, message)
            continue
        try:
            root = parse(document.text, is_json=document.is_json, composer=composer)
        except ParseError as error:
            message = _explain(document, error) + Place("", template=document.template).remark
            yield Unreadable(source.name, document.line_at(error.index), message)
            continue
        if root and (kind := _overridden_kind(root)):
            message = (
                f"this {kind.value} is lost, because another `kind` follows in the same "
                "document; put a line `---` between the two objects"
            )
            yield Unreadable(source.name, document.line_at(kind.start), message)
        elif root and isinstance(root.value, dict | list):
            yield from _objects(root.value, document, ())
        elif root and root.value is not None:
            line = document.line_at(root.start)
            yield Unreadable(source.name, line, "this is plain text, not a Kubernetes object")


def objects_in(source: Source | Unreadable) -> Iterator[Manifest]:
    """Yields the objects of a file that can be read, and skips the rest."""
    found = read_manifests(source) if isinstance(source, Source) else ()
    return (each for each in found if isinstance(each, Manifest))


def _excess(document: Document) -> str | None:
    """Returns a size limit that the document exceeds. Counting its values would take seconds."""
    if document.end - document.start > MAX_DOCUMENT_LENGTH:
        return f"{MAX_DOCUMENT_LENGTH // 2**20} MiB"
    for sign, name in (("\n", "lines"), (",", "commas")):
        if document.source.text.count(sign, document.start, document.end) > MAX_DOCUMENT_LINES:
            return f"{MAX_DOCUMENT_LINES:,} {name}"
    return None


def _overridden_kind(root: Node) -> Node | None:
    """Finds a DGD or policy that is lost because files were joined with no `---` between them."""
    pairs = root.pairs() if isinstance(root.value, dict) else ()
    kinds = [value for key, value in pairs if key.value == "kind"]
    return next((kind for kind in kinds[:-1] if kind.value in OUR_KINDS), None)


def _split(source: Source) -> Iterator[Document | Unreadable]:
    text = source.text
    start, line, counted = 0, 1, 0
    for separator in (*_SEPARATOR.finditer(text), None):
        end = separator.start() if separator else len(text)
        start += text.startswith("\ufeff", start, end)
        spans = json_spans(text[start:end])
        for first, last in spans or [(0, end - start)]:
            line += text.count("\n", counted, start + first)
            counted = start + first
            if last > first:
                yield Document(source, start + first, start + last, line, bool(spans))
        if separator:
            start = separator.end()
            if separator["rest"].strip():
                at = line + text.count("\n", counted, end)
                yield Unreadable(source.name, at, "kubectl allows only a comment after `---`")


def _explain(document: Document, error: ParseError) -> str:
    text = document.text
    # The parser notices a malformed key only on the next line.
    above = text.rfind("\n", 0, max(0, text.rfind("\n", 0, error.index))) + 1
    near = text[above : error.index] + text[error.index :].partition("\n")[0]
    hints = [hint for sign, hint in _HINTS.items() if sign in near]
    return f"{error}; {hints[0]}" if hints and isinstance(error, YamlSyntaxError) else str(error)


def _objects(value: Any, document: Document, path: FieldPath) -> Iterator[Manifest]:
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _objects(item, document, (*path, index))
    elif isinstance(value, dict):
        if str(value.get("kind")).endswith("List") and isinstance(value.get("items"), list):
            yield from _objects(value["items"], document, (*path, "items"))
        else:
            yield Manifest(value, document, path)
