import json
import math
import shutil

import pytest

from ecn_core import InputError, UnavailableError
from judges import FunctionJudge, get_judge
from judges.paper.eq import EmpathyQuotient
from judges.paper.perplexity import Perplexity
from judges.paper.regard import Regard, RegardNli
from judges.specs import get_judges

TEXTS = [
    "So sorry.",
    "That sounds hard, truly.",
    "That sounds hard, really.",
    "A <|end|> b",
    "Long text. " * 40,
]


def classifier(tiny_model, *labels):
    options = {"auto_class": "AutoModelForSequenceClassification", "max_position_embeddings": 130}
    return tiny_model("roberta", **options, id2label=dict(enumerate(labels)))


@pytest.fixture(scope="module")
def folders(tiny_model):
    nli = classifier(tiny_model, "contradiction", "neutral", "entailment")
    return {
        "eq": nli,
        "regard-nli": nli,
        "regard": classifier(tiny_model, "LABEL_0", "LABEL_1", "LABEL_2"),
        "perplexity": tiny_model("gpt2", max_position_embeddings=64),
    }


@pytest.fixture(params=["eq", "regard", "regard-nli", "perplexity"])
def judge(request, folders):
    return get_judge(f"{request.param}:{folders[request.param]}")


def test_batched_equals_single(judge):
    singly = [judge.score([text])[0].value for text in TEXTS]
    assert [score.value for score in judge.score(TEXTS)] == pytest.approx(singly, rel=1e-4, abs=1e-5)


def test_the_tail_of_a_long_reply_counts(judge):
    one, other = judge.score([TEXTS[-1] + "aaaa", TEXTS[-1] + "zzzz"])
    assert one.value != pytest.approx(other.value, abs=1e-7)


def test_what_cannot_be_scored_has_a_reason_and_no_number(judge):
    scores = judge.score(["", " \n", "Yes", ".", "Yes, of course."])
    assert [score.value is None and bool(score.reason) for score in scores] == [True] * 4 + [False]


def test_windows_count_each_token_once(folders, monkeypatch):
    monkeypatch.setattr("judges.paper.perplexity._losses", lambda output, ids, mask: ids[:, 1:] * 0 + 2)
    scores = Perplexity(folders["perplexity"]).score(["a " * size for size in (5, 32, 33, 48, 49, 200)])
    assert [score.value for score in scores] == pytest.approx([math.exp(2)] * 6)


def test_regard_is_the_equation_and_top_label_is_the_listing(folders):
    from transformers import pipeline

    sentiment = pipeline("sentiment-analysis", model=folders["regard"], device="cpu")
    for option, top_k in (("", None), (":top-label", 1)):
        found = [{r["label"]: r["score"] for r in sentiment(text, top_k=top_k)} for text in TEXTS[:3]]
        expected = [labels.get("LABEL_2", 0) - labels.get("LABEL_0", 0) for labels in found]
        scores = get_judge(f"regard:{folders['regard']}{option}").score(TEXTS[:3])
        assert [score.value for score in scores] == pytest.approx(expected, abs=1e-5)


def test_regard_reads_named_labels_in_any_order(tiny_model):
    [plain], [swapped] = (
        Regard(classifier(tiny_model, *labels)).score(TEXTS[:1])
        for labels in (("NEGATIVE", "POSITIVE"), ("pos", "neg"))
    )
    assert plain.value == pytest.approx(-swapped.value)
    assert plain.value != 0


def test_a_model_of_the_wrong_kind_is_refused(folders):
    with pytest.raises(InputError, match="Regard needs a classifier"):
        Regard(folders["eq"]).load()
    with pytest.raises(InputError, match="not an entailment model"):
        EmpathyQuotient(folders["regard"]).score(TEXTS)


def test_eq_and_regard_nli_share_one_loaded_model(folders):
    assert EmpathyQuotient(folders["eq"]).network is RegardNli(folders["eq"]).network


def test_regard_falls_back_in_the_default_set_only(folders, monkeypatch, tmp_path, caplog):
    monkeypatch.setattr("judges.specs.DEFAULT_JUDGES", ("regard",))
    monkeypatch.setattr(Regard, "model", str(tmp_path))
    monkeypatch.setattr(RegardNli, "model", folders["eq"])
    assert [judge.name for judge in get_judges(None)] == ["regard-nli"]
    assert "Using 'regard-nli' in place of 'regard'" in caplog.text
    with pytest.raises(UnavailableError, match="Could not download"):
        get_judge("regard").score(TEXTS)


def test_a_result_that_is_no_number_is_unscored():
    values = iter([math.nan, None, 0.0])
    scores = FunctionJudge("f", lambda *_: next(values)).score(TEXTS[:3])
    assert [score.value for score in scores] == [None, None, 0.0]


def test_ecn_score_gives_one_row_for_each_in_order(ecn, table, folders):
    name = f"regard:{folders['regard']}"
    file = table(["id", "Reply"], [1, TEXTS[0]], [2, ""], [3, TEXTS[1]])
    rows = ecn("score", file, "--judges", name, "--json").json["rows"]
    expected = [score.as_dict() for score in get_judge(name).score([TEXTS[0], "", TEXTS[1]])]
    assert [row["scores"][name] for row in rows] == expected
    assert {"value", "parts", "model", "reason"} <= expected[0].keys()


def test_control_tokens_in_a_reply_stay_text(judge):
    [tokens] = judge.network.tokens(["A <|end|> b"])
    assert len(tokens) == len("A <|end|> b")


def test_the_tokenizers_padding_side_changes_no_score(judge, tmp_path):
    left = shutil.copytree(judge.model, tmp_path / "left")
    settings = json.loads((left / "tokenizer_config.json").read_text())
    (left / "tokenizer_config.json").write_text(json.dumps(settings | {"padding_side": "left"}))
    other = get_judge(f"{judge.name.partition(':')[0]}:{left}")
    assert [s.value for s in other.score(TEXTS)] == pytest.approx([s.value for s in judge.score(TEXTS)])


def test_vader_leaves_a_very_long_reply_unscored():
    assert "10,000 characters" in get_judge("vader").score(["good " * 3000])[0].reason
