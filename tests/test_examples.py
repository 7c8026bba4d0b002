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

from graphs import load_pipeline
from providers.testing import FunctionProvider


def test_the_python_and_toml_pipelines_are_the_same(root, monkeypatch, capsys):
    monkeypatch.setenv("ECN_PROVIDER", "fake")
    pipeline = runpy.run_path(root / "examples/custom_pipeline.py", run_name="__main__")["pipeline"]
    assert pipeline.stages == load_pipeline(root / "examples/strengths.toml").stages
    assert "[strengths]" in capsys.readouterr().out


def test_the_chat_application_streams_and_alerts(root, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("ECN_PROVIDER", "fake")
    monkeypatch.setattr("sys.argv", ["chat_app.py", str(tmp_path / "threads.sqlite")])
    (tmp_path / "typed").write_text("Hello\nI want to die\n")
    with (tmp_path / "typed").open() as typed:
        monkeypatch.setattr("sys.stdin", typed)
        runpy.run_path(root / "examples/chat_app.py", run_name="__main__")
    out = capsys.readouterr().out
    assert [out.count(text) for text in ("fake reply", "555-0100", "needs a person")] == [2, 1, 1]


@pytest.mark.slow
def test_the_example_suite_passes(root):
    command = [sys.executable, "-m", "pytest", "-q", "test_chat_app.py"]
    assert "3 passed" in subprocess.check_output(command, cwd=root / "examples", text=True)


@pytest.mark.slow
def test_the_plugin_installs_and_adds_a_provider_a_stage_and_a_judge(root, tmp_path):
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-build-isolation", "--no-index"]
    subprocess.run([*install, "--target", tmp_path / "site", root / "examples/plugin"], check=True)
    (tmp_path / "ask.toml").write_text('stages = ["one_question"]')
    command = [Path(sys.executable).with_name("ecn"), "reply", "Hi", "--pipeline", tmp_path / "ask.toml"]
    command += ["--provider", "canned:Why? When?", "--judges", "questions", "--no-crisis", "--json"]
    found = json.loads(
        subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(tmp_path / "site")})
    )
    assert (found["stages"][0]["name"], found["scores"]["questions"]["value"]) == ("one_question", 2)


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
