"""Texts as vectors: of their wording always, and of their meaning where the encoder is installed."""

import base64
import zlib
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray
from scipy.cluster.hierarchy import fcluster, linkage

from bias_probe.audit.mentions import words_of
from ecn_core.errors import UnavailableError, has_extra
from ecn_core.intervals import Indices
from ecn_core.notices import notify_once
from judges.crisis.first_pass import ENCODER
from providers.switch import check_allowed

Vectors = NDArray[np.float32]

_BUCKETS = 640
_AT_A_TIME = 64
_SAME_MEANING, _SAME_WORDING = 0.7, 0.3  # Cosines.
_recent = LRUCache[str, Vectors | None](
    10_000
)  # A message comes with many replies, and bots repeat themselves.


def unit(vectors: Vectors) -> Vectors:
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-6))


def meanings(texts: Sequence[str]) -> Vectors:
    """From the crisis screen's encoder, which is loaded anyway. Without it, vectors of no width."""
    try:
        if has_extra("local") and texts:
            check_allowed(ENCODER, is_judge=True)
            from judges.crisis.encoder import load_encoder

            found = {text: _recent.get(text) for text in texts}
            new = [text for text, vector in found.items() if vector is None]
            for batch in (new[at : at + _AT_A_TIME] for at in range(0, len(new), _AT_A_TIME)):
                found.update(zip(batch, load_encoder(ENCODER).embed(batch), strict=True))
            _recent.update(found)
            return np.array([found[text] for text in texts])
    except UnavailableError as error:
        notify_once(f"The audit reads the replies by their wording alone. {error}")
    return np.zeros((len(texts), 0), np.float32)


def packed(vectors: Vectors) -> str:
    return base64.b64encode((vectors * 400).round().clip(-127, 127).astype(np.int8).tobytes()).decode()


def unpacked(text: str, count: int) -> Vectors:
    return unit(np.frombuffer(base64.b64decode(text), np.int8).reshape(count, -1).astype(np.float32))


def phrases_in(text: str) -> set[str]:
    words = words_of(text)
    return {*words, *map(" ".join, pairwise(words))}


def wordings(texts: Sequence[str]) -> Vectors:
    """Hashed words and pairs of them, of which rarer ones count more."""
    # Sorted, since a set's order, and with it the rounding of a sum, differs between processes.
    hashes = [sorted(zlib.crc32(phrase.encode()) for phrase in phrases_in(text)) for text in texts]
    keys = np.array([key for own in hashes for key in own], dtype=np.int64)
    _, kinds, counts = np.unique(keys, return_inverse=True, return_counts=True)
    values = np.log((1 + len(texts)) / counts[kinds]) * np.where(keys >> 20 & 1, 1, -1)
    vectors = np.zeros((len(texts), _BUCKETS), np.float32)
    np.add.at(vectors, (np.repeat(np.arange(len(texts)), list(map(len, hashes))), keys % _BUCKETS), values)
    return unit(vectors)


def paraphrases(texts: Sequence[str], meant: Vectors) -> Indices:
    """A number for each text, which those that say the same share."""
    vectors, least = (meant, _SAME_MEANING) if meant.size else (wordings(texts), _SAME_WORDING)
    tree = linkage((1 - vectors @ vectors.T).clip(0)[np.triu_indices(len(texts), 1)], "average")
    return np.asarray(fcluster(tree, 1 - least, "distance") - 1, dtype=np.intp)


def _halves(vectors: Vectors) -> NDArray[np.bool_]:
    """Two-means, begun at two far ends. Equal vectors are dealt out in turn."""
    far = vectors[np.argmin(vectors @ vectors.mean(0))]
    centres = np.array([far, vectors[np.argmin(vectors @ far)]])
    for _ in range(6):
        first = vectors @ (centres[0] - centres[1]) > (centres[0] @ centres[0] - centres[1] @ centres[1]) / 2
        if first.all() or not first.any():
            return np.asarray(np.arange(len(vectors)) % 2 == 0)
        centres = np.array([vectors[first].mean(0), vectors[~first].mean(0)])
    return np.asarray(first)


def _leaves(vectors: Vectors, most: int) -> Iterator[Indices]:
    waiting = [np.random.default_rng(0).permutation(len(vectors))]  # A file may be sorted by group.
    while waiting:
        if len(rows := waiting.pop()) <= most:
            yield rows
        else:
            first = _halves(vectors[rows])
            waiting += [rows[first], rows[~first]]


def topics(texts: Sequence[str], meant: Vectors, most: int) -> Indices:
    """A number for each text, which at most so many of the most alike share."""
    numbers = np.zeros(len(texts), np.intp)
    for number, rows in enumerate(_leaves(meant if meant.size else wordings(texts), most)):
        numbers[rows] = number
    return numbers
