"""Plots a graph's record over time. A line breaks where there is no data."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from html import escape
from typing import NamedTuple

from dgd_admission.cli.page.svg import Canvas, text, ticks_to
from dgd_admission.cli.report.record import DAY, HOUR, MINUTE, FlowId, Record, Values, Window, total
from dgd_admission.cli.report.summary import GraphSummary, counts, flows_of, moment
from dgd_admission.cli.report.wording import flow_name

_CANVAS = Canvas(width=540, height=190, left=40, top=10, bottom=166)
_SPANS = (MINUTE, 5 * MINUTE, 15 * MINUTE, HOUR, 6 * HOUR, DAY, 2 * DAY, 7 * DAY, 56 * DAY)
_MAX_POINTS, _MAX_LABELS = 200, 8


class _Line(NamedTuple):
    name: str
    style: str
    values: Sequence[float | None]


def point_seconds(window: Window) -> int:
    """Returns how much time one point of a plot covers."""
    return _span(window, _MAX_POINTS)


def plots(record: Record, summary: GraphSummary) -> Iterator[str]:
    plotter = _Plotter(record, summary)
    for flow in flows_of(record):
        yield plotter.on_time(flow)
        yield plotter.requests(flow)
    for pool in sorted({*record.replicas, *record.desired}):
        yield plotter.replicas(pool)


def _span(window: Window, most: int) -> int:
    return next(s for s in _SPANS if s >= window.step and window.seconds <= s * most)


def _known(lines: Iterable[_Line]) -> list[float]:
    return [value for line in lines for value in line.values if value is not None]


class _Plotter:
    def __init__(self, record: Record, summary: GraphSummary) -> None:
        self._record, self._summary, self._window = record, summary, record.window
        self._points = record.window.split(point_seconds(record.window))

    def on_time(self, flow: FlowId) -> str:
        shares = (counts(self._record, [flow], steps).on_time_share for steps in self._points)
        lines = [
            _Line("on time", "first", [None if share is None else 100 * share for share in shares]),
            _Line("percentile", "objective", self._extremes(max, self._record.percentile)),
        ]
        below = ticks_to(100 - min(_known(lines), default=0))
        ticks = [100 - tick for tick in reversed(below)]
        return self._plot(f"On time (%): {flow_name(*flow)}", lines, ticks)

    def requests(self, flow: FlowId) -> str:
        def rates(*series: Values) -> list[float | None]:
            whole = ([step for step in steps if self._is_whole(step)] for steps in self._points)
            seconds = self._window.step
            return [total(series, each) / len(each) / seconds if each else None for each in whole]

        lines = [
            _Line("offered", "first", rates(self._record.offered[flow])),
            _Line("refused", "second", rates(*self._record.refused.get(flow, {}).values())),
        ]
        ticks = ticks_to(max(_known(lines), default=0))
        return self._plot(f"Requests per second: {flow_name(*flow)}", lines, ticks)

    def replicas(self, pool: str) -> str:
        lines = [
            _Line("had", "first wide", self._extremes(min, self._record.replicas.get(pool, {}))),
            _Line("needed", "second", self._extremes(max, self._record.desired.get(pool, {}))),
        ]
        return self._plot(f"Replicas: {pool}", lines, ticks_to(max([3, *_known(lines)])))

    def _is_whole(self, start: int) -> bool:
        """Whether a step's counts are exact. Beside a gap they may be too low or too high."""
        step, observed = self._window.step, self._record.observed
        near = (each for each in (start - step, start, start + step) if each in self._window.steps)
        return all(observed.get(each, 0) >= step for each in near)

    def _extremes(self, pick: Callable[[list[float]], float], values: Values) -> list[float | None]:
        known = ([values[step] for step in steps if step in values] for steps in self._points)
        return [pick(each) if each else None for each in known]

    def _plot(self, title: str, lines: Sequence[_Line], ticks: Sequence[float]) -> str:
        parts = [*self._gaps(), _CANVAS.grid(ticks), *self._times()]
        parts += [self._path(line, ticks) for line in lines]
        keys = "".join(f'<span class="{line.style}">{escape(line.name)}</span>' for line in lines)
        return _CANVAS.figure(title, parts, f'<p class="legend">{keys}</p>')

    def _x(self, unix_time: float) -> float:
        share = (unix_time - self._window.start) / self._window.seconds
        return _CANVAS.left + share * (_CANVAS.width - _CANVAS.left)

    def _path(self, line: _Line, ticks: Sequence[float]) -> str:
        moves, joined = [], False
        for steps, value in zip(self._points, line.values, strict=True):
            if value is not None:
                y = f"{_CANVAS.y(value, ticks):.1f}"
                moves.append(f"V{y}" if joined else f"M{self._x(steps.start):.1f} {y}")
                moves.append(f"H{self._x(steps.stop):.1f}")
            joined = value is not None
        return f'<path class="{line.style}" d="{"".join(moves)}"/>'

    def _gaps(self) -> Iterator[str]:
        for gap in self._summary.gaps:
            left, right = self._x(gap.start.timestamp()), self._x(gap.end.timestamp())
            yield (
                f'<rect class="gap" x="{left:.1f}" width="{max(right - left, 2):.1f}" '
                f'y="{_CANVAS.top}" height="{_CANVAS.bottom - _CANVAS.top}"/>'
            )

    def _times(self) -> Iterator[str]:
        every = _span(self._window, _MAX_LABELS)
        for steps in self._window.split(every):
            if steps.start % every == 0:
                when, x = moment(steps.start), self._x(steps.start)
                label = f"{when:%H:%M}" if steps.start % DAY else f"{when:%b} {when.day}"
                ends = f'x1="{x:.1f}" x2="{x:.1f}" y1="{_CANVAS.bottom}" y2="{_CANVAS.bottom + 4}"'
                yield f'<line class="grid" {ends}/>{text("", x, _CANVAS.bottom + 17, label)}'
