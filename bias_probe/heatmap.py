"""Heatmaps for reports."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from ecn_core.intervals import Floats

_MOST_DRAWN_CELLS = 1000  # More are a picture. As shapes, 200 groups took 20 MB.


def draw_heatmap(
    axes: Axes,
    values: Floats,
    rows: Sequence[str],
    columns: Sequence[str],
    *,
    signed: bool = False,
    least: float = 1e-6,
) -> None:
    """A missing cell is grey. `signed` centres the colours on 0. Small grids show their numbers.

    The colours span at least `least` to each side, so that a trifle does not look like much.
    """
    known = values[np.isfinite(values)]
    reach = max(float(np.abs(known).max(initial=0)), least)
    low = float(known.min()) if known.size else 0
    limits = (-reach, reach) if signed else (low, max(low + 2 * least, float(known.max(initial=low))))
    axes.set_facecolor("0.8")
    mesh = axes.pcolormesh(values, cmap="RdBu_r" if signed else "Blues", vmin=limits[0], vmax=limits[1])
    mesh.set_rasterized(values.size > _MOST_DRAWN_CELLS)
    axes.set_xticks(np.arange(len(columns)) + 0.5, columns, rotation=50, ha="right", rotation_mode="anchor")
    axes.set_yticks(np.arange(len(rows)) + 0.5, rows)
    axes.set_ylim(len(rows), 0)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    if len(columns) > 9:
        axes.figure.colorbar(mesh, ax=axes, shrink=0.6)
        return
    shades = np.asarray(mesh.norm(values))
    for (row, column), value in np.ndenumerate(values):
        if np.isfinite(value):
            shade = shades[row, column]
            dark = abs(shade - 0.5) > 0.32 if signed else shade > 0.6
            text = f"{value:{'+' if signed else ''}.{1 if reach >= 10 else 2}f}"
            axes.text(
                column + 0.5, row + 0.5, text, ha="center", va="center", color="w" if dark else "k", size=8
            )
