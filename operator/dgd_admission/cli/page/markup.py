"""The frame, text and tables of a page. Text is escaped here, but `body` and `rows` are HTML."""

from collections.abc import Iterable
from html import escape
from importlib.resources import files
from string import Template


def document(title: str, body: str, style: str) -> str:
    frame = Template(files(__package__).joinpath("frame.html").read_text("utf-8"))
    return frame.substitute(title=escape(title), body=body, style=style)


def tags(tag: str, texts: Iterable[str]) -> str:
    return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)


def table_row(cells: Iterable[str], style: str = "") -> str:
    return f'<tr class="{style}">{tags("td", cells)}</tr>'


def table(header: Iterable[str], rows: Iterable[str]) -> str:
    head = f"<thead><tr>{tags('th', header)}</tr></thead>"
    return f'<div class="scroll"><table>{head}<tbody>{"".join(rows)}</tbody></table></div>'
