"""A key goes only where it belongs, and a pipeline file cannot reach it."""

import pytest

from ecn_core import InputError
from graphs import build_graph, load_pipeline
from providers import ProviderError
from stages import Stage


def failure(status, message="No", headers=None, **error):
    return {"status": status, "error": {"message": message, **error}, "headers": headers}


def test_a_key_that_the_server_echoes_is_hidden(server, api, ask):
    server.script = [failure(401, "Incorrect key sk-secret")]
    provider = api(api_key="sk-secret")
    with pytest.raises(ProviderError) as caught:
        ask(provider)
    assert "sk-secret" not in f"{caught.value} {caught.value.__cause__} {provider!r}"


def test_the_openai_key_goes_to_the_openai_provider_only(server, api, monkeypatch, ask):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-real")
    for spec in ("gpt-4", "ollama:m", "vllm:m"):
        ask(api(spec))
    assert ["sk-real" in key for key in server.keys] == [True, False, False]


def test_a_gateway_gets_its_headers(server, api, monkeypatch, ask):
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: care")
    ask(api())
    assert server.headers["X-Team"] == "care"


@pytest.fixture
def openai_secrets(monkeypatch):
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: secret\nauthorization: Bearer secret")
    for name in ("OPENAI_API_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, "secret")


@pytest.mark.parametrize("key", [None, "MY_KEY"])
def test_openai_variables_reach_no_other_server(server, api, openai_secrets, monkeypatch, key):
    monkeypatch.setenv("MY_KEY", "mine")
    own = Stage("a", "{query}", provider="gpt-4", base_url=server.url, api_key_env=key)
    for graph in (
        build_graph("standard", api("ollama:m")),
        build_graph("standard", api("vllm:m")),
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
