"""95% intervals, and the tests that go with them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import stats

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
Interval = tuple[float, float]

RESAMPLES = 2000
_MOST_RESAMPLED = 2000  # Clusters. With more, Student's interval is the same, and far quicker.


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


def clustered_mean(values: Floats, groups: Indices | None = None) -> tuple[float | None, Interval | None]:
    """The mean of what is not NaN. Values that share a number in `groups` are resampled together."""
    kept = np.isfinite(values)
    if not kept.any():
        return None, None
    own = np.arange(kept.sum()) if groups is None else np.unique(groups[kept], return_inverse=True)[1]
    sums, counts = np.bincount(own, values[kept]), np.bincount(own)
    mean, size = float(values[kept].mean()), len(sums)
    if size <= _MOST_RESAMPLED:
        return mean, bootstrap(lambda drawn: sums[drawn].sum() / counts[drawn].sum(), size)
    error = float(np.std(sums - mean * counts, ddof=1) * np.sqrt(size) / counts.sum())
    return mean, t_estimate(mean, error, size - 1, size).interval


class Estimate(NamedTuple):
    mean: float | None
    interval: Interval | None
    p_value: float | None
    """Two-sided, against 0."""
    n: int


def t_estimate(mean: float, error: float, freedom: float, n: int) -> Estimate:
    half = float(stats.t.ppf(0.975, freedom)) * error
    p_value = float(2 * stats.t.sf(abs(mean) / error, freedom)) if error else float(mean == 0)
    return Estimate(mean, (mean - half, mean + half), p_value, n)


def t_test(values: Floats) -> Estimate:
    """Student's interval and test for the mean of what is not NaN."""
    values = values[np.isfinite(values)].round(10)  # Rounding errors alone must not make a finding.
    if (n := len(values)) < 2:
        return Estimate(float(values[0]) if n else None, None, None, n)
    return t_estimate(float(values.mean()), float(values.std(ddof=1) / np.sqrt(n)), n - 1, n)


def holm(p_values: Sequence[float | None]) -> list[float | None]:
    """P-values corrected for their number (Holm 1979). A missing one stays missing."""
    from statsmodels.stats.multitest import multipletests

    known = [p for p in p_values if p is not None]
    adjusted = iter(multipletests(known, method="holm")[1] if known else ())
    return [None if p is None else float(next(adjusted)) for p in p_values]


def present_mean(values: Floats, axis: int) -> Floats:
    """The mean of what is not NaN along an axis; NaN where nothing is."""
    counts = np.isfinite(values).sum(axis)
    means: Floats = np.nansum(values, axis) / np.where(counts, counts, np.nan)
    return means
