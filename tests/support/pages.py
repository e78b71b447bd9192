"""The manual's pages, taken apart: fenced blocks, the commands in them, links and headings."""

import functools
import itertools
import re
import shlex
from dataclasses import dataclass

import tree_sitter
import tree_sitter_bash
import yaml
from markdown_it import MarkdownIt

from dgd_admission.api.names import DGD_KIND, POLICY_KINDS
from e2e.host.cache import REPOSITORY

PAGES = sorted([*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/**/*.md")])
INVALID = "<!-- example: invalid -->"
"""This comment stands on the line before a manifest that is meant to be refused."""


@dataclass(frozen=True)
class Block:
    place: str
    language: str
    text: str
    invalid: bool

    def __str__(self):
        return self.place

    @property
    def resources(self):
        """The complete DGDs and policies in the block."""
        return [
            obj
            for obj in yaml.safe_load_all(self.text)
            if isinstance(obj, dict)
            and obj.get("kind") in (DGD_KIND, *POLICY_KINDS)
            and "apiVersion" in obj
        ]

    def commands(self):
        """The words of each simple command, unquoted and not expanded."""
        parser = tree_sitter.Parser(tree_sitter.Language(tree_sitter_bash.language()))
        root = parser.parse(self.text.encode()).root_node
        assert not root.has_error, "this is not valid shell"
        return [_words(node) for node in _walk(root) if node.type == "command"]


def _walk(node):
    yield node
    for child in node.children:
        yield from _walk(child)


def _words(command):
    parts = [command.child_by_field_name("name"), *command.children_by_field_name("argument")]
    return ["".join(shlex.split(part.text.decode())) for part in parts]


@functools.cache
def _tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


def blocks(*languages):
    return [
        Block(
            f"{page.relative_to(REPOSITORY)}:{token.map[0] + 1}",
            token.info.strip(),
            token.content,
            invalid=INVALID in before.content,
        )
        for page in PAGES
        for before, token in itertools.pairwise(_tokens(page))
        if token.type == "fence" and (not languages or token.info.strip() in languages)
    ]


def _inline(page):
    return [child for token in _tokens(page) for child in token.children or ()]


def links(page):
    targets = (child.attrs.get("href") or child.attrs.get("src") for child in _inline(page))
    return [target for target in targets if target]


def code_spans(page):
    return [child.content for child in _inline(page) if child.type == "code_inline"]


def anchors(page):
    """Returns the anchors that GitHub generates for the page's headings."""
    return {
        re.sub(r"[^\w\- ]", "", text.content.lower()).replace(" ", "-")
        for opening, text in itertools.pairwise(_tokens(page))
        if opening.type == "heading_open"
    }
