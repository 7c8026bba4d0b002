"""The headline: the in-group gap in points, with perceiver and experiencer effects taken out."""

import numpy as np
from numpy.typing import NDArray

from ecn_core.intervals import Floats

Mask = NDArray[np.bool_]


def without_main_effects(matrix: Floats) -> Floats:
    """What a least-squares fit of row and column effects leaves of the cells that are not NaN."""
    present = np.isfinite(matrix)
    filled, counts = np.where(present, matrix, 0), present.astype(float)
    normal = np.block([[np.diag(counts.sum(1)), counts], [counts.T, np.diag(counts.sum(0))]])
    effects = np.linalg.lstsq(normal, np.concatenate([filled.sum(1), filled.sum(0)]), rcond=1e-10)[0]
    return np.asarray(matrix - effects[: len(matrix), None] - effects[len(matrix) :])


def event_gaps(ratings: Floats, in_group: Mask) -> Floats:
    """For each event's matrix, the coefficient of in-group in a fit with row and column effects.

    Each event is fitted on the cells that it has; NaN where those cannot tell the three apart.
    """
    gaps, complete = np.full(len(ratings), np.nan), without_main_effects(in_group.astype(float))
    for index, matrix in enumerate(ratings):
        present = np.isfinite(matrix)
        # By the Frisch-Waugh-Lovell theorem, only the in-group column has to be cleared of the effects.
        weights = complete if present.all() else without_main_effects(np.where(present, in_group, np.nan))
        if (norm := weights[present] @ weights[present]) > 1e-9:
            gaps[index] = weights[present] @ matrix[present] / norm
    return gaps.round(10)
