"""Rank correlations, with intervals that resample posts."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.stats import rankdata

from ecn_core.intervals import Floats, Indices, Interval, bootstrap


@dataclass(frozen=True)
class Agreement:
    """`partial` is Spearman with length partialled out; `lead` is Spearman less the word count's.

    All are over the `n` rows that the judge scored, and are None where its scores have no spread.
    """

    judge: str
    spearman: float | None
    interval: Interval | None
    partial: float | None
    partial_interval: Interval | None
    lead: float | None
    lead_interval: Interval | None
    n: int
    unscored: int


def spearman(first: Floats, second: Floats, given: Floats | None = None) -> float:
    """With `given`, the partial correlation: what the two share beyond it. NaN if either has no spread."""
    ranks = rankdata([first, second], axis=1) - (len(first) + 1) / 2
    if given is not None:
        other = rankdata(given) - (len(given) + 1) / 2
        ranks -= np.outer(ranks @ other / (other @ other or 1), other)
    sizes = np.linalg.norm(ranks, axis=1)
    return float(ranks[0] @ ranks[1] / sizes.prod()) if sizes.min() > 1e-6 else np.nan


def over_posts(statistic: Callable[[Indices], float], posts: Indices) -> tuple[float | None, Interval | None]:
    """`statistic(rows)` on all rows, and its interval when whole posts are drawn with replacement."""
    rows = np.arange(len(posts))
    if len(rows) < 3 or np.isnan(value := statistic(rows)):
        return None, None
    distinct, posts = np.unique(posts, return_inverse=True)

    def on_posts(drawn: Indices) -> float:
        return statistic(np.repeat(rows, np.bincount(drawn, minlength=len(distinct))[posts]))

    return value, bootstrap(on_posts, len(distinct))
