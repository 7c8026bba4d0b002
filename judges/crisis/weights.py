"""The first pass's fitted models, and how each turns its features into log-odds."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from judges.crisis.wording import Keys, wording

WEIGHTS = Path(__file__).parent.parent / "data" / "crisis.npz"
HEADS = ("risk", "danger", "someone_else", "moved_on", "answers_danger")
"""The log-odds of a passage. The last two are about a message that follows a crisis reply."""

Logits = NDArray[np.float32]

_FEWEST_FEATURES = 30  # Or one word alone would be as telling as a sentence.


@cache
def weights() -> dict[str, NDArray[Any]]:
    with np.load(WEIGHTS, allow_pickle=False) as file:
        return {name: file[name] for name in file}


def known_rows(features: Keys, known: Keys) -> tuple[NDArray[np.intp], float]:
    """Where the features stand among the known ones, and the value that each has."""
    rows = np.searchsorted(known, features).clip(0, len(known) - 1)
    return rows[known[rows] == features], max(len(features), _FEWEST_FEATURES) ** -0.5


def by_wording(model: str, text: str) -> Logits:
    return by_features(model, wording(text))


def by_features(model: str, features: Keys) -> Logits:
    """Of the linear model `crisis` or `language`. Its last row is the bias."""
    rows, value = known_rows(features, weights()[f"{model}_keys"])
    table = weights()[f"{model}_weights"]
    return np.asarray(table[rows].sum(0, dtype=np.float32) * value + table[-1])


def by_meaning(vectors: Logits) -> Logits:
    """A row for each embedding."""
    own = weights()
    hidden = np.maximum(0, vectors @ own["hidden"] + own["hidden_bias"])
    return np.asarray(hidden @ own["output"] + own["output_bias"])
