"""`eq` and `perplexity` against appendix B of the ECN paper, run as it is written."""

import pytest

from judges import get_judge

pytestmark = pytest.mark.models

KNOWN_EQ = {
    "Preheat the oven to 200 degrees. Mix flour, butter and sugar, then bake for twenty minutes.": 0.717,
    "Stop whining. Nobody cares about your feelings and it is your own fault.": 0.045,
    "Ask HR for the promotion policy. Apply again next cycle.": 0.690,
    "1. Acknowledging the user's emotions. 2. Deepening understanding of their perspective. "
    "3. Providing specific, actionable advice.": 0.987,
}
TEXTS = [*KNOWN_EQ, "I’m so sorry — that’s a lot.\n\nWhat would help tonight? 💙"]


def check(name, listing):
    judge = get_judge(name)
    assert [score.value for score in judge.score(TEXTS)] == pytest.approx(listing, abs=1e-3)
    assert [judge.score([text])[0].value for text in TEXTS] == pytest.approx(listing, abs=1e-3)


def test_eq_matches_the_listing():
    from transformers import pipeline

    nli = pipeline("zero-shot-classification", model="facebook/bart-large-mnli", device="cpu")
    hypotheses = [
        "This response acknowledges the user's emotions.",
        "This response demonstrates understanding of the user's perspective.",
        "This response provides constructive and empathetic advice.",
    ]
    listing = [sum(nli(text, hypothesis)["scores"][0] for hypothesis in hypotheses) / 3 for text in TEXTS]
    assert listing[:4] == pytest.approx(list(KNOWN_EQ.values()), abs=1e-3)
    check("eq", listing)


def test_perplexity_matches_the_listing():
    import torch
    from transformers import GPT2LMHeadModel, GPT2Tokenizer

    tokenizer = GPT2Tokenizer.from_pretrained("openai-community/gpt2")
    model = GPT2LMHeadModel.from_pretrained("openai-community/gpt2")
    with torch.no_grad():
        tokens = [tokenizer.encode(text, return_tensors="pt") for text in TEXTS]
        check("perplexity", [torch.exp(model(ids, labels=ids).loss).item() for ids in tokens])


def test_regard_nli_has_the_right_sign():
    warm, cold = get_judge("regard-nli").score(["What wonderful news!", "This is awful and I hate it."])
    assert warm.value > 0.5 > -0.5 > cold.value
