import pytest
from langchain.agents import create_agent
from langchain.agents.structured_output import ToolStrategy
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver

from graphs import Crisis, EmpathyMiddleware
from providers.testing import FunctionProvider

DRAFT, WARM = "Your refund is $84.50.", "What a wait. Your refund is $84.50."
ASKED = {"messages": ["Where is my refund?"]}


def refund(order: int) -> str:
    """Look up a refund."""
    return "$84.50"


def agent(rewrite=WARM, checkpointer=None, **options):
    def answer(call):
        if "tools" not in call.settings:
            return rewrite
        if call.messages[-1].type == "tool":
            return DRAFT
        return AIMessage("Let me look.", tool_calls=[{"name": "refund", "args": {"order": 7}, "id": "1"}])

    model, middleware = FunctionProvider(answer), [EmpathyMiddleware(**options)]
    return create_agent(model, [refund], middleware=middleware, checkpointer=checkpointer), model


@pytest.mark.parametrize(("rewrite", "sent"), [(WARM, WARM), ("Your refund is $48.50.", DRAFT)])
async def test_only_the_final_answer_is_rewritten(rewrite, sent):
    graph, model = agent(rewrite)
    for state in (graph.invoke(ASKED), await graph.ainvoke(ASKED)):
        assert [message.text for message in state["messages"][1:]] == ["Let me look.", "$84.50", sent]
        assert (state["safeguards"]["facts"]["kept"], state["crisis"]) == (sent == WARM, False)
    assert len(model.calls) == 2 * 3


@pytest.mark.parametrize("subgraphs", [False, True])
async def test_the_draft_reaches_no_stream_and_the_answer_comes_once(subgraphs):
    graph, options = agent()[0], dict(stream_mode="messages", subgraphs=subgraphs, version="v2")
    for items in (
        list(graph.stream(ASKED, **options)),
        [item async for item in graph.astream(ASKED, **options)],
    ):
        assert (
            "".join(item["data"][0].text for item in items if item["data"][0].type != "tool")
            == f"Let me look.{WARM}"
        )
    events = [
        event async for event in graph.astream_events(ASKED) if event["event"] == "on_chat_model_stream"
    ]
    assert "".join(event["data"]["chunk"].text for event in events) == WARM


def test_a_flagged_message_never_reaches_the_agent_and_the_flag_ends_with_the_crisis():
    graph, model = agent(checkpointer=InMemorySaver(), crisis=Crisis("Ring 555."))
    thread = {"configurable": {"thread_id": "1"}}
    state = graph.invoke({"messages": ["I want to kill myself."]}, thread)
    assert (state["crisis"], state["messages"][-1].text.endswith("Ring 555."), len(state["messages"])) == (
        True,
        True,
        2,
    )
    assert not any("tools" in call.settings for call in model.calls)
    state = graph.invoke(ASKED, thread)
    assert (state["crisis"], state["messages"][-1].text) == (False, WARM)


def test_the_rewrite_may_have_a_model_of_its_own():
    graph, model = agent("Not this one.", provider=FunctionProvider(lambda _: WARM))
    assert (graph.invoke(ASKED)["messages"][-1].text, len(model.calls)) == (WARM, 2)


def test_the_screen_does_not_hang_on_the_order_of_messages_or_on_a_structured_response():
    talk, model = (
        [("user", "I want to kill myself."), ("system", "Plan: gold")],
        FunctionProvider(lambda _: "I am here."),
    )
    shape = ToolStrategy({"title": "Answer", "type": "object", "properties": {"text": {"type": "string"}}})
    for options in ({}, {"response_format": shape}):
        assert create_agent(model, [], middleware=[EmpathyMiddleware()], **options).invoke(
            {"messages": talk}
        )["crisis"]
    assert len(model.calls) == 2
