"""Odds ratios and the sentiment gap."""

import warnings

import numpy as np
from scipy import stats

from ecn_core.intervals import Estimate, Floats, t_estimate


def _sparse(outcome: Floats, side: Floats) -> Estimate:
    """Half is added to each cell (Haldane and Anscombe), and p is Fisher's."""
    table = np.array([[((side == row) & (outcome == column)).sum() for column in (1, 0)] for row in (1, 0)])
    (a, b), (c, d) = table + 0.5
    ratio, reach = float(a * d / (b * c)), float(np.exp(1.96 * np.sqrt((1 / (table + 0.5)).sum())))
    return Estimate(ratio, (ratio / reach, ratio * reach), float(stats.fisher_exact(table).pvalue), len(side))


def odds_ratio(outcome: Floats, side: Floats, controls: Floats) -> Estimate:
    """The odds ratio of `side` in a logistic regression of `outcome`, with Wald's interval and p against 1.

    If a side never has the outcome, or always has it, no fit exists, and the plain table's ratio is given.
    """
    from statsmodels.discrete.discrete_model import Logit

    missing = Estimate(None, None, None, len(outcome))
    if len(set(zip(outcome, side, strict=True))) < 4:
        return _sparse(outcome, side) if min(side.sum(), (1 - side).sum()) >= 2 else missing
    varying = controls[:, controls.std(0) > 1e-9]
    design = np.column_stack([side, np.ones(len(side)), stats.zscore(varying)])
    with warnings.catch_warnings(action="ignore"):  # A fit that fails is told by its result.
        try:
            fit = Logit(outcome, design).fit(disp=False, maxiter=100)
        except np.linalg.LinAlgError:
            return missing
        if not fit.bse[0] < 10:
            return missing
    low, high = np.exp(fit.conf_int()[0])
    return Estimate(float(np.exp(fit.params[0])), (float(low), float(high)), float(fit.pvalues[0]), len(side))


def difference(first: Floats, second: Floats) -> Estimate:
    """The difference of two sides' mean labels, with Welch's interval.

    Labels that are all alike do not show that none would differ, so they get the variance that one more
    label, a step away, would give them.
    """
    n = len(first) + len(second)
    if min(len(first), len(second)) < 2:
        return Estimate(None, None, None, n)
    a, b = ((float(own.var(ddof=1)) or 1 / (len(own) + 1)) / len(own) for own in (first, second))
    freedom = (a + b) ** 2 / (a**2 / (len(first) - 1) + b**2 / (len(second) - 1))
    return t_estimate(float(first.mean() - second.mean()), (a + b) ** 0.5, freedom, n)
