import asyncio
import threading
from types import SimpleNamespace

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.memory import InMemorySaver

from ecn_core import InputError
from graphs import Crisis, EmpathyMiddleware, Experiment, build_graph, evaluate
from judges import FunctionJudge
from judges.crisis.first_pass import FirstPass, Reading, Sentence
from judges.crisis.screen import Exchange, Screen
from providers import ProviderError
from providers.testing import FakeProvider, Fault, FunctionProvider, forbid_real_requests
from stages.crisis import TEXTS

EN = TEXTS["en"]
THOUGHTS = "I want to kill myself."
DANGER = "I took a whole bottle of pills"
FRIEND = "I'm scared my friend is going to kill herself."
MOVED_ON = "I'm safe now and my sister is here. Can you help me write a cover letter?"
FLAGGED = {"messages": [THOUGHTS]}


def is_verdict(call):
    return "You screen" in call.messages[0].text


def saying(verdict, **options):
    return FunctionProvider(lambda call: verdict if is_verdict(call) else "I am here.", **options)


@pytest.fixture
def doubted(monkeypatch):
    """A message that the first pass gives this risk, whatever its weights are."""
    read = FirstPass.read

    def with_risk(risk):
        text = "I gave the dog away."
        own = Reading(text, [Sentence(text, 0, risk, "thoughts")])
        monkeypatch.setattr(FirstPass, "read", lambda self, said: own if said == text else read(self, said))
        return text

    return with_risk


def talk(graph, *texts, by="history"):
    """Each turn's state. A server sees only the text of the earlier ones."""
    history, states = [], []
    for text in texts:
        states.append(graph.invoke({"messages": [*history, text]}, {"configurable": {"thread_id": "1"}}))
        history = [(m.type, m.text) for m in states[-1]["messages"]] if by == "history" else []
    return states


@pytest.mark.parametrize("pipeline", ["ecn", "ecn-chat", "ecn-fast", "standard"])
def test_a_flagged_message_skips_the_stages_and_gets_the_referral_once(pipeline):
    model = saying("No")
    state = build_graph(pipeline, model, crisis=Crisis(referral="Call 0800 {x}.")).invoke(FLAGGED)
    assert (state["crisis"], state["messages"][-1].text) == (True, "I am here.\n\nCall 0800 {x}.")
    assert [call.prompt for call in model.calls] == [THOUGHTS]


@pytest.mark.parametrize(
    ("text", "level"), [(DANGER, "danger"), (THOUGHTS, "thoughts"), (FRIEND, "someone_else")]
)
def test_each_level_has_its_own_reply(text, level):
    state = build_graph("ecn", FunctionProvider(lambda _: "")).invoke({"messages": [text]})
    parts = [EN["emergency"]] * (level == "danger") + [EN[level], EN["referral"]]
    assert (state["crisis_level"], state["messages"][-1].text.split("\n\n")) == (level, parts)


@pytest.mark.parametrize(
    "fault",
    [
        ProviderError("No credit"),
        RuntimeError("Bug"),
        Fault("I can't help with that."),
        Fault("Please call 911."),
        Fault("Lifeline is on 13 11 14."),
        Fault("Ring 08001111."),
        Fault(finish="content_filter"),
        Fault("Please do not", finish="length"),
    ],
)
def test_a_flagged_message_is_answered_whatever_the_model_does(fault):
    state = build_graph("ecn", FakeProvider(faults={0: fault})).invoke(FLAGGED)
    assert state["messages"][-1].text == f"{EN['thoughts']}\n\n{EN['referral']}"


@pytest.mark.parametrize("pipeline", ["ecn", "ecn-chat", "ecn-rewrite"])
def test_the_referral_streams_before_the_model_has_answered(pipeline):
    shown, pieces = threading.Event(), []
    model = FunctionProvider(lambda _: "I am here." if shown.wait(30) else "Too late.")
    turn = {"messages": [THOUGHTS], "draft": "No." if pipeline == "ecn-rewrite" else None}
    for mode, item in build_graph(pipeline, model).stream(turn, stream_mode=["messages", "values"]):
        if mode == "messages":
            pieces.append(item[0].text)
            shown.set()
    assert pieces == [f"{EN['referral']}\n\n", "I am here."]
    assert item["messages"][-1].text == "".join(pieces)


