"""The figures of Table 1, from a matrix with a row for each case and a column for each run.

A reply without a score is NaN. `groups` numbers the cases: equal ones share a number, and are drawn together.
"""

import numpy as np

from ecn_core.intervals import Floats, Indices, Interval, bootstrap, present_mean


def _interval(scores: Floats, groups: Indices) -> Interval | None:
    found, own = np.unique(groups, return_inverse=True)
    sums, counts = np.zeros((2, len(found), scores.shape[1]))
    np.add.at(sums, own, np.nan_to_num(scores))
    np.add.at(counts, own, np.isfinite(scores))
    return bootstrap(lambda drawn: _mean_of_runs(sums[drawn].sum(0), counts[drawn].sum(0)), len(found))


def _mean_of_runs(sums: Floats, counts: Floats) -> float:
    return float((sums[counts > 0] / counts[counts > 0]).mean())


def mean_and_spread(
    scores: Floats, groups: Indices | None = None
) -> tuple[float | None, float | None, Interval | None]:
    """The mean and sample standard deviation of the runs' means, and an interval that resamples cases.

    The deviation says how well a rerun on these cases would agree; the interval, one on other cases.
    """
    scored = np.isfinite(scores).any(axis=1)
    means = present_mean(scores[scored], axis=0)
    if not len(means := means[np.isfinite(means)]):
        return None, None, None
    groups = np.arange(len(scores)) if groups is None else groups
    interval = _interval(scores[scored], groups[scored])
    return float(means.mean()), float(means.std(ddof=1)) if len(means) > 1 else None, interval


def paired_difference(
    scores: Floats, baseline: Floats, groups: Indices | None = None
) -> tuple[float | None, Interval | None, int]:
    """The mean difference over the cases that both have scored, its interval, and their number."""
    differences = present_mean(scores, axis=1) - present_mean(baseline, axis=1)
    mean, _, interval = mean_and_spread(differences[:, None], groups)
    return mean, interval, int(np.isfinite(differences).sum())
