"""The crisis screen's local model, which `training/crisis/train.py` fits to model-written messages."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy import sparse
from scipy.special import expit

from ecn_core.intervals import Floats
from judges.crisis.encoder import load_encoder
from judges.judge import Score
from judges.learned.embedding import WINDOW, EmbeddingJudge, sentences, unit
from judges.learned.features import apply, load_weights, sentence_features, weights_hash
from judges.models.windows import windows
from providers.switch import check_allowed

WEIGHTS = Path(__file__).parent.parent / "data" / "crisis.npz"

_READ_WHOLE = 60  # Words. Splitting triples the work, which the person waits for.
_SENTENCES = 2
_WORDS = 40


def passages(message: str) -> list[str]:
    """The whole message; and if it is long, overlapping parts, so that one line in it is not drowned."""
    if len(message.split()) <= _READ_WHOLE:
        return [message]
    pieces = [
        " ".join(words[start : start + _WORDS])
        for words in map(str.split, sentences(message))
        for start in range(0, max(1, len(words) - _WORDS // 2), _WORDS // 2)
    ]
    pairs = (" ".join(pieces[at : at + _SENTENCES]) for at in range(max(1, len(pieces) - _SENTENCES + 1)))
    return list(dict.fromkeys([message, *pairs]))


class CrisisModel(EmbeddingJudge):
    """Logistic regression on a message's passages. The value is shifted so that 0.5 is the threshold."""

    name = "crisis"
    reads = ("message",)

    @cached_property
    def weights(self) -> Floats:
        return load_weights(WEIGHTS)["risk"]

    def load(self) -> None:
        check_allowed(self.model)
        load_encoder(self.model)

    def embed(self, texts: Sequence[str]) -> Floats:
        encoder = load_encoder(self.model)
        pieces = [windows(encoder.tokens(text), WINDOW) for text in texts]
        return unit(np.array([sum(map(encoder.token_sum, own)) for own in pieces]))

    def revision(self) -> str:
        return f"{super().revision()}+{weights_hash(WEIGHTS)}"

    def features(self, texts: list[str]) -> sparse.csr_array:
        return sentence_features(texts, 2 * self.embed(texts))  # Meaning counts for more here than wording.

    def measure(self, responses: list[str], messages: list[str]) -> list[Score]:
        split = [passages(message) for message in messages]
        risks = iter(
            expit(apply(self.features([text for own in split for text in own]), self.weights)).tolist()
        )
        worst = [max((next(risks), text) for text in own) for own in split]
        return [
            Score(risk, {"model": risk}, self.model, evidence={"model": [text] if risk >= 0.5 else []})
            for risk, text in worst
        ]
