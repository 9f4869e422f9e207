"""Draws memory and speed side by side, a row for each trace, as SVG."""

import math
from collections.abc import Callable, Iterator

from report import TITLES, Results, Row, trace_rows

WIDTH, TOP, ROW_HEIGHT, PANEL_WIDTH = 930, 80, 46, 320
MEMORY_LEFT, SPEED_LEFT = 200, 570
STAGGER = 6.5  # so that close figures do not hide each other

# Colours that stay apart for colour-blind readers, and a shape for each as well.
MARKS = {
    "weir": ("#0072b2", "M-5.5 0a5.5 5.5 0 1 0 11 0a5.5 5.5 0 1 0-11 0"),
    "torch": ("#d55e00", "M-4-4h8v8h-8z"),
    "torch-expandable": ("#e69f00", "M0-6l6 6l-6 6l-6-6z"),
    "rmm": ("#009e73", "M0-5.5l5.5 10h-11z"),
    "cub": ("#777777", "M0 5.5l5.5-10h-11z"),
    "async": ("#cc79a7", "M-2-6h4v4h4v4h-4v4h-4v-4h-4v-4h4z"),
}


def text(x: float, y: float, words: str, anchor: str = "start", style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" {style}>{words}</text>'


def line(x1: float, y1: float, x2: float, y2: float) -> str:
    return f'<path d="M{x1:.1f} {y1:.1f}L{x2:.1f} {y2:.1f}" stroke="#d8d8d8"/>'


def mark(name: str, x: float, y: float) -> str:
    colour, shape = MARKS[name]
    place = f"translate({x:.1f} {y:.1f})"
    return (
        f'<path d="{shape}" transform="{place}" fill="{colour}" stroke="#fff" stroke-width=".7"/>'
    )


def band(row: int) -> str:
    return f'<rect y="{TOP + row * ROW_HEIGHT}" width="100%" height="{ROW_HEIGHT}" fill="#f4f4f4"/>'


def middle(row: int) -> float:
    return TOP + (row + 0.5) * ROW_HEIGHT


def panel(
    left: int, title: str, rows: list[Row], ticks: list[float], scale: Callable[[float], float]
) -> Iterator[str]:
    def x(value: float) -> float:
        low, high = scale(ticks[0]), scale(ticks[-1])
        return left + PANEL_WIDTH * (scale(value) - low) / (high - low)

    bottom = TOP + len(rows) * ROW_HEIGHT
    yield text(left, TOP - 14, title, style='font-weight="bold"')
    for tick in ticks:
        yield line(x(tick), TOP, x(tick), bottom)
        yield text(x(tick), bottom + 18, f"{tick:,g}", "middle", 'fill="#555"')
    names = [name for name in MARKS if any(name in row.values for row in rows)]
    for index, row in enumerate(rows):
        for place, name in enumerate(names):
            if name in row.values:
                y = middle(index) + (place - (len(names) - 1) / 2) * STAGGER
                yield mark(name, x(row.values[name]), y)


def legend(rows: list[Row]) -> Iterator[str]:
    x = MEMORY_LEFT + 6.0
    for name in MARKS:
        if any(name in row.values for row in rows):
            yield mark(name, x, 26)
            yield text(x + 12, 30.5, TITLES[name])
            x += 44 + 7 * len(TITLES[name])


def draw(results: Results) -> str:
    memory = [row for row in trace_rows(results) if row.mode == "memory"]
    speed = [row for row in trace_rows(results) if row.mode == "speed"]
    times = [value for row in speed for value in row.values.values()]
    steps = [float(digit * 10**power) for power in range(9) for digit in (1, 3)]
    first = max(step for step in steps if step <= max(min(times), 1))
    last = min(step for step in steps if step > max(times))
    ticks = [step for step in steps if first <= step <= last]
    height = TOP + len(memory) * ROW_HEIGHT + 36
    shares = [fifth / 5 for fifth in range(6)]
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}"'
        ' font-family="sans-serif" font-size="13" fill="#222">',
        "<title>Memory and speed of each allocator on each trace</title>",
        f'<rect width="{WIDTH}" height="{height}" fill="#fff"/>',
        *(band(index) for index in range(0, len(memory), 2)),
        *legend(memory + speed),
        *(text(MEMORY_LEFT - 14, middle(i) + 4, row.label, "end") for i, row in enumerate(memory)),
        *panel(MEMORY_LEFT, "Peak live / peak reserved (more is better)", memory, shares, float),
        *panel(SPEED_LEFT, "ns per operation, log scale (less is better)", speed, ticks, math.log),
        "</svg>",
    ]
    return "\n".join(parts) + "\n"
