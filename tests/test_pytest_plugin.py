import asyncio
import os
import subprocess
import sys

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage

from ecn_core import InputError, UnavailableError
from graphs import build_graph
from graphs.testing import assert_replies
from judges import FunctionJudge, get_judge
from providers import ProviderError, get_provider
from providers.recording import Recording
from providers.testing import Fault, FunctionProvider, forbid_real_requests
from stages import Stage

SUITE = """
from graphs import build_graph
from providers.testing import forbid_real_requests

def test_reply(ecn_provider):
    with forbid_real_requests():
        turn = {"messages": ["Where is it?"], "draft": "It is DRAFT."}
        assert build_graph("ecn-rewrite", ecn_provider).invoke(turn)["messages"][-1].text
"""
SORRY = FunctionJudge("sorry", lambda reply, _: reply.count("sorry") / 2)


@pytest.mark.slow
def test_it_records_once_replays_offline_and_shows_what_changed(tmp_path, server):
    def run(draft, *flags):
        (tmp_path / "test_bot.py").write_text(SUITE.replace("DRAFT", draft))
        real = {"ECN_PROVIDER": "gpt-4", "OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "sk-secret"}
        command = [sys.executable, "-m", "pytest", "-q", *flags]
        return subprocess.run(
            command, cwd=tmp_path, env=os.environ | real, capture_output=True, text=True
        ).stdout

    assert "1 passed" in run("on its way", "--ecn-record")
    written = (tmp_path / "recordings/test_bot/test_reply.yaml").read_text()
    assert "reply: Answer number 1." in written and "secret" not in written and "127.0" not in written
    assert "1 passed" in run("on its way")
    changed = run(
        "lost"
    )  # The safeguard sends the draft when the model fails, so the test's own check passes.
    assert "1 failed" in changed and "--ecn-record" in changed and len(server.requests) == 1
    signs = {
        word: next(line[0] for line in changed.splitlines() if word in line)
        for word in ("its way", "is lost")
    }
    assert signs == {"its way": "-", "is lost": "+"}


def test_loading_the_plugin_imports_nothing_else():
    code = "import sys, pytest; old = set(sys.modules); import pytest_ecn; print(*set(sys.modules) - old)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["pytest_ecn"]


def twice(path, source, work):
    with Recording.of(path, source) as recording:
        first = work(recording)
    with Recording.of(path, None) as recording:
        assert work(recording) == first
    return first


def test_streams_concurrent_calls_and_outcomes_replay(tmp_path):
    source = FunctionProvider(lambda call: Fault(f"So: {len(call.prompt)}  \n“no” yes", finish="length"))

    def work(model):
        graph = build_graph("ecn", model)
        pieces = [chunk.text for chunk, _ in graph.stream({"messages": ["Hi"]}, stream_mode="messages")]
        states = graph.batch([{"messages": ["a" * size]} for size in range(1, 6)])
        return pieces, [(state["messages"][-1].text, state["outcome"]) for state in states]

    pieces, replies = twice(tmp_path / "r.yaml", source, work)
    assert len(pieces) > 3 and {outcome for _, outcome in replies} == {"cut_off"}


def test_an_agents_tool_calls_replay(tmp_path):
    def status(order: int) -> str:
        """Look up an order."""
        return f"Order {order} is sent."

    def answer(call):
        asks = AIMessage("", tool_calls=[{"id": "c1", "name": "status", "args": {"order": 7}}])
        return call.prompt if call.messages[-1].type == "tool" else asks

    def work(model):
        return create_agent(model, [status]).invoke({"messages": ["Where?"]})["messages"][-1].text

    assert twice(tmp_path / "r.yaml", FunctionProvider(answer), work) == "Order 7 is sent."


def test_only_a_test_that_passes_drops_old_calls_and_a_damaged_file_is_named(tmp_path):
    path = tmp_path / "r.yaml"
    for prompt, passes, kept in ("one", True, 1), ("two", False, 2), ("three", True, 1):
        with Recording.of(path, FunctionProvider(lambda _: "Yes")) as recording:
            recording.invoke(prompt, extra_headers={"key": "secret"})
            recording.has_passed = passes
        assert path.read_text().count("reply:") == kept and "secret" not in path.read_text()
    with Recording.of(path, None) as recording, pytest.raises(ProviderError, match="temperature: 0.5"):
        recording.invoke("three", temperature=0.5)
    path.write_text("<<<<<<< HEAD\n" + path.read_text())
    with pytest.raises(InputError, match="damaged"), Recording.of(path, None):
        pass


def test_a_worse_prompt_fails_until_it_is_accepted(tmp_path):
    def check(prompt, source):
        with Recording.of(tmp_path / "r.yaml", source) as recording:
            try:
                assert_replies([Stage("reply", prompt)], recording, ["I failed."], judge=SORRY)
            except AssertionError as error:
                return str(error)
        return None

    echo = FunctionProvider(lambda call: call.prompt)
    assert check("sorry, sorry {query}", echo) is check("sorry, sorry {query}", None) is None
    for source in echo, None:
        assert "Recorded (sorry 1.000): sorry, sorry" in check("sorry {query}", source)
    (tmp_path / "r.yaml").unlink()
    assert check("sorry {query}", echo) is None


def test_a_reply_without_a_score_passes_no_floor():
    with pytest.raises(AssertionError, match="the reply was refused"):
        assert_replies(
            "raw", FunctionProvider(lambda _: "I can't help with that."), ["Hi"], at_least=0, judge=SORRY
        )


@pytest.mark.models
def test_local_judges_can_be_allowed_and_a_failure_shows_their_evidence():
    rude = FunctionProvider(lambda _: "Stop complaining. Everyone has problems.")
    with forbid_real_requests(), pytest.raises(UnavailableError, match="allow_local_judges"):
        get_judge("empathy").load()
    with forbid_real_requests(allow_local_judges=True):
        with pytest.raises(AssertionError, match='dismissiveness: "Stop complaining."'):
            assert_replies("raw", rude, ["I failed my exam."], at_least=0.3)
        with pytest.raises(UnavailableError, match="forbidden"):
            get_provider("hf:HuggingFaceTB/SmolLM2-135M-Instruct").load()


def test_a_call_that_a_deadline_cut_short_replays_so(tmp_path):
    async def slow_in_stages(call):
        await asyncio.sleep(20 * call.prompt.startswith("Imagine"))
        return "That sounds hard."

    for source in (FunctionProvider(slow_in_stages), None):
        with Recording.of(tmp_path / "tape.yaml", source) as recording:
            graph = build_graph("ecn", recording, deadline=1, crisis=False)
            state = graph.invoke({"messages": ["I failed my exam."]})
        assert (state["fallback"], state["messages"][-1].text, recording.missed) == (
            True,
            "That sounds hard.",
            [],
        )
