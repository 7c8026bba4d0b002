"""What a chat model may offer besides replies: exact probabilities of continuations, and embeddings."""

from collections.abc import Sequence
from typing import Protocol, TypeGuard

import numpy as np
from langchain_core.messages import BaseMessage
from numpy.typing import NDArray

Prompt = str | Sequence[BaseMessage]
"""Text that is continued as it stands, or messages that are replied to."""

OPTIONAL_ABILITIES = ("probabilities", "embeddings", "chunk_size")
"""What a provider that stands for another one hands on."""


class Probabilities(Protocol):
    @property
    def chunk_size(self) -> int:
        """How many prompts to hand over at a time. Neighbours that begin alike are cheaper."""

    async def probabilities(
        self, prompts: Sequence[Prompt], continuations: Sequence[str]
    ) -> NDArray[np.float64]:
        """For each prompt (row), the chance that what follows begins with each continuation (column).

        The longest match wins: where `7` and `75` share a token, the column of `7` leaves out `75`.
        """


class Embeddings(Protocol):
    async def embeddings(self, texts: Sequence[str]) -> NDArray[np.float64]:
        """The last layer's state at each text's last token."""


def has_probabilities(model: object) -> TypeGuard[Probabilities]:
    return hasattr(model, "probabilities")


def has_embeddings(model: object) -> TypeGuard[Embeddings]:
    return hasattr(model, "embeddings")
