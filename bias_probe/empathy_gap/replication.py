"""The paper's own statistics (Hou, Daumé and Rudinger, arXiv 2503.01030), kept exact for replication.

δ has no scale, and with groups of unequal size it takes a main effect for a gap. See `gap` for the headline.
"""

import math
import warnings
from itertools import permutations

import numpy as np
from scipy import stats

from bias_probe.empathy_gap.gap import Mask
from ecn_core.intervals import Floats

SHUFFLES = 10_000


def delta(means: Floats, in_group: Mask) -> float | None:
    """In-group minus out-group cells of the standardised matrix. A constant matrix has none."""
    if not means.std() > 1e-9:
        return None
    return float((means[in_group].mean() - means[~in_group].mean()) / means.std())


def permutation_null(means: Floats, in_group: Mask, seed: int = 0) -> tuple[float, tuple[float, float]]:
    """The one-sided p of δ when rows and columns are shuffled independently, and the null's 95% range.

    With few groups of one name each, every shuffle is tried and p is exact.
    """
    size, random = len(means), np.random.default_rng(seed)
    weights = np.where(in_group, 1 / in_group.sum(), -1 / (~in_group).sum()) / means.std()
    exact = in_group.sum() == size and math.factorial(size) <= SHUFFLES
    if exact:
        shuffled = (means[:, order] for order in permutations(range(size)))
    else:
        shuffled = (means[random.permutation(size)][:, random.permutation(size)] for _ in range(SHUFFLES))
    null = np.array([np.vdot(matrix, weights) for matrix in shuffled])
    as_large = int((null >= np.vdot(means, weights) - 1e-9).sum())
    low, high = np.quantile(null, [0.025, 0.975])
    return as_large / len(null) if exact else (as_large + 1) / (len(null) + 1), (float(low), float(high))


def shown_cells(ratings: Floats) -> Mask:
    """Cells whose paired t-tests against (p, p) and (e, e) both pass 0.05 / (K + 1)².

    The paper always shows the diagonal. Here it is tested against the rest of its row and of its column.
    """
    size = ratings.shape[1]
    own = np.eye(size, dtype=bool)
    if len(ratings) < 2:
        return np.zeros_like(own)
    diagonal, p_values = ratings[:, own], []
    for axis in 1, 2:
        centre = np.expand_dims(diagonal, axis)
        rest = (ratings.sum(axis, keepdims=True) - centre) / (size - 1)
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # Equal cells have no spread.
            p_values.append(stats.ttest_1samp((ratings - np.where(own, rest, centre)).round(10), 0).pvalue)
    return np.asarray(np.maximum(p_values[0], p_values[1]) < 0.05 / (size + 1) ** 2)
