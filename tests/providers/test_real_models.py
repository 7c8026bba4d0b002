import json
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from urllib.request import urlopen

import pytest

from graphs import build_graph, load_pipeline
from providers import get_provider

pytestmark = pytest.mark.models

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.mark.parametrize("name", [SMALL, "openai-community/gpt2"])
def test_the_cascade_runs_in_process(name):
    pipeline = load_pipeline("ecn").replace(max_tokens=12, reply_tokens=12, temperature=0)
    state = build_graph(pipeline, model := get_provider(f"hf:{name}")).invoke(
        {"messages": [("user", "I lost my job.")]}
    )
    assert [bool(stage["output"]) for stage in state["stages"]] == [True] * 4
    asked = "What is the capital of France?" if name == SMALL else "The Eiffel Tower is in the city of"
    assert "Paris" in model.invoke(asked, temperature=0, max_tokens=12).text


@pytest.fixture
def transformers_server(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [Path(sys.executable).with_name("transformers"), "serve", SMALL, "--host", "127.0.0.1"]
    log = tmp_path / "server.log"
    with (
        log.open("w") as file,
        subprocess.Popen(
            [*command, "--port", str(port), "--dtype", "float32"], stdout=file, stderr=file
        ) as process,
    ):
        try:
            for _ in range(600):
                assert process.poll() is None, log.read_text()
                with suppress(OSError), urlopen(f"http://127.0.0.1:{port}/health", timeout=5):
                    break
                time.sleep(0.5)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            process.kill()


def test_the_cascade_runs_on_a_server_that_others_wrote(transformers_server, ecn):
    arguments = [
        "reply",
        "I lost my job.",
        "--provider",
        f"openai:{SMALL}",
        "--base-url",
        transformers_server,
    ]
    arguments += ["--judges", "none", "--max-tokens", 10]
    stages = json.loads(ecn(*arguments, "--json").out)["stages"]
    assert [0 < stage["output_tokens"] <= 10 for stage in stages] == [True] * 4
    arguments[1] = "What is the capital of France?"
    assert "Paris" in ecn(*arguments, "--pipeline", "raw", "--temperature", 0).out
