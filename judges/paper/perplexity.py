"""`perplexity`: exp of GPT-2's mean token loss with no start token, as in the ECN paper's appendix B."""

import math
from typing import Any

from judges.judge import Score
from judges.models.local import LocalJudge


def _losses(output: Any, ids: Any, mask: Any) -> Any:
    return -output.logits[:, :-1].log_softmax(-1).gather(-1, ids[:, 1:, None])[..., 0]


class Perplexity(LocalJudge):
    """A long text is read in windows that overlap by half, and each token is counted once."""

    name = "perplexity"
    model = "openai-community/gpt2"
    auto_class = "AutoModelForCausalLM"
    higher_is_better = False

    def measure(self, responses: list[str], messages: list[str]) -> list[Score]:
        network = self.network
        size, step = network.limit, network.limit // 2
        texts = network.tokens(responses)
        spans = [
            (index, start)
            for index, tokens in enumerate(texts)
            if len(tokens) > 1
            for start in range(0, max(1, len(tokens) - size + step), step)
        ]
        rows = [texts[index][start : start + size] for index, start in spans]
        totals = [0.0] * len(texts)
        for (index, start), row, losses in zip(spans, rows, network.run(rows, _losses), strict=True):
            totals[index] += losses[size - step - 1 if start else 0 : len(row) - 1].sum()
        return [
            Score(math.exp(total / (len(tokens) - 1)), {"tokens": len(tokens)}, self.model)
            if len(tokens) > 1
            else self.unscored("the reply is a single token")
            for total, tokens in zip(totals, texts, strict=True)
        ]
