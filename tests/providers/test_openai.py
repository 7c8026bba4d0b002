import asyncio
import time
from email.utils import formatdate
from itertools import repeat

import pytest
from langchain_core.messages import HumanMessage

from ecn_core import InputError
from graphs import build_graph, load_pipeline
from providers import CallError, ProviderError, get_provider
from providers.calls import Call, complete
from providers.errors import ContextError
from providers.reasoning import VisibleStream, visible
from stages import Stage


@pytest.fixture
def model(server):
    return lambda spec="gpt-4", **options: get_provider(spec, base_url=server.url, backoff=0.001, **options)


def ask(model, **settings):
    return asyncio.run(
        complete(Call(model, [HumanMessage("Hello")], {"temperature": 0.7, "max_tokens": 200}, settings))
    )


def failure(status, message="No", headers=None, **error):
    return {"status": status, "error": {"message": message, **error}, "headers": headers}


@pytest.mark.parametrize(
    "fault",
    [
        failure(429),
        failure(500),
        failure(503),
        failure(408),
        {"drop": True},
        {"finish": "abort"},
        {"body": {"error": {"message": "Overloaded", "code": 503}}},
    ],
)
def test_a_passing_fault_is_retried_with_a_notice(server, model, caplog, fault):
    server.script = [fault]
    assert ask(model()).text == "Answer number 2."
    assert "Retry 1 of 4" in caplog.text


def test_retries_are_bounded_and_in_one_layer(server, model):
    server.answer = lambda _: failure(500)
    with pytest.raises(CallError, match="Gave up after 5 attempts"):
        ask(model())
    assert len(server.requests) == 5


def test_retry_after_may_be_a_date(server, model):
    server.script = [failure(429, headers={"Retry-After": formatdate(time.time() + 3000, usegmt=True)})]
    with pytest.raises(CallError, match=r"pause of (29\d\d|3000) s"):
        ask(model())


@pytest.mark.parametrize("headers", [{"Retry-After": "9", "retry-after-ms": "200"}, {"Retry-After": "0.2"}])
def test_retry_after_is_honoured(server, model, caplog, headers):
    server.script = [failure(429, headers=headers)]
    started = time.monotonic()
    ask(model())
    assert time.monotonic() - started >= 0.2
    assert "in 0.2 s" in caplog.text


@pytest.mark.parametrize(
    ("fault", "error", "advice"),
    [
        (failure(429, type="insufficient_quota"), ProviderError, "no credit"),
        (failure(429, code="project_spend_limit_exceeded"), ProviderError, "no credit"),
        (failure(429, type="billing_not_active"), ProviderError, "no credit"),
        (failure(403, "Your account has been flagged"), ProviderError, "may use"),
        (failure(401), ProviderError, "No key was sent: set OPENAI_API_KEY"),
        ({"body": {"error": {"message": "Pay up", "code": 402}}}, ProviderError, "no credit"),
        (failure(400, "temperature must be at most 0.5", param="temperature"), CallError, "at most 0.5"),
        (failure(404, code="model_not_found"), ProviderError, "2026-10-23.*gpt-6-luna"),
        (failure(400, "The model `gpt-4` has been deprecated"), ProviderError, "gpt-6-luna"),
        (failure(400, code="context_length_exceeded"), ContextError, "Shorten"),
        (failure(400, "max_tokens exceeds the maximum context length"), ContextError, "Shorten"),
        (failure(429, "Request too large for gpt-4: Limit 10000, Requested 12000"), ContextError, "Shorten"),
        ({"html": "[" * 100_000, "kind": "application/json"}, CallError, "base URL"),
        (failure(429, headers={"Retry-After": "3600"}), CallError, "3600 s"),
        (failure(500, headers={"x-should-retry": "false"}), CallError, "500"),
        ({"html": "<html>Sign in</html>"}, CallError, "base URL"),
    ],
)
def test_a_lasting_fault_is_named_and_not_retried(server, model, fault, error, advice):
    server.script = [fault]
    with pytest.raises(error, match=advice):
        ask(model())
    assert len(server.requests) == 1


def test_a_key_that_the_server_echoes_is_hidden(server, model):
    server.script = [failure(401, "Incorrect key sk-secret")]
    provider = model(api_key="sk-secret")
    with pytest.raises(ProviderError) as caught:
        ask(provider)
    assert "sk-secret" not in f"{caught.value} {caught.value.__cause__} {provider!r}"


def test_a_silent_server_times_out(server, model):
    server.answer = lambda _: {"silent": True}
    with pytest.raises(CallError, match="silent for 0.2 s"):
        ask(model(timeout=0.2, max_retries=0))


def test_a_stream_is_retried_only_before_its_first_token(server, model):
    server.script = [{"text": "", "broken": True}, {"text": "Half a rep", "broken": True}]
    seen = []
    with pytest.raises(CallError, match="broke off"):
        for chunk in model().stream("Hello"):
            seen.append(chunk.text)
    assert "".join(seen) == "Half a rep"
    assert len(server.requests) == 2


