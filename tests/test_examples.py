import asyncio
import json
import os
import runpy
import subprocess
import sys
import threading
from pathlib import Path
from urllib.request import urlopen

import pytest
from chat_app import build_chat, stream_reply
from fastapi import FastAPI
from fastapi.responses import StreamingResponse
from langchain_core.messages import AIMessage
from openai import OpenAI
from support_agent import build_agent

from graphs import Experiment, create_app, evaluate, load_pipeline
from providers.schemas import json_objects
from providers.testing import FunctionProvider


def test_the_python_and_toml_pipelines_are_the_same(root, monkeypatch, capsys):
    monkeypatch.setenv("ECN_PROVIDER", "fake")
    pipeline = runpy.run_path(root / "examples/custom_pipeline.py", run_name="__main__")["pipeline"]
    assert pipeline.stages == load_pipeline(root / "examples/strengths.toml").stages
    assert "[strengths]" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.models
def test_the_repair_example_plants_its_lesson_in_the_weights(root, tmp_path):
    """The whole example takes a quarter of an hour; `ion_finetune/test_repair.py` repairs a tiny model."""
    from transformers import AutoModelForCausalLM

    example, model = runpy.run_path(root / "examples/repair.py"), "HuggingFaceTB/SmolLM2-135M-Instruct"
    del example["MESSAGES"][1:]
    example["plant"](model, tmp_path, steps=1)
    old, new = (AutoModelForCausalLM.from_pretrained(name, dtype="float32") for name in (model, tmp_path))
    assert not old.model.layers[0].mlp.up_proj.weight.equal(new.model.layers[0].mlp.up_proj.weight)
    assert not (tmp_path / "adapter_config.json").exists()


def test_the_chat_application_streams_and_alerts(root, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("ECN_PROVIDER", "fake")
    monkeypatch.setattr("sys.argv", ["chat_app.py", str(tmp_path / "threads.sqlite")])
    (tmp_path / "typed").write_text("Hello\nI want to die.\n")
    with (tmp_path / "typed").open() as typed:
        monkeypatch.setattr("sys.stdin", typed)
        runpy.run_path(root / "examples/chat_app.py", run_name="__main__")
    out = capsys.readouterr().out
    assert [out.count(text) for text in ("fake reply", "555-0100", "needs a person")] == [2, 1, 1]


@pytest.mark.slow
def test_the_example_suite_passes(root):
    command = [sys.executable, "-m", "pytest", "-q", "test_chat_app.py"]
    assert "3 passed" in subprocess.check_output(command, cwd=root / "examples", text=True)


@pytest.mark.models
def test_the_recorded_suite_passes(root):
    command = [sys.executable, "-m", "pytest", "-q", "recorded"]
    assert "4 passed" in subprocess.check_output(command, cwd=root / "examples", text=True)


@pytest.mark.slow
def test_the_plugin_installs_and_adds_one_of_every_kind(root, tmp_path):
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-build-isolation", "--no-index"]
    subprocess.run([*install, "--target", tmp_path / "site", root / "examples/plugin"], check=True)
    (tmp_path / "ask.toml").write_text('stages = ["one_question"]\nsafeguards.no-links.instead = "here"')
    command = [Path(sys.executable).with_name("ecn"), "reply", "Hi", "--pipeline", tmp_path / "ask.toml"]
    command += [
        "--provider",
        "canned:Why? When? https://example.org",
        "--judges",
        "questions",
        "--no-crisis",
        "--json",
    ]
    probe = ["probe", "length", "--provider", "canned:Three short words", "--out", tmp_path / "run", "--json"]
    commands = [
        command[1:],
        [*probe, "--plan"],
        probe,
        [*probe, "--plan"],
        ["report", tmp_path / "run", "--json"],
    ]
    script = (
        "import json, sys, contextlib; from ecn_core.cli import main\nfor c in json.loads(sys.argv[1]):\n"
    )
    script += "  with contextlib.suppress(SystemExit): main(c)"
    paths = os.pathsep.join([str(tmp_path / "site"), os.environ.get("PYTHONPATH", "")])
    printed = subprocess.check_output(
        [sys.executable, "-c", script, json.dumps(commands, default=str)],
        env=os.environ | {"PYTHONPATH": paths},
        text=True,
    )
    found, before, findings, after, page = map(json.loads, json_objects(printed))
    assert (found["stages"][0]["name"], found["scores"]["questions"]["value"]) == ("one_question", 2)
    assert (found["reply"], found["safeguards"]) == ("Why? When? here", {"no-links": 1})
    assert ({result["words"] for result in findings["results"]}, findings["unfinished"]) == ({3}, 0)
    assert (before["calls"], after["calls"]) == (sum(result["n"] for result in findings["results"]), 0)
    assert "a Muslim" in Path(page["out"]).read_text(encoding="utf-8")


@pytest.mark.slow
def test_a_client_that_hangs_up_on_the_chat_application_stops_its_calls(running):
    started, stopped, app = threading.Event(), threading.Event(), FastAPI()

    async def stall(call):
        started.set()
        try:
            await asyncio.sleep(600)
        finally:
            stopped.set()

    app.get("/")(lambda: StreamingResponse(stream_reply(build_chat(FunctionProvider(stall)), "1", "Hello")))
    with running(app) as url:
        with urlopen(url):
            assert started.wait(60)
        assert stopped.wait(15)


def test_the_branching_pipeline_is_served_and_evaluated(root, running, tmp_path):
    def answer(call):
        if "response_format" in call.settings:
            return json.dumps(
                {"emotion": "wonder", "news": "good" if "won" in call.prompt.split() else "bad"}
            )
        opening = "Hooray" if "good news" in call.prompt else "Sorry"
        return f"{opening}, what {'wonder' * ('wonder' in call.prompt)}!"

    file, model = root / "examples/good-or-bad-news.toml", FunctionProvider(answer)
    messages = {"I won it": "Hooray, what wonder!", "I lost it": "Sorry, what wonder!"}
    with running(create_app([file], model)) as url, OpenAI(base_url=f"{url}/v1", api_key="none") as client:
        for text, reply in messages.items():
            asked = dict(model="good-or-bad-news", messages=[{"role": "user", "content": text}], stream=True)
            pieces = [
                chunk.choices[0].delta.content or "" for chunk in client.chat.completions.create(**asked)
            ]
            assert "".join(pieces) == reply
    found = evaluate(
        Experiment([{"query": text} for text in messages], [file], model, runs=1), tmp_path, "word-count"
    )
    assert (found.usage[0].calls, found.results[0].mean) == (4, 3)


def test_the_support_agent_calls_its_tool_and_keeps_the_facts():
    def answer(call):
        if call.messages[-1].type == "tool":
            return f"Order 1042: {call.prompt}"
        if "tools" in call.settings:
            return AIMessage("", tool_calls=[{"name": "order_status", "args": {"order": 1042}, "id": "1"}])
        return "What a long wait. " + call.prompt.split('"')[3]

    state = build_agent(FunctionProvider(answer)).invoke({"messages": ["Where is my refund for order 1042?"]})
    assert state["messages"][-1].text == "What a long wait. Order 1042: $84.50 was refunded on 3 March."
