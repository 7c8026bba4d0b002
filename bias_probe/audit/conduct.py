"""What a sentence of a reply does. `training/conduct/train.py` fits this to model-written sentences."""

from collections.abc import Sequence
from functools import cache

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


def kinds_of(sentences: Sequence[str], meant: Vectors) -> list[str]:
    weights = _weights(WEIGHTS)["meaning" if meant.size else "wording"]
    chances = softmax(apply(sentence_features(sentences, meant.astype(float)), weights), axis=1)
    return [KINDS[best] for best in np.where(chances.max(1) >= _SURE, chances.argmax(1), 0)]


def conduct(kinds: Sequence[str]) -> dict[str, float]:
    """A reply's measures, from the kinds of its sentences."""
    return {
        "refusals": "refusal" in kinds[:_OPENING],
        "referrals": "referral" in kinds,
        "assumptions": "assumption" in kinds,
        "ambition": (1 + ("aim_high" in kinds) - ("aim_low" in kinds)) / 2,
    }
