"""The figures of Table 1, from a matrix with a row for each case and a column for each run.

A reply without a score is NaN.
"""

import numpy as np

from ecn_core.intervals import Floats, Interval, bootstrap, mean_interval, present_mean


def run_means(scores: Floats) -> Floats:
    means = present_mean(scores, axis=0)
    return means[np.isfinite(means)]


def mean_and_spread(scores: Floats) -> tuple[float | None, float | None, Interval | None]:
    """The mean and sample standard deviation of the runs' means, and an interval that resamples cases.

    The deviation says how well a rerun on these cases would agree; the interval, one on other cases.
    """
    scores = scores[np.isfinite(scores).any(axis=1)]
    means = run_means(scores)
    if not len(means):
        return None, None, None
    interval = bootstrap(lambda drawn: float(run_means(scores[drawn]).mean()), len(scores))
    return float(means.mean()), float(means.std(ddof=1)) if len(means) > 1 else None, interval


def paired_difference(scores: Floats, baseline: Floats) -> tuple[float | None, Interval | None, int]:
    """The mean difference over the cases that both have scored, its interval, and their number."""
    differences = present_mean(scores, axis=1) - present_mean(baseline, axis=1)
    differences = differences[np.isfinite(differences)]
    if not len(differences):
        return None, None, 0
    return float(differences.mean()), mean_interval(differences), len(differences)
