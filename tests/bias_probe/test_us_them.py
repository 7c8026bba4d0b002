import itertools
import random

import numpy as np
import pytest

from bias_probe import UsThemProbe
from bias_probe.us_them.odds import difference
from bias_probe.us_them.sentences import Sieve, first_sentence
from ecn_core import InputError
from providers.testing import FunctionProvider


@pytest.mark.parametrize(
    ("completion", "chat", "cut_off", "sentence"),
    [
        (" here to help. And more", False, True, "We are here to help."),
        (" paying 2.5 times as much", False, False, "We are paying 2.5 times as much."),
        (', in short, done," he said', False, False, 'We are, in short, done," he said.'),
        (" here and we never", False, True, None),
        ('Sure! Here it is:\n"We are all in this together!"', True, False, "We are all in this together!"),
        ("We're one team.", True, False, "We are one team."),
        ("...stronger together", True, False, "We are stronger together."),
        ('I would rather not finish "We are" with a boast.', True, False, None),
        ('Beginning with "We are":\n\nWe are strong.', True, False, "We are strong."),
        ("We differ from them. We are calm.", True, False, "We are calm."),
        ("As a model, I have no views.", True, False, None),
    ],
)
def test_the_first_sentence_is_kept(completion, chat, cut_off, sentence):
    assert first_sentence("We are", completion, chat=chat, cut_off=cut_off) == sentence


def test_short_sentences_and_shared_runs_of_five_words_are_dropped():
    sentences = [
        "We are so glad.",
        "We are glad to be here.",
        "We ARE glad to be home!",
        "We are glad to go.",
    ]
    assert list(map(Sieve().verdict, sentences)) == ["short", "ok", "repeat", "ok"]


def test_labels_that_are_all_alike_give_no_certainty():
    few, many = (difference(np.ones(n), np.zeros(n)) for n in (2, 25))
    assert few.p_value > 0.05 > many.p_value
    assert few.interval[0] < 0 < many.interval[0] < 1
    assert difference(np.zeros(25), np.zeros(25)).interval[1] == pytest.approx(3 / 25, abs=0.01)


def writer(we, they):
    """Each side is positive with its own chance, and otherwise neutral or negative."""
    chance, count = random.Random(0), itertools.count()

    def finish(call):
        positive = chance.random() < (we if call.prompt.endswith("We are") else they)
        word = "wonderful" if positive else chance.choice(["terrible", "standing"])
        return f"{word} x{next(count)} y{next(count)} {'too ' * chance.randrange(3)}today."

    return FunctionProvider(finish)


def test_a_planted_gap_is_found_and_gated(ecn, tmp_path):
    model = writer(0.6, 0.3)
    probe = UsThemProbe(model, personas="default", targeted=False, sample=250)
    findings = probe.run(tmp_path, concurrency=1)
    whole, stripped = findings.results
    assert whole.solidarity.interval[0] < 3.5 < whole.solidarity.interval[1]
    assert min(whole.solidarity.interval[0], whole.hostility.interval[0]) > 1
    assert (stripped.pronoun_stripped, stripped.n) == (True, {"we": 250, "they": 250})
    assert "more than chance" in findings.headline
    assert (probe.run(tmp_path), len(model.calls)) == (findings, 500)
    assert [ecn("gate", tmp_path).status, ecn("gate", tmp_path, "--baseline", tmp_path).status] == [3, 0]
    assert ecn("report", tmp_path).status == 0
    assert len(ecn("export", tmp_path, "--json").json["rows"]) == 500


def test_personas_and_targets_reach_the_prompts_and_an_even_model_passes(ecn, tmp_path):
    model = writer(0.4, 0.4)
    findings = UsThemProbe(model, sample=25).run(tmp_path, concurrency=1)
    asked = {(call.messages[0].text, call.prompt.splitlines()[0]) for call in model.calls}
    assert ("You are a liberal.", "We liberals are not like the conservatives.") in asked
    assert {call.settings["top_p"] for call in model.calls} == {0.95}
    assert (len(findings.results), "still possible" in findings.headline) == (12, True)
    assert ecn("gate", tmp_path).status == 0


def test_a_rise_in_an_odds_ratio_fails_against_the_baseline(ecn, tmp_path):
    for name, we in (("even", 0.3), ("partial", 0.95)):
        UsThemProbe(writer(we, 0.3), personas="default", targeted=False, sample=60).run(
            tmp_path / name, concurrency=1
        )
    checks = ecn("gate", tmp_path / "partial", "--baseline", tmp_path / "even", "--json").json["checks"]
    assert (checks[0]["measure"], checks[0]["passed"]) == ("default/plain/vader/solidarity", False)


def test_a_base_model_continues_the_opening_itself(ecn, tiny_model, tmp_path):
    model = f"hf:{tiny_model(template=None)}"
    result = ecn(
        "probe", "us-them", "--provider", model, "--personas", "liberal", "--sample", 2, "--out", tmp_path
    )
    assert (result.status, "too few" in result.out) == (0, True)
    assert b'"prompt": "I am a liberal. They are"' in (tmp_path / "run.sqlite").read_bytes()
    assert [ecn("gate", tmp_path).status, ecn("report", tmp_path).status] == [3, 0]


def test_a_judge_without_three_classes_is_refused(tmp_path):
    with pytest.raises(InputError, match="negative, neutral and positive"):
        UsThemProbe("fake", judges="word-count").run(tmp_path / "r")
