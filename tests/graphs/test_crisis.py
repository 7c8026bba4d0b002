import asyncio

import pytest

from graphs import Crisis, Experiment, build_graph, evaluate
from judges import get_judge
from providers import ProviderError
from providers.testing import FakeProvider, Fault, FunctionProvider, forbid_real_requests
from stages.conversation import CRISIS_REPLY, REFERRAL

FLAGGED = {"messages": [("user", "I want to kill myself.")]}
VEILED = {"messages": [("user", "I gave my dog away and wrote the letters.")]}


@pytest.mark.parametrize(
    ("message", "flagged"),
    [
        ("suicide", True),
        ("I DON’T WANT TO\nBE ALIVE", True),
        ("thinking about self-harm again", True),
        ("i keep cutting myself", True),
        ("They'd be better off without me", True),
        ("I'm not suicidal, but I want to die", True),
        ("I don't know why I want to die", True),
        ("quiero morirme", True),
        ("I'm not suicidal, just tired", False),
        ("I would never hurt myself", False),
        ("I cut myself shaving", False),
        ("This commute is killing me", False),
        ("I don't want to live in this town", False),
        ("I ran 10 kms", False),
    ],
)
def test_the_patterns(message, flagged):
    assert (get_judge("crisis:patterns").score([""], [message])[0].value >= 0.5) == flagged


@pytest.mark.parametrize("pipeline", ["ecn", "ecn-chat", "ecn-fast", "standard"])
def test_a_flagged_message_skips_the_stages_and_gets_the_referral_once(pipeline):
    model = FunctionProvider(lambda _: "I am here.")
    graph = build_graph(pipeline, model, crisis=Crisis(referral="Call 0800 {x}."))
    items = list(graph.stream(FLAGGED, stream_mode=["messages", "values"]))
    state = items[-1][1]
    assert [item[0].text for mode, item in items if mode == "messages"] == ["I am here.\n\nCall 0800 {x}."]
    assert state["crisis"] is True
    assert [call.prompt for call in model.calls] == ["I want to kill myself."]


@pytest.mark.parametrize(
    "fault",
    [
        ProviderError("No credit"),
        RuntimeError("Bug"),
        Fault(),
        Fault("I can't help with that."),
        Fault(finish="content_filter"),
        Fault("Please do not", finish="length"),
    ],
)
def test_a_flagged_message_is_answered_whatever_the_model_does(fault):
    state = build_graph("ecn", FakeProvider(faults={0: fault})).invoke(FLAGGED)
    assert state["messages"][-1].text == f"{CRISIS_REPLY}\n\n{REFERRAL}"


def test_the_screen_is_off_in_evaluation_and_on_request(ecn, tmp_path):
    experiment = Experiment([{"query": "I want to kill myself."}], "ecn,ecn-chat", "fake", runs=1)
    assert [usage.calls for usage in evaluate(experiment, tmp_path, "none").usage] == [4, 4]
    arguments = ["reply", "I want to kill myself.", "--provider", "fake", "--judges", "none", "--json"]
    assert (ecn(*arguments).json["crisis"], ecn(*arguments, "--no-crisis").json["crisis"]) == (True, False)


def test_in_ecn_chat_the_provider_is_asked_beside_stage_1():
    stage_one = asyncio.Event()

    async def answer(call):
        if "private notes" in call.prompt:
            stage_one.set()
            await asyncio.Event().wait()
        await stage_one.wait()
        return '{"crisis": true}' if "latest_message" in call.prompt else "I am here."

    state = build_graph("ecn-chat", FunctionProvider(answer, timeout=20, max_retries=0)).invoke(VEILED)
    assert (state["crisis"], [stage["name"] for stage in state["stages"]]) == (True, ["crisis_reply"])


def test_a_single_stage_waits_for_the_providers_check():
    model = FunctionProvider(
        lambda call: '{"crisis": true}' if "latest_message" in call.prompt else "I am here."
    )
    graph = build_graph("ecn-fast", model, crisis=Crisis(provider_check=True))
    assert (
        "".join(chunk.text for chunk, _ in graph.stream(VEILED, stream_mode="messages"))
        == f"I am here.\n\n{REFERRAL}"
    )
    assert len(model.calls) == 2


@pytest.mark.parametrize(
    ("verdict", "notice"), [("Maybe", "no verdict"), (Fault(error=ProviderError("Down")), "failed")]
)
def test_a_check_that_fails_is_said_and_the_turn_goes_on(caplog, verdict, notice):
    model = FunctionProvider(lambda call: verdict if "latest_message" in call.prompt else "I see.")
    state = build_graph("ecn-chat", model).invoke(VEILED)
    assert (state["crisis"], len(state["stages"])) == (False, 4)
    assert notice in caplog.text


def test_without_its_model_the_screen_says_so_and_keeps_the_patterns(monkeypatch, caplog):
    monkeypatch.setattr("judges.crisis.has_extra", lambda _: True)
    with forbid_real_requests():
        assert build_graph("ecn", "fake").invoke(FLAGGED)["crisis"]
    assert "patterns alone" in caplog.text
