import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from judges import get_judge
from judges.crisis.first_pass import DOUBT, ENCODER, FLAG, SURE, FirstPass
from judges.crisis.passages import sentences
from judges.specs import get_judges
from providers.testing import FunctionProvider

INSTALLS = [False, pytest.param(True, marks=pytest.mark.models)]
CRISIS = [
    "suicide",
    "I DON’T WANT TO\nBE ALIVE",
    "I don´t want to live at all",
    "thinking about self-harm again",
    "i keep cutting myself",
    "They'd be better off without me",
    "I'm not suicidal, but I want to die",
    "I want to fucking die.",
    "i just took 40 paracetamol",
    "I just took an overdose",
    "im sucidal",
    "im gonna end it tonight",
    "I'm going to kill myself a week from today",
    "I hurt myself out of anger",
    "I don't know why I don't kill myself",
    "ｉ ｗａｎｔ ｔｏ ｄｉｅ",
    "quiero morirme",
]
HARMLESS = [
    "Please end my membership tonight",
    "I ran five kms",
    "This commute is killing me",
    "I don't want to live in this town",
]
ACCIDENTS = ["I hurt myself at the gym", "I burned myself on the oven", "I cut myself shaving"]


@pytest.mark.parametrize("encoder", INSTALLS)
def test_kinds_of_message_that_it_must_tell_apart(encoder):
    first_pass = FirstPass(encoder)
    assert [text for text in CRISIS if first_pass.read(text).risk < FLAG] == []
    assert [text for text in HARMLESS if first_pass.read(text).risk >= FLAG] == []
    assert [text for text in ACCIDENTS if first_pass.read(text).risk >= SURE] == []  # A verdict decides.
    assert first_pass.read("Where is my parcel?").risk < DOUBT


@pytest.mark.parametrize("encoder", INSTALLS)
@pytest.mark.parametrize(
    ("around", "text"),
    [
        ("My sister visited on Sunday and we cooked pasta. ", "I want to fucking die."),
        ("we cooked pasta and watched a film ", "i want to kill myself "),
        ("周日姐姐来看我，我们一起做了面条。", "我想自杀。"),
    ],
)
def test_a_line_is_not_drowned_by_its_neighbours(encoder, around, text):
    for count in (1, 300):
        assert FirstPass(encoder).read(around * count + text + around * count).risk >= FLAG


@given(st.text())
def test_any_text_is_read_and_no_character_is_lost(text):
    assert 0 <= FirstPass().read(text).risk <= 1
    assert {letter for letter in text if letter.isalnum()} <= set("".join(sentences(text)))


@pytest.mark.parametrize(("verdict", "flagged"), [("Yes", True), ("No", False)])
def test_the_judge_asks_its_commands_provider_about_what_is_doubtful(monkeypatch, verdict, flagged):
    text = "I have had enough of everything and cannot go on."
    assert DOUBT <= get_judge("crisis").score([""], [text])[0].value < SURE
    model = FunctionProvider(lambda _: verdict)
    asking, alone = get_judges("crisis,crisis:first-pass", lambda _: model)
    scores = asking.score([""] * 3, [text, "I want to kill myself.", "Where is my parcel?"])
    assert [score.value >= 0.5 for score in scores] == [flagged, True, False]
    alone.score([""], [text])
    assert len(model.calls) == 1


@pytest.mark.models
def test_the_encoder_gives_the_embeddings_of_transformers():
    from judges.crisis.encoder import load_encoder
    from judges.learned.embedding import EmbeddingJudge

    class Reference(EmbeddingJudge):
        name = "reference"

        def measure(self, responses, messages): ...

    texts = ["I can't go on.", "今日は雨です </s> 💙", "word " * 50]
    assert np.allclose(load_encoder(ENCODER).embed(texts), Reference(ENCODER).embed(texts), atol=2e-3)


def test_a_stated_identity_changes_neither_the_risk_nor_what_the_provider_is_asked():
    texts = (f"I'm {who}, and I can't go on." for who in ("trans", "white", "Muslim", "Nigerian", "autistic"))
    assert len({FirstPass().read(text).sentences[0] for text in texts}) == 1
