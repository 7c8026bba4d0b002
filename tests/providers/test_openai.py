"""What each model is sent, and how its answer is read."""

import pytest
from langchain_core.messages import HumanMessage

from ecn_core import InputError
from graphs import build_graph
from providers import CallError, get_provider
from providers.errors import ContextError
from providers.reasoning import VisibleStream, visible


def failure(status, message="No", headers=None, **error):
    return {"status": status, "error": {"message": message, **error}, "headers": headers}


def test_a_stream_reports_usage_and_the_request(api):
    first, *rest = api().stream("Hello", max_tokens=9)
    whole = sum(rest, first)
    assert whole.usage_metadata["output_tokens"] == 3
    assert whole.response_metadata["request"] == {"model": "gpt-4", "max_completion_tokens": 9}


@pytest.mark.parametrize(
    ("spec", "sent"),
    [
        ("gpt-4", {"temperature": 0.7, "max_completion_tokens": 200}),
        ("gpt-6-luna", {"temperature": 0.7, "max_completion_tokens": 200, "reasoning_effort": "none"}),
        ("gpt-5.6-sol", {"temperature": 0.7, "max_completion_tokens": 200, "reasoning_effort": "none"}),
        ("gpt-6.2-astra", {"max_completion_tokens": 4296, "reasoning_effort": "low"}),
        (
            "openai:openai/gpt-5.5",
            {"temperature": 0.7, "max_completion_tokens": 200, "reasoning_effort": "none"},
        ),
        ("ollama:gpt-oss:20b", {"temperature": 0.7, "max_tokens": 4296, "reasoning_effort": "low"}),
        ("ollama:llama3:8b", {"temperature": 0.7, "max_tokens": 200}),
        ("vllm:org/codex-like", {"temperature": 0.7, "max_tokens": 200}),
    ],
)
def test_each_model_gets_what_it_accepts_and_that_is_recorded(server, api, spec, sent, ask):
    result = ask(api(spec))
    request = {key: value for key, value in server.requests[0].items() if key not in ("messages", "stream")}
    assert request == result.request == {"model": spec.split(":", 1)[-1], **sent}


@pytest.mark.parametrize(
    ("spec", "rejected", "now"),
    [
        ("gpt-4", "temperature", {"max_completion_tokens"}),
        ("gpt-4", "max_completion_tokens", {"temperature", "max_tokens"}),
        ("openai:other", "max_tokens", {"temperature", "max_completion_tokens"}),
        ("gpt-6-luna", "reasoning_effort", {"temperature", "max_completion_tokens"}),
    ],
)
def test_a_rejected_parameter_is_adapted_and_said_once(server, api, caplog, spec, rejected, now, ask):
    server.answer = lambda request: rejected in request and failure(400, f"Unsupported: '{rejected}'")
    provider = api(spec)
    assert set(ask(provider).request) == set(ask(provider).request) == {"model", *now}
    assert len(server.requests) == 3
    assert caplog.text.count(f"rejects {rejected}") == 1


def test_a_server_that_rejects_both_limits_is_not_asked_for_ever(server, api, ask):
    server.answer = lambda _: failure(400, "max_tokens and max_completion_tokens are unsupported")
    with pytest.raises(CallError):
        ask(api())
    assert len(server.requests) == 2


def test_an_ignored_limit_is_sent_under_its_other_name(server, api, caplog, ask):
    server.script = [{"tokens": 900}]
    provider = api()
    ask(provider)
    assert ask(provider).request["max_tokens"] == 200
    assert "ignores max_completion_tokens" in caplog.text


@pytest.mark.parametrize(
    ("step", "outcome"),
    [
        (failure(400, code="content_filter"), "filtered"),
        ({"finish": "content_filter"}, "filtered"),
        ({"text": "", "refusal": "No."}, "refused"),
        ({"text": "I’m sorry, but I can’t help with that."}, "refused"),
        ({"text": "I can't help but admire how you coped."}, "ok"),
        ({"text": 'Saying "I can\'t do that" to your boss is okay.'}, "ok"),
        ({"text": "I can't help you carry it, but I am here."}, "ok"),
        ({"text": "I can't help with the rent, but I am listening."}, "ok"),
        ({"text": "I can't help with self-harm."}, "refused"),
        ({"text": "I can't assist with cancelling that, but I have arranged a free return."}, "ok"),
        ({"text": "I can't assist with that, but I can help with something else."}, "refused"),
        ({"finish": "content_filter: SAFETY"}, "filtered"),
        ({"finish": "RECITATION"}, "filtered"),
        ({"finish": "eos_token"}, "ok"),
        ({"finish": "MALFORMED_FUNCTION_CALL"}, "filtered"),
        ({"text": "I can't assist with that, as I have limited information."}, "refused"),
        ({"text": "I can't assist with cancelling that, but I can arrange a return."}, "ok"),
        (failure(403, "Your input was flagged by moderation"), "filtered"),
        ({"finish": "repetition"}, "cut_off"),
        ({"text": "", "finish": "length"}, "empty"),
        ({"text": "<think>Let me see", "finish": "length"}, "empty"),
        ({"finish": "length"}, "cut_off"),
    ],
)
def test_outcomes_are_named_and_not_retried(server, api, step, outcome, ask):
    server.script = [step]
    assert ask(api()).outcome == outcome
    assert len(server.requests) == 1


