"""Plots, drawn without pyplot so that they need no display and share no state."""

import io
import textwrap
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

import matplotlib
from matplotlib.figure import Figure

BLUE = "#2b6ca3"


class Point(NamedTuple):
    label: str
    value: float | None
    interval: Sequence[float] | None


def style() -> AbstractContextManager[None]:
    return matplotlib.rc_context(
        {
            "font.size": 9,
            "axes.titlesize": 10,
            "axes.spines.top": False,
            "axes.spines.right": False,
            "svg.fonttype": "none",
            "svg.hashsalt": "ecn",
            "text.parse_math": False,  # A $ in a name is a dollar sign.
        }
    )


def to_svg(figure: Figure) -> str:
    file = io.StringIO()
    figure.savefig(file, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return file.getvalue()[file.getvalue().index("<svg") :]


def interval_plot(
    panels: Mapping[str, Sequence[Point]], *, zero: bool = False, lines: Mapping[str, float] | None = None
) -> str:
    """One panel for each title, with a dot and a bar for each point, and a line at 0 or at `lines`."""
    labels = list(dict.fromkeys(point.label for points in panels.values() for point in points))
    columns = min(4, len(panels))
    rows = -(-len(panels) // columns)
    with style():
        width = 0.6 + 0.07 * min(60, max(map(len, labels), default=0)) + 2.6 * columns
        size = (width, rows * (0.8 + (0.3 if len(labels) < 20 else 0.17) * len(labels)))
        figure = Figure(figsize=size, layout="constrained")
        grid = list(figure.subplots(rows, columns, sharey=True, squeeze=False).flat)
        for axes, (title, points) in zip(grid, panels.items(), strict=False):
            for label, value, interval in points:
                if interval:
                    axes.hlines(labels.index(label), *interval, color=BLUE, linewidth=2)
                if value is not None:
                    axes.plot(value, labels.index(label), "o", color=BLUE)
            if zero or lines:
                axes.axvline(lines[title] if lines else 0, color="0.4", linewidth=0.8)
            axes.set(title=textwrap.fill(title, 32), ylim=(len(labels) - 0.5, -0.5))
            axes.set_yticks(range(len(labels)), labels)
            axes.locator_params(axis="x", nbins=4)
            axes.grid(axis="x", color="0.92")
        for axes in grid[len(panels) :]:
            axes.set_visible(False)
        return to_svg(figure)
