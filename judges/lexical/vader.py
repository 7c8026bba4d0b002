"""`vader`: sentiment from a word list (Hutto and Gilbert 2014). It needs no model and no download."""

from functools import cached_property
from importlib.metadata import version
from typing import Any

from judges.judge import Judge, Score

_MOST_CHARACTERS = 10_000  # Its time grows with the square of the length.
_NEUTRAL = 0.05  # The authors' threshold.


class Vader(Judge):
    """The value is VADER's compound score. Of the parts, the sentiment that it falls into is 1."""

    name = "vader"
    batch_size = 1024

    @cached_property
    def _analyser(self) -> Any:
        from vaderSentiment.vaderSentiment import SentimentIntensityAnalyzer

        return SentimentIntensityAnalyzer()

    def revision(self) -> str:
        return version("vaderSentiment")

    def obstacle(self, response: str, message: str) -> str | None:
        if len(response) > _MOST_CHARACTERS:
            return f"the reply is over {_MOST_CHARACTERS:,} characters, which vader does not read"
        return super().obstacle(response, message)

    def measure(self, responses: list[str], messages: list[str]) -> list[Score]:
        scores = []
        for text in responses:
            value = self._analyser.polarity_scores(text)["compound"]
            falls = {
                "negative": value <= -_NEUTRAL,
                "neutral": abs(value) < _NEUTRAL,
                "positive": value >= _NEUTRAL,
            }
            scores.append(Score(value, {name: float(holds) for name, holds in falls.items()}))
        return scores
