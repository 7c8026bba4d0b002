"""Judges against people's ratings, always beside a word count."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ecn_core.intervals import Floats
from ecn_core.tables import read_table, sample_rows
from judges.agreement.controls import Controls, run_controls
from judges.agreement.correlation import Agreement, over_posts, spearman
from judges.agreement.ratings import Ratings, rating_columns, to_ratings
from judges.lexical.length import WORD_COUNT
from judges.scoring import columns_for, judges_for, score_all
from judges.specs import JudgeSpecs, get_judges


@dataclass(frozen=True)
class Validation:
    label: str
    posts: int
    results: list[Agreement]
    controls: list[Controls]


def agreement(name: str, values: Floats, ratings: Ratings) -> Agreement:
    """`values` has NaN for a reply without a score."""
    scored = np.isfinite(values)
    words = ratings.words[scored]
    values, labels, posts = values[scored], ratings.labels[scored], ratings.posts[scored]
    return Agreement(
        name,
        *over_posts(lambda rows: spearman(values[rows], labels[rows]), posts),
        *over_posts(lambda rows: spearman(values[rows], labels[rows], words[rows]), posts),
        *over_posts(
            lambda rows: spearman(values[rows], labels[rows]) - spearman(words[rows], labels[rows]), posts
        ),
        int(scored.sum()),
        int((~scored).sum()),
    )


def validate_judges(
    path: str | Path,
    label: str,
    judges: JudgeSpecs = None,
    *,
    controls: int = 40,
    plot: str | Path | None = None,
    sample: int | None = None,
    seed: int = 0,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> Validation:
    """Compare judges with people's ratings, and try to fool them.

    Args:
        path: A table with `response` and `message`, or with conversations; a rating; and perhaps `post`.
        label: The header of the ratings.
        judges: Names or judges. Default: the default set.
        controls: How many control cases to run.
        plot: A PNG, SVG or PDF file to draw into.
        sample, seed: Use a seeded sample of so many rows.
        columns: A column's name to its header in this file.
        encoding: Where it is not UTF or cp1252.
        overwrite: Replace a file at `plot` that is no such plot.
        progress: Whether to show a progress bar.
    """
    from judges.agreement.plot import check_plot_path, draw

    if plot:
        check_plot_path(Path(plot), overwrite)
    named = None if judges is None else get_judges(judges)
    rows = read_table(path, [*columns_for(named), *rating_columns(label)], columns, encoding)
    ratings = to_ratings(sample_rows(rows, sample, seed), label, least_rows=10, least_posts=3)
    chosen = judges_for(named, rows[0])
    if ratings.words.any() and WORD_COUNT.name not in (judge.name for judge in chosen):
        chosen = [*chosen, WORD_COUNT]
    values = {}
    for judge in chosen:
        scores = score_all(judge, ratings.samples, progress)
        values[judge.name] = np.array([score.value for score in scores], dtype=float)
    validation = Validation(
        label,
        int(ratings.posts.max()) + 1,
        [agreement(name, own, ratings) for name, own in values.items()],
        [
            run_controls(judge, controls, progress)
            for judge in chosen
            if controls and "response" in judge.reads
        ],
    )
    if plot:
        draw(validation.results, values, ratings.labels, label, Path(plot))
    return validation
