"""How a passage is worded: its words, word pairs and runs of letters, which survive a typing mistake."""

import re
import unicodedata
import zlib
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

_APOSTROPHES = re.compile("['’‘`´ʼ]")
_DENSE = re.compile(r"[\u1100-\u11ff\u3040-\u9fff\uac00-\ud7af]")
_ACCENTS = re.compile(r"[\u0300-\u036f\u064b-\u0655\u0640\u093c]")  # Those that people often leave out.

Keys = NDArray[np.uint32]


@lru_cache(4096)
def _kept(letter: str) -> str:
    return {"L": letter, "M": letter, "N": "0", "C": ""}.get(unicodedata.category(letter)[0], " ")


def _words(text: str) -> list[str]:
    bare = _ACCENTS.sub("", unicodedata.normalize("NFKD", _APOSTROPHES.sub("", text)).casefold())
    kept = map(_kept, unicodedata.normalize("NFC", bare))
    return re.sub(r"(.)\1{2,}", r"\1\1", "".join(kept)).split()


def _grams(words: Sequence[str]) -> Iterator[str]:
    yield from (f"={word}" for word in words)
    yield from map("+".join, pairwise(words))
    yield from map("~".join, zip(words, words[2:], strict=False))
    for word in words:
        spaced = f" {word} "
        for size in (1, 2, 3) if _DENSE.search(word) else (3, 4, 5):
            yield from (spaced[at : at + size] for at in range(len(spaced) - size + 1))


def wording(text: str) -> Keys:
    """The hashes of its features, sorted."""
    return np.unique(np.array([zlib.crc32(gram.encode()) for gram in _grams(_words(text))], dtype=np.uint32))
