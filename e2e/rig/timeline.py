"""Draws runs of one workload over time, in an SVG that reads on a light or a dark page."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from html import escape

from e2e.rig.score import Fate, between
from e2e.rig.workloads import Workload

_COLOURS = {"defaults": "#cf222e", "best fixed limits": "#bf8700", "Live": "#1f6feb"}
_WIDTH, _LEFT, _RIGHT, _TOP, _PANEL, _GAP = 760, 58, 744, 122, 104, 40
_BIN_SECONDS = 5

Curve = Callable[[Sequence[Fate]], float | None]


@dataclass(frozen=True)
class _Panel:
    title: str
    curve: Curve
    ticks: Mapping[float, str]
    objective: float | None = None
    logarithmic: bool = False

    def height(self, value: float) -> float:
        low, high = min(self.ticks), max(self.ticks)
        scale = math.log if self.logarithmic else float
        value = max(low, min(value, high))
        return _PANEL * (scale(value) - scale(low)) / (scale(high) - scale(low))


def svg(workload: Workload, runs: Mapping[str, Sequence[Fate]]) -> str:
    """`runs` are named as in `_COLOURS`."""
    goal, offered = workload.rig.objective, next(iter(runs.values()))
    most = 5 * math.ceil(max(map(_rate, _bins(workload, offered))) / 5)
    panels = (
        _Panel(
            "Requests a second: offered (grey), and admitted",
            lambda some: _rate([fate for fate in some if fate.admitted]),
            {0: "0", most: str(most)},
        ),
        _Panel(
            "Inter-token latency of admitted requests, 95th percentile",
            _percentile(lambda fate: fate.itl),
            {n * goal.itl: f"{1000 * n * goal.itl:.0f} ms" for n in range(4)},
            goal.itl,
        ),
        _Panel(
            "Time to first token of admitted requests, 95th percentile",
            _percentile(lambda fate: fate.ttft),
            {n * goal.ttft: f"{n * goal.ttft:g} s" for n in (0.1, 1, 10, 100)},
            goal.ttft,
            logarithmic=True,
        ),
    )
    height = _TOP + len(panels) * (_PANEL + _GAP) - 10
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}" role="img" '
        f'width="{_WIDTH}" font-family="system-ui, sans-serif" font-size="12" fill="#1f2328">',
        "<title>Load and latency over time: the defaults, the best fixed limits, and Live</title>",
        f'<rect width="{_WIDTH}" height="{height}" rx="6" fill="#fff"/>',
        *_heading(workload, runs),
    ]
    for index, panel in enumerate(panels):
        base = _TOP + index * (_PANEL + _GAP) + _PANEL
        if not index:
            points = _points(workload, panel, base, offered, _rate)
            parts.append(
                f'<polygon points="{_LEFT},{base} {points} {_RIGHT},{base}" fill="#e4e7eb"/>'
            )
        parts += _frame(workload, panel, base)
        parts += [
            f'<polyline points="{_points(workload, panel, base, fates, panel.curve)}" fill="none" '
            f'stroke="{_COLOURS[name]}" stroke-width="{2.4 if name == "Live" else 1.4}"/>'
            for name, fates in runs.items()
        ]
    ends = [0, *(end for _, _, end in workload.spans())]
    parts += [_text(_x(workload, end), base + 17, f"{end:g} s", "middle") for end in ends]
    return "\n".join([*parts, "</svg>\n"])


def _heading(workload: Workload, runs: Mapping[str, Sequence[Fate]]) -> list[str]:
    parts = [_text(16, 24, "The same arrivals, under each kind of limit")]
    for index, (name, fates) in enumerate(runs.items()):
        x, met = 16 + 240 * index, sum(fate.met for fate in fates)
        parts += [
            f'<rect x="{x}" y="42" width="18" height="4" fill="{_COLOURS[name]}"/>',
            _text(x + 24, 48, f"{name}: {met:,} on time", bold=True),
        ]
    return parts + [
        _text(_x(workload, (start + end) / 2), 84, phase.name, "middle")
        for phase, start, end in workload.spans()
    ]


def _frame(workload: Workload, panel: _Panel, base: int) -> list[str]:
    parts = [_text(_LEFT, base - _PANEL - 9, panel.title, bold=True)]
    for value, label in panel.ticks.items():
        y = base - panel.height(value)
        style = '"#1f2328" stroke-dasharray="5 3"' if value == panel.objective else '"#d0d7de"'
        parts += [
            f'<path d="M{_LEFT} {y:.1f}H{_RIGHT}" stroke={style}/>',
            _text(_LEFT - 6, y + 4, label, "end", bold=value == panel.objective),
        ]
    return parts + [
        f'<path d="M{_x(workload, start):.1f} {base}v-{_PANEL}" stroke="#d0d7de"/>'
        for _, start, _ in workload.spans()[1:]
    ]


def _bins(workload: Workload, fates: Sequence[Fate]) -> list[list[Fate]]:
    starts = range(0, int(workload.seconds), _BIN_SECONDS)
    return [between(fates, start, start + _BIN_SECONDS) for start in starts]


def _points(
    workload: Workload, panel: _Panel, base: int, fates: Sequence[Fate], curve: Curve
) -> str:
    return " ".join(
        f"{_x(workload, (index + 0.5) * _BIN_SECONDS):.1f},{base - panel.height(value):.1f}"
        for index, value in enumerate(map(curve, _bins(workload, fates)))
        if value is not None
    )


def _rate(some: Sequence[Fate]) -> float:
    return len(some) / _BIN_SECONDS


def _percentile(latency: Callable[[Fate], float]) -> Curve:
    def curve(some: Sequence[Fate]) -> float | None:
        values = sorted(latency(fate) for fate in some if fate.admitted)
        return values[math.ceil(0.95 * len(values)) - 1] if values else None

    return curve


def _x(workload: Workload, seconds: float) -> float:
    return _LEFT + (_RIGHT - _LEFT) * seconds / workload.seconds


def _text(x: float, y: float, text: str, anchor: str = "start", bold: bool = False) -> str:
    weight = ' font-weight="600"' if bold else ""
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}"{weight}>{escape(text)}</text>'
