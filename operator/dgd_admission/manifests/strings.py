"""Edits a string in place, so that a script keeps its quotes, folds and line breaks."""

import json
import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import accumulate

from dgd_admission.manifests.documents import parse
from dgd_admission.manifests.nodes import Node, ParseError

_PROPERTIES = re.compile(r"(?:[&!]\S*\s+)*")
_WORD = re.compile(r"\s*\S+|\s+")
# What one visible character of a string looks like in the text, by the string's style.
_VISIBLE = {
    "'": re.compile(r"''|\S"),
    '"': re.compile(r"\\(?:x..|u....|U........|[\s\S])|\S"),
}
_BLANK_ESCAPE = re.compile(r"\\[\sntrvfNLP_]")


def edit_string(text: str, node: Node, wanted: str, *, in_flow: bool, is_json: bool) -> str | None:
    """Returns the node's text, edited to mean `wanted`. None if its style cannot express that."""
    if is_json:
        return json.dumps(wanted, ensure_ascii=False)
    written = text[node.start : node.end]
    spans = _visible_spans(written, node.style)
    old: str = node.value
    offsets = [index for index, character in enumerate(old) if not character.isspace()]
    if len(spans) != len(offsets):
        return None
    before = {offset: span[0] for offset, span in zip(offsets, spans, strict=True)}
    after = {offset + 1: span[1] for offset, span in zip(offsets, spans, strict=True)}
    places = before | after
    edited = written
    for start, end, new in reversed(list(_changes(old, wanted))):
        if start not in places or end not in places:
            return None
        new = _escape(new, node.style, written)
        edited = edited[: places[start]] + new + edited[places[end] :]
    return edited if _means(edited, in_flow) == [wanted] else None


def _visible_spans(written: str, style: str) -> list[tuple[int, int]]:
    """Returns the span of each non-blank character. YAML's styles differ only in white space."""
    properties = _PROPERTIES.match(written)
    start, end = properties.end() if properties else 0, len(written)
    if style in ("|", ">"):
        start = written.find("\n", start) + 1
    elif style:
        start, end = start + 1, end - 1
    matches = _VISIBLE.get(style, re.compile(r"\S")).finditer(written, start, end)
    return [match.span() for match in matches if not _BLANK_ESCAPE.fullmatch(match.group())]


def _changes(old: str, new: str) -> Iterator[tuple[int, int, str]]:
    """Each stretch of `old` that differs, in whole words, and what replaces it."""
    old_words, new_words = _WORD.findall(old), _WORD.findall(new)
    offsets = [0, *accumulate(map(len, old_words))]
    for start, end, new_start, new_end in differences(old_words, new_words):
        gone, come = "".join(old_words[start:end]), "".join(new_words[new_start:new_end])
        # A replaced word keeps the space before it, which may be a folded line break.
        space = gone[: len(gone) - len(gone.lstrip())]
        kept = len(space) if come.startswith(space) else 0
        yield offsets[start] + kept, offsets[end], come[kept:]


def differences(old: list[str], new: list[str]) -> Iterator[tuple[int, int, int, int]]:
    """The ranges in which two lists differ: start and end in `old`, then in `new`."""
    shorter = min(len(old), len(new))
    # Matching is quadratic, so it gets only what lies between the common ends.
    head = next((n for n in range(shorter) if old[n] != new[n]), shorter)
    tail = next((n for n in range(shorter - head) if old[-1 - n] != new[-1 - n]), shorter - head)
    matcher = SequenceMatcher(None, old[head : len(old) - tail], new[head : len(new) - tail])
    for tag, start, end, new_start, new_end in matcher.get_opcodes():
        if tag != "equal":
            yield head + start, head + end, head + new_start, head + new_end


def _escape(new: str, style: str, written: str) -> str:
    if style == '"':
        return json.dumps(new, ensure_ascii=False)[1:-1]
    if style == "'":
        return new.replace("'", "''")
    if style in ("|", ">") and (line_break := re.search(r"\r?\n *(?=\S)", written)):
        return new.replace("\n", line_break.group())
    return new


def _means(written: str, in_flow: bool) -> object:
    try:
        root = parse(f"[{written}]" if in_flow else f"- {written}", is_json=False)
    except ParseError:
        return None
    return root and root.value
