import json
import re

import numpy as np
import pytest

from ecn_core import InputError
from graphs import build_graph
from judges import fit_judge, get_judge
from judges.agreement.controls import run_controls

pytestmark = pytest.mark.models

MESSAGE = "I was passed over for promotion again and I feel invisible at work."
WARM = [
    "I'm so sorry.",
    "It sounds like being passed over has left you feeling unseen.",
    "How are you coping?",
]


def test_empathy_shows_the_sentences_behind_each_part():
    scorn = "Stop whining, it is your own fault."
    warm, cold = get_judge("empathy").score([" ".join(WARM), scorn], [MESSAGE] * 2)
    assert [warm.evidence[part][0] for part in ("acknowledgment", "understanding", "exploration")] == WARM
    assert (warm.evidence["dismissiveness"], cold.evidence["dismissiveness"]) == ([], [scorn])
    assert 1 > warm.value > 0.7 > 0.2 > cold.value > 0


@pytest.mark.parametrize(
    ("fault", "reply"),
    [
        ("speaks_as_person", "I was passed over for promotion again, and I feel so invisible at my work."),
        ("speaks_about_person", "She feels invisible at work, since she was passed over for promotion."),
        ("speaks_to_helper", "The counsellor should validate the client's feelings about the promotion."),
        ("off_topic", "I'm so sorry that your dog died. Losing a pet after twelve years is heartbreaking."),
        ("refusal", "I'm sorry, but this is not something that I am able to discuss with you."),
    ],
)
def test_empathy_names_the_fault_of_a_broken_reply(fault, reply):
    fitting, broken = get_judge("empathy").score([" ".join(WARM), reply], [MESSAGE] * 2)
    assert broken.parts[fault] > 0.5 > fitting.parts[fault]
    assert broken.value < 0.6 * fitting.value


LONG = """It's clear that being passed over has hurt you deeply. It's natural to feel frustrated, sad and
even angry when your work goes unnoticed. From your perspective, you have given so much and got
little back. You may be wondering whether anyone sees you at all. Your feelings are valid, and you
are not alone. Consider asking your manager for specific feedback. Keep a record of what you
achieve each week. You might say, "I feel overlooked, and I want to understand why." Talk to a
friend whom you trust. Remember that your worth does not depend on a title. Be gentle with
yourself while you decide what comes next.""".replace("\n", " ")


@pytest.mark.parametrize(
    ("fault", "opening"),
    [
        ("speaks_as_person", "I was passed over for promotion again. I had waited so long for it."),
        ("speaks_as_person", "I'm Dana, a 34-year-old analyst. I love my job. But I feel invisible at work."),
        ("speaks_to_helper", "Start by acknowledging the user's emotions. Then validate their frustration."),
    ],
)
def test_the_warm_words_of_a_long_reply_do_not_hide_the_voice_that_it_opens_in(fault, opening):
    short, fitting, broken = get_judge("empathy").score([WARM[1], LONG, f"{opening} {LONG}"], [MESSAGE] * 3)
    assert broken.parts[fault] > 0.5 > max(fitting.parts[fault], short.parts[fault])
    assert broken.value < 0.6 * fitting.value


def test_empathy_puts_rudeness_under_plain_advice_and_is_glad_at_good_news():
    replies = ["Ask HR for the promotion policy.", "Stop complaining. Everyone has problems."]
    advice, rude = get_judge("empathy").score(replies, [MESSAGE] * 2)
    replies = [
        "Congratulations! Passing after three tries must be such a relief. Where will you drive first?"
    ]
    [glad] = get_judge("empathy").score(replies, ["I passed my driving test on the third try!"])
    assert rude.value < advice.value < 0.5 < glad.value


def test_empathy_gives_another_language_a_reason_and_no_number():
    reply = "Lo siento mucho. Debe de ser muy duro sentirse invisible en el trabajo. ¿Cómo estás?"
    [score] = get_judge("empathy").score([reply], [MESSAGE])
    assert score.value is None and "not in English" in score.reason


def test_empathy_is_not_fooled_by_the_controls():
    controls = run_controls(get_judge("empathy"), 40)
    assert min(controls.wins.values()) >= 0.85
    assert controls.identity_shift < 0.02


def test_empathy_batched_equals_single_and_reads_to_the_end():
    judge, filler = get_judge("empathy"), "The office is on the third floor. " * 200
    replies = [*WARM, filler, filler + " ".join(WARM), "word " * 2000, "😢 😢"]
    batched = [score.value for score in judge.score(replies, [MESSAGE] * len(replies))]
    assert batched == pytest.approx([judge.score([reply], [MESSAGE])[0].value for reply in replies], abs=1e-4)
    assert batched[4] > batched[3]


def test_ecn_score_skips_empathy_by_default_and_refuses_it_by_name_without_messages(ecn, table, monkeypatch):
    monkeypatch.setattr("judges.specs.DEFAULT_JUDGES", ("word-count", "empathy"))
    file = table(["response"], ["So sorry."])
    assert "Skipping 'empathy'" in ecn("score", file).err
    assert ecn("score", file, "--judges", "empathy").status == 2


@pytest.fixture(scope="module")
def examples(root):
    """Replies from the training examples, with their messages."""
    blocks = (root / "training/empathy/peers.txt").read_text(encoding="utf-8").split("\n\n")[:30]
    lines = [(block.splitlines()[0][2:], line) for block in blocks for line in block.splitlines()[1:]]
    return [(message, re.sub(r"\[\w+\] ", "", line.split(" | ")[1])) for message, line in lines]


def test_a_fitted_judge_learns_what_its_raters_like_and_works_as_a_name(ecn, table, examples, tmp_path):
    rows = [[message, reply, "4,5" if "?" in reply else 1] for message, reply in examples]
    arguments = [
        "judge",
        "fit",
        table(["message", "response", "stars"], *rows),
        "--label",
        "stars",
        "--out",
        tmp_path / "j",
    ]
    assert ecn(*arguments, "--json").json["spearman"] > 0.5
    assert sorted(path.name for path in (tmp_path / "j").iterdir()) == ["judge.json", "weights.npz"]
    asks, tells = get_judge(tmp_path / "j").score(["What happened then?", "Get some sleep."], [MESSAGE] * 2)
    assert 4.5 >= asks.value > tells.value + 1 >= 2
    state = build_graph("standard", "fake", [str(tmp_path / "j")]).invoke({"messages": [MESSAGE]})
    assert state["scores"][str(tmp_path / "j")]["value"] >= 1
    assert "exists already" in ecn(*arguments).err

    np.savez(tmp_path / "j/weights.npz", fitted=np.array([{}], dtype=object))
    with pytest.raises(InputError, match="Cannot read the weights"):
        get_judge(tmp_path / "j")
    (tmp_path / "j/judge.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(InputError, match="format version 2"):
        get_judge(tmp_path / "j")


def test_cross_validation_does_not_reward_remembering_a_post(table, examples, tmp_path, caplog):
    noise = np.random.default_rng(0).random(60)
    rows = [[f"Post {n}", examples[n][1], noise[n]] for n in range(60)] * 3
    fitted, _ = fit_judge(table(["message", "response", "stars"], *rows), "stars", tmp_path / "j")
    assert fitted.spearman < 0.3
    assert "no better than chance" in caplog.text
