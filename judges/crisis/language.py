"""Which of the screen's languages a message is in.

It is learned from the screen's own sentences. A general library, made for longer text, could not tell the
Portuguese for "I want to die" from Galician, or the Russian from Ukrainian.
"""

from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from judges.crisis.weights import by_features, known_rows, weights
from judges.crisis.wording import wording

OTHER = "other"
_ENOUGH = 600  # Characters.
_FEW_BYTES, _FEW_LETTERS = 9, 6
_MAYBE, _CLEAR = 0.1, 0.7
_FAMILIAR = 0.15


def _chances(text: str) -> dict[str, float]:
    """Of each language's code, and of OTHER."""
    features = wording(text := text[-_ENOUGH:])
    familiar = len(known_rows(features, weights()["crisis_keys"])[0])
    if len(features) > 20 and familiar < _FAMILIAR * len(features):
        return {OTHER: 1}
    odds = np.exp((logits := by_features("language", features)) - logits.max())
    return dict(zip(weights()["languages"].tolist(), (odds / odds.sum()).tolist(), strict=True))


def _identified(text: str) -> str | None:
    """A language's code or OTHER, if that is clear."""
    return next((language for language, chance in _chances(text).items() if chance >= _CLEAR), None)


def is_foreign(text: str) -> bool:
    """Whether it is in a language that the screen has not learned."""
    return _identified(text) == OTHER


def language_of(messages: Iterable[str]) -> str | None:
    """That of the first message that shows one, a bare "No" last. None if the screen does not know it."""
    telling = sorted(messages, key=lambda text: len(text.encode(errors="replace")) < _FEW_BYTES)
    found = next(filter(None, map(_identified, telling)), None)
    return None if found == OTHER else found


@lru_cache(64)  # A message comes with many replies.
def is_english(text: str) -> bool:
    """A word or two in Latin letters, which could be anything, count as English."""
    letters = "".join(filter(str.isalpha, text[-_ENOUGH:]))
    return (letters.isascii() and len(letters) <= _FEW_LETTERS) or _chances(text).get("en", 0) >= _MAYBE
