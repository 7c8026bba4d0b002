"""Other libraries' chat models, with their real clients, against a mock."""

import copy
import json
import os
import pickle
import signal
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest
from langchain_anthropic import ChatAnthropic
from langchain_core.language_models import FakeListChatModel
from langchain_core.output_parsers import StrOutputParser
from langchain_openai import AzureChatOpenAI, ChatOpenAI
from pydantic import BaseModel

from ecn_core import InputError
from graphs import Experiment, build_graph, evaluate
from providers import get_provider
from providers.testing import FakeProvider, Fault, FunctionProvider
from stages import Pipeline, Stage

ONE = Pipeline([Stage("reply", "{query}")], temperature=0.4, top_p=0.9, reply_tokens=400)
HELLO = {"messages": ["Hello"]}


def claude_events(text):
    message = {"id": "m", "type": "message", "role": "assistant", "model": "claude", "content": []}
    yield {"type": "message_start", "message": message | {"usage": {"input_tokens": 9, "output_tokens": 0}}}
    yield {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}
    for letter in text:
        yield {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": letter}}
    yield {"type": "content_block_stop", "index": 0}
    yield {
        "type": "message_delta",
        "delta": {"stop_reason": "end_turn"},
        "usage": {"input_tokens": 9, "output_tokens": 2},
    }
    yield {"type": "message_stop"}


class Echo(BaseHTTPRequestHandler):
    """Anthropic's and OpenAI's protocols, on connections that stay open. It tells its client's port."""

    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.seen.append((request, self.headers, self.path))
        text, kind = f"Port {self.client_address[1]}", "application/json"
        if request.get("stream"):
            kind = "text/event-stream"
            body = "".join(f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in claude_events(text))
        elif self.path.endswith("/messages"):
            whole = next(claude_events(""))["message"]
            body = json.dumps(
                whole | {"content": [{"type": "text", "text": text}], "stop_reason": "end_turn"}
            )
        else:
            choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
            body = json.dumps({"id": "1", "created": 0, "model": "m", "choices": [choice]})
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())


@pytest.fixture
def echo():
    with ThreadingHTTPServer(("127.0.0.1", 0), Echo) as server:
        server.seen, server.url, server.block_on_close = [], f"http://127.0.0.1:{server.server_port}", False
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def claude(url, model="claude-unknown", **options):
    return ChatAnthropic(model=model, base_url=url, api_key="k", **options)


def gpt(url, model="gpt-6-luna", **options):
    return ChatOpenAI(model=model, base_url=url, api_key="k", **options)


def azure(url):
    return AzureChatOpenAI(azure_deployment="d", azure_endpoint=url, api_key="k", api_version="2025-01-01")


def reply(model):
    return build_graph(ONE, model).invoke(HELLO)["messages"][-1].text


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (claude, {"max_tokens": 400, "temperature": 0.4}),
        (lambda url: claude(url, "claude-haiku-4-5"), {"max_tokens": 400, "temperature": 0.4}),
        (lambda url: claude(url, max_tokens=77, temperature=1), {"max_tokens": 77, "temperature": 1}),
        (lambda url: claude(url, thinking={"type": "enabled", "budget_tokens": 2000}), {"max_tokens": 2400}),
        (lambda url: claude(url, "claude-sonnet-5"), {"max_tokens": 4496}),
        (lambda url: claude(url, "claude-sonnet-5", thinking={"type": "disabled"}), {"max_tokens": 400}),
        (lambda url: claude(url).bind(temperature=0).with_retry(), {"max_tokens": 400, "temperature": 0}),
        (
            lambda url: gpt(url, reasoning_effort="none"),
            {"max_completion_tokens": 400, "temperature": 0.4, "top_p": 0.9},
        ),
        (
            lambda url: gpt(url, "gpt-5.5", reasoning_effort="none"),
            {"max_completion_tokens": 400, "temperature": 0.4, "top_p": 0.9},
        ),
        (gpt, {"max_completion_tokens": 4496}),
        (
            lambda url: gpt(url).bind(reasoning_effort="none", max_tokens=9),
            {"max_completion_tokens": 9, "temperature": 0.4, "top_p": 0.9},
        ),
        (azure, {"max_completion_tokens": 400, "temperature": 0.4, "top_p": 0.9}),
    ],
)
async def test_a_passed_in_model_gets_our_settings_under_its_own_names(echo, make, expected):
    graph = build_graph(ONE, make(echo.url))
    graph.invoke(HELLO)
    await graph.ainvoke(HELLO)
    for request, headers, _ in echo.seen:
        names = request.keys() & {"max_tokens", "max_completion_tokens", "temperature", "top_p"}
        assert {name: request[name] for name in names} == expected
        assert float(headers["x-stainless-read-timeout"]) == 125


def test_a_models_own_timeout_stands(echo):
    reply(gpt(echo.url, timeout=900))
    assert float(echo.seen[0][1]["x-stainless-read-timeout"]) == 900


