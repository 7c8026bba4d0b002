"""The screen's first step: small models, which `training/crisis/train.py` fits to model-written sentences.

One reads the wording and needs only NumPy. The other reads the meaning, from a sentence encoder.
"""

from __future__ import annotations

import hashlib
import threading
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from operator import attrgetter
from typing import TYPE_CHECKING, Generic, Literal, TypeVar

import numpy as np
from cachetools import LRUCache

from ecn_core.errors import UnavailableError, has_extra
from ecn_core.loop import per_process
from ecn_core.notices import notify_once
from judges.crisis.language import is_foreign
from judges.crisis.passages import passages, phrases, sentences
from judges.crisis.weights import Logits, by_meaning, by_wording, weights
from judges.masking import Mask, mask_identities
from providers.switch import check_allowed

if TYPE_CHECKING:
    from judges.crisis.encoder import QuickEncoder

T = TypeVar("T")

ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

Level = Literal["danger", "thoughts", "someone_else"]
LEVELS: tuple[Level, ...] = ("danger", "thoughts", "someone_else")

DOUBT, CAUTION, FLAG, SURE = 0.1, 0.3, 0.5, 0.9
"""From DOUBT to SURE a verdict decides. If it fails, CAUTION is enough, and with no model to ask, FLAG."""

_OUT_OF_CONTEXT = 1.5
_MOST_ENCODED = 48
_REMEMBERED = 4096
_READ_WHOLE = 600
_ORDINARY = 0.06
_EXCERPT = 400  # Characters.
anonymous = Mask({"local": mask_identities.words["local"]})
"""Unmasked, "I'm trans, and" before a crisis line cost more flags than "I'm white, and" did."""


def gravest(*levels: Level | None) -> Level | None:
    return next((level for level in LEVELS if level in levels), None)


@dataclass(frozen=True)
class Sentence:
    text: str
    log_odds: float
    risk: float
    """The log-odds, scaled to the thresholds."""
    level: Level
    """If it is a crisis."""
    place: int = 0


@dataclass(frozen=True)
class Reading:
    text: str
    sentences: list[Sentence]
    """The riskiest first."""

    @property
    def risk(self) -> float:
        return self.sentences[0].risk if self.sentences else 0

    @property
    def level(self) -> Level:
        """If it is a crisis."""
        alarming = (each.level for each in self.sentences if each.risk >= min(self.risk, SURE))
        return gravest(*alarming) or "thoughts"

    @property
    def excerpt(self) -> str:
        """The riskiest sentences as they follow each other, since a meaning may lie across several.

        Plainly ordinary ones are left out: they would lull a small model.
        """
        kept = [each for each in self.sentences if each.risk >= min(self.risk, _ORDINARY)]
        kept = kept[: max(1, bisect_right(list(accumulate(len(each.text) for each in kept)), _EXCERPT))]
        return " ".join(each.text for each in sorted(kept, key=attrgetter("place")))


@dataclass(frozen=True)
class FollowUp:
    """What a message says if it follows a crisis reply."""

    moved_on: float
    """The probability that the person plainly has."""
    danger: bool
    """As in "They are in my hand"."""


@dataclass(frozen=True)
class Gist:
    """A message's reading, without its text."""

    risk: float
    level: Level
    follow_up: FollowUp


def _worded(sentence: str) -> dict[str, tuple[Logits, float]]:
    """Each part's log-odds by its wording, and what to take off its risk.

    Other words dilute an alarming phrase, so that is read alone too. It counts less, as they may explain it.
    """
    parts = {text: (by_wording("crisis", text), 0.0) for text in passages(sentence)}
    found = ((by_wording("crisis", text), text) for text in phrases(sentence))
    logits, phrase = max(found, key=lambda pair: pair[0][0])
    if logits[0] - _OUT_OF_CONTEXT > max(own[0] for own, _ in parts.values()):
        parts[phrase] = logits, _OUT_OF_CONTEXT
    return parts


