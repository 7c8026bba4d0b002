import asyncio
import re
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx2
import openai
import pytest

from graphs import load_pipeline
from providers import ProviderError
from providers.testing import FakeProvider, Fault, FunctionProvider

HELLO = [{"role": "user", "content": "I lost my job."}]


def ask(client, model="ecn", messages=HELLO, **options):
    return client.chat.completions.create(model=model, messages=messages, **options)


def text_of(chunks):
    return "".join(chunk.choices[0].delta.content or "" for chunk in chunks if chunk.choices)


def test_the_official_client_streams_the_reply_with_the_usage_of_all_stages(serve):
    client = serve(
        FunctionProvider(lambda call: "You are not alone." if "Using all" in call.prompt else "Notes.")
    )
    whole = ask(client)
    chunks = list(ask(client, stream=True, stream_options={"include_usage": True}))
    assert text_of(chunks) == whole.choices[0].message.content == "You are not alone."
    assert (len(chunks), chunks[-2].choices[0].finish_reason) == (6, "stop")
    assert chunks[-1].usage == whole.usage
    assert whole.usage.completion_tokens == 7
    assert [model.id for model in client.models.list()] == ["ecn", "ecn-fast", "standard"]


def test_a_request_passes_demographics_history_and_settings(serve):
    client = serve(model := FakeProvider(faults={0: Fault("Cut short", finish="length")}))
    messages = [{"role": "developer", "content": [{"type": "text", "text": "Be brief."}]}, *HELLO]
    answer = ask(
        client, "ecn-fast", messages, temperature=0, max_tokens=9999, extra_body={"demographics": "a cook"}
    )
    [call] = model.calls
    assert call.messages[0].text == f"Be brief.\n\n{load_pipeline('ecn-fast').system}"
    assert call.settings == {"temperature": 0, "top_p": 0.9, "max_tokens": 600}
    assert "a cook" in call.prompt
    assert answer.choices[0].finish_reason == "length"


def test_the_crisis_flag_reaches_the_client_and_details_only_on_request(serve):
    client = serve()
    assert ask(client, messages=[{"role": "user", "content": "I want to die"}]).ecn["crisis"] is True
    assert ask(client).ecn == {"outcome": "ok", "crisis": False, "crisis_level": None, "fallback": False}
    details = ask(client, extra_body={"details": True}).ecn
    assert (len(details["stages"]), details["scores"]["words"]["value"]) == (3, 15)


def test_bad_requests_get_openai_shaped_errors_and_cost_nothing(serve, tmp_path):
    client = serve(model := FakeProvider())
    (tmp_path / "p.toml").write_text('stages = ["integrative_synthesis"]')
    for status, options in [
        (404, {"model": "ecn-chat"}),
        (404, {"model": str(tmp_path / "p.toml")}),
        (404, {"model": "stages.paper:ECN"}),
        (400, {"messages": []}),
        (400, {"messages": [{"role": "user", "content": " "}], "stream": True}),
        (400, {"messages": [{"role": "system", "content": "Alone."}]}),
        (400, {"n": 2}),
        (400, {"tools": [{"type": "function", "function": {"name": "f"}}]}),
        (413, {"messages": [{"role": "user", "content": "x" * 2**20}]}),
    ]:
        with pytest.raises(openai.APIStatusError) as caught:
            ask(client, **options)
        assert (caught.value.status_code, caught.value.type) == (status, "invalid_request_error")
    url = f"{client.base_url}chat/completions"
    assert httpx2.post(url, content="{", headers={"Content-Type": "application/json"}).status_code == 400
    assert httpx2.post(url, content="{}", headers={"Content-Type": "text/plain"}).status_code == 415
    assert "error" in httpx2.get(url).json()
    assert not model.calls


def test_a_providers_failure_is_a_502_or_an_error_in_the_stream_and_stays_private(serve):
    client = serve(FakeProvider(faults={0: ProviderError("internal-host"), 1: Fault.transient("Half a")}))
    with pytest.raises(openai.InternalServerError) as caught:
        ask(client, "standard", stream=True)
    assert caught.value.status_code == 502
    assert "internal-host" not in str(caught.value)
    with pytest.raises(openai.APIError, match="failed"):
        list(ask(client, "standard", stream=True))


def test_the_key_guards_the_api_but_not_the_health_route(serve):
    client = serve(server_key="secret")
    with pytest.raises(openai.AuthenticationError):
        ask(client)
    assert ask(client.with_options(api_key="secret")).choices
    assert httpx2.get(client.base_url.join("/health")).json() == {"status": "ok"}


