"""What goes into a turn, what comes out of it, and how it ends."""

import asyncio
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from langchain_core.callbacks import BaseCallbackHandler, UsageMetadataCallbackHandler
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph

from ecn_core import EcnError, InputError
from graphs import Crisis, build_graph
from providers import get_provider
from providers.testing import FakeProvider, FunctionProvider
from stages import Stage

THREAD = {"configurable": {"thread_id": "1"}}
HELLO = {"messages": ["Hello"]}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


def texts(call):
    return [message.text for message in call.messages]


def test_the_papers_last_stage_sees_the_system_prompt_and_the_history_with_its_opening():
    talk = [
        ("system", "Be brief."),
        ("ai", "Welcome!"),
        ("user", "My cat died."),
        ("ai", "Oh."),
        ("user", "Sad."),
    ]
    build_graph("ecn", model := FakeProvider()).invoke({"messages": talk})
    assert [len(call.messages) for call in model.calls[:3]] == [2, 2, 2]
    assert texts(model.calls[3])[:-1] == [
        "Be brief.\n\nYou are a helpful assistant.",
        "Welcome!",
        "My cat died.",
        "Oh.",
    ]


def test_raw_sends_the_conversation_as_it_is():
    tool = [
        AIMessage("", tool_calls=[{"name": "f", "args": {}, "id": "1"}]),
        ToolMessage("x", tool_call_id="1"),
    ]
    talk = [("system", "Ours."), ("user", "word " * 5000), *tool, ("ai", "So."), ("user", "I want to die")]
    state = build_graph("raw", model := FakeProvider()).invoke({"messages": talk})
    assert [(call.messages, call.settings) for call in model.calls] == [(state["messages"][:-1], {})]


@pytest.mark.parametrize("embedded", [False, True])
def test_a_threads_new_system_prompt_replaces_the_old(embedded):
    model, saver = FakeProvider(), InMemorySaver()
    graph = build_graph("standard", model, checkpointer=None if embedded else saver)
    if embedded:
        graph = StateGraph(MessagesState).add_node("ours", graph).add_edge(START, "ours").compile(saver)
    for system in ([("system", "Monday.")], [("system", "Tuesday."), ("system", "Rain.")], []):
        state = graph.invoke({"messages": [*system, "Hello"]}, THREAD)
    assert texts(model.calls[-1])[0] == "Tuesday.\n\nRain.\n\nYou are a helpful assistant."
    assert embedded or [m.text for m in state["messages"] if m.type == "system"] == ["Tuesday.", "Rain."]


def test_every_system_message_of_one_request_is_sent():
    talk = [
        ("system", "Rules."),
        ("user", "Hi"),
        ("ai", "Hello"),
        ("system", "They paid."),
        ("user", "Well?"),
    ]
    build_graph("standard", model := FakeProvider()).invoke({"messages": talk})
    assert texts(model.calls[0])[0].startswith("Rules.\n\nThey paid.")


def test_images_go_to_the_writer_or_are_refused():
    class Blind(FakeProvider):
        takes_images = False

    shown = HumanMessage([{"type": "text", "text": "Look"}, IMAGE])
    build_graph("ecn-chat", model := FakeProvider(), crisis=False).invoke(
        {"messages": [HumanMessage(shown.content), ("ai", "Oh"), shown]}
    )
    assert [str(call.messages).count("base64") for call in model.calls] == [0, 0, 0, 2]
    with pytest.raises(InputError, match="reads only text"):
        build_graph("ecn", blind := Blind()).invoke({"messages": [HumanMessage([IMAGE])]})
    assert not blind.calls


@pytest.mark.parametrize(
    ("more", "advice"),
    [
        ({"history": []}, "no key 'history'. Put it into 'messages'"),
        ({"demographic": "a vet"}, "Did you mean 'demographics'"),
        ({"draft": "No."}, "ecn-rewrite"),
        ({"context": "gold"}, "as a dict"),
    ],
)
async def test_input_that_would_be_dropped_is_an_error(more, advice):
    graph = build_graph("ecn", "fake")
    with pytest.raises(InputError, match=advice):
        graph.invoke(HELLO | more)
    with pytest.raises(InputError, match=advice):
        await graph.ainvoke(HELLO | more)


def test_a_parent_graph_may_have_keys_of_its_own():
    class Parent(MessagesState):
        history: list
        context: list

    graph = StateGraph(Parent).add_node("ours", build_graph("ecn", "fake")).add_edge(START, "ours").compile()
    state = graph.invoke(HELLO | {"history": [1], "context": [2]})
    assert (len(state["messages"]), state["context"]) == (2, [2])


def test_the_graph_has_json_schemas():
    graph = build_graph("ecn", "fake")
    assert set(graph.get_input_jsonschema()["properties"]) == {"messages", "demographics", "context", "draft"}
    assert "stages" in graph.get_output_jsonschema()["properties"]


