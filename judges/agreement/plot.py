"""Each judge's scores against people's ratings."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from ecn_core.errors import InputError
from ecn_core.files import check_free, replacing
from ecn_core.intervals import Floats
from ecn_core.report.blocks import estimate
from ecn_core.report.plots import BLUE, style
from judges.agreement.correlation import Agreement

_MARK = "empathy-cascade agreement 7c1e90b4"


def check_plot_path(path: Path, overwrite: bool) -> None:
    check_free(path, overwrite, mark=_MARK)
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"Cannot draw into {path}. End the name in .png, .svg or .pdf.")


def draw(results: list[Agreement], values: dict[str, Floats], labels: Floats, label: str, path: Path) -> None:
    levels = np.unique(labels)
    jitter = np.random.default_rng(0).uniform(-0.25, 0.25, len(labels)) * np.diff(levels).min()
    with style():
        figure = Figure(figsize=(3.2 * len(results), 3.2), layout="constrained")
        for axes, result in zip(figure.subplots(1, len(results), squeeze=False).flat, results, strict=True):
            own = values[result.judge]
            axes.scatter(
                labels + jitter, own, s=9, color=BLUE, alpha=min(0.6, 8 / len(labels) ** 0.5), linewidths=0
            )
            if result.n and np.nanmax(own) > 10 * np.nanmedian(own) and np.nanmin(own) >= 1:
                axes.set_yscale("symlog")  # Perplexities and word counts have long tails.
                axes.yaxis.set_major_formatter("{x:g}")
            title = f"{result.judge}\nSpearman {estimate(result.spearman, result.interval)}"
            axes.set(title=title, xlabel=f"people's rating ({label})", ylabel="score")
        with replacing(path) as draft:
            figure.savefig(draft, format=path.suffix[1:].lower(), dpi=130, metadata={"Title": _MARK})