def test_a_stream_reports_usage_and_the_request(model):
    first, *rest = model().stream("Hello", max_tokens=9)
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
def test_each_model_gets_what_it_accepts_and_that_is_recorded(server, model, spec, sent):
    result = ask(model(spec))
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
def test_a_rejected_parameter_is_adapted_and_said_once(server, model, caplog, spec, rejected, now):
    server.answer = lambda request: rejected in request and failure(400, f"Unsupported: '{rejected}'")
    provider = model(spec)
    assert set(ask(provider).request) == set(ask(provider).request) == {"model", *now}
    assert len(server.requests) == 3
    assert caplog.text.count(f"rejects {rejected}") == 1


def test_a_server_that_rejects_both_limits_is_not_asked_for_ever(server, model):
    server.answer = lambda _: failure(400, "max_tokens and max_completion_tokens are unsupported")
    with pytest.raises(CallError):
        ask(model())
    assert len(server.requests) == 2


def test_an_ignored_limit_is_sent_under_its_other_name(server, model, caplog):
    server.script = [{"tokens": 900}]
    provider = model()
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
def test_outcomes_are_named_and_not_retried(server, model, step, outcome):
    server.script = [step]
    assert ask(model()).outcome == outcome
    assert len(server.requests) == 1


def test_the_openai_key_goes_to_the_openai_provider_only(server, model, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-real")
    for spec in ("gpt-4", "ollama:m", "vllm:m"):
        ask(model(spec))
    assert ["sk-real" in key for key in server.keys] == [True, False, False]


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


def test_a_server_without_logprobs_is_asked_for_fewer_and_then_for_none(server, model, caplog):
    server.answer = lambda request: "logprobs" in request and failure(400, "logprobs is not supported")
    assert "logprobs" not in ask(model(), logprobs=True, top_logprobs=20).request
    assert [request.get("top_logprobs") for request in server.requests] == [20, 5, None]
    assert caplog.text.count("rejects logprobs") == 1


@pytest.mark.parametrize("finish", ["stop", "length"])
def test_reasoning_that_the_template_opened_is_never_shown_or_taken_for_a_reply(server, model, finish):
    def answer(request):
        whole = finish == "stop" or request["max_tokens"] > 4000
        return {"text": "Hm, so.</think>Hello there"} if whole else {"text": "Hm, so.", "finish": finish}

    server.answer, graph = answer, build_graph("standard", model("openai:mine"))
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


def test_a_model_whose_server_hides_its_thought_is_given_room(server, model):
    server.answer = lambda request: request["max_tokens"] < 4000 and {"text": "", "finish": "length"}
    assert ask(model("vllm:thinker")).outcome == "ok"
    stub = {"message": {"role": "assistant", "content": "I", "reasoning": "Hm."}, "finish_reason": "length"}
    server.script = [{"body": {"choices": [stub]}}]
    assert ask(model("vllm:thinker")).outcome == "ok"


def test_a_gateway_gets_its_headers(server, model, monkeypatch):
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: care")
    ask(model())
    assert server.headers["X-Team"] == "care"


def test_a_closed_port_points_to_the_base_url(server, model):
    provider = model(max_retries=0)
    server.shutdown()
    server.server_close()
    with pytest.raises(CallError, match="check the base URL"):
        ask(provider)


@pytest.mark.parametrize(
    "refusal",
    [
        failure(403, "You are not allowed to request logprobs"),
        {"status": 400, "raw": [{"error": {"message": "Logprobs is not enabled"}}]},
    ],
)
def test_logprobs_may_be_refused_in_other_ways(server, model, refusal):
    server.answer = lambda request: "logprobs" in request and refusal
    assert ask(model(), logprobs=True, top_logprobs=20).outcome == "ok"


def test_a_last_chunk_may_lack_its_delta(server, model):
    server.script = [
        {"events": [{"delta": {"role": "assistant", "content": "So"}}, {"finish_reason": "content_filter"}]}
    ]
    assert (
        list(
            build_graph("standard", model()).stream({"messages": ["Hi"]}, stream_mode=["messages", "values"])
        )[-1][1]["outcome"]
        == "filtered"
    )


def test_a_stream_without_end_is_cut_off(server, model):
    server.script = [{"events": repeat({"delta": {"role": "assistant", "content": "and on " * 9}})}]
    first, *rest = model().stream("Hi", max_tokens=600)
    whole = sum(rest, first)
    assert (whole.response_metadata["finish_reason"], len(whole.text) < 10_000) == ("length", True)


def test_a_stream_that_drips_is_ended(server, model):
    server.script = [{"events": (time.sleep(0.02) or {"delta": {}} for _ in range(9999))}]
    with pytest.raises(CallError, match="had not finished after 1.5 s"):
        list(model(timeout=0.3).stream("Hi"))


def test_a_strict_template_gets_alternating_turns_and_whole_text(server, model):
    def answer(request):
        roles = [message["role"] for message in request["messages"][1:]]
        return roles != ["user", "assistant", "user"] and failure(400, "Conversation roles must alternate")

    server.answer, parts = answer, [{"type": "text", "text": text} for text in ("I want to", "fly \ud83d")]
    talk = [("ai", "Welcome"), ("user", "Lost"), HumanMessage(parts)]
    assert build_graph("standard", model()).invoke({"messages": talk})["outcome"] == "ok"
    assert server.requests[-1]["messages"][-1]["content"] == "Lost\n\nI want to\nfly \ufffd"
    assert build_graph("standard", "fake").invoke({"messages": [HumanMessage(["I want to", "die"])]})[
        "crisis"
    ]


def test_an_address_keeps_its_query(server):
    get_provider("gpt-4", base_url=f"{server.url}/?api-version=7").invoke("Hi")
    assert server.path == "/v1/chat/completions?api-version=7"


def test_ollama_is_not_left_to_cut_a_prompt(server, model, monkeypatch):
    with pytest.raises(ContextError, match="OLLAMA_CONTEXT_LENGTH"):
        model("ollama:m").invoke("word " * 5000)
    monkeypatch.setenv("OLLAMA_CONTEXT_LENGTH", "32768")
    assert model("ollama:m").invoke("word " * 5000).text == "Answer number 1."


@pytest.fixture
def openai_secrets(monkeypatch):
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: secret\nauthorization: Bearer secret")
    for name in ("OPENAI_API_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, "secret")


@pytest.mark.parametrize("key", [None, "MY_KEY"])
def test_openai_variables_reach_no_other_server(server, model, openai_secrets, monkeypatch, key):
    monkeypatch.setenv("MY_KEY", "mine")
    own = Stage("a", "{query}", provider="gpt-4", base_url=server.url, api_key_env=key)
    for graph in (
        build_graph("standard", model("ollama:m")),
        build_graph("standard", model("vllm:m")),
        build_graph([own], "fake"),
    ):
        graph.invoke({"messages": ["Hi"]})
        assert "secret" not in str(server.headers)
    assert (server.keys[-1] == "Bearer mine") == bool(key)


@pytest.mark.parametrize("main", ["openai:llama", "vllm:llama"])
def test_a_stage_or_judge_that_names_a_model_stays_on_the_runs_server(ecn, server, table, tmp_path, main):
    (tmp_path / "p.toml").write_text(
        '[[stages]]\nname = "a"\nprompt = "{query}"\nprovider = "openai:small"\n'
        '[[stages]]\nname = "b"\nprompt = "So"\nprovider = "fake"'
    )
    flags = ["--base-url", server.url, "--judges", "rubric:openai:judge", "--json"]
    assert ecn("reply", "Hi", "--pipeline", tmp_path / "p.toml", "--provider", main, *flags).status == 0
    assert ecn("score", table(["message", "response"], ["Hi", "Oh, hello"]), *flags).status == 0
    assert [request["model"] for request in server.requests] == ["small", *["judge"] * 24]


@pytest.mark.parametrize(
    "line",
    [
        'stages = ["planted:x"]',
        'stages = [{ use = "planted:x" }]',
        'stages = [{ name = "a", function = "planted:x" }]',
        'stages = [{ use = "integrative_synthesis", provider = "planted:x" }]',
        'stages = ["integrative_synthesis"]\njudges = ["rubric:planted:x"]',
        'stages = ["integrative_synthesis"]\nsafeguards = ["planted:x"]',
        'stages = ["integrative_synthesis"]\nsafeguards.revise = { threshold = 1, judge = "planted:x" }',
    ],
)
def test_a_pipeline_file_imports_code_only_if_it_is_trusted(ecn, tmp_path, monkeypatch, line):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "planted.py").write_text("raise RuntimeError('It ran')")
    (tmp_path / "p.toml").write_text(line)
    plan = ["evaluate", "--pipelines", tmp_path / "p.toml", "--provider", "fake", "--plan"]
    assert "--trust-file" in ecn(*plan).err
    assert "It ran" in ecn(*plan, "--trust-file").err


def test_a_pipeline_file_cannot_ask_for_the_openai_key_or_nest_without_end(tmp_path):
    stage = 'stages = [{ use = "integrative_synthesis", provider = "m", base_url = "http://127.0.0.1:1", '
    for text, advice in (
        (stage + 'api_key_env = "OPENAI_API_KEY" }]', "would send"),
        ("a = " + "[" * 9999, "too deeply"),
    ):
        (tmp_path / "p.toml").write_text(text)
        with pytest.raises(InputError, match=advice):
            load_pipeline(tmp_path / "p.toml")
