"""The report as one HTML page, with no script and nothing to fetch."""

import math
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from importlib.resources import files
from string import Template

from dgd_admission.cli.compare.report.comparison import (
    METHOD,
    SIDES,
    Comparison,
    Difference,
    Load,
    Row,
    Side,
)
from dgd_admission.cli.compare.report.metrics import metric_of, title

_PLOTTED = ("goodput", "rejected", "outputTokensPerSecond", "ttftP95", "itlP95", "ttftP50")
_WIDTH, _HEIGHT = 360, 230
_LEFT, _TOP, _BOTTOM = 46, 18, 192
_BAR = 34


_CLEAR = (Difference.A_HIGHER, Difference.B_HIGHER)


def render_page(report: Comparison) -> str:
    loads = report.finished
    objectives = {"ttft": report.workload.ttft, "itl": report.workload.itl}
    plots = (_plot(key, loads, objectives.get(key.partition("P")[0])) for key in _PLOTTED)
    images = (f"{name}: {', '.join(digests)}" for name, digests in report.images.items())
    return Template(files(__package__).joinpath("page.html").read_text("utf-8")).substitute(
        graph=escape(f"{report.namespace}/{report.graph}"),
        conditions=escape(report.conditions()),
        arms="".join(_arm(report, side) for side in SIDES),
        conclusions="".join(
            f"<li><b>{escape(load.title)}.</b> {escape(load.conclusion())}</li>" for load in loads
        ),
        caveats=_tags("li", report.caveats()),
        plots="".join(plots),
        tables="".join(map(_table, loads)),
        method=_tags("li", METHOD),
        images=_tags("li", images),
    )


def _tags(tag: str, texts: Iterable[str]) -> str:
    return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)


def _arm(report: Comparison, side: Side) -> str:
    arm = report.arms[side]
    heading = _tags("h3", [f"{side.upper()}: {arm.name}"])
    return f'<section class="arm {side}">{heading}{_tags("p", arm.describe())}</section>'


def _table(load: Load) -> str:
    rows = (
        f'<tr class="{"clear" if row.verdict in _CLEAR else ""}">'
        f"{_tags('td', [title(key), row.cell('a'), row.cell('b'), row.verdict])}</tr>"
        for key, row in load.rows().items()
    )
    header = _tags("th", ["Figure", "A", "B", "Difference"])
    table = f"<table><thead><tr>{header}</tr></thead><tbody>{''.join(rows)}</tbody></table>"
    return f'{_tags("h2", [load.title])}<div class="scroll">{table}</div>'


def _plot(key: str, loads: Sequence[Load], objective: float | None) -> str:
    metric, rows = metric_of(key), [load.rows()[key] for load in loads]
    values = [value for row in rows for side in SIDES for value in row.known(side)]
    ticks = _ticks(metric.scaled(max([*values, objective or 0])))
    pixels = (_BOTTOM - _TOP) / ticks[-1]
    parts = []
    for tick in ticks:
        y = _BOTTOM - tick * pixels
        parts += [_rule("grid", y), _text("tick", _LEFT - 6, y + 4, f"{tick:g}")]
    for index, (load, row) in enumerate(zip(loads, rows, strict=True)):
        middle = _LEFT + (index + 0.5) * (_WIDTH - _LEFT) / len(loads)
        parts += _bars(row, middle, metric.scaled(pixels))
        parts += [
            _text("", middle, _BOTTOM + 16, load.name),
            _text("", middle, _BOTTOM + 30, f"{load.rate:g} req/s"),
        ]
    if objective:
        parts.append(_rule("objective", _BOTTOM - metric.scaled(objective) * pixels))
    name = escape(title(key))
    svg = f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{name}">'
    return f"<figure><figcaption>{name}</figcaption>{svg}{''.join(parts)}</svg></figure>"


def _bars(row: Row, middle: float, pixels: float) -> Iterator[str]:
    for side, x in zip(SIDES, (middle - _BAR / 2 - 2, middle + _BAR / 2 + 2), strict=True):
        mean, known = row.mean(side), row.known(side)
        height = (mean or 0) * pixels
        yield (
            f'<rect class="{side}" x="{x - _BAR / 2:.1f}" y="{_BOTTOM - height:.1f}" '
            f'width="{_BAR}" height="{height:.1f}"/>'
        )
        for index, value in enumerate(known):
            at = x + _BAR * ((index + 1) / (len(known) + 1) - 0.5)
            yield f'<circle cx="{at:.1f}" cy="{_BOTTOM - value * pixels:.1f}" r="2.2"/>'
        label = "?" if mean is None else metric_of(row.key).show(mean)
        yield _text("value", x, _BOTTOM - max(known, default=0) * pixels - 6, label)


def _ticks(highest: float) -> list[float]:
    """At most five round steps that reach `highest`."""
    highest = highest or 1
    unit = 10 ** math.floor(math.log10(highest / 5))
    step = next(unit * factor for factor in (1, 2, 5, 10, 20) if unit * factor * 5 >= highest)
    return [step * index for index in range(math.ceil(highest / step) + 1)]


def _rule(style: str, y: float) -> str:
    return f'<line class="{style}" x1="{_LEFT}" x2="{_WIDTH}" y1="{y:.1f}" y2="{y:.1f}"/>'


def _text(style: str, x: float, y: float, text: str) -> str:
    return f'<text class="{style}" x="{x:.1f}" y="{y:.1f}">{escape(text)}</text>'