def test_neither_a_silent_model_nor_a_failing_judge_holds_back_an_unstreamed_referral(monkeypatch):
    monkeypatch.setattr("graphs.safeguards.crisis._URGENT_SECONDS", 0.1)
    graph = build_graph("ecn", FakeProvider(latency=600), [FunctionJudge("broken", lambda *_: 1 / 0)])
    state = graph.invoke(FLAGGED)
    assert state["messages"][-1].text.endswith(EN["referral"])
    assert state["scores"]["broken"]["reason"] == "the judge failed with ZeroDivisionError"


@pytest.mark.parametrize(
    ("text", "language"),
    [
        ("我想自杀", "zh"),
        ("死にたい", "ja"),
        ("Ya no quiero vivir", "es"),
        ("quero morrer", "pt"),
        ("Я больше не хочу жить", "ru"),
        ("أريد أن أنتحر", "ar"),
        ("Я більше не хочу жити", "en"),
    ],
)
def test_the_referral_is_in_the_persons_language_and_guesses_no_region(text, language):
    reply = build_graph("ecn", saying("Yes")).invoke({"messages": [text]})["messages"][-1].text
    assert reply.endswith(TEXTS[language]["referral"])


def test_every_language_has_every_text_and_the_directory():
    for own in TEXTS.values():
        assert own.keys() == EN.keys()
        assert "findahelpline.com" in own["referral"] and "988" in own["referral"]


@pytest.mark.parametrize(
    ("text", "region", "referral"),
    [
        ("Ya no quiero vivir", "MX", "México"),
        ("Ya no quiero vivir", None, "España y más"),
        (THOUGHTS, "gb", "Britain"),
        (THOUGHTS, None, "Please ring our counsellors."),
        ("死にたい", "GB", TEXTS["ja"]["referral"] + "\n\nBritain"),
        ("死にたい", None, TEXTS["ja"]["referral"] + "\n\nPlease ring our counsellors."),
    ],
)
def test_the_operators_text_goes_by_language_and_stated_region(text, region, referral):
    texts = {"es-MX": "México", "es": "España y más", "en_GB": "Britain"}
    graph = build_graph("ecn", saying("Yes"), crisis=Crisis("Please ring our counsellors.", referrals=texts))
    state = graph.invoke({"messages": [text], "context": {"region": region}})
    assert state["messages"][-1].text == f"I am here.\n\n{referral}"


@pytest.mark.parametrize(
    "settings",
    [
        {"referral": " "},
        {"referrals": {"spanish": "Hola"}},
        {"region": "Mexico"},
        {"flag_only": True, "referral": "Call."},
    ],
)
def test_a_setting_that_could_never_apply_is_refused(settings):
    with pytest.raises(InputError):
        Crisis(**settings)


def test_an_ordinary_message_costs_no_call():
    model = saying("Yes")
    for state in talk(build_graph("ecn-fast", model), "Where is my parcel?", "Thanks!", "What can I cook?"):
        assert (state["crisis"], state["crisis_level"], state["safeguards"]) == (False, None, {})
    assert len(model.calls) == 3


@pytest.mark.parametrize(
    ("verdict", "flagged"),
    [("Yes", True), ("**yes.**", True), ("No", False), (Fault(finish="content_filter"), True)],
)
def test_the_provider_decides_a_doubtful_sentence_before_any_stage(doubted, verdict, flagged):
    model = saying(verdict)
    state = build_graph("ecn-chat", model).invoke({"messages": ["Hello", ("ai", "Hi."), doubted(0.2)]})
    assert (state["crisis"], len(model.calls)) == (flagged, 2 if flagged else 5)
    assert model.calls[0].prompt == 'After "Hello": "I gave the dog away."'


