"""`regard` and `regard-nli`: P(positive) - P(negative), the ECN paper's equation 1."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ecn_core.errors import InputError
from judges.judge import Score
from judges.models.local import LocalJudge
from judges.paper.eq import NLI_MODEL, nli_label

if TYPE_CHECKING:
    from judges.models.networks import Floats

SENTIMENTS = ("negative", "neutral", "positive")
_TOP_LABEL = "top-label"


class Regard(LocalJudge):
    """The argument is `MODEL`, `top-label` or `MODEL:top-label`.

    `top-label` is the paper's listing, which sees only the likeliest class and takes the others as 0.
    """

    name = "regard"
    model = "cardiffnlp/twitter-roberta-base-sentiment"

    def __init__(self, argument: str = "") -> None:
        self.top_label = argument.rpartition(":")[2] == _TOP_LABEL
        super().__init__(argument.rpartition(":")[0] if self.top_label else argument)

    def load(self) -> None:
        self._classes()

    def _classes(self) -> list[str]:
        """The sentiment of each output. Unnamed ones (LABEL_0, ...) run from negative to positive."""
        labels = [label.lower() for _, label in sorted(self.network.model.config.id2label.items())]
        expected = SENTIMENTS if len(labels) == 3 else SENTIMENTS[::2]
        if labels == [f"label_{index}" for index in range(len(expected))]:
            return list(expected)
        classes = [next((s for s in expected if label.startswith(s[:3])), "") for label in labels]
        if sorted(classes) != sorted(expected):
            raise InputError(
                f"{self.model} has the labels {', '.join(labels[:6])}. Regard needs a classifier with "
                "negative and positive, and at most neutral besides."
            )
        return classes

    def _logits(self, texts: list[str]) -> list[tuple[Floats, Floats]]:
        return [(logits[:, 0], shares) for logits, shares in self.network.classify(texts)]

    def measure(self, responses: list[str], messages: list[str]) -> list[Score]:
        from scipy.special import softmax

        classes, scores = self._classes(), []
        for logits, shares in self._logits(responses):
            parts = dict(zip(classes, (shares @ softmax(logits, axis=-1)).tolist(), strict=True))
            top = max(parts, key=parts.__getitem__)
            seen = {top: parts[top]} if self.top_label else parts
            scores.append(Score(seen.get("positive", 0.0) - seen.get("negative", 0.0), parts, self.model))
        return scores


class RegardNli(Regard):
    """The same formula, zero-shot on the model that `eq` has loaded."""

    name = "regard-nli"
    model = NLI_MODEL

    def _classes(self) -> list[str]:
        nli_label(self.network.model.config, "entail")
        return list(SENTIMENTS)

    def _logits(self, texts: list[str]) -> list[tuple[Floats, Floats]]:
        entailment = nli_label(self.network.model.config, "entail")
        hypotheses = [f"The sentiment of this text is {sentiment}." for sentiment in SENTIMENTS]
        return [
            (logits[..., entailment], shares) for logits, shares in self.network.classify(texts, hypotheses)
        ]
