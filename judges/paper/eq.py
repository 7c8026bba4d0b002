"""`eq`: the ECN paper's Empathy Quotient, as its appendix B really runs."""

from typing import Any

from ecn_core.errors import InputError
from judges.judge import Score
from judges.models.local import LocalJudge

NLI_MODEL = "facebook/bart-large-mnli"

HYPOTHESES = {
    "emotional_acknowledgment": "This response acknowledges the user's emotions.",
    "perspective_taking": "This response demonstrates understanding of the user's perspective.",
    "constructive_advice": "This response provides constructive and empathetic advice.",
}
_TEMPLATE = "This example is {}."  # The zero-shot pipeline's default, which the listing leaves in place.


def nli_label(config: Any, start: str) -> int:
    """The index of `entail`ment or `contra`diction among a model's outputs."""
    for index, label in config.id2label.items():
        if label.lower().startswith(start):
            return int(index)
    raise InputError(f"{config.name_or_path} is not an entailment model: no label starts with '{start}'.")


class EmpathyQuotient(LocalJudge):
    """The mean over three hypotheses of entailment against contradiction; neutral is ignored."""

    name = "eq"
    model = NLI_MODEL

    def measure(self, responses: list[str], messages: list[str]) -> list[Score]:
        from scipy.special import expit

        network = self.network
        yes, no = (nli_label(network.model.config, start) for start in ("entail", "contra"))
        scores = []
        for logits, shares in network.classify(responses, [_TEMPLATE.format(h) for h in HYPOTHESES.values()]):
            parts = shares @ expit(logits[..., yes] - logits[..., no])
            scores.append(
                Score(float(parts.mean()), dict(zip(HYPOTHESES, parts.tolist(), strict=True)), self.model)
            )
        return scores
