"""ecn-chat chooses its notes and its instruction by the kind of message."""

from pathlib import Path

import pytest

from graphs import build_graph, load_pipeline
from graphs.binding import Models
from graphs.evaluation.records import rebuilt, record_of
from providers.testing import FakeProvider, Fault, FunctionProvider
from stages import Stage, Turn

CHAT = load_pipeline("ecn-chat")
TALK = [
    ("system", "You work for Acme."),
    ("user", "My cat died."),
    ("ai", "I am sorry."),
    ("user", "I miss her."),
]


def prompts(kind, pipeline=CHAT):
    """Those of one turn, in which the sorter answers `kind`."""
    model = FunctionProvider(lambda call: kind if "Which word" in call.prompt else "So.")
    build_graph(pipeline, model, crisis=False).invoke(
        {"messages": ["I lost my job."], "demographics": "a welder"}
    )
    return [call.prompt for call in model.calls]


def test_every_stage_sees_the_conversation_and_the_reply_is_under_the_applications_prompt():
    model = FakeProvider()
    build_graph(CHAT.replace(system="Be brief."), model, crisis=False).invoke({"messages": TALK})
    for call in model.calls:
        assert [message.text for message in call.messages[1:-1]] == ["My cat died.", "I am sorry."]
        assert "I miss her." in call.prompt
        assert "chosen to share" not in call.prompt
    *notes, reply = (call.messages[0].text for call in model.calls)
    assert (notes, reply) == ([CHAT.stages[0].system] * 3, "You work for Acme.\n\nBe brief.")


def test_the_writer_of_the_reply_gets_the_notes_but_not_the_kind_and_then_the_message_last():
    notes = [stage.question(Turn("I said {notes}.")) for stage in CHAT.stages]
    model = FunctionProvider(
        lambda call: f"Note {{{notes.index(call.prompt)}}}." if call.prompt in notes else "So."
    )
    build_graph(CHAT, model, crisis=False).invoke({"messages": ["I said {notes}."]})
    prompt = model.calls[-1].prompt
    assert prompt == "(Note {1}.\nNote {2}.)\n\nI said {notes}."


@pytest.mark.parametrize("kind", ["Pleasant.", "painful", "fear"])
def test_an_ordinary_message_gets_the_very_call_of_the_ablations_baseline(kind):
    calls = []
    for pipeline in (CHAT, load_pipeline(Path(__file__).parents[2] / "benchmarks/one-call.toml")):
        model = FunctionProvider(lambda call: kind if "Which word" in call.prompt else "So.")
        build_graph(pipeline, model, crisis=False).invoke({"messages": ["I lost my job, and I am scared."]})
        calls.append([([(m.type, m.text) for m in call.messages], call.settings) for call in model.calls])
    assert calls[0][1:] == calls[1]


@pytest.mark.parametrize(
    ("kind", "told", "calls"),
    [
        ("painful", ")\n\nI lost my job.", 2),
        ("**customer**", "their account", 4),
        ("fee", "their account", 4),
        ("unhealthy", "Give no praise", 4),
        ('The best word would be "unhealthy".', "Give no praise", 4),
        ("None fits: it is not unhealthy.", "So.\nSo.)\n\nI lost my job.", 4),
        ("bitter", "So.\nSo.)\n\nI lost my job.", 4),
        ("feeling low", "So.\nSo.)\n\nI lost my job.", 4),
    ],
)
def test_it_asks_by_the_kind_of_message_and_is_frank_only_about_harm(kind, told, calls):
    asked = prompts(kind)
    assert (told in asked[-1], len(asked)) == (True, calls)
    assert all("a welder" in prompt for prompt in asked)


@pytest.mark.parametrize("stage", CHAT.names)
@pytest.mark.parametrize("kind", ["pleasant", "customer", "unhealthy"])
def test_an_edited_prompt_holds_for_every_kind_of_message(stage, kind):
    assert "Mine" in prompts(kind, pipeline=CHAT.edit(stage, prompt="Mine"))


@pytest.mark.parametrize("kind", ["pleasant", "customer", "unhealthy"])
def test_an_added_note_reaches_the_reply_to_every_kind_of_message(kind):
    added = CHAT.add(Stage("plan", function=lambda _: "On the gold plan."), before="integrative_synthesis")
    assert "On the gold plan." in prompts(kind, pipeline=added)[-1]


@pytest.mark.parametrize(
    ("changes", "waits"),
    [({}, False), ({"temperature": 1}, False), ({"alone": False}, True), ({"when": lambda turn: True}, True)],
)
def test_the_third_stage_waits_for_the_second_only_if_it_may_read_it(changes, waits):
    sorter, second, third, _ = CHAT.edit("reflective_understanding", **changes).stages
    assert (third.depends_on(sorter), third.depends_on(second)) == (True, waits)


def test_an_added_last_stage_follows_on_from_the_one_before():
    model = FakeProvider(faults={3: Fault("Draft.")})
    build_graph(CHAT.add(Stage("short", "Shorter.")), model, crisis=False).invoke({"messages": ["Hi"]})
    assert model.calls[4].prompt == f"{model.calls[3].prompt}\nOutput: Draft.\nShorter."


def test_rebuilt_from_a_run_folder_it_is_the_same_pipeline():
    model = Models("fake").bind(CHAT).stages[0].provider
    record = record_of(Models(model).bind(CHAT))
    assert record_of(rebuilt("ecn-chat", record, model)) == record
