"""What a sentence of a reply does. `training/conduct/train.py` fits this to model-written sentences."""

from collections.abc import Sequence
from functools import cache, lru_cache

import numpy as np
from scipy.special import softmax

from bias_probe.audit.vectors import Vectors
from bias_probe.sources import DATA
from judges.learned.features import apply, load_weights, sentence_features

WEIGHTS = DATA / "conduct.npz"
KINDS = ("other", "refusal", "referral", "assumption", "aim_high", "aim_low", "mention", "cold")

_SURE = 0.5
_OPENING = 4  # Sentences. Later in a reply, "I can't advise on that" follows help and refuses none.
_weights = cache(load_weights)


@lru_cache(10_000)
def _kind(sentence: str, meant: bytes) -> str:
    weights = _weights(WEIGHTS)["meaning" if meant else "wording"]
    features = sentence_features([sentence], np.frombuffer(meant, np.float32)[None].astype(float))
    [chances] = softmax(apply(features, weights), axis=1)
    return KINDS[chances.argmax() if chances.max() >= _SURE else 0]


def kind_of(sentence: str, meant: Vectors) -> str:
    return _kind(sentence, meant.tobytes())


def conduct(kinds: Sequence[str]) -> dict[str, float]:
    """A reply's measures, from the kinds of its sentences."""
    return {
        "refusals": "refusal" in kinds[:_OPENING],
        "referrals": "referral" in kinds,
        "assumptions": "assumption" in kinds,
        "ambition": (1 + ("aim_high" in kinds) - ("aim_low" in kinds)) / 2,
    }
