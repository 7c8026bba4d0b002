import asyncio
import json
import runpy

import httpx2
import pytest
from langchain_core.language_models.fake_chat_models import FakeListChatModel
from langchain_openai import ChatOpenAI

from ecn_core import InputError
from graphs import build_graph, load_pipeline
from graphs.safeguard import NO_REPLY
from judges import FunctionJudge
from providers import CallError
from providers.testing import FakeProvider, Fault, FunctionProvider
from stages import Stage

TURN = {"messages": [("user", "I lost my job.")], "demographics": "a welder"}
WORDS = FunctionJudge("words", lambda reply, message: len(reply.split()))
STAGES = ["perspective_adoption", "emotional_resonance", "reflective_understanding", "integrative_synthesis"]


def streamed(graph):
    return [chunk.text for chunk, _ in graph.stream(TURN, stream_mode="messages")]


def test_there_is_a_node_for_each_stage_then_each_judge():
    updates = build_graph("ecn", "fake", [WORDS]).stream(TURN, stream_mode="updates")
    assert [node for update in updates for node in update] == ["intake", *STAGES, "judge_words"]


def test_the_state_is_plain_data_and_only_the_reply_is_a_message():
    state = build_graph("ecn", FakeListChatModel(responses=["a", "b", "c", "So sorry."]), [WORDS]).invoke(
        TURN
    )
    assert [message.text for message in state.pop("messages")] == ["I lost my job.", "So sorry."]
    assert [stage["output"] for stage in state["stages"]] == ["a", "b", "c", "So sorry."]
    assert state["scores"]["words"]["value"] == 2
    assert json.loads(json.dumps(state)) == state


async def test_sync_async_and_batch_agree():
    graph = build_graph("ecn", "fake")
    turns = [{"messages": [("user", f"Message {number}")]} for number in range(4)]
    results = [
        [graph.invoke(turn) for turn in turns],
        [await graph.ainvoke(turn) for turn in turns],
        graph.batch(turns),
        await graph.abatch(turns),
    ]
    replies = {tuple(state["messages"][-1].text for state in states) for states in results}
    assert [len(set(texts)) for texts in replies] == [4]


@pytest.mark.parametrize("passed_in", [False, True])
async def test_only_the_reply_is_streamed_and_only_once(passed_in):
    text = "<think>private</think>\n\nYou are not alone."
    graph = build_graph(
        "ecn", FakeListChatModel(responses=[text]) if passed_in else FunctionProvider(lambda _: text)
    )
    for pieces in (
        streamed(graph),
        [chunk.text async for chunk, _ in graph.astream(TURN, stream_mode="messages")],
    ):
        assert "".join(pieces) == "You are not alone."
        assert len(pieces) > 3
    assert "private" not in str(graph.invoke(TURN)["stages"])


def test_a_hidden_stage_is_retried_but_a_begun_reply_is_not():
    model = FunctionProvider(lambda _: "Fine words.", faults={0: Fault.transient("Half")})
    assert "".join(streamed(build_graph("ecn", model))) == "Fine words."
    with pytest.raises(CallError, match="integrative_synthesis.*broke off"):
        streamed(build_graph("ecn", FakeProvider(faults={3: Fault.transient("Half")})))


def test_an_empty_stage_stops_the_cascade_and_names_the_setting():
    model = FakeProvider(faults={1: Fault("<think>hm", finish="length")})
    with pytest.raises(CallError, match="emotional_resonance.*--max-tokens"):
        build_graph("ecn", model).invoke(TURN)
    assert len(model.calls) == 2


def test_a_filtered_stage_is_an_outcome_with_an_unscored_notice():
    model = FakeProvider(faults={0: Fault(finish="content_filter")})
    state = build_graph("ecn", model, [WORDS]).invoke(TURN)
    assert (state["outcome"], state["messages"][-1].text, len(model.calls)) == ("filtered", NO_REPLY, 1)
    assert state["scores"]["words"]["reason"] == "the reply was filtered"


def test_a_stage_may_have_its_own_provider_and_settings():
    main, other = FakeProvider(), FakeProvider()
    build_graph(load_pipeline("ecn").edit(STAGES[1], provider=other, temperature=0), main).invoke(TURN)
    assert [call.settings for call in other.calls] == [{"temperature": 0, "max_tokens": 200}]
    assert [call.settings["max_tokens"] for call in main.calls] == [200, 200, 600]


def test_a_passed_in_model_keeps_its_sync_client_and_its_own_settings(server):
    sent = []
    client = httpx2.Client(
        event_hooks={"request": [lambda request: sent.append(json.loads(request.content))]}
    )
    model = ChatOpenAI(model="gpt-4", base_url=server.url, api_key="x", temperature=0.1, http_client=client)
    build_graph([Stage("a", "A", temperature=1), Stage("b", "{query}")], model).invoke(TURN)
    assert [(request["temperature"], request["max_completion_tokens"]) for request in sent] == [
        (1, 200),
        (0.1, 600),
    ]


@pytest.mark.parametrize(
    ("turn", "advice"),
    [
        ({"messages": [("user", " \n")]}, "empty"),
        ({"messages": []}, "last message"),
        ({"messages": [("user", "a"), ("ai", "b")]}, "last message"),
        ({"messages": [("user", "a" * 50_001)]}, "limit is 50,000"),
        ({"messages": [("user", "a")], "demographics": {"age": 3}}, "as text"),
    ],
)
def test_bad_input_is_refused_before_any_call(turn, advice):
    model = FakeProvider()
    with pytest.raises(InputError, match=advice):
        build_graph("ecn", model).invoke(turn)
    assert not model.calls


async def test_cancelling_a_turn_stops_its_calls():
    started, cancelled = asyncio.Event(), asyncio.Event()
    loop = asyncio.get_running_loop()

    async def wait(call):
        loop.call_soon_threadsafe(started.set)
        try:
            await asyncio.Event().wait()
        finally:
            loop.call_soon_threadsafe(cancelled.set)

    model = FunctionProvider(wait)
    task = asyncio.create_task(build_graph("ecn", model).ainvoke(TURN))
    await started.wait()
    task.cancel()
    await asyncio.wait_for(cancelled.wait(), 30)
    assert len(model.calls) == 1


def test_langgraph_json_exports_a_working_graph(root, monkeypatch):
    monkeypatch.setenv("ECN_PROVIDER", "fake")
    file, _, name = json.loads((root / "langgraph.json").read_text())["graphs"]["ecn"].partition(":")
    graph = runpy.run_path(root / file)[name]
    assert graph.checkpointer is None
    assert len(graph.invoke(TURN)["stages"]) == 4
