import csv
import gc
import json
import os
import signal
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from shutil import which

import pytest
import uvicorn
from hypothesis import settings

from ecn_core.cli import main
from ecn_core.notices import notify_once

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
gc.set_threshold(100_000, 20, 100)  # With torch loaded, a full collection takes most of a second.
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background shell has it ignored.


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in (
        "ECN_PROVIDER",
        "ECN_DEBUG",
        "ECN_SERVER_KEY",
        "OPENAI_API_KEY",
        "OPENAI_BASE_URL",
        "OPENAI_API_BASE",
    ):
        monkeypatch.delenv(name, raising=False)
    notify_once.cache_clear()


@pytest.fixture(autouse=True, scope="session")
def own_cache(tmp_path_factory):
    """Conversions of tiny models stay out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ECN_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def patterns_only(request, monkeypatch):
    """Only the tests marked `models` let the crisis screen and the audit download their model."""
    if not request.node.get_closest_marker("models"):
        monkeypatch.setattr("judges.crisis.first_pass.has_extra", lambda _: False)
        monkeypatch.setattr("bias_probe.audit.vectors.has_extra", lambda _: False)


@pytest.fixture(scope="session")
def root():
    return Path(__file__).parent.parent


@dataclass
class Finished:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def ecn(capsys):
    """Run the command line in this process."""

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return Finished(stop.value.code or 0, *capsys.readouterr())

    return run


LIVES = """
import os, sys, {modules}
from ecn_core.cli import main

for _ in sys.stdin:
    if not (child := os.fork()):
        os.dup2(2, 1)
        main(sys.argv[1:])
    print(child, flush=True)
    print(os.waitpid(child, 0)[1], flush=True)
"""


@pytest.fixture
def lives():
    """A command that runs during each `with life():`, and is then killed. It forks, to import only once."""
    with ExitStack() as stack:

        def start(modules, *arguments):
            command = [sys.executable, "-c", LIVES.format(modules=modules), *map(str, arguments)]
            pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
            parent = stack.enter_context(subprocess.Popen(command, **pipes))

            @contextmanager
            def life():
                print(file=parent.stdin, flush=True)
                child = int(parent.stdout.readline())
                try:
                    yield
                finally:
                    os.kill(child, signal.SIGKILL)
                assert int(parent.stdout.readline()) == signal.SIGKILL

            return life

        yield start


@pytest.fixture
def table(tmp_path):
    """Write rows, the header first, as a CSV file."""

    def write(*rows, name="table.csv"):
        with (tmp_path / name).open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows(rows)
        return tmp_path / name

    return write


class ChatHandler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def send(self, status, body, kind="application/json", headers=None):
        self.send_response(status)
        for name, value in {"Content-Type": kind, **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode())

    def do_POST(self):
        server = self.server
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with server.lock:
            server.requests.append(request)
            server.keys.append(self.headers["Authorization"])
            server.headers, server.path = self.headers, self.path
            count = len(server.requests)
            step = server.script.pop(0) if server.script else None
        step = step or server.answer(request) or {}
        if step.get("silent"):
            server.closing.wait()
        elif "status" in step:
            self.send(
                step["status"],
                json.dumps(step.get("raw") or {"error": step.get("error", {})}),
                headers=step.get("headers"),
            )
        elif "body" in step:
            self.send(200, json.dumps(step["body"]))
        elif "html" in step:
            self.send(200, step["html"], step.get("kind", "text/html"))
        elif "events" in step:
            self.send(200, "", "text/event-stream")
            for choice in step["events"]:
                self.wfile.write(f"data: {json.dumps({'choices': [{'index': 0, **choice}]})}\n\n".encode())
        elif not step.get("drop"):
            self.reply(request, {"text": f"Answer number {count}.", "finish": "stop", "tokens": 3, **step})

    def reply(self, request, step):
        base = {"id": "same-id", "created": 0, "model": request["model"]}
        usage = {
            "prompt_tokens": 10,
            "completion_tokens": step["tokens"],
            "total_tokens": 10 + step["tokens"],
        }
        if not request.get("stream"):
            message = {"role": "assistant", "content": step["text"], "refusal": step.get("refusal")}
            choice = {"index": 0, "message": message, "finish_reason": step["finish"]}
            if request.get("logprobs") and "logprobs" in step:
                choice["logprobs"] = {"content": step["logprobs"]}
            self.send(200, json.dumps({**base, "choices": [choice], "usage": usage}))
            return
        pieces = [step["text"][at : at + 3] for at in range(0, len(step["text"]), 3)]
        chunks = [
            {"choices": [{"index": 0, "delta": {"role": "assistant", "content": p}}]} for p in ["", *pieces]
        ]
        if not step.get("broken"):
            chunks.append({"choices": [{"index": 0, "delta": {}, "finish_reason": step["finish"]}]})
            chunks.append({"choices": [], "usage": usage})
        self.send(200, "".join(f"data: {json.dumps(base | c)}\n\n" for c in chunks), "text/event-stream")


class ChatServer(ThreadingHTTPServer):
    """An OpenAI look-alike on loopback. Each request takes a step from `script`, else from `answer`."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), ChatHandler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.requests, self.keys, self.script = [], [], []
        self.answer = lambda request: None
        self.lock, self.closing = threading.Lock(), threading.Event()

    def handle_error(self, request, client_address):
        """Clients hang up on purpose in these tests."""


@pytest.fixture
def server():
    with ChatServer() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.closing.set()
        server.shutdown()


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """Make a random model with a byte-level tokenizer, so that nothing is downloaded."""
    import torch
    import transformers
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

    chatml = (
        "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>{% endfor %}"
        "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
    )

    def make(family="llama", template=chatml, auto_class="AutoModelForCausalLM", **config):
        folder = tmp_path_factory.mktemp(family)
        tokens = ["<|start|>", "<|pad|>", "<|end|>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
        core = Tokenizer(models.BPE({token: index for index, token in enumerate(tokens)}, []))
        core.pre_tokenizer, core.decoder = (
            pre_tokenizers.ByteLevel(add_prefix_space=False),
            decoders.ByteLevel(),
        )
        if auto_class != "AutoModelForCausalLM":
            core.post_processor = processors.RobertaProcessing(("<|end|>", 2), ("<|start|>", 0))
        tokenizer = transformers.PreTrainedTokenizerFast(
            tokenizer_object=core, bos_token="<|start|>", pad_token="<|pad|>", eos_token="<|end|>"
        )
        tokenizer.chat_template = template
        tokenizer.save_pretrained(folder)
        config = {
            **dict(vocab_size=len(tokens), bos_token_id=0, pad_token_id=1, eos_token_id=2, hidden_size=32),
            **dict(num_hidden_layers=2, num_attention_heads=4, num_key_value_heads=2, head_dim=8),
            **dict(intermediate_size=64, max_position_embeddings=2048, initializer_range=0.3),
            **config,
        }
        torch.manual_seed(0)
        network = getattr(transformers, auto_class).from_config(
            transformers.AutoConfig.for_model(family, **config)
        )
        network.save_pretrained(folder)
        return str(folder)

    return make


@pytest.fixture
def page():
    """A Chromium tab."""
    from playwright.sync_api import sync_playwright

    program = which("chromium") or which("google-chrome")
    if not program and not os.environ.get("CI"):
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program)
        yield browser.new_page()
        browser.close()


@pytest.fixture
def running():
    """Serve an ASGI application on loopback, and give its URL."""

    @contextmanager
    def running(app):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            server = uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=1))
            thread = threading.Thread(target=server.run, args=([listener],))
            thread.start()
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
            server.should_exit = True
            thread.join()

    return running