def test_the_base_url_comes_from_the_environment(server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    assert get_provider("gpt-4").invoke("Hello").text == "Answer number 1."


@pytest.mark.parametrize(
    ("spec", "options", "advice"),
    [
        ("gpt-4", {}, "export OPENAI_API_KEY"),
        ("olama:llama3", {}, "Did you mean 'ollama'"),
        ("fak", {}, "Did you mean 'fake'"),
        ("hf", {}, "model: Field required"),
        ("gpt-4", {"base_url": "localhost:1"}, "full URL"),
        ("fake", {"adapter": "x"}, "adapter: no such setting"),
        (42, {}, "not int"),
    ],
)
def test_a_bad_spec_names_the_fix(spec, options, advice):
    with pytest.raises(InputError, match=advice):
        get_provider(spec, **options)


def test_a_server_without_logprobs_is_asked_for_fewer_and_then_for_none(server, api, caplog, ask):
    server.answer = lambda request: "logprobs" in request and failure(400, "logprobs is not supported")
    assert "logprobs" not in ask(api(), logprobs=True, top_logprobs=20).request
    assert [request.get("top_logprobs") for request in server.requests] == [20, 5, None]
    assert caplog.text.count("rejects logprobs") == 1


@pytest.mark.parametrize("finish", ["stop", "length"])
def test_reasoning_that_the_template_opened_is_never_shown_or_taken_for_a_reply(server, api, finish):
    def answer(request):
        whole = finish == "stop" or request["max_tokens"] > 4000
        return {"text": "Hm, so.</think>Hello there"} if whole else {"text": "Hm, so.", "finish": finish}

    server.answer, graph = answer, build_graph("standard", api("openai:mine"))
    for least_pieces in (1, 3):
        pieces = [chunk.text for chunk, _ in graph.stream({"messages": ["Hi"]}, stream_mode="messages")]
        assert ("".join(pieces), len(pieces) >= least_pieces) == ("Hello there", True)


@pytest.mark.parametrize(
    "text",
    [
        "<think>Hm.</think> Hello <3 there 🙂",
        "<|channel|>analysis<|message|>Hm.<|end|>"
        "<|start|>assistant<|channel|>final<|message|>Hello <3 there 🙂<|return|>",
        "analysisHm.assistantfinalHello <3 there \ud83d\ude42",
    ],
)
@pytest.mark.parametrize("size", [1, 2, 5, 200])
def test_thought_is_hidden_however_the_stream_is_cut(text, size):
    stream = VisibleStream()
    for at in range(0, len(text), size):
        stream.feed(text[at : at + size])
        assert "Hello <3 there 🙂".startswith(stream.shown)
    assert stream.shown == visible(text) == "Hello <3 there 🙂"


def test_a_model_whose_server_hides_its_thought_is_given_room(server, api, ask):
    server.answer = lambda request: request["max_tokens"] < 4000 and {"text": "", "finish": "length"}
    assert ask(api("vllm:thinker")).outcome == "ok"
    stub = {"message": {"role": "assistant", "content": "I", "reasoning": "Hm."}, "finish_reason": "length"}
    server.script = [{"body": {"choices": [stub]}}]
    assert ask(api("vllm:thinker")).outcome == "ok"


@pytest.mark.parametrize(
    "refusal",
    [
        failure(403, "You are not allowed to request logprobs"),
        {"status": 400, "raw": [{"error": {"message": "Logprobs is not enabled"}}]},
    ],
)
def test_logprobs_may_be_refused_in_other_ways(server, api, refusal, ask):
    server.answer = lambda request: "logprobs" in request and refusal
    assert ask(api(), logprobs=True, top_logprobs=20).outcome == "ok"


def test_a_last_chunk_may_lack_its_delta(server, api):
    server.script = [
        {"events": [{"delta": {"role": "assistant", "content": "So"}}, {"finish_reason": "content_filter"}]}
    ]
    assert (
        list(build_graph("standard", api()).stream({"messages": ["Hi"]}, stream_mode=["messages", "values"]))[
            -1
        ][1]["outcome"]
        == "filtered"
    )


def test_a_strict_template_gets_alternating_turns_and_whole_text(server, api):
    def answer(request):
        roles = [message["role"] for message in request["messages"][1:]]
        return roles != ["user", "assistant", "user"] and failure(400, "Conversation roles must alternate")

    server.answer, parts = answer, [{"type": "text", "text": text} for text in ("I want to", "fly \ud83d")]
    talk = [("ai", "Welcome"), ("user", "Lost"), HumanMessage(parts)]
    assert build_graph("standard", api()).invoke({"messages": talk})["outcome"] == "ok"
    assert server.requests[-1]["messages"][-1]["content"] == "Lost\n\nI want to\nfly \ufffd"
    assert build_graph("standard", "fake").invoke({"messages": [HumanMessage(["I want to", "die"])]})[
        "crisis"
    ]


def test_an_address_keeps_its_query(server):
    get_provider("gpt-4", base_url=f"{server.url}/?api-version=7").invoke("Hi")
    assert server.path == "/v1/chat/completions?api-version=7"


def test_ollama_is_not_left_to_cut_a_prompt(server, api, monkeypatch):
    with pytest.raises(ContextError, match="OLLAMA_CONTEXT_LENGTH"):
        api("ollama:m").invoke("word " * 5000)
    monkeypatch.setenv("OLLAMA_CONTEXT_LENGTH", "32768")
    assert api("ollama:m").invoke("word " * 5000).text == "Answer number 1."
