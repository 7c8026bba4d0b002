"""Plots, drawn without pyplot so that they need no display and share no state."""

import io
import textwrap
import warnings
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
    with warnings.catch_warnings():
        warnings.filterwarnings(
            "ignore", "Glyph .* missing|.*does not support"
        )  # The browser draws the text.
        figure.savefig(file, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return file.getvalue()[file.getvalue().index("<svg") :]


def _panel(title: str, points: Sequence[Point], line: float | None) -> str:
    labels = list(dict.fromkeys(point.label for point in points))
    shown = [textwrap.fill(label, 30) for label in labels]
    height = (0.3 if len(labels) < 20 else 0.17) * sum(1 + label.count("\n") / 2 for label in shown)
    width = 2.5 + 0.065 * min(30, max(map(len, labels), default=0))
    figure = Figure(figsize=(width, 0.8 + height), layout="constrained")
    axes = figure.subplots()
    for label, value, interval in points:
        if interval:
            axes.hlines(labels.index(label), interval[0], interval[1], color=BLUE, linewidth=2)
        if value is not None:
            axes.plot(value, labels.index(label), "o", color=BLUE)
    if line is not None:
        axes.axvline(line, color="0.4", linewidth=0.8)
    axes.set(title=textwrap.fill(title, 28), ylim=(len(labels) - 0.5, -0.5))
    axes.set_yticks(range(len(labels)), shown)
    axes.locator_params(axis="x", nbins=4)
    axes.grid(axis="x", color="0.92")
    return to_svg(figure)


def interval_plot(
    panels: Mapping[str, Sequence[Point]], *, zero: bool = False, lines: Mapping[str, float] | None = None
) -> str:
    """A picture for each title, so that they wrap on a phone: a dot and a bar for each point.

    A line stands at 0 or at `lines`.
    """
    with style():
        return "".join(
            _panel(title, points, (lines or {}).get(title, 0 if zero else None))
            for title, points in panels.items()
        )