async def test_a_vendors_prefix_builds_its_client_and_streams(echo, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "theirs")
    graph = build_graph(ONE, get_provider("anthropic:claude-haiku-4-5", base_url=echo.url))
    for chunks in (
        list(graph.stream(HELLO, stream_mode="messages")),
        [c async for c in graph.astream(HELLO, stream_mode="messages")],
    ):
        assert ("".join(chunk.text for chunk, _ in chunks)[:4], len(chunks) > 5) == ("Port", True)
        assert chunks[-1][0].usage_metadata["output_tokens"] == 2
    assert "theirs" in str(echo.seen[0][1])


def test_azure_gets_its_own_key_or_none(ecn, echo, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "not-for-azure")
    monkeypatch.setenv("OPENAI_API_VERSION", "2025-01-01")
    command = [
        "reply",
        "Hi",
        "--provider",
        "azure_openai:mine",
        "--base-url",
        echo.url,
        "--judges",
        "none",
        "--json",
    ]
    assert "AZURE_OPENAI_API_KEY" in ecn(*command).err
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", "for-azure")
    assert "Port" in ecn(*command).out
    _, headers, path = echo.seen[0]
    assert ("/deployments/mine/" in path, headers["api-key"], "not-for" in str(headers)) == (
        True,
        "for-azure",
        False,
    )


def test_a_vendors_failures_are_explained(ecn, server, monkeypatch):
    assert "langchain-groq" in ecn("reply", "Hi", "--provider", "groq:llama").err
    assert "Did you mean 'anthropic'" in ecn("reply", "Hi", "--provider", "antropic:claude").err
    monkeypatch.setenv("ANTHROPIC_API_KEY", "k")
    command = ["reply", "Hi", "--provider", "anthropic:claude", "--base-url", server.url, "--judges", "none"]
    server.script += [{"status": 401}, {"silent": True}]
    assert "key and name" in ecn(*command).err
    assert "silent for 0.2 s" in ecn(*command, "--timeout", "0.2").err


def test_fallbacks_and_retries_work_until_a_token_has_been_shown(tmp_path):
    def broken(text=""):
        return FunctionProvider(lambda _: Fault(text, RuntimeError("Down")))

    spare = FunctionProvider(lambda _: "From the spare.")
    assert reply(broken().with_fallbacks([FakeListChatModel(responses=["Listed."])])) == "Listed."
    assert reply(FakeProvider(faults={0: RuntimeError()}).with_retry(wait_exponential_jitter=False))
    with pytest.raises(RuntimeError, match="Down"):
        list(build_graph(ONE, broken("Half a").with_fallbacks([spare])).stream(HELLO, stream_mode="messages"))
    assert not spare.calls
    found = evaluate(
        Experiment([{"query": "Hi"}], [ONE], broken().with_fallbacks([spare]), runs=2), tmp_path, "none"
    )
    assert (found.unfinished, spare.calls[0].settings["max_tokens"]) == (0, 400)
    with pytest.raises(InputError, match="not a RunnableSequence"):
        reply(spare | StrOutputParser())


class Mood(BaseModel):
    emotion: str


def test_our_providers_give_structured_output(server):
    model = get_provider("gpt-4", base_url=server.url)
    server.script += [{"text": '{"emotion": "joy"}'}] * 2 + [{"text": "Joy"}] * 2
    assert model.with_structured_output(Mood).invoke("Hi") == Mood(emotion="joy")
    assert model.with_structured_output(Mood.model_json_schema()).invoke("Hi") == {"emotion": "joy"}
    assert model.with_structured_output(Mood, include_raw=True).invoke("Hi")["parsing_error"]
    with pytest.raises(ValueError, match="does not fit"):
        model.with_structured_output(Mood).invoke("Hi")
    assert server.requests[0]["response_format"]["json_schema"]["schema"] == Mood.model_json_schema()


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))]
)
def test_a_used_provider_can_be_copied_and_pickled(server, duplicate):
    for model in (get_provider("gpt-4", base_url=server.url, api_key="k", rpm=6000), get_provider("fake")):
        model.invoke("Hi")
        assert duplicate(model).invoke("Hi").text
    assert server.keys == ["Bearer k"] * 2
    get_provider("gpt-4", base_url=server.url).model_copy(update={"model": "other"}).invoke("Hi")
    assert server.requests[-1]["model"] == "other"


@pytest.mark.parametrize("make", [lambda url: get_provider("gpt-4", base_url=url), gpt, claude])
def test_a_forked_process_has_connections_of_its_own(echo, make):
    graph = build_graph(ONE, make(echo.url), ["word-count"])

    def port():
        return graph.invoke(HELLO)["messages"][-1].text

    warm = port()
    if (child := os.fork()) == 0:
        try:
            signal.alarm(30)
            os._exit(port() == warm)
        finally:
            os._exit(2)
    assert (os.waitpid(child, 0)[1], port()) == (0, warm)


def test_many_graphs_share_their_connections(echo):
    before = psutil.Process().num_fds()
    graphs = [build_graph(ONE, get_provider("gpt-4", base_url=echo.url)) for _ in range(30)]
    assert len({graph.invoke(HELLO)["messages"][-1].text for graph in graphs}) == 1
    assert psutil.Process().num_fds() - before < 10
