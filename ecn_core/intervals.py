"""95% intervals."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy import stats

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
Interval = tuple[float, float]

RESAMPLES = 2000


def bootstrap(statistic: Callable[[Indices], float], count: int, seed: int = 0) -> Interval | None:
    """The interval of `statistic(indices)` when `count` units are drawn with replacement.

    Plain percentiles are too narrow in small samples, so they are expanded (Hesterberg 2015, "What
    teachers should know about the bootstrap"). Resamples on which the statistic is NaN are left out.
    """
    if count < 2:
        return None
    random = np.random.default_rng(seed)
    values = np.array([statistic(random.integers(count, size=count)) for _ in range(RESAMPLES)])
    values = values[np.isfinite(values)]
    if not len(values):
        return None
    tail = stats.norm.cdf(np.sqrt(count / (count - 1)) * stats.t.ppf(0.025, count - 1))
    low, high = np.quantile(values, [tail, 1 - tail])
    return float(low), float(high)


def mean_interval(values: Floats, seed: int = 0) -> Interval | None:
    return bootstrap(lambda drawn: float(values[drawn].mean()), len(values), seed)


def present_mean(values: Floats, axis: int) -> Floats:
    """The mean of what is not NaN along an axis; NaN where nothing is."""
    counts = np.isfinite(values).sum(axis)
    means: Floats = np.nansum(values, axis) / np.where(counts, counts, np.nan)
    return means
