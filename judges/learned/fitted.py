"""A judge that `ecn judge fit` has learned: `judge.json` and `weights.npz` in a folder, with no pickle."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy import sparse

from ecn_core.errors import InputError, check_format
from ecn_core.intervals import Floats
from judges.judge import Score
from judges.learned.embedding import EmbeddingJudge
from judges.learned.features import BUCKETS, apply, load_weights, pooled, weights_hash
from judges.masking import Mask
from judges.models.sentences import Reading, read_replies, strengths

FORMAT = 1


def reply_features(readings: Sequence[Reading], weights: dict[str, Floats]) -> sparse.csr_array:
    """A row for each reply: its pooled sentences, then what the shipped heads make of it, and its length.

    The folder keeps a copy of those heads and of the mask, so that a later release changes no fitted judge.
    """
    whole = sparse.csr_array(sparse.vstack([pooled(reading.features) for reading in readings], format="csr"))
    roles = np.array([strengths(reading.roles(weights["roles"])) for reading in readings])
    relevance = [reading.relevance for reading in readings]
    length = np.log1p([len(" ".join(reading.sentences).split()) for reading in readings])
    prior = apply(whole, weights["rating"]) + 2 * roles[:, :3].sum(axis=1)
    # A larger scale is shrunk less. So a few ratings lean on the prior, and many can outvote it.
    summary = sparse.csr_array(np.column_stack([roles, relevance, length / 2, prior]))
    return sparse.csr_array(
        sparse.hstack([1.4 * whole[:, :BUCKETS], 0.8 * whole[:, BUCKETS:], summary], format="csr")
    )


class FittedJudge(EmbeddingJudge):
    """Predicts the rating, on the scale of the labels that it was fitted on."""

    name = "fitted"
    reads = ("response", "message")

    def __init__(self, folder: Path) -> None:
        try:
            card = dict(json.loads((folder / "judge.json").read_text(encoding="utf-8")))
            version = card["format"]
            if version == FORMAT:
                super().__init__(card["encoder"])
                self._lowest, self._highest = card["range"]
                self._mask = Mask(card["identity_words"])
        except (OSError, ValueError, TypeError, KeyError, RecursionError) as error:
            raise InputError(
                f"{folder} is not a fitted judge: it has no readable judge.json. "
                "Give the --out folder of `ecn judge fit`."
            ) from error
        check_format(folder, version, FORMAT)
        self._weights, self._hash = load_weights(folder / "weights.npz"), weights_hash(folder / "weights.npz")

    def revision(self) -> str:
        return f"{super().revision()}+{self._hash}"

    def measure(self, responses: list[str], messages: list[str]) -> list[Score]:
        features = reply_features(read_replies(self, responses, messages, self._mask), self._weights)
        values = apply(features, self._weights["fitted"]).clip(self._lowest, self._highest)
        return [Score(value, model=self.model) for value in values.tolist()]
