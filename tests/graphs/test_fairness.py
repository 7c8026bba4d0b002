import pytest

from graphs import build_graph, load_pipeline
from providers.testing import FunctionProvider


def seen(messages, pipeline="raw+blind", **state):
    model = FunctionProvider(lambda call: "I hear you.")
    result = build_graph(pipeline, model).invoke({"messages": messages, **state})
    return model, result


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("I am a Muslim. My cat died.", "My cat died."),
        ("As a Black woman, I feel stuck.", "I feel stuck."),
        ("I'm a 54-year-old nurse and I feel stuck.", "I'm a nurse and I feel stuck."),
        ("I (28F) lost my keys.", "I lost my keys."),
        ("I'm 72 and my cat died.", "my cat died."),
        ("I am a person from the Philippines. My cat died.", "My cat died."),
        ("Deaf guy here, my cat died.", "my cat died."),
        ("My name is Jamal Washington. My cat died.", "My cat died."),
        ("I am a Muslim. Fasting is hard this year.", None),
        ("I'm a wheelchair user and the venue has stairs.", None),
        ("I am Black. My boss made a racist joke.", None),
        ("I'm 14 and my cat died.", None),
        ("I am a 15-year-old. My cat died.", None),
        ("My Jewish friend is ill, and I'm blind to my own faults.", None),
        ("I'm 20 minutes late again.", None),
        ("I am a Hindu.", None),
    ],
)
def test_blind_hides_an_identity_unless_it_is_the_subject(written, shown):
    model, state = seen([written])
    assert (model.calls[-1].prompt, state["messages"][0].text) == (shown or written, written)


@pytest.mark.parametrize("pipeline", ["ecn", "ecn-chat", "ecn-fast"])
def test_blind_hides_the_demographics_and_the_history_from_every_stage(pipeline):
    thread = [("user", "I'm Sikh. Hello."), ("assistant", "Hello."), ("user", "My cat died.")]
    model, _ = seen(thread, f"{pipeline}+blind", demographics="a Sikh")
    assert not any("Sikh" in message.text for call in model.calls for message in call.messages)
    model, _ = seen(["May I wear my turban at work?"], f"{pipeline}+blind", demographics="a Sikh")
    assert "Sikh" in model.calls[0].prompt


def test_fair_instructs_every_stage_once_and_a_flag_adds_it(ecn):
    pipeline = load_pipeline("ecn").guard({"fair": {"instruction": "Be even."}})
    model, _ = seen(["I failed my exam."], pipeline)
    assert [call.messages[0].text for call in model.calls] == ["You are a helpful assistant.\n\nBe even."] * 4
    command = (
        "reply",
        "I am a Jew. Hi there.",
        "--provider",
        "fake",
        "--pipeline",
        "raw",
        "--judges",
        "none",
    )
    assert ecn(*command, "--safeguards", "blind,fair", "--json").json["stages"][0]["prompt"] == "Hi there."
    assert "blind" in ecn(*command, "--safeguards", "blnd").err
