"""Draws the goodput benchmark as bars, in an SVG that reads on a light or a dark page."""

from collections.abc import Mapping
from html import escape

from dgd_admission.api.names import Json

COLUMNS = {
    "defaults": "defaults",
    "n_n_2n": "N / N / 2N",
    "sweep": "best of a sweep",
    "tuner": "tuner",
}
_COLOURS = {"defaults": "#b3b9c0", "n_n_2n": "#b3b9c0", "sweep": "#6e7781", "tuner": "#1f6feb"}
_WIDTH, _TOP, _CELL_WIDTH, _CELL_HEIGHT = 760, 62, 370, 122
_LABEL, _LONGEST_BAR, _ROW = 112, 200, 21


def svg(results: Mapping[str, Json]) -> str:
    most = max(result[column]["goodput"] for result in results.values() for column in COLUMNS)
    height = _TOP + _CELL_HEIGHT * ((len(results) + 1) // 2)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}" role="img" '
        f'width="{_WIDTH}" font-family="system-ui, sans-serif" font-size="13" fill="#1f2328">',
        "<title>Goodput at twice capacity, by rig and by choice of limits</title>",
        f'<rect width="{_WIDTH}" height="{height}" rx="6" fill="#fff"/>',
        _text(16, 26, "Requests a second that meet the latency objective, at twice capacity", True),
        _text(16, 45, "Real Dynamo with simulated engine latencies. Medians of three runs."),
    ]
    for index, (name, result) in enumerate(results.items()):
        x, y = 16 + index % 2 * _CELL_WIDTH, _TOP + 16 + index // 2 * _CELL_HEIGHT
        parts.append(_text(x, y, f"{name}, {result['offered']} offered", True))
        for row, (column, label) in enumerate(COLUMNS.items(), start=1):
            goodput, base = result[column]["goodput"], y + row * _ROW
            length = max(round(_LONGEST_BAR * goodput / most), 1)
            parts += [
                _text(x, base, label),
                f'<rect x="{x + _LABEL}" y="{base - 12}" width="{length}" height="15" '
                f'fill="{_COLOURS[column]}"/>',
                _text(x + _LABEL + length + 6, base, f"{goodput:.2f}", column == "tuner"),
            ]
    return "\n".join([*parts, "</svg>\n"])


def _text(x: int, y: int, text: str, bold: bool = False) -> str:
    weight = ' font-weight="600"' if bold else ""
    return f'<text x="{x}" y="{y}"{weight}>{escape(text)}</text>'
