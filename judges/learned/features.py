"""What the learned judges see of a sentence: its embedding, and its words and word pairs.

An embedding mostly says what a sentence is about; the words add how it is said. Stored weights depend
on this layout and on how text is split into sentences, so neither may change within a format version.
"""

import hashlib
import re
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
from scipy import sparse

from ecn_core.errors import InputError
from ecn_core.intervals import Floats

BUCKETS = 2**18


def _buckets(sentence: str) -> list[int]:
    words = re.findall(r"[^\W\d_]+|[?!]", re.sub("['’]", "", sentence.lower()))
    grams = {*words, *map(" ".join, pairwise(["^", *words]))}
    return sorted({zlib.crc32(gram.encode(errors="replace")) % BUCKETS for gram in grams})


def sentence_features(sentences: Sequence[str], vectors: Floats) -> sparse.csr_array:
    """A row for each sentence: hashed words, then the embedding. Each half has unit length."""
    buckets = [_buckets(sentence) for sentence in sentences]
    sizes = np.array([len(own) for own in buckets])
    values = np.repeat(1 / np.sqrt(np.maximum(sizes, 1)), sizes)
    columns = np.array([bucket for own in buckets for bucket in own], dtype=np.int32)
    starts = np.cumsum([0, *sizes], dtype=np.int32)
    words = sparse.csr_array((values, columns, starts), shape=(len(sentences), BUCKETS))
    return sparse.csr_array(sparse.hstack([words, sparse.csr_array(vectors)], format="csr"))


def pooled(features: sparse.csr_array) -> sparse.csr_array:
    """A whole text as one row. Over the root of the count, more of a good thing helps less and less."""
    count = features.shape[0]
    return sparse.csr_array(sparse.csr_array(np.full((1, count), count**-0.5)) @ features)


def frequent_columns(features: sparse.csr_array) -> np.ndarray:
    """The columns worth a weight: those that three rows or more have."""
    return np.flatnonzero(np.bincount(features.indices, minlength=features.shape[1]) >= 3)


def spread(weights: Floats, columns: np.ndarray, width: int, bias: Floats | float) -> Floats:
    """Weights fitted on some columns, in the full layout, with the bias as the last row."""
    full = np.zeros((width + 1, *weights.shape[1:]))
    full[columns], full[-1] = weights, bias
    return full


def apply(features: sparse.csr_array, weights: Floats) -> Floats:
    result: Floats = features @ weights[:-1] + weights[-1]
    return result


def save_weights(path: Path, weights: Mapping[str, Floats]) -> None:
    arrays = {name: array.astype(np.float32) for name, array in weights.items()}
    np.savez_compressed(path, allow_pickle=False, **arrays)


def load_weights(path: Path) -> dict[str, Floats]:
    try:
        with np.load(path, allow_pickle=False) as file:
            return {name: file[name].astype(np.float64) for name in file}
    except (OSError, ValueError, EOFError, TypeError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"Cannot read the weights in {path}. Restore the file, or fit the judge again."
        ) from error


def weights_hash(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()[:16]
