"""The report as one HTML page, with no script and nothing to fetch."""

from collections.abc import Iterator, Sequence
from html import escape
from importlib.resources import files
from string import Template

from dgd_admission.cli.compare.report.comparison import (
    METHOD,
    SIDES,
    Comparison,
    Difference,
    LoadLevel,
    Row,
    Side,
)
from dgd_admission.cli.compare.report.metrics import metric_of, title
from dgd_admission.cli.page.markup import document, table, table_row, tags
from dgd_admission.cli.page.svg import Canvas, text, ticks_to

_PLOTTED = ("goodput", "rejected", "outputTokensPerSecond", "ttftP95", "itlP95", "ttftP50")
_CANVAS = Canvas(width=360, height=230, left=46, top=18, bottom=192)
_BAR = 34
_CLEAR = (Difference.A_HIGHER, Difference.B_HIGHER)


def render_page(report: Comparison) -> str:
    loads = report.finished
    objectives = {"ttft": report.workload.ttft, "itl": report.workload.itl}
    plots = (_plot(key, loads, objectives.get(key.partition("P")[0])) for key in _PLOTTED)
    images = (f"{name}: {', '.join(digests)}" for name, digests in report.images.items())
    body = Template(files(__package__).joinpath("page.html").read_text("utf-8")).substitute(
        conditions=escape(report.conditions()),
        arms="".join(_arm(report, side) for side in SIDES),
        conclusions="".join(
            f"<li><b>{escape(load.title)}.</b> {escape(load.conclusion())}</li>" for load in loads
        ),
        caveats=tags("li", report.caveats()),
        plots="".join(plots),
        tables="".join(map(_table, loads)),
        method=tags("li", METHOD),
        images=tags("li", images),
    )
    style = files(__package__).joinpath("page.css").read_text("utf-8")
    heading = f"Admission limits of {report.namespace}/{report.graph}: A against B"
    return document(heading, body, style)


def _arm(report: Comparison, side: Side) -> str:
    arm = report.arms[side]
    heading = tags("h3", [f"{side.upper()}: {arm.name}"])
    return f'<section class="arm {side}">{heading}{tags("p", arm.describe())}</section>'


def _table(load: LoadLevel) -> str:
    rows = (
        table_row(
            [title(key), row.cell("a"), row.cell("b"), row.verdict],
            "clear" if row.verdict in _CLEAR else "",
        )
        for key, row in load.rows().items()
    )
    return tags("h2", [load.title]) + table(["Figure", "A", "B", "Difference"], rows)


def _plot(key: str, loads: Sequence[LoadLevel], objective: float | None) -> str:
    metric, rows = metric_of(key), [load.rows()[key] for load in loads]
    values = [value for row in rows for side in SIDES for value in row.known(side)]
    ticks = ticks_to(metric.scaled(max([*values, objective or 0])))
    pixels = (_CANVAS.bottom - _CANVAS.top) / ticks[-1]
    parts = [_CANVAS.grid(ticks)]
    for index, (load, row) in enumerate(zip(loads, rows, strict=True)):
        middle = _CANVAS.left + (index + 0.5) * (_CANVAS.width - _CANVAS.left) / len(loads)
        parts += _bars(row, middle, metric.scaled(pixels))
        parts += [
            text("", middle, _CANVAS.bottom + 16, load.name),
            text("", middle, _CANVAS.bottom + 30, f"{load.rate:g} req/s"),
        ]
    if objective:
        parts.append(_CANVAS.rule("objective", _CANVAS.bottom - metric.scaled(objective) * pixels))
    return _CANVAS.figure(title(key), parts)


def _bars(row: Row, middle: float, pixels: float) -> Iterator[str]:
    for side, x in zip(SIDES, (middle - _BAR / 2 - 2, middle + _BAR / 2 + 2), strict=True):
        mean, known = row.mean(side), row.known(side)
        height = (mean or 0) * pixels
        yield (
            f'<rect class="{side}" x="{x - _BAR / 2:.1f}" y="{_CANVAS.bottom - height:.1f}" '
            f'width="{_BAR}" height="{height:.1f}"/>'
        )
        for index, value in enumerate(known):
            at = x + _BAR * ((index + 1) / (len(known) + 1) - 0.5)
            yield f'<circle cx="{at:.1f}" cy="{_CANVAS.bottom - value * pixels:.1f}" r="2.2"/>'
        label = "?" if mean is None else metric_of(row.key).show(mean)
        yield text("value", x, _CANVAS.bottom - max(known, default=0) * pixels - 6, label)