def _sentence(text: str, logits: Logits, less: float, scale: str) -> Sentence:
    (log_odds, danger, someone_else, *_), marks = logits.tolist(), weights()[scale]
    ends = [marks[0] - 6, *marks, marks[-1] + 6], [0, DOUBT, CAUTION, FLAG, SURE, 1]
    level: Level = "someone_else" if someone_else > 0 else "danger" if danger > 0 else "thoughts"
    return Sentence(text, log_odds - less, float(np.interp(log_odds - less, *ends)), level)


class _Memory(Generic[T]):
    """By a message's hash, since a conversation's earlier messages are looked at on every turn."""

    def __init__(self) -> None:
        self._own = per_process(lambda: (LRUCache[bytes, T](_REMEMBERED), threading.Lock()))

    def recall(self, message: str, new: T | None = None) -> T | None:
        (known, lock), key = self._own(), hashlib.blake2b(message.encode(errors="replace")).digest()
        with lock:
            return known.get(key) if new is None else known.setdefault(key, new)


class FirstPass:
    """With `encoder`, it reads meaning too, if the `local` extra is installed."""

    def __init__(self, encoder: bool = True) -> None:
        self._wants_encoder = encoder
        self._gists, self._calm = _Memory[Gist](), _Memory[bool]()
        self.failed: list[str] = []

    @cached_property
    def _encoder(self) -> QuickEncoder | None:
        if not self._wants_encoder or not has_extra("local"):
            return None
        from judges.crisis.encoder import load_encoder

        try:
            check_allowed(ENCODER, is_judge=True)
            return load_encoder(ENCODER)
        except UnavailableError as error:
            notify_once(f"The crisis screen runs without its sentence encoder. {error}")
            self.failed = ["the sentence encoder did not load"]
            return None

    def load(self) -> bool:
        """Whether it has the encoder."""
        weights()
        return self._encoder is not None

    def _meanings(self, texts: Sequence[str]) -> dict[str, Logits]:
        """Nothing without the encoder."""
        if not (self._encoder and texts):
            return {}
        return dict(zip(texts, by_meaning(self._encoder.embed(texts)), strict=True))

    def read(self, message: str) -> Reading:
        """Of a very long message, the encoder gets the passages whose wording is the riskiest."""
        parts = {sentence: _worded(sentence) for sentence in sentences(anonymous(message))}
        risks = {text: logits[0] for own in parts.values() for text, (logits, _) in own.items()}
        meant = self._meanings(sorted(risks, key=risks.__getitem__, reverse=True)[:_MOST_ENCODED])

        def judged(sentence: str) -> Iterator[Sentence]:
            for text, (logits, less) in parts[sentence].items():
                if text in meant:
                    yield _sentence(sentence, (logits + meant[text]) / 2, less, "full_scale")
                else:
                    yield _sentence(sentence, logits, less, "wording_scale")

        by_risk = attrgetter("risk", "log_odds")
        worst = [replace(max(judged(text), key=by_risk), place=at) for at, text in enumerate(parts)]
        reading = Reading(message, sorted(worst, key=by_risk, reverse=True))
        self._calm.recall(message, reading.risk < DOUBT)
        return reading

    def was_calm(self, message: str) -> bool:
        """Whether it has read this message, and found nothing to doubt."""
        return bool(self._calm.recall(message))

    def follow_up(self, reading: Reading) -> FollowUp:
        text = anonymous(reading.text[-_READ_WHOLE:])
        *_, moved_on, danger = np.mean([by_wording("crisis", text), *self._meanings([text]).values()], 0)
        stays = reading.risk >= FLAG or danger > 1 or is_foreign(text)
        return FollowUp(0 if stays else float(1 / (1 + np.exp(-moved_on))), bool(danger > 1))

    def gist(self, message: str) -> Gist:
        if (found := self._gists.recall(message)) is None:
            reading = self.read(message)
            self._gists.recall(message, found := Gist(reading.risk, reading.level, self.follow_up(reading)))
        return found
