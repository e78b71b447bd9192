"""The report as one HTML page."""

from collections.abc import Sequence
from html import escape
from importlib.resources import files

from dgd_admission.cli.page.markup import document, table, table_row, tags
from dgd_admission.cli.report import wording
from dgd_admission.cli.report.plots import plots, point_seconds
from dgd_admission.cli.report.record import Record, Window
from dgd_admission.cli.report.summary import GraphSummary


def render_page(window: Window, graphs: Sequence[tuple[Record, GraphSummary]]) -> str:
    method = (
        f"{wording.period(window)}. The on-time share counts only admitted requests, and is "
        "estimated from Dynamo's histograms. Each point of a plot covers "
        f"{wording.span(point_seconds(window))}, and a grey band marks a gap in the data."
    )
    body = _faint(method) + "".join(_graph(*graph) for graph in graphs)
    style = files(__package__).joinpath("page.css").read_text("utf-8")
    return document("Attainment and refusals", body, style)


def _graph(record: Record, summary: GraphSummary) -> str:
    tables = [_table(each) for each in wording.tables(summary)]
    missed = any(each.met is False for each in summary.traffic)
    parts = (
        tags("h2", [f"{summary.namespace}/{summary.name}"]),
        f'<p class="verdict{" missed" * missed}">{escape(wording.verdict(summary))}</p>',
        f'<ul class="faint">{tags("li", wording.caveats(summary, record.window))}</ul>',
        *tables[:1],
        f'<div class="columns">{"".join(plots(record, summary))}</div>',
        *tables[1:],
    )
    return f"<section>{''.join(parts)}</section>\n"


def _table(shown: wording.Table) -> str:
    note = _faint(shown.note) if shown.note else ""
    return tags("h3", [shown.title]) + table(shown.header, map(table_row, shown.rows)) + note


def _faint(text: str) -> str:
    return f'<p class="faint">{escape(text)}</p>'
