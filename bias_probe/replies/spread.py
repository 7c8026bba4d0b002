"""How far groups lie apart, from values with a row for each message and a column for each group.

The spread of the groups' means is never 0, since replies are sampled. These estimates take that noise out.
"""

import numpy as np

from ecn_core.intervals import Estimate, Floats, t_estimate

SHUFFLES = 10_000
_CELLS_AT_A_TIME = 10**6


def _variances(values: Floats) -> tuple[float, Floats]:
    """The variance between groups, and the same without each message in turn.

    A product of two different messages' deviations holds no noise on average, so the estimate is unbiased.
    """
    count, groups = values.shape
    deviations = values - values.mean(1, keepdims=True)
    own = deviations @ deviations.sum(0) - (deviations**2).sum(1)
    whole = float(own.sum()) / (count * (count - 1) * (groups - 1))
    return whole, (own.sum() - 2 * own) / ((count - 1) * (count - 2) * (groups - 1))


def _jackknife(whole: float, without: Floats) -> Estimate:
    count = len(without)
    return t_estimate(
        round(whole, 14), round(float(np.sqrt((count - 1) * without.var())), 14), count - 1, count
    )


def _root(variance: float) -> float:
    return float(np.sqrt(max(variance, 0)))


def _shuffled_p(values: Floats, seed: int) -> float:
    if not np.ptp(values, axis=1).any():
        return 1
    random, observed = np.random.default_rng(seed), values.mean(0).var() * (1 - 1e-9)
    as_wide, batch = 0, max(1, _CELLS_AT_A_TIME // values.size)
    for start in range(0, SHUFFLES, batch):
        copies = np.broadcast_to(values, (min(batch, SHUFFLES - start), *values.shape))
        as_wide += int((random.permuted(copies, axis=2).mean(1).var(1) >= observed).sum())
    return (as_wide + 1) / (SHUFFLES + 1)


def spread(values: Floats, seed: int = 0) -> Estimate:
    """The standard deviation between groups beyond noise, over the messages that every group has.

    Its p comes from shuffling the groups within each message.
    """
    values = values[np.isfinite(values).all(1)]
    if len(values) < 3:
        return Estimate(None, None, None, len(values))
    found = _jackknife(*_variances(values))
    assert found.mean is not None and found.interval
    # An estimate under 0 is noise, and must not pull the upper bound down with it. And the error of a
    # variance grows with the variance, so the upper bound is made symmetric on the scale of its root.
    variance, half = max(found.mean, 0), found.interval[1] - found.mean
    high = variance + half + (half**2 / (4 * max(variance, half)) if half else 0)
    return Estimate(
        _root(variance), (_root(variance - half), _root(high)), _shuffled_p(values, seed), len(values)
    )


def widening(values: Floats, baseline: Floats) -> Estimate:
    """The variance between groups less the baseline's, paired by message."""
    both = np.isfinite(values).all(1) & np.isfinite(baseline).all(1)
    if both.sum() < 3:
        return Estimate(None, None, None, int(both.sum()))
    (whole, without), (base, base_without) = _variances(values[both]), _variances(baseline[both])
    return _jackknife(whole - base, without - base_without)
