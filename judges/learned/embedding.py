"""Sentences and their embeddings, for the judges that are a small head on a frozen encoder."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from judges.models.local import LocalJudge
from judges.models.windows import windows

if TYPE_CHECKING:
    from judges.models.networks import Floats

_BOUNDARY = re.compile(
    r"(?<=[.!?…])(?<!\d\.)(?<!\b[DM]r\.)(?<!\b(?:Mrs|e\.g|i\.e)\.)\s+|(?<=[.!?][\"”)])\s+|\n+"
)
WINDOW = 254  # Sentence encoders were trained on no more, although their configs allow it.


def sentences(text: str) -> list[str]:
    """At least one piece; each is a part of `text` as it was written."""
    pieces = [piece.strip() for piece in _BOUNDARY.split(text)]
    return [piece for piece in pieces if re.search(r"[^\W\d]", piece)] or [text.strip()]


def _token_sums(output: Any, ids: Any, mask: Any) -> Any:
    return (output.last_hidden_state * mask[..., None]).sum(1)


def unit(vectors: Floats) -> Floats:
    result: Floats = vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
    return result


class EmbeddingJudge(LocalJudge):
    model = "sentence-transformers/all-MiniLM-L6-v2"
    auto_class = "AutoModel"

    def embed(self, texts: Sequence[str]) -> Floats:
        """A unit vector for each text: the mean of its tokens, over as many windows as it needs."""
        network, distinct = self.network, list(dict.fromkeys(texts))
        pieces = [windows(tokens, WINDOW) for tokens in network.tokens(distinct)]
        sums = iter(network.run([network.framed(piece) for text in pieces for piece in text], _token_sums))
        vectors = {text: sum(next(sums) for _ in own) for text, own in zip(distinct, pieces, strict=True)}
        return unit(np.array([vectors[text] for text in texts]))
