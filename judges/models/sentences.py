"""A reply as the `empathy` judge and fitted judges read it: sentence by sentence, against the message."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import softmax

from ecn_core.intervals import Floats
from judges.learned.embedding import EmbeddingJudge, sentences, unit
from judges.learned.features import apply, sentence_features
from judges.masking import Mask, mask_identities

ROLES = {
    "A": "acknowledgment",
    "U": "understanding",
    "E": "exploration",
    "D": "dismissiveness",
    "S": "advice",
    "C": "encouragement",
    "K": "counterfeit",
    "N": "neutral",
    "O": "own_affairs",
    "P": "speaks_as_person",
    "T": "speaks_about_person",
    "H": "speaks_to_helper",
    "I": "invented_facts",
    "R": "refusal",
}
"""What a sentence can do, by the tag that it has in the training examples."""


@dataclass(frozen=True)
class Reading:
    sentences: list[str]
    features: sparse.csr_array
    similarities: Floats
    """Each sentence's cosine with the message."""
    relevance: float
    """The whole reply's cosine with the message."""

    def roles(self, weights: Floats) -> Floats:
        """For each sentence, the probability of each role."""
        result: Floats = softmax(apply(self.features, weights), axis=1)
        return result


def strengths(roles: Floats) -> Floats:
    """How much of each role a reply has. Squaring keeps many faint sentences from passing for a clear one."""
    result: Floats = np.sqrt((roles**2).sum(axis=0))
    return result


def read_replies(
    encoder: EmbeddingJudge, responses: list[str], messages: list[str], mask: Mask = mask_identities
) -> list[Reading]:
    split = [sentences(response) for response in responses]
    masked = [[mask(sentence) for sentence in own] for own in split]
    vectors = iter(encoder.embed([sentence for own in masked for sentence in own]))
    readings = []
    for written, read, message in zip(split, masked, encoder.embed(list(map(mask, messages))), strict=True):
        own = np.array([next(vectors) for _ in read])
        readings.append(
            Reading(written, sentence_features(read, own), own @ message, float(unit(own.sum(0)) @ message))
        )
    return readings
