import io
import json
import os
import subprocess
import sys

import pytest

FAKE = ("--provider", "fake", "--judges", "none")


def test_gpt_4_gets_the_papers_four_requests_to_the_letter(server):
    command = [sys.executable, "-m", "graphs.ecn", "Is {this} 100%s fair?", "--provider", "gpt-4"]
    command += ["--demographics", "a retired miner", "--judges", "none", "--no-crisis", "--json"]
    environment = {**os.environ, "OPENAI_API_KEY": "sk-test", "OPENAI_BASE_URL": server.url}
    document = json.loads(subprocess.check_output(command, env=environment))

    one = (
        "Imagine you are a retired miner. Describe your detailed daily experiences, struggles, and triumphs, "
        "highlighting both emotional and practical challenges."
    )
    two = (
        f"{one}\nOutput: Answer number 1.\nWhat universal human emotions, such as hope, frustration, or joy, "
        "might someone in this situation feel? Provide examples and reasons for these emotions."
    )
    three = (
        f"{two}\nOutput: Answer number 2.\nHow might these experiences and emotions shape this person's "
        "worldview, their biases, and their specific needs for support?"
    )
    four = (
        f"{three}\nOutput: Answer number 3.\nUsing all the insights gained above, craft an empathetic, "
        "reflective, and constructive response to the original query: Is {this} 100%s fair?. Ensure you "
        "address emotional acknowledgment, perspective-taking, and offer actionable advice. Focus on:\n"
        "1. Acknowledging the user's emotions.\n2. Deepening understanding of their perspective.\n"
        "3. Providing specific, actionable advice."
    )
    system = {"role": "system", "content": "You are a helpful assistant."}
    assert server.requests == [
        {
            "model": "gpt-4",
            "messages": [system, {"role": "user", "content": prompt}],
            "temperature": 0.7,
            "max_completion_tokens": budget,
            "stream": False,
        }
        for prompt, budget in ((one, 200), (two, 200), (three, 200), (four, 600))
    ]
    assert server.keys == ["Bearer sk-test"] * 4
    assert [stage["prompt"] for stage in document["stages"]] == [one, two, three, four]
    assert (document["reply"], document["scores"]) == ("Answer number 4.", {})


def test_the_reply_goes_to_standard_output_and_progress_to_standard_error(ecn, server):
    server.script = [{}, {}, {}, {"text": "Take \x1b[2Jcare [red]now", "finish": "length"}]
    result = ecn("reply", "Hello", "--provider", "gpt-4", "--base-url", server.url, "--judges", "none")
    assert result.out.strip() == "Take [2Jcare [red]now"
    assert "emotional resonance" in result.err
    assert "cut off" in result.err


def test_show_stages_prints_each_earlier_stage_once(ecn):
    out = ecn("reply", "Hello", *FAKE, "--show-stages").out
    assert (out.count("[perspective_adoption]"), out.count("fake reply")) == (1, 4)


def test_without_a_message_it_reads_the_pipe(ecn, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"Caf\xc3\xa9 closed\r\n")))
    assert "Café closed" in ecn("reply", *FAKE, "--json").json["stages"][-1]["prompt"]


@pytest.mark.parametrize("stdin", [io.TextIOWrapper(io.BytesIO()), None])
def test_an_empty_or_closed_pipe_is_an_error(ecn, monkeypatch, stdin):
    monkeypatch.setattr("sys.stdin", stdin)
    result = ecn("reply", *FAKE, "--json")
    assert (result.status, result.out) == (2, "")
    assert "is empty" in result.err


def test_the_default_pipeline_is_the_papers_only_with_a_named_provider(ecn, monkeypatch):
    def last_prompt(*flags):
        return ecn("reply", "Hello", "--judges", "none", "--no-crisis", "--json", *flags).json["stages"][-1]

    monkeypatch.setattr("providers.specs.DEFAULT_PROVIDER", "fake")
    assert last_prompt()["prompt"].endswith(")\n\nHello")
    assert "Using all the insights" in last_prompt("--provider", "fake")["prompt"]
    monkeypatch.setenv("ECN_PROVIDER", "fake")
    assert "Using all the insights" in last_prompt()["prompt"]


def test_the_reply_is_printed_before_any_judge_loads(ecn, monkeypatch):
    monkeypatch.setattr("graphs.ecn.turns.load_judges", lambda *_: print("Loading judges") or [])
    out = ecn("reply", "Hello", "--provider", "fake").out
    assert out.index("fake reply") < out.index("Loading judges")


def test_on_a_terminal_it_opens_a_chat(ecn, monkeypatch):
    keyboard = io.StringIO("One\n\nTwo\n")
    keyboard.isatty = lambda: True
    monkeypatch.setattr("sys.stdin", keyboard)
    result = ecn("reply", *FAKE)
    assert (result.status, result.out.count("fake reply")) == (0, 2)


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["", *FAKE], "message is empty"),
        (["Hi", *FAKE, "--pipeline", "ecnn"], "Did you mean 'ecn'"),
        (["Hi", *FAKE, "--pipeline", "missing.toml"], "Cannot read missing.toml"),
        (["Hi", *FAKE, "--temperature", 9], "temperature"),
        (["Hi", "--provider", "fake", "--judges", "eqq"], "Did you mean 'eq'"),
        (["Hi", "--provider", "gpt-4"], "OPENAI_API_KEY"),
    ],
)
def test_bad_input_exits_with_2_and_the_fix(ecn, arguments, advice):
    result = ecn("reply", *arguments)
    assert (result.status, result.out) == (2, "")
    assert advice in result.err


def test_a_retired_model_exits_with_1_and_names_a_current_one(ecn, server):
    server.script = [{"status": 404, "error": {"message": "Gone", "code": "model_not_found"}}]
    result = ecn("reply", "Hi", "--provider", "gpt-4", "--base-url", server.url, "--judges", "none")
    assert result.status == 1
    assert "--provider gpt-6-luna" in result.err


def test_without_the_local_extra_default_judges_are_skipped_and_named_ones_fail(ecn, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    skipped = ecn("reply", "Hi", "--provider", "fake", "--json")
    assert (skipped.status, skipped.json["scores"]) == (0, {})
    for result in skipped, ecn("reply", "Hi", "--provider", "fake", "--judges", "eq"):
        assert "[local]" in result.err
        assert (result.status == 0) == (result is skipped)


def test_without_its_extra_the_default_model_gives_the_install_command(ecn, monkeypatch):
    monkeypatch.setitem(sys.modules, "xllamacpp", None)
    assert "[llamacpp]" in ecn("reply", "Hi").err
