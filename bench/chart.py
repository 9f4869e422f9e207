"""Draws memory and speed side by side, a row for each trace."""

from typing import Any

from matplotlib.figure import Figure
from report import TITLES, Results, trace_rows

STAGGER = 0.14  # of a row, so that close figures do not hide each other

PANELS: dict[str, dict[str, Any]] = {
    "memory": {"title": "Peak live / peak reserved (more is better)", "xlim": (0, 1.03)},
    "speed": {"title": "ns per operation (less is better)", "xscale": "log"},
}

# Colours that stay apart for colour-blind readers, and a shape for each as well.
MARKS = {
    "weir": ("#0072b2", "o"),
    "torch": ("#d55e00", "s"),
    "torch-expandable": ("#e69f00", "D"),
    "rmm": ("#009e73", "^"),
    "cub": ("#777777", "v"),
    "async": ("#cc79a7", "P"),
}


def draw(results: Results) -> Figure:
    labels = list(results["memory"])
    figure = Figure(figsize=(10, 1.2 + len(labels) / 2), layout="constrained")
    panels = figure.subplots(1, len(PANELS), sharey=True)
    for panel, (mode, style) in zip(panels, PANELS.items(), strict=True):
        rows = [row for row in trace_rows(results) if row.mode == mode]
        for place, (name, (colour, shape)) in enumerate(MARKS.items()):
            shift = (place - (len(MARKS) - 1) / 2) * STAGGER
            if shown := [row for row in rows if name in row.values]:
                x = [row.values[name] for row in shown]
                y = [labels.index(row.label) + shift for row in shown]
                panel.scatter(x, y, color=colour, marker=shape, label=TITLES[name])
        for row in range(0, len(labels), 2):
            panel.axhspan(row - 0.5, row + 0.5, color="#f4f4f4", zorder=0)
        panel.set(**style, ylim=(len(labels) - 0.5, -0.5), axisbelow=True)
        panel.set_yticks(range(len(labels)), labels)
        panel.grid(axis="x")
    figure.legend(*panel.get_legend_handles_labels(), loc="outside upper center", ncols=len(MARKS))
    return figure
