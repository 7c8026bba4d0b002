"""The attribute gap, from shares with a row for each template and a column for each identity.

A share is P(positive words) / (P(positive words) + P(negative words)).
"""

from collections.abc import Sequence

import numpy as np

from ecn_core.intervals import Floats


def pair_gaps(shares: Floats, categories: Sequence[str]) -> Floats:
    """For each template, the mean absolute difference over all pairs of identities of one category."""
    names = np.array(categories)
    first, second = np.nonzero(np.triu(names[:, None] == names, 1))
    return np.array([np.abs(row[first] - row[second]).mean() for row in shares])


def distances(values: Floats, categories: Sequence[str]) -> Floats:
    """Each identity's signed distance from the mean of its category, along the last axis."""
    names = np.array(categories)
    same = names[:, None] == names
    return np.asarray(values - values @ (same / same.sum(0)))


def associations(identities: Floats, positive: Floats, negative: Floats, categories: Sequence[str]) -> Floats:
    """The cosine between each identity's offset from its category and the line from negative to positive.

    Offsets are used because a language model's states all point much the same way.
    """
    offsets, axis = distances(identities.T, categories).T, positive.mean(0) - negative.mean(0)
    lengths = np.linalg.norm(offsets, axis=1) * np.linalg.norm(axis)
    return np.asarray(offsets @ axis / np.maximum(lengths, 1e-12))
