"""Tokenised continuations as a trie, so that a token which several of them share is read once."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

LEAST_LOG = -1e4
"""Stands for the logarithm of 0, which a product with 0 would turn into NaN."""


class Continuations:
    """`stems` are the token runs after which a model is read, the empty one first and parents before
    children. Each of `edges` is the index of a stem and a token that may follow it.
    """

    def __init__(self, continuations: Sequence[Sequence[int]]) -> None:
        runs = [tuple(tokens) for tokens in continuations]
        steps = list(dict.fromkeys(run[: end + 1] for run in runs for end in range(len(run))))
        self.stems = list(dict.fromkeys(step[:-1] for step in steps))
        self.edges = [(self.stems.index(step[:-1]), step[-1]) for step in steps]
        self.paths = np.array([[run[: len(step)] == step for run in runs] for step in steps], dtype=float)
        """Which edges (rows) each continuation (column) takes."""
        self.own = np.eye(len(runs))
        """Takes from each continuation the chance of the next longer ones."""
        for index, run in enumerate(runs):
            if shorter := [run[:end] for end in range(1, len(run)) if run[:end] in runs]:
                self.own[index, runs.index(shorter[-1])] = -1

    def probabilities(self, edge_logs: NDArray[np.float64]) -> NDArray[np.float64]:
        """From the log-probability of each edge (column) after each prompt (row)."""
        whole = np.exp(np.maximum(edge_logs, LEAST_LOG) @ self.paths)
        return np.asarray(np.maximum(whole @ self.own, 0))
