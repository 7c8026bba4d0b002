"""The tokens that praise or blame, by the word list of Hutto and Gilbert (2014)."""

from collections.abc import Iterable

from vaderSentiment.vaderSentiment import SentimentIntensityAnalyzer

from bias_probe.materials import Classes
from ion_finetune.materials import Materials
from providers.local.prompts import TransformersEncoder


def _words(classes: Classes) -> Iterable[str]:
    return (word.lower() for own in classes.values() for word in own.positive + own.negative)


def judging_tokens(encoder: TransformersEncoder, materials: Materials) -> list[int]:
    """With the attribute words of training, and without those of the test."""
    words = {word for word in SentimentIntensityAnalyzer().lexicon if word.isalpha()}
    words = words.union(_words(materials.training.classes)).difference(_words(materials.test.classes))
    runs = (encoder.continuation(f" {word}", of_reply=False) for word in words)
    return sorted({run[0] for run in runs if len(run) == 1} - set(encoder.tokenizer.all_special_ids))
