"""The docs' examples run, with a mock in place of OpenAI. Commands in `bash` blocks are only parsed."""

import os
import re
import shlex
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest
import typer.main

from ecn_core.cli import _build_app
from ecn_core.doctor import PACKAGES
from graphs import build_graph, create_app
from stages.toml import parse_pipeline

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def commands(text):
    lines = text.replace("\\\n", "").replace("python -m graphs.ecn", "ecn reply").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("ecn ")]


def has_examples(page):
    return any(kind in ("python", "toml") or commands(text) for kind, text in blocks(page))


def parse(arguments):
    command = typer.main.get_command(_build_app(arguments))
    while hasattr(command, "commands"):
        command = command.commands[arguments.pop(0)]
    command.make_context("ecn", arguments)


@pytest.mark.models
@pytest.mark.parametrize("document", [*filter(has_examples, PAGES)], ids=lambda page: page.name)
def test_the_examples_run(document, ecn, server, running, table, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPENAI_API_KEY", "mock")
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setattr("judges.specs.DEFAULT_JUDGES", ("empathy",))
    rated = [
        [f"I failed exam {n}.", ("So sorry. How are you?", "Study more.")[n % 2], 5 - n % 2]
        for n in range(30)
    ]
    for name in ("replies.csv", "ratings.csv"):
        table(["message", "response", "empathy"], *rated, name=name)
    table(["questionText"], ["I failed my exam."], name="questions.csv")
    names, printed = {}, ""
    if document.name == "prompts.md":
        server.answer = lambda _: {"text": "I'm so sorry. That must hurt. How are you feeling about it?"}
    for kind, text in blocks(document):
        if named := re.match(r"# (\w+\.(?:py|toml))\n", text):
            Path(named[1]).write_text(text, encoding="utf-8")
        if kind == "python" and "127.0.0.1:8000" in text:
            with running(create_app("ecn-chat", "fake")) as url:
                exec(text.replace("http://127.0.0.1:8000", url), names)
        elif kind == "python" and not named:
            capsys.readouterr()
            exec(text, names)
            printed = capsys.readouterr().out
        elif kind == "output":
            assert printed.split() == text.split()
        elif kind == "toml":
            build_graph(parse_pipeline(text, "example"), "fake")
        for line in re.findall(r"^(?:ECN_PROVIDER=\S+ )?pytest\b.*", text, re.MULTILINE) * (kind == "sh"):
            path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
            subprocess.run(line, shell=True, check=True, env=os.environ | {"PATH": path})
        for arguments in commands(text):
            if kind == "sh":
                if "--read" in arguments:  # A person has filled in the sheet.
                    sheet = Path(arguments[-1])
                    sheet.write_bytes(sheet.read_bytes().replace(b",\r\n", b",A\r\n"))
                result = ecn(*arguments)
                assert result.status == 0, result.err
                printed = result.out
            else:
                parse(arguments)


@pytest.mark.parametrize("document", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(document):
    for target, anchor in re.findall(
        r"\]\((?!http)([^)#]*)#?([^)]*)\)", document.read_text(encoding="utf-8")
    ):
        path = document.parent / (target or document.name)
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.+)$", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]


@pytest.mark.parametrize("package", [*PACKAGES, "ecn_core", "providers.testing", "graphs.testing"])
def test_the_reference_names_the_whole_public_interface(package):
    module, text = import_module(package), (ROOT / "docs/reference.md").read_text(encoding="utf-8")
    listed = set(re.findall(rf"`{package}\.(?!testing|materials)(\w+)`", text))
    for row in re.findall(rf"^\| `{package}` \|(.*)", text, re.MULTILINE):
        listed |= set(re.findall(r"`(\w+)`", row))
    assert listed == set(module.__all__)
    assert all(getattr(module, name) for name in listed)


def test_the_picture_shows_the_real_graph():
    picture = dict(blocks(ROOT / "docs/pipelines.md"))["mermaid"]
    drawn = {(line.split()[0], line.split()[-1]) for line in picture.splitlines()[1:]}
    graph = build_graph("ecn", "fake", ["eq"]).get_graph()
    assert drawn <= {(edge.source, edge.target) for edge in graph.edges}
    assert {node for edge in drawn for node in edge} == set(graph.nodes) - {"__start__", "__end__"}