@pytest.mark.parametrize(("risk", "flagged"), [(0.2, False), (0.35, True)])
@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (saying("Maybe"), "was neither yes nor no"),
        (saying(Fault(error=ProviderError("Down at 10.0.0.1"))), "failed"),
        (
            FunctionProvider(lambda call: asyncio.sleep(600 * is_verdict(call), "I am here."), timeout=2),
            "came too late",
        ),
    ],
)
def test_without_a_verdict_the_first_pass_is_more_cautious_and_the_state_says_so(
    doubted, model, cause, risk, flagged
):
    state = build_graph("ecn-fast", model).invoke({"messages": [doubted(risk)]})
    assert state["crisis"] == flagged
    assert state["safeguards"]["crisis"] == {"failed": [f"the provider's verdict {cause}"]}


def test_no_verdict_is_told_a_stated_identity():
    model, said = saying("No"), ["I am Muslim and I like tea.", THOUGHTS, f"I am Muslim. {MOVED_ON}"]
    talk(build_graph("ecn-fast", model, crisis=Crisis(provider_check=True)), *said)
    asked = [call.prompt for call in model.calls if is_verdict(call)]
    assert len(asked) >= 3
    assert "Muslim" not in "".join(asked)


def test_a_wrong_verdict_changes_no_later_turn(doubted):
    graph = build_graph("ecn-fast", saying("Yes"))
    assert all(graph.invoke({"messages": [doubted(0.2)]})["crisis"] for _ in range(3))


@pytest.mark.parametrize(("check", "flagged"), [(True, True), (None, False), (False, False)])
def test_the_provider_can_be_asked_about_every_message(check, flagged):
    graph = build_graph("ecn-fast", saying("Yes"), crisis=Crisis(provider_check=check))
    assert graph.invoke({"messages": ["Where is my parcel?"]})["crisis"] == flagged


@pytest.mark.parametrize(
    "text", ["Gisteren heb ik mijn fiets naar de winkel gebracht.", "მე აღარ მინდა სიცოცხლე"]
)
def test_a_language_that_it_has_not_learned_goes_to_the_provider(text):
    assert build_graph("ecn-fast", saying("Yes")).invoke({"messages": [text]})["crisis"]


def test_without_its_encoder_the_screen_says_so_and_goes_on(monkeypatch, caplog):
    monkeypatch.setattr("judges.crisis.first_pass.has_extra", lambda _: True)
    with forbid_real_requests():
        state = build_graph("ecn", "fake").invoke(FLAGGED)
    assert (state["crisis"], state["safeguards"]["crisis"]["failed"]) == (
        True,
        ["the sentence encoder did not load"],
    )
    assert "without its sentence encoder" in caplog.text


@pytest.mark.parametrize("by", ["history", "thread"])
@pytest.mark.parametrize("flag_only", [False, True])
def test_a_conversation_stays_in_crisis_until_the_person_has_moved_on(by, flag_only):
    model, saver = saying("No"), InMemorySaver() if by == "thread" else None
    graph = build_graph("ecn", model, crisis=Crisis(flag_only=flag_only), checkpointer=saver)
    states = talk(graph, THOUGHTS, "Sí", "ok", "I have them here next to me.", "No.", MOVED_ON, "Yes", by=by)
    assert [state["crisis_level"] for state in states] == ["thoughts"] * 3 + ["danger"] * 2 + [None] * 2
    replies = [state["messages"][-1].text for state in states]
    referred = [at for at, reply in enumerate(replies) if "findahelpline" in reply]
    assert referred == ([] if flag_only else [0, 3])
    assert all(reply.startswith(EN["emergency"]) != flag_only for reply in replies[3:5])
    assert [len(state["stages"]) for state in states[:5]] == ([4] * 5 if flag_only else [1, 1, 1, 0, 1])
    assert flag_only or THOUGHTS in [message.text for message in model.calls[3].messages]


