import asyncio
import time
from email.utils import formatdate

import pytest
from langchain_core.messages import HumanMessage

from ecn_core import InputError
from providers import CallError, ProviderError, get_provider
from providers.calls import Call, complete
from providers.errors import ContextError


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
        (failure(401), ProviderError, "No key was sent: set OPENAI_API_KEY"),
        ({"body": {"error": {"message": "Pay up", "code": 402}}}, ProviderError, "no credit"),
        (failure(400, "temperature must be at most 0.5", param="temperature"), CallError, "at most 0.5"),
        (failure(404, code="model_not_found"), ProviderError, "2026-10-23.*gpt-6-luna"),
        (failure(400, "The model `gpt-4` has been deprecated"), ProviderError, "gpt-6-luna"),
        (failure(400, code="context_length_exceeded"), ContextError, "Shorten"),
        (failure(400, "max_tokens exceeds the maximum context length"), ContextError, "Shorten"),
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


def test_reasoning_that_the_template_opened_is_held_back_once_it_is_known(server, model):
    provider = model()
    server.script = [{"text": "Hm.</think>Hello there"}] * 2 + [{"text": "Let me see", "finish": "length"}]
    assert ask(provider).text == "Hello there"
    assert [chunk.text for chunk in provider.stream("Hi") if chunk.text] == ["Hm.</think>Hello there"]
    assert ask(provider).outcome == "cut_off"
    assert [chunk.text for chunk in provider.stream("Hi") if chunk.text] == ["Answer number 4."]
    assert len([chunk for chunk in provider.stream("Hi") if chunk.text]) > 1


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
