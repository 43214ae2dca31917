"""Draws a table of times against offsets as SVG, with a logarithmic time axis."""

import math
from collections.abc import Iterator
from html import escape
from itertools import cycle

from .report import Table

WIDTH, HEIGHT = 860, 460
LEFT, RIGHT, TOP, BOTTOM = 80, 640, 70, 400
LABEL_SPACING = 16
# Okabe and Ito's colours, which stay distinct with colour blindness.
COLOURS = ["#0072b2", "#e69f00", "#56b4e9", "#009e73", "#777777", "#000000", "#d55e00", "#cc79a7"]

Point = tuple[float, float]


class Axes:
    def __init__(self, table: Table) -> None:
        times = [figure.ms for row in table.rows.values() for figure in row.values() if figure.ms] or [1]
        self.decades = range(math.floor(math.log10(min(times))), math.floor(math.log10(max(times))) + 2)
        self.labels = list(table.rows)

    def x(self, label: str) -> float:
        return LEFT + (RIGHT - LEFT) * self.labels.index(label) / max(1, len(self.labels) - 1)

    def y(self, ms: float) -> float:
        return BOTTOM - (BOTTOM - TOP) * (math.log10(ms) - self.decades[0]) / (len(self.decades) - 1)


def svg_chart(table: Table) -> str:
    axes = Axes(table)
    elements = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" role="img"'
        ' font-family="sans-serif" font-size="13">',
        f"<title>{escape(table.title)}</title>",
        '<rect width="100%" height="100%" fill="white"/>',
        _text((LEFT, 26), table.title, 'font-size="17" font-weight="bold"'),
        _text((LEFT, 46), f"{table.setup} Lower is better.", 'fill="#555"'),
        _text(((LEFT + RIGHT) / 2, BOTTOM + 46), table.row_heading, 'text-anchor="middle"'),
        *_grid(axes),
        *_lines(table, axes),
        "</svg>",
    ]
    return "\n".join(elements) + "\n"


def _grid(axes: Axes) -> Iterator[str]:
    for decade in axes.decades:
        ms = 10.0**decade
        yield f'<path d="M{LEFT} {axes.y(ms):.1f}H{RIGHT}" stroke="#ddd"/>'
        yield _text((LEFT - 10, axes.y(ms) + 4), f"{ms:g} ms" if ms < 1000 else f"{ms / 1000:g} s", 'text-anchor="end"')
    for label in axes.labels:
        yield _text((axes.x(label), BOTTOM + 22), label, 'text-anchor="middle"')


def _lines(table: Table, axes: Axes) -> Iterator[str]:
    ends = []
    for peer, colour in zip(table.peers, cycle(COLOURS)):
        times = {label: row[peer].ms for label, row in table.rows.items() if peer in row}
        points = [(axes.x(label), axes.y(ms)) for label, ms in times.items() if ms]
        if not points:
            continue
        path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
        width = 3 if peer.startswith("Riffle") else 1.5
        yield f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="{width}"/>'
        yield from (f'<circle cx="{x:.1f}" cy="{y:.1f}" r="3" fill="{colour}"/>' for x, y in points)
        ends.append((points[-1][1], peer, colour))
    # Each name is beside its line's end, or as far below as keeps it clear of the one above.
    lowest = -math.inf
    for y, peer, colour in sorted(ends):
        lowest = max(y, lowest + LABEL_SPACING)
        yield _text((RIGHT + 12, lowest + 4), peer, f'fill="{colour}"')


def _text(at: Point, text: str, attributes: str) -> str:
    return f'<text x="{at[0]:.1f}" y="{at[1]:.1f}" {attributes}>{escape(text)}</text>'
