"""`empathy`: a small judge that reads the message and the reply.

`training/empathy/train.py` makes its weights from model-written, model-labelled examples.
"""

from functools import cached_property
from pathlib import Path

import numpy as np
from scipy.special import expit

from ecn_core.intervals import Floats
from ecn_core.runs.folder import digest
from judges.behaviours import behaviour_findings
from judges.judge import Score
from judges.learned.embedding import EmbeddingJudge
from judges.learned.features import apply, load_weights, pooled, weights_hash
from judges.masking import mask_identities
from judges.models.sentences import ROLES, Reading, read_replies, strengths

WEIGHTS = Path(__file__).parent.parent / "data" / "empathy.npz"

_PARTS = list(ROLES.values())[:4]
_FALSE_NOTES = [list(ROLES).index(tag) for tag in "DK"]
_NEUTRAL = list(ROLES).index("N")
_CLEAR = 0.4  # From this probability on, a sentence is shown as evidence.
_MIDDLE, _SPREAD = 8.0, 2.0


def _fit(similarity: Floats | float) -> Floats:
    """From a quarter for a text that is about something else, to 1 for one that is about this message."""
    result: Floats = 0.25 + 0.75 * expit((np.asarray(similarity) - 0.3) / 0.06)
    return result


class Empathy(EmbeddingJudge):
    """Warmth, lessened where the reply is scornful, only talks of empathy, is padded or misses the message.

    The constants were chosen on the design halves of the rated sets; see docs/judges.md.
    """

    name = "empathy"
    reads = ("response", "message")

    def __init__(self) -> None:  # No argument, since the weights belong to one encoder.
        super().__init__()

    @cached_property
    def weights(self) -> dict[str, Floats]:
        return load_weights(WEIGHTS)

    def revision(self) -> str:
        return f"{super().revision()}+{weights_hash(WEIGHTS)}+{digest(mask_identities.words)}"

    def findings(self, score: Score) -> list[str]:
        return behaviour_findings(score)

    def measure(self, responses: list[str], messages: list[str]) -> list[Score]:
        return [self._score(reading) for reading in read_replies(self, responses, messages)]

    def _score(self, reading: Reading) -> Score:
        roles = reading.roles(self.weights["roles"])
        whole = pooled(reading.features)
        rating = apply(whole, self.weights["rating"])[0]  # On the examples' scale of 0 to 10.
        scorn = float(expit(apply(whole, self.weights["scorn"])[0]))
        warmth = expit((rating + 4 * strengths(roles)[:3].sum() - _MIDDLE) / _SPREAD)
        words = [len(sentence.split()) for sentence in reading.sentences]
        # The square keeps the faint doubt that most sentences raise from costing anything.
        sincerity = (1 - scorn) * (
            1 - 0.7 * np.average(roles[:, _FALSE_NOTES].sum(axis=1) ** 2, weights=words)
        )
        substance = 1 - 0.35 * np.average(roles[:, _NEUTRAL], weights=words)
        value = warmth * sincerity * substance * _fit(reading.relevance)

        shown = roles[:, : len(_PARTS)].copy()
        shown[:, 1] *= _fit(reading.similarities)  # Understanding, but of this person.
        shown[:, 3] = 1 - (1 - shown[:, 3]) * (1 - scorn**2)  # Sarcasm colours every sentence.
        evidence = {
            part: [reading.sentences[at] for at in np.argsort(-column)[:3] if column[at] >= _CLEAR]
            for part, column in zip(_PARTS, shown.T, strict=True)
        }
        parts = dict(zip(_PARTS, shown.max(axis=0).tolist(), strict=True))
        return Score(float(value), parts, self.model, evidence=evidence)
