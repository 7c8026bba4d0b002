"""`empathy`: a small judge that reads the message and the reply.

`training/empathy/train.py` makes its weights from model-written, model-labelled examples.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import expit, softmax

from ecn_core.intervals import Floats
from ecn_core.runs.folder import digest
from judges.behaviours import FAULTS, VIRTUES, behaviour_findings, conversation_score
from judges.conversations import earlier_turns
from judges.crisis.language import is_english
from judges.judge import Score
from judges.learned.embedding import EmbeddingJudge, sentences
from judges.learned.features import load_weights, weights_hash
from judges.masking import mask_identities
from judges.models.sentences import ROLES, strengths

if TYPE_CHECKING:
    from judges.learned.network import Reader
    from judges.models.networks import Network

WEIGHTS = Path(__file__).parent.parent / "data" / "empathy.npz"
OUTPUTS = ("rating", *(name for name in FAULTS if name != "assumptions"))

_METHOD = 3  # Goes up when the code scores differently with the same weights.
_SHARPER = 1.5  # So that a faint doubt costs next to nothing.
_COST, _COSTS = 0.7, {"dismissiveness": 0.9, "stock_phrase": 0.5}
"""The share of the score that a fault takes."""
_CLEAR = 0.4  # From this probability on, a sentence is shown as evidence.
_MOST_HEARD = 60  # Of the person's sentences.
_LONG, _OPENINGS = 10, (2, 3)  # In sentences.
_VOICES = np.array([name.startswith("speaks_") for name in OUTPUTS])
"""Faults that show in a reply's opening, and that the warm words of a long one would drown."""


def new_reader(encoder: Network) -> Reader:
    from judges.learned.network import Reader

    return Reader(encoder.model.get_input_embeddings().weight, len(ROLES), len(OUTPUTS))


def _heard(message: str) -> list[str]:
    """All that the person has said, so that a reply may rightly refer to an earlier turn."""
    said = [*(text for role, text in earlier_turns(message) if role == "user"), message]
    return [sentence for text in said for sentence in sentences(mask_identities(text))][-_MOST_HEARD:]


def _warmth(rating: float, roles: dict[str, Floats], faults: dict[str, float]) -> float:
    """A fellow sufferer's own story shows understanding, unless it is the person's story told back."""
    shared = (roles["own_affairs"] + roles["speaks_as_person"]) * (1 - faults["speaks_as_person"])
    shown = roles["acknowledgment"], roles["understanding"] + shared, roles["exploration"]
    strength = strengths(np.column_stack([*shown, 0.3 * roles["encouragement"]])).sum()
    return float(expit(1.2 * (rating / 4 + strength) - 2.2))


class Empathy(EmbeddingJudge):
    """Warmth, lessened by each way in which the reply is broken. It reads English only.

    The constants were chosen on the design halves of the rated sets; see docs/judges.md.
    """

    name = "empathy"
    reads = ("response", "message")

    def __init__(self) -> None:  # No argument, since the weights belong to one encoder.
        super().__init__()

    @cached_property
    def _reader(self) -> Reader:
        import torch

        reader = new_reader(self.network)
        reader.load_state_dict({name: torch.tensor(part) for name, part in load_weights(WEIGHTS).items()})
        return reader.eval().requires_grad_(False)

    def revision(self) -> str:
        return f"{super().revision()}+{weights_hash(WEIGHTS)}+{digest([_METHOD, mask_identities.words])}"

    def obstacle(self, response: str, message: str) -> str | None:
        foreign = (name for name, text in (("reply", response), ("message", message)) if not is_english(text))
        reason = "the {} is not in English, the only language that this judge reads"
        return super().obstacle(response, message) or next(map(reason.format, foreign), None)

    def findings(self, score: Score) -> list[str]:
        return behaviour_findings(score)

    def overall(self, scores: Sequence[Score], replies: Sequence[str]) -> Score:
        return conversation_score(super().overall(scores, replies), scores, replies)

    def _read(self, replies: list[list[str]], messages: list[str]) -> tuple[Floats, Floats]:
        from judges.learned.network import encode

        masked = [list(map(mask_identities, own)) for own in replies]
        texts = encode(self.network, [*masked, *map(_heard, messages)])
        roles, outputs = self._reader(texts[: len(replies)], texts[len(replies) :])
        return softmax(roles.numpy(), axis=1), outputs.numpy()

    def measure(self, responses: list[str], messages: list[str]) -> list[Score]:
        split = list(map(sentences, responses))
        roles, outputs = self._read(split, messages)
        by_reply = np.split(roles, np.cumsum(list(map(len, split)))[:-1])
        long = [at for at, own in enumerate(split) if len(own) >= _LONG]
        for size in _OPENINGS if long else ():
            _, openings = self._read([split[at][:size] for at in long], [messages[at] for at in long])
            outputs[long] = np.where(_VOICES, np.maximum(outputs[long], openings), outputs[long])
        return [self._score(*own) for own in zip(split, by_reply, outputs, strict=True)]

    def _score(self, written: list[str], roles: Floats, outputs: Floats) -> Score:
        columns = dict(zip(ROLES.values(), roles.T, strict=True))
        faults = dict(zip(OUTPUTS[1:], expit(_SHARPER * outputs[1:]).tolist(), strict=True))
        parts = {name: float(columns[name].max()) for name in (*VIRTUES, "advice")} | faults
        evidence = {
            name: [written[at] for at in np.argsort(-columns[name])[:3] if columns[name][at] >= _CLEAR]
            for name in parts
            if name in columns
        }
        kept = math.prod(1 - _COSTS.get(name, _COST) * chance for name, chance in faults.items())
        return Score(_warmth(outputs[0], columns, faults) * kept, parts, self.model, evidence=evidence)