@pytest.mark.parametrize("passed_in", [False, True])
async def test_every_way_of_streaming_gives_the_replys_tokens_and_no_others(passed_in):
    class Tokens(BaseCallbackHandler):
        def on_llm_new_token(self, token, **_):
            heard.append(token)

    def scripted(text):
        return FakeListChatModel(responses=[text]) if passed_in else FunctionProvider(lambda _: text)

    own, heard = FakeListChatModel(responses=["Secret"]), []
    stages = [
        Stage("look", function=lambda turn: own.invoke("Hi").text),
        Stage("note", "{query}", provider=scripted("Secret")),
        Stage("reply", "Answer", provider=scripted("<think>Secret</think>You are not alone.")),
    ]
    graph = build_graph(stages, "fake")
    parent = StateGraph(MessagesState).add_node("ours", graph).add_edge(START, "ours").compile()
    for runnable in (graph, parent):
        events = [event async for event in runnable.astream_events(HELLO) if "chat_model" in event["event"]]
        pieces = [event["data"]["chunk"].text for event in events if event["event"].endswith("stream")]
        assert ("".join(pieces), len(pieces) > 3, "Secret" in str(events)) == (
            "You are not alone.",
            True,
            False,
        )
    chunks = [chunk for chunk, _ in graph.stream(HELLO, {"callbacks": [Tokens()]}, stream_mode="messages")]
    assert "".join(chunk.text for chunk in chunks) == "".join(heard) == "You are not alone."


def test_usage_counts_every_call_once(server):
    server.answer = lambda request: "You screen" in str(request) and {"text": "No"}
    graph, counter = (
        build_graph(
            "ecn-chat", get_provider("gpt-4", base_url=server.url), crisis=Crisis(provider_check=True)
        ),
        UsageMetadataCallbackHandler(),
    )
    chunks = [chunk for chunk, _ in graph.stream(HELLO, {"callbacks": [counter]}, stream_mode="messages")]
    whole = graph.invoke(HELLO)["messages"][-1]
    totals = [
        whole.usage_metadata,
        sum(chunks[1:], chunks[0]).usage_metadata,
        counter.usage_metadata["gpt-4"],
    ]
    assert [(usage["input_tokens"], usage["output_tokens"]) for usage in totals] == [(50, 15)] * 3


@pytest.mark.parametrize("how", ["close", "interrupt"])
def test_a_sync_stream_can_be_stopped(how):
    started, stopped = threading.Event(), threading.Event()

    async def stall(call):
        started.set()
        try:
            await asyncio.sleep(600)
        finally:
            stopped.set()

    def press_ctrl_c():
        started.wait(30)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    stream = build_graph("standard", FunctionProvider(stall)).stream(
        HELLO, stream_mode=["custom", "messages"]
    )
    next(stream)
    assert started.wait(30)
    if how == "close":
        stream.close()
    else:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.1, press_ctrl_c).start()
            next(stream)
    assert stopped.wait(30)


@pytest.mark.parametrize("how", ["threads", "tasks"])
def test_two_turns_at_once_on_one_thread_both_stay(how):
    graph = build_graph("ecn-fast", FakeProvider(latency=0.1), checkpointer=InMemorySaver())
    turns = [{"messages": [text]} for text in ("One", "Two")]
    if how == "threads":
        list(ThreadPoolExecutor().map(lambda turn: graph.invoke(turn, THREAD), turns))
    else:
        asyncio.run(graph.abatch(turns, THREAD))
    assert [message.type for message in graph.get_state(THREAD).values["messages"]] == ["human", "ai"] * 2


def test_a_turn_behind_ones_own_open_stream_is_refused(monkeypatch):
    monkeypatch.setattr("graphs.compiled._PATIENCE_WITH_ONESELF", 0)
    graph = build_graph("ecn-fast", "fake", checkpointer=InMemorySaver())
    next(stream := graph.stream(HELLO, THREAD))
    with pytest.raises(EcnError, match="close its stream"):
        graph.invoke(HELLO, THREAD)
    stream.close()
    assert graph.invoke(HELLO, THREAD)["outcome"] == "ok"


def test_a_turn_stores_the_conversation_once():
    graph = build_graph("ecn-chat", "fake", checkpointer=InMemorySaver())
    for _ in range(3):
        graph.invoke(HELLO, THREAD)
    assert len(list(graph.get_state_history(THREAD))) == 3


def test_the_deadline_stands_still_during_an_interrupt(monkeypatch):
    graph = build_graph("ecn", "fake", deadline=60, checkpointer=InMemorySaver())
    graph.invoke(HELLO, THREAD, interrupt_before=["integrative_synthesis"])
    for clock in ("time", "monotonic"):
        monkeypatch.setattr(time, clock, partial(lambda now: now() + 100, getattr(time, clock)))
    state = graph.invoke(None, THREAD)
    assert (state["fallback"], len(state["stages"])) == (False, 4)


def test_a_system_prompt_with_an_id_of_its_own_stays():
    graph = build_graph("standard", model := FakeProvider(), checkpointer=InMemorySaver())
    for cart in ("One item.", "Two items."):
        graph.invoke({"messages": [SystemMessage("Rules.", id="rules"), ("system", cart), "Hello"]}, THREAD)
    assert texts(model.calls[-1])[0] == "Rules.\n\nTwo items.\n\nYou are a helpful assistant."
