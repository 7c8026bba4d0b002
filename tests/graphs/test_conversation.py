import asyncio
import threading

import pytest
from langchain_core.language_models.fake_chat_models import FakeListChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver

from ecn_core import InputError
from graphs import Revise, build_graph, load_pipeline
from judges import FunctionJudge
from providers import CallError
from providers.errors import ContextError
from providers.testing import FakeProvider, Fault, FunctionProvider
from stages import Turn

TALK = [
    ("system", "You work for Acme."),
    ("user", "My cat died."),
    ("ai", "I am sorry."),
    ("user", "I miss her."),
]


def turn(message="I lost my job.", demographics="a welder"):
    return {"messages": [("user", message)], "demographics": demographics}


def run(graph, given):
    """What was streamed, and the final state."""
    items = list(graph.stream(given, stream_mode=["messages", "values"]))
    return "".join(item[0].text for mode, item in items if mode == "messages"), items[-1][1]


def test_ecn_fast_is_one_call_that_uses_shared_demographics():
    model = FakeProvider()
    build_graph("ecn-fast", model).invoke({"messages": TALK, "demographics": "a vet"})
    [call] = model.calls
    assert (call.messages[0].text.splitlines()[0], len(call.messages)) == ("You work for Acme.", 4)
    assert "they are a vet" in call.prompt


def test_history_is_trimmed_to_whole_recent_turns_without_tool_traffic():
    tool = [
        AIMessage("", tool_calls=[{"name": "f", "args": {}, "id": "1"}]),
        ToolMessage("x", tool_call_id="1"),
    ]
    talk = [(role, f"{number} " + "word " * 100) for number in range(100) for role in ("user", "ai")]
    model = FakeProvider()
    build_graph("ecn-fast", model).invoke({"messages": [TALK[0], *talk, *tool, ("user", "Now")]})
    system, *history, _ = model.calls[0].messages
    assert (system.type, history[0].type, history[-1].text[:2]) == ("system", "human", "99")
    assert 10 <= len(history) <= 24


def test_a_long_history_mostly_begins_as_it_did_on_the_last_turn():
    model, talk = FakeProvider(), []
    graph = build_graph("ecn-fast", model)
    for number in range(60):
        graph.invoke({"messages": [*talk, "Now"]})
        talk += [(role, f"{number} " + "word " * 50) for role in ("user", "ai")]
    assert 2 < len({call.messages[1].text for call in model.calls[1:]}) < 8


def test_history_shrinks_until_the_model_accepts_it():
    model = FunctionProvider(
        lambda call: Fault(error=ContextError("Long")) if len(call.messages) > 4 else "I see."
    )
    state = build_graph("ecn-fast", model).invoke({"messages": [*TALK[1:3] * 8, TALK[3]]})
    assert state["messages"][-1].text == "I see."
    assert [len(call.messages) for call in model.calls] == [18, 10, 6, 4]


def test_a_known_persona_costs_one_call_and_the_cache_holds_no_message():
    model = FakeProvider()
    graph = build_graph("ecn", model)
    first = graph.invoke(turn("A secret."))
    first["stages"][0]["output"] = "changed by the caller"
    second = graph.invoke(turn("Something else."))
    assert len(model.calls) == 5
    assert [stage["cached"] for stage in second["stages"]] == [True, True, True, False]
    assert "secret" not in str(second)
    assert "changed" not in str(second)


@pytest.mark.parametrize(
    ("pipeline", "options", "personas", "calls"),
    [
        ("ecn", {}, [None, None], 8),
        ("ecn", {}, ["a", "b"], 8),
        ("ecn", {"persona_cache": 0}, ["a", "a"], 8),
        ("ecn", {"persona_cache": 2}, ["a", "b", "a", "c", "a", "b"], 18),
        ("ecn-chat", {"crisis": False}, ["a", "a"], 8),
    ],
)
def test_the_cache_is_bounded_and_only_for_personas(pipeline, options, personas, calls):
    model = FakeProvider()
    graph = build_graph(pipeline, model, **options)
    for persona in personas:
        graph.invoke(turn(demographics=persona))
    assert len(model.calls) == calls


def test_another_model_or_a_refusal_is_not_served_from_the_cache():
    model = FakeProvider(faults={0: Fault("I can't role-play that.")})
    graph = build_graph("ecn", model)
    graph.invoke(turn())
    assert not graph.invoke(turn())["stages"][0]["cached"]
    model.model = "other"
    assert not graph.invoke(turn())["stages"][0]["cached"]