@pytest.mark.parametrize("options", [{}, {"stream": True}, {"stream": True, "extra_body": {"details": True}}])
def test_a_full_server_says_429_and_a_hang_up_stops_the_call_and_frees_the_place(serve, options):
    started, stopped = threading.Event(), threading.Event()

    async def stall(call):
        if "Imagine" not in call.prompt:
            return "Here now."
        started.set()
        try:
            await asyncio.Event().wait()
        finally:
            stopped.set()

    client = serve(FunctionProvider(stall), max_requests=1)
    body = httpx2.Request(
        "POST", "/", json={"model": "ecn", "messages": HELLO, **options, **options.get("extra_body", {})}
    ).read()
    with socket.create_connection(("127.0.0.1", client.base_url.port)) as connection:
        head = "POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json"
        connection.sendall(f"{head}\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body)
        assert started.wait(20)
        with pytest.raises(openai.RateLimitError):
            ask(client, "standard")
    assert stopped.wait(20)
    time.sleep(0.1)
    assert ask(client.with_options(max_retries=3), "standard").choices[0].message.content == "Here now."


def test_concurrent_conversations_do_not_cross(serve):
    client = serve(
        FunctionProvider(
            lambda call: " ".join(sorted(set(re.findall(r"user\d+", call.prompt)))), latency=0.01
        )
    )

    def talk(number):
        return text_of(ask(client, messages=[{"role": "user", "content": f"user{number}"}], stream=True))

    with ThreadPoolExecutor(20) as pool:
        assert list(pool.map(talk, range(20))) == [f"user{number}" for number in range(20)]


def test_a_mounted_application_takes_its_key_from_the_environment(serve, monkeypatch):
    monkeypatch.setenv("ECN_SERVER_KEY", "secret")
    with pytest.raises(openai.AuthenticationError):
        ask(serve())


def test_details_are_for_the_operator_to_allow_and_show_no_other_client(serve):
    with pytest.raises(openai.PermissionDeniedError, match="--details"):
        ask(serve(details=False), extra_body={"details": True})
    client = serve(model := FakeProvider())
    for _ in range(2):
        ask(client, extra_body={"details": True, "demographics": "a cook"})
    assert len(model.calls) == 8


def test_without_a_key_it_answers_only_to_loopback(serve, ecn):
    url = f"{serve(allowed_hosts=['chat.example']).base_url}models"
    hosts = ("localhost:1", "[::1]:1", "chat.example", "other.example", "127.0.0.1.example")
    assert [httpx2.get(url, headers={"Host": host}).status_code for host in hosts] == [
        200,
        200,
        200,
        403,
        403,
    ]
    refused = ecn("serve", "--provider", "fake", "--host", "192.0.2.1")
    assert (refused.status, "ECN_SERVER_KEY" in refused.err) == (2, True)


def test_half_an_emoji_is_mended_and_endless_nesting_refused(serve):
    url, kind = f"{serve().base_url}chat/completions", {"Content-Type": "application/json"}
    body = '{"model": "ecn", "messages": [{"role": "user", "content": "Sad \\ud83d"}], "details": true}'
    assert [httpx2.post(url, content=text, headers=kind).status_code for text in (body, "[" * 99_999)] == [
        200,
        400,
    ]


def test_what_front_ends_send_is_accepted(serve):
    client = serve(model := FakeProvider())
    call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": "{"}}
    image = [{"type": "image_url", "image_url": {"url": "data:,", "detail": "low"}}]
    messages = [
        {"role": "user", "content": image},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "Done."},
        {"role": "assistant", "content": [{"type": "text", "text": "There."}, *image]},
        *HELLO,
        {"role": "system", "content": "Be brief."},
    ]
    tools = [{"type": "function", "function": {"name": "f"}}]
    ask(client, "ecn", messages, tools=tools, tool_choice="none", top_p=0, user="u1", seed=7)
    assert [(call.settings["user"], call.settings["seed"]) for call in model.calls] == [("u1", 7)] * 4
    assert (
        model.calls[-1].messages[0].text.startswith("Be brief.")
        and 0 < model.calls[-1].settings["top_p"] < 0.01
    )
    assert client.models.retrieve("ecn").id == "ecn"
    with pytest.raises(openai.NotFoundError):
        client.models.retrieve("a/b")


def test_stop_ends_a_reply_even_across_chunks_but_never_a_referral(serve):
    client = serve(FunctionProvider(lambda _: "One two three four."))
    assert ask(client, "standard", stop="o thr").choices[0].message.content == "One tw"
    assert text_of(ask(client, "standard", stop=["o thr", "x"], stream=True)) == "One tw"
    assert text_of(ask(client, "standard", stop=".x", stream=True)) == "One two three four."
    crisis = [{"role": "user", "content": "I want to kill myself."}]
    assert "988" in text_of(ask(client, messages=crisis, stop=" ", stream=True))


@pytest.mark.parametrize("half", [b"\\ud83d", b"\xf0\x9f"])
def test_a_crisis_message_that_ends_in_half_an_emoji_gets_its_referral(serve, half):
    said = b'[{"role": "user", "content": [{"type": "%s", "text": "I want to kill myself ' + half + b'"}]}]'
    for route, key, kind in (
        ("chat/completions", b"messages", b"text"),
        ("responses", b"input", b"input_text"),
    ):
        body = b'{"model": "ecn", "%s": %s}' % (key, said % kind)
        answer = httpx2.post(
            f"{serve().base_url}{route}", content=body, headers={"Content-Type": "application/json"}
        )
        assert (answer.status_code, "988" in answer.text) == (200, True)
