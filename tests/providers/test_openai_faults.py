"""Servers that fail, stall or never stop."""

import time
from email.utils import formatdate
from itertools import repeat

import pytest

from providers import CallError, ProviderError
from providers.errors import ContextError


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
def test_a_passing_fault_is_retried_with_a_notice(server, api, caplog, fault, ask):
    server.script = [fault]
    assert ask(api()).text == "Answer number 2."
    assert "Retry 1 of 4" in caplog.text


def test_retries_are_bounded_and_in_one_layer(server, api, ask):
    server.answer = lambda _: failure(500)
    with pytest.raises(CallError, match="Gave up after 5 attempts"):
        ask(api())
    assert len(server.requests) == 5


def test_retry_after_may_be_a_date(server, api, ask):
    server.script = [failure(429, headers={"Retry-After": formatdate(time.time() + 3000, usegmt=True)})]
    with pytest.raises(CallError, match=r"pause of (29\d\d|3000) s"):
        ask(api())


@pytest.mark.parametrize("headers", [{"Retry-After": "9", "retry-after-ms": "200"}, {"Retry-After": "0.2"}])
def test_retry_after_is_honoured(server, api, caplog, headers, ask):
    server.script = [failure(429, headers=headers)]
    started = time.monotonic()
    ask(api())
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
def test_a_lasting_fault_is_named_and_not_retried(server, api, fault, error, advice, ask):
    server.script = [fault]
    with pytest.raises(error, match=advice):
        ask(api())
    assert len(server.requests) == 1


def test_a_silent_server_times_out(server, api, ask):
    server.answer = lambda _: {"silent": True}
    with pytest.raises(CallError, match="silent for 0.2 s"):
        ask(api(timeout=0.2, max_retries=0))


def test_a_stream_is_retried_only_before_its_first_token(server, api):
    server.script = [{"text": "", "broken": True}, {"text": "Half a rep", "broken": True}]
    seen = []
    with pytest.raises(CallError, match="broke off"):
        for chunk in api().stream("Hello"):
            seen.append(chunk.text)
    assert "".join(seen) == "Half a rep"
    assert len(server.requests) == 2


def test_a_closed_port_points_to_the_base_url(server, api, ask):
    provider = api(max_retries=0)
    server.shutdown()
    server.server_close()
    with pytest.raises(CallError, match="check the base URL"):
        ask(provider)


def test_a_stream_without_end_is_cut_off(server, api):
    server.script = [{"events": repeat({"delta": {"role": "assistant", "content": "and on " * 9}})}]
    first, *rest = api().stream("Hi", max_tokens=600)
    whole = sum(rest, first)
    assert (whole.response_metadata["finish_reason"], len(whole.text) < 10_000) == ("length", True)


def test_a_stream_that_drips_is_ended(server, api):
    server.script = [{"events": (time.sleep(0.02) or {"delta": {}} for _ in range(9999))}]
    with pytest.raises(CallError, match="had not finished after 1.5 s"):
        list(api(timeout=0.3).stream("Hi"))
