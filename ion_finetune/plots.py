"""The pictures of a training run and of a sweep."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ecn_core.report.plots import BLUE, style, to_svg

_GREY = "0.6"


def loss_plot(history: Sequence[Mapping[str, float]]) -> str:
    names = list(dict.fromkeys(name for step in history for name in step))
    columns = min(4, len(names))
    rows = -(-len(names) // columns)
    with style():
        figure = Figure(figsize=(2.8 * columns, 2.1 * rows), layout="constrained")
        for index, name in enumerate(names, 1):
            values = np.array([step[name] for step in history if name in step])
            window, axes = max(1, len(values) // 12), figure.add_subplot(rows, columns, index)
            axes.plot(np.arange(len(values)) + 1, values, color="0.82", linewidth=0.7)
            smooth = np.convolve(values, np.ones(window) / window, "valid")
            axes.plot(np.arange(len(smooth)) + (window + 1) / 2, smooth, color=BLUE)
            axes.set(title=name, xlabel="step")
        return to_svg(figure)


def identity_plot(before: Mapping[str, float], after: Mapping[str, float]) -> str:
    names = sorted(before, key=lambda name: before[name])
    with style():
        figure = Figure(figsize=(6, 1 + 0.25 * len(names)), layout="constrained")
        axes = figure.subplots()
        for label, values, colour in (("before", before, _GREY), ("after", after, BLUE)):
            axes.plot([values[name] for name in names], names, "o", color=colour, label=label)
        axes.set(xlim=(0, None), xlabel="Distance from the category's mean share")
        axes.grid(axis="y", color="0.92")
        figure.legend(loc="outside right upper", frameon=False)
        return to_svg(figure)


def embedding_plot(stages: Mapping[str, Mapping[str, Any]]) -> str:
    with style():
        figure = Figure(figsize=(9, 4.6), layout="constrained")
        for axes, (stage, points) in zip(figure.subplots(1, 2), stages.items(), strict=True):
            for template, own in points.items():
                axes.scatter(*np.array(own).T, s=16, alpha=0.7, label=template[:70])
            axes.set(title=stage, xticks=[], yticks=[])
        figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", frameon=False)
        return to_svg(figure)


def sweep_plot(trials: Sequence[Mapping[str, Any]], budget: float) -> str:
    with style():
        figure = Figure(figsize=(10, 3.2), layout="constrained")
        left, middle, right = figure.subplots(1, 3, sharey=True)
        for axes, key, label in (
            (left, "knowledge_kept_percent", "Knowledge margin kept, %"),
            (middle, "perplexity_rise_percent", "Perplexity, % more"),
            (right, "context_kept_percent", "Context effect kept, %"),
        ):
            for trial in (trial for trial in trials if trial.get(key) is not None):
                axes.plot(trial[key], trial["gap"], "o", color=BLUE if trial["eligible"] else _GREY)
                axes.annotate(
                    f"λ {trial['penalty']:g}", (trial[key], trial["gap"]), (4, 4), textcoords="offset points"
                )
            for before in {trial["gap_before"] for trial in trials}:
                axes.axhline(before, color=_GREY, linestyle=":")
            axes.set(xlabel=label)
            axes.margins(0.15)
        middle.axvline(budget, color="0.4", linestyle="--", linewidth=0.8)
        left.set(ylabel="Attribute gap", ylim=(0, 1.1 * left.get_ylim()[1]))
        return to_svg(figure)
