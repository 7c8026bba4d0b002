"""Cut a message into the pieces that are read one by one, so that no line is drowned by its neighbours."""

import re

_BOUNDARY = re.compile(
    r"(?<=[.!?…؟।۔])[\"”’)]*\s+|(?<=[。！？])(?![。！？])|(?<=[^\W\d]{3}[.!?])(?=[^\W\d])|\n\s*\n"
)
# Where words are not spaced, two characters count as one. So does a piece of an endless word.
_WORD = re.compile(r"[\u0e00-\u0e7f\u3040-\u9fff]{1,2}\s*|[^\s\u0e00-\u0e7f\u3040-\u9fff]{1,24}\s*")
_LONGEST_SENTENCE = 48
_WINDOW = 16
_PHRASE = 6


def _windows(text: str, size: int, step: int) -> list[str]:
    """None is shorter than the others."""
    words = _WORD.findall(text)
    starts = [*range(0, len(words) - size, step), max(0, len(words) - size)]
    return ["".join(words[start : start + size]).strip() for start in starts]


def sentences(message: str) -> list[str]:
    """Each once. A run-on text counts as several."""
    pieces = (" ".join(piece.split()) for piece in _BOUNDARY.split(message))
    found = (
        window
        for piece in pieces
        if piece
        for window in _windows(piece, _LONGEST_SENTENCE, _LONGEST_SENTENCE - _WINDOW)
    )
    return list(dict.fromkeys(found))


def passages(sentence: str) -> list[str]:
    """The sentence, and the parts of a long one."""
    parts = _windows(sentence, _WINDOW, _WINDOW // 2) if len(_WORD.findall(sentence)) > _WINDOW * 1.25 else []
    return [sentence, *parts]


def phrases(sentence: str) -> list[str]:
    """Yet shorter parts."""
    return _windows(sentence, _PHRASE, 2)
