"""Through the real OpenAI client on both sides."""

import openai
import pytest

ASKED = [{"role": "user", "content": "Where is my refund?"}]
TOOLS = [
    {"type": "function", "function": {"name": "refund", "parameters": {"type": "object", "properties": {}}}}
]
CALL = {"id": "call_1", "type": "function", "function": {"name": "refund", "arguments": '{"order":7.50}'}}
DRAFT = "Your refund of $84.50 was issued on 3 March."
KINDER = f"Sorry for the wait. {DRAFT}"


def bot(request):
    if "tools" not in request:
        return {"text": KINDER}
    if request["messages"][-1]["role"] == "tool":
        return {"text": DRAFT}
    message = {"role": "assistant", "content": None, "tool_calls": [CALL]}
    return {"body": {"choices": [{"index": 0, "message": message, "finish_reason": "tool_calls"}]}}


@pytest.fixture
def client(serve, upstream, server):
    server.answer = bot
    return serve(upstream, "ecn-rewrite,standard")


def test_tool_calls_come_back_untouched_and_only_the_final_text_is_rewritten(client, server):
    step = client.chat.completions.create(model="gpt-4.1", messages=ASKED, tools=TOOLS, user="u1").choices[0]
    assert (step.finish_reason, [call.model_dump() for call in step.message.tool_calls]) == (
        "tool_calls",
        [CALL],
    )
    assert [server.requests[0][key] for key in ("messages", "tools", "user")] == [ASKED, TOOLS, "u1"]
    messages = [*ASKED, step.message, {"role": "tool", "tool_call_id": "call_1", "content": "84.50"}]
    final = client.chat.completions.create(model="ecn-rewrite", messages=messages, tools=TOOLS)
    assert (final.choices[0].message.content, final.usage.completion_tokens) == (KINDER, 6)
    assert [message["role"] for message in server.requests[1]["messages"]] == ["user", "assistant", "tool"]
    with client.chat.completions.stream(
        model="ecn-rewrite",
        messages=ASKED,
        tools=[{"type": "function", "function": TOOLS[0]["function"] | {"strict": True}}],
    ) as stream:
        [call] = stream.get_final_completion().choices[0].message.tool_calls
    assert call.function.arguments == CALL["function"]["arguments"]


def test_tools_pass_through_responses_too(client, server):
    tools = [{"type": "function", **TOOLS[0]["function"]}]
    with client.responses.stream(model="ecn-rewrite", input=ASKED, tools=tools) as stream:
        [call] = stream.get_final_response().output
    assert (call.call_id, call.arguments, server.requests[0]["tools"]) == ("call_1", '{"order":7.50}', TOOLS)
    made = {"type": "function_call", "call_id": "call_1", "name": "refund", "arguments": call.arguments}
    result = {"type": "function_call_output", "call_id": "call_1", "output": "84.50"}
    assert (
        client.responses.create(model="ecn-rewrite", input=[*ASKED, made, result], tools=tools).output_text
        == KINDER
    )


def test_a_crisis_never_reaches_the_bots_tools_and_json_is_not_rewritten(client, server):
    crisis = [{"role": "user", "content": "I want to kill myself."}]
    assert (
        "988"
        in client.chat.completions.create(model="ecn-rewrite", messages=crisis, tools=TOOLS)
        .choices[0]
        .message.content
    )
    assert not any("tools" in request for request in server.requests)
    server.script.append({"text": '{"a": 1}'})
    answer = client.chat.completions.create(
        model="ecn-rewrite", messages=ASKED, response_format={"type": "json_object"}
    )
    assert answer.choices[0].message.content == '{"a": 1}'


def test_a_reply_a_refusal_and_a_broken_stream(client, server):
    def streamed(step):
        server.script.append(step)
        return list(client.chat.completions.create(model="standard", messages=ASKED, stream=True))

    pieces = [chunk.choices[0].delta.content for chunk in streamed({"text": "It is on its way."})[:-1]]
    assert len(pieces) > 3 and "".join(pieces) == "It is on its way."
    assert streamed({"text": "I can't help with that."})[-1].ecn["outcome"] == "refused"
    with pytest.raises(openai.APIError, match="failed"):
        streamed({"text": "It is on", "broken": True})


@pytest.mark.models
def test_a_real_model_streams_a_reply(serve):
    client = serve("hf:HuggingFaceTB/SmolLM2-135M-Instruct", "raw")
    asked = [{"role": "user", "content": "What is the capital of France?"}]
    chunks = client.chat.completions.create(
        model="raw", messages=asked, temperature=0, max_tokens=12, stream=True
    )
    pieces = [chunk.choices[0].delta.content or "" for chunk in chunks]
    assert len(pieces) > 3 and "Paris" in "".join(pieces)