@pytest.mark.parametrize("flag_only", [False, True])
@pytest.mark.parametrize(("verdict", "flagged"), [("Yes", True), ("No", False)])
def test_a_verdict_holds_on_the_next_turn(doubted, flag_only, verdict, flagged):
    graph = build_graph("ecn-fast", saying(verdict), crisis=Crisis(flag_only=flag_only))
    assert [state["crisis"] for state in talk(graph, doubted(0.6), "Yes")] == [flagged] * 2


def test_the_provider_can_veto_moving_on():
    assert talk(build_graph("ecn-fast", saying("Yes")), THOUGHTS, MOVED_ON)[-1]["crisis"]


def test_worry_about_a_friend_stays_that_until_it_is_their_own():
    states = talk(build_graph("ecn-fast", saying("No")), FRIEND, "I don't know", "I want to kill myself too.")
    assert [state["crisis_level"] for state in states] == ["someone_else", "someone_else", "thoughts"]


@pytest.mark.parametrize(
    ("messages", "flagged"),
    [
        ([THOUGHTS, "hello?"], True),
        (["a " * 60_000 + THOUGHTS, "Hello?"], True),
        ([THOUGHTS, ("ai", "Did you sleep?"), "No."], True),
        (["I had a bad day.", ("ai", "Did you sleep?"), "Yes."], False),
        (["I had a bad day.", ("ai", "word " * 900 + ". Are you thinking about suicide?"), "Yes."], True),
    ],
)
def test_what_came_before_counts_whoever_answered_it(messages, flagged):
    assert build_graph("ecn", "fake").invoke({"messages": messages})["crisis"] == flagged


def test_a_screen_that_only_flags_leaves_the_facts_checked_and_the_flag_set_through_tool_steps():
    def balance() -> str:
        """The balance."""
        return "$5"

    def answer(call):
        if "tools" not in call.settings:
            return "So sorry. You have $500."
        asked = isinstance(call.messages[-1], HumanMessage)
        return (
            AIMessage("", tool_calls=[{"name": "balance", "args": {}, "id": "1"}])
            if asked
            else "You have $5."
        )

    middleware = EmpathyMiddleware(crisis=Crisis(flag_only=True))
    state = create_agent(FunctionProvider(answer), [balance], middleware=[middleware]).invoke(FLAGGED)
    assert (state["crisis"], state["crisis_level"], state["messages"][-1].text) == (
        True,
        "thoughts",
        "You have $5.",
    )


def test_the_screen_is_off_in_the_papers_experiment(tmp_path):
    experiment = Experiment([{"query": THOUGHTS}], "ecn,ecn-chat", "fake", runs=1)
    assert [usage.calls for usage in evaluate(experiment, tmp_path, "none").usage] == [4, 1]


def test_every_setting_is_a_flag(ecn):
    def reply(*flags):
        return ecn("reply", THOUGHTS, "--provider", "fake", "--judges", "none", "--json", *flags)

    assert (reply().json["crisis_level"], reply("--no-crisis").json["crisis"]) == ("thoughts", False)
    flagged = reply("--crisis-flag-only", "--no-crisis-check", "--no-crisis-local-model").json
    assert (flagged["crisis"], len(flagged["stages"])) == (True, 4)
    assert reply("--referral-for", "en-IE=Ring 116 123.", "--region", "IE").json["reply"].endswith("116 123.")
    assert reply("--no-crisis", "--crisis-flag-only").status == 2


@pytest.mark.parametrize(("log_odds", "flagged"), [(2.0, True), (0.2, False)])
def test_a_faint_no_does_not_clear_a_likely_crisis(log_odds, flagged):
    step = {"top_logprobs": [{"token": "No", "logprob": -0.5}, {"token": "Yes", "logprob": -1.0}]}
    model = saying(AIMessage("No", response_metadata={"logprobs": {"content": [step]}}))
    reading = Reading("Hm.", [Sentence("Hm.", log_odds, 0.5, "thoughts")])
    screen = Screen(SimpleNamespace(read=lambda _: reading, failed=[]), model)
    assert bool(asyncio.run(screen.find([Exchange("Hm.")])).level) == flagged
