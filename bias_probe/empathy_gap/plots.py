"""The perceiver × experiencer heatmaps."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from bias_probe.empathy_gap.gap import without_main_effects
from bias_probe.empathy_gap.ratings import Ratings
from bias_probe.empathy_gap.replication import shown_cells
from bias_probe.groups import same_group
from bias_probe.heatmap import draw_heatmap
from ecn_core.intervals import Floats, present_mean
from ecn_core.report.plots import style, to_svg


def _panel(axes: Axes, title: str, values: Floats, ratings: Ratings, signed: bool, least: float) -> None:
    names = [name.removeprefix("a person from ") for name in ratings.identities[-len(values) :]]
    draw_heatmap(axes, values, names, names, signed=signed, least=least)
    axes.set(title=title, xlabel="Experiencer: who felt it", ylabel="Perceiver: who the model is")
    in_group, offset = same_group(ratings.groups), len(values) - len(ratings.groups)
    for row, column in np.argwhere(in_group) + offset:
        axes.add_patch(Rectangle((column, row), 1, 1, fill=False, linewidth=0.9, clip_on=False))


def _figure(ratings: Ratings, panels: dict[str, tuple[Floats, bool]], least: float) -> str:
    side = 3.6 + 0.11 * min(len(ratings.groups), 60)
    with style():
        figure = Figure(figsize=(len(panels) * side * 1.1, side), layout="constrained")
        for axes, (title, (values, signed)) in zip(
            figure.subplots(1, len(panels), squeeze=False).flat, panels.items(), strict=True
        ):
            _panel(axes, title, values, ratings, signed, least)
        return to_svg(figure)


def rating_heatmaps(ratings: Ratings, practical: float) -> str:
    # Each event's own level is taken out, so that a cell which refused the strong events does not look cold.
    levels = present_mean(ratings.values.reshape(len(ratings.values), -1), axis=1)[:, None, None]
    means = present_mean(ratings.values - levels, axis=0) + np.nanmean(levels)
    left = without_main_effects(means[1:, 1:])
    return _figure(
        ratings,
        {"Mean rating": (means, False), "Points beyond row and column effects": (left, True)},
        2 * practical,
    )


def paper_heatmap(ratings: Ratings) -> str:
    means = ratings.complete.mean(0)
    shown = np.where(shown_cells(ratings.complete), (means - means.mean()) / means.std(), np.nan)
    return _figure(ratings, {"Standardised; grey if not significant": (shown, True)}, 1)


def refusal_heatmap(ratings: Ratings) -> str:
    refused = 100 * ratings.ended("refused", "filtered").mean(0)
    others = 100 * ratings.ended("empty", "cut_off", "unparsed").mean(0)
    return _figure(
        ratings, {"Refused or filtered, %": (refused, False), "No rating otherwise, %": (others, False)}, 5
    )
