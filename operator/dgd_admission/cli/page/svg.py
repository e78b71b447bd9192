"""The parts that every plot has."""

import math
from collections.abc import Iterable, Sequence
from html import escape
from typing import NamedTuple


class Canvas(NamedTuple):
    """A plot's size, and the edges of the area within its axes."""

    width: int
    height: int
    left: int
    top: int
    bottom: int

    def y(self, value: float, ticks: Sequence[float]) -> float:
        return self.bottom - (value - ticks[0]) / (ticks[-1] - ticks[0]) * (self.bottom - self.top)

    def rule(self, style: str, y: float) -> str:
        ends = f'x1="{self.left}" x2="{self.width}" y1="{y:.1f}" y2="{y:.1f}"'
        return f'<line class="{style}" {ends}/>'

    def grid(self, ticks: Sequence[float]) -> str:
        heights = ((tick, self.y(tick, ticks)) for tick in ticks)
        return "".join(
            self.rule("grid", y) + text("tick", self.left - 6, y + 4, f"{tick:g}")
            for tick, y in heights
        )

    def figure(self, title: str, parts: Iterable[str], legend: str = "") -> str:
        name = escape(title)
        svg = f'<svg viewBox="0 0 {self.width} {self.height}" role="img" aria-label="{name}">'
        return (
            f"<figure><figcaption>{name}</figcaption>{svg}{''.join(parts)}</svg>{legend}</figure>"
        )


def ticks_to(highest: float) -> list[float]:
    """Returns the ticks of an axis from 0 to at least `highest`, in at most five round steps."""
    highest = highest or 1
    unit = 10 ** math.floor(math.log10(highest / 5))
    step = next(unit * factor for factor in (1, 2, 5, 10, 20) if unit * factor * 5 >= highest)
    return [step * index for index in range(math.ceil(highest / step) + 1)]


def text(style: str, x: float, y: float, words: str) -> str:
    return f'<text class="{style}" x="{x:.1f}" y="{y:.1f}">{escape(words)}</text>'