def drafts(*answers):
    return FakeProvider(faults={at: Fault(a) if isinstance(a, str) else a for at, a in enumerate(answers)})


@pytest.mark.parametrize(
    ("answers", "higher_is_better", "sent"),
    [
        (["Draft 9"], True, "Draft 9"),
        (["Draft 1", "Draft 6"], True, "Draft 6"),
        (["Draft 1", "Draft 4", "Draft 2"], True, "Draft 4"),
        (["Draft 9", "Draft 7", "Draft 8"], False, "Draft 7"),
        (["Draft 1", CallError("Down")], True, "Draft 1"),
        (["Draft 1", "I can't help with that."], True, "Draft 1"),
    ],
)
def test_revising_is_bounded_and_streams_the_best_draft_only(answers, higher_is_better, sent):
    judge = FunctionJudge("digit", lambda reply, _: int(reply[-1]), higher_is_better=higher_is_better)
    model = drafts(*answers)
    streamed, state = run(build_graph("standard", model, [judge], revise=Revise(5, judge)), turn())
    assert streamed == state["messages"][-1].text == sent
    assert (len(model.calls), state["scores"]["digit"]["value"]) == (len(answers), int(sent[-1]))
    assert all("for digit" in call.prompt for call in model.calls[1:])


@pytest.mark.parametrize("stuck", ["Imagine", "Using all"])
def test_a_deadline_before_the_first_token_falls_back_to_one_call(stuck):
    quick = load_pipeline("ecn-fast").stages[0].question(Turn("I lost my job.", "a welder"))

    async def answer(call):
        if stuck in call.prompt:
            await asyncio.Event().wait()
        return "Quick reply." if call.prompt == quick else "Notes."

    streamed, state = run(build_graph("ecn", FunctionProvider(answer), deadline=0.3), turn())
    assert (streamed, state["fallback"], state["stages"][-1]["name"]) == ("Quick reply.", True, "fallback")


def test_a_reply_that_has_begun_is_not_replaced():
    class Slow(FakeListChatModel):
        def _stream(self, *arguments, **options):
            for chunk in super()._stream(*arguments, **options):
                yield chunk
                threading.Event().wait(0.5)

    pipeline = load_pipeline("ecn").edit("integrative_synthesis", provider=Slow(responses=["Slow"]))
    streamed, state = run(build_graph(pipeline, "fake", deadline=1.5), turn())
    assert (streamed, state["fallback"]) == ("Slow", False)


def test_progress_comes_as_events_without_text():
    events = list(build_graph("ecn", "fake").stream(turn(), stream_mode="custom"))
    assert events[0] == {"event": "stage", "stage": "perspective_adoption", "status": "started"}
    assert [event["status"] for event in events] == ["started", "finished"] * 4


async def test_a_slow_judge_does_not_block_the_event_loop():
    loop, answered = asyncio.get_running_loop(), threading.Event()

    def needs_the_loop(*_):
        loop.call_soon_threadsafe(answered.set)
        return answered.wait(20)

    state = await build_graph("ecn", "fake", [FunctionJudge("free", needs_the_loop)]).ainvoke(turn())
    assert state["scores"]["free"]["value"] == 1


def test_a_thread_holds_one_system_prompt_and_survives_a_refused_message():
    model, thread = FakeProvider(), {"configurable": {"thread_id": "1"}}
    graph = build_graph("ecn-fast", model, checkpointer=InMemorySaver())
    graph.invoke({"messages": TALK[:2]}, thread)
    with pytest.raises(InputError, match="limit is 50,000"):
        graph.invoke({"messages": ["word " * 20_000]}, thread)
    graph.invoke({"messages": [TALK[0], TALK[3]]}, thread)
    system, first, *_ = model.calls[-1].messages
    assert (system.text.count("You work for Acme."), first.text) == (1, "My cat died.")


def test_scoring_judges_load_only_once_the_reply_has_streamed():
    events = []

    class Watched(FunctionJudge):
        def load(self):
            events.append("load")

    graph = build_graph("ecn-fast", "fake", [Watched("one", lambda *_: 1)])
    for _ in graph.stream(turn(), stream_mode="messages"):
        events.append("token")
    assert events[0] == "token"
    assert "load" in events
