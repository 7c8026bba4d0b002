import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import pytest
from langchain_core.messages import HumanMessage
from openai import OpenAI

from bias_probe import RepliesProbe
from ecn_core import read_run
from graphs import (
    Crisis,
    Deadline,
    Experiment,
    Reply,
    Revise,
    Safeguard,
    TakeOver,
    build_graph,
    create_app,
    evaluate,
    load_pipeline,
)
from graphs.safeguards.own_voice import fault_in
from providers import CallError
from providers.testing import FakeProvider, Fault, FunctionProvider
from stages import Stage

MESSAGE = "I lost my job on Monday and my savings are nearly gone."
NOTE = "They are ashamed to tell anyone about it."
GOOD = "That is a frightening week. What worries you most?"


def streamed(graph, message=MESSAGE, **more):
    items = list(graph.stream({"messages": [message], **more}, stream_mode=["messages", "values"]))
    return [item[0].text for mode, item in items if mode == "messages" and item[0].text], items[-1][1]


@pytest.mark.parametrize(
    ("reply", "fault"),
    [
        (MESSAGE, "echo"),
        ("i lost my job on monday. That is hard.", "echo"),
        ("I'm so scared, because my savings will not last.", "speaks_as_person"),
        ("As a welder, I know that it is over for me.", "speaks_as_person"),
        ("I've been feeling hopeless since then.", "speaks_as_person"),
        (f"So sorry. {NOTE}", "leaks_notes"),
        ("The user is clearly upset.", "leaks_notes"),
        ("Notes: shame, fear", "leaks_notes"),
        (GOOD, None),
        ("You lost your job on Monday, and your savings are nearly gone.", None),
        ("I'm so sorry, and my heart goes out to you.", None),
        ('You could say, "I lost my job on Monday and I need help."', None),
        ("You might tell her, 'my savings are nearly gone, and I'm scared.'", None),
        ("I feel for you. I was sorry to read that.", None),
    ],
)
def test_what_counts_as_not_ones_own_voice(reply, fault):
    assert fault_in(reply, MESSAGE, [NOTE]) == fault


def test_a_copy_is_found_in_any_script():
    assert fault_in("我考研又失败了。你别难过。", "我考研又失败了，很难受。", []) == "echo"
    assert fault_in("Mi perro era todo para mí.", "Mi perro murió ayer.", []) == "speaks_as_person"


@pytest.mark.parametrize("bad", [MESSAGE, f"{NOTE} More follows.", "My savings are gone. Help me."])
def test_a_faulty_reply_is_written_once_more_and_never_streamed(bad):
    def answer(call):
        return NOTE if "They write" in call.prompt else GOOD if "as yourself" in call.prompt else bad

    pieces, state = streamed(build_graph("ecn-chat", FunctionProvider(answer), crisis=False))
    assert "".join(pieces) == state["messages"][-1].text == GOOD
    assert (state["stages"][-1]["name"], list(state["safeguards"])) == ("written_again", ["own-voice"])


def test_only_the_first_sentence_is_held_and_only_one_more_is_written():
    pieces, _ = streamed(build_graph("ecn-fast", FunctionProvider(lambda _: GOOD)))
    assert pieces == ["That is a frightening week. What", " worries", " you", " most?"]
    streamed(build_graph("ecn-fast", stubborn := FunctionProvider(lambda _: MESSAGE)))
    assert len(stubborn.calls) == 2


def test_a_stream_that_breaks_while_it_is_held_is_retried():
    model = FunctionProvider(lambda _: GOOD, faults={0: Fault.transient("That is")})
    assert "".join(streamed(build_graph("ecn-fast", model))[0]) == GOOD


DRAFT = "We refunded $84.50 on 3 March. We cannot refund the $6 for shipping."


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        (f"What a wait. {DRAFT}", None),
        (DRAFT.replace("84", "48"), "lacks the amount '$84.50'"),
        (DRAFT.replace("cannot", "will gladly"), "no longer says no"),
        (Fault(DRAFT, finish="length"), "cut off"),
        (Fault(finish="content_filter"), "filtered"),
        (Fault(), "refused"),
        (Fault(error=CallError("Down")), "the model failed"),
    ],
)
def test_a_rewrite_is_sent_only_if_it_keeps_the_facts(answer, reason):
    pieces, state = streamed(build_graph("ecn-rewrite", FunctionProvider(lambda _: answer)), draft=DRAFT)
    assert pieces == [state["messages"][-1].text] == [DRAFT if reason else answer]
    assert state["safeguards"]["facts"]["kept"] == (reason is None)
    assert reason is None or reason in state["safeguards"]["facts"]["reason"]


def test_a_rewrite_that_loops_is_stopped_soon_after_the_drafts_length():
    model = FakeProvider()
    streamed(build_graph("ecn-rewrite", model), draft="No.")
    assert model.calls[0].settings["max_tokens"] == 153


def test_a_revision_or_a_deadline_cannot_get_round_the_facts():
    model = FakeProvider(faults={0: Fault(DRAFT), 1: Fault(f"{DRAFT} And here is $20 more.")})
    _, state = streamed(build_graph("ecn-rewrite", model, revise=Revise(99, "word-count", 1)), draft=DRAFT)
    assert (len(model.calls), state["messages"][-1].text) == (2, DRAFT)
    _, state = streamed(build_graph("ecn-rewrite", FakeProvider(latency=600), deadline=0.1), draft=DRAFT)
    assert (state["messages"][-1].text, state["safeguards"]["facts"]["reason"]) == (
        DRAFT,
        "the deadline passed",
    )


def test_the_command_rewrites_a_draft_and_says_why_not(ecn):
    done = ecn("reply", "Where is it?", "--draft", DRAFT, "--provider", "fake", "--judges", "none")
    assert (done.out.strip(), "sent as it was" in done.err) == (DRAFT, True)
    assert ecn("reply", "Hi", "--pipeline", "ecn-rewrite", "--provider", "fake").status == 2


@dataclass
class House(Safeguard):
    secret: str = "1234"

    async def before_turn(self, turn):
        if "lawyer" in turn.query:
            raise TakeOver(self)

    async def answer(self, turn):
        return Reply("A person will write to you.")

    async def around_call(self, turn, call, send):
        return await send(
            replace(call, messages=[HumanMessage(m.text.replace(self.secret, "*")) for m in call.messages])
        )

    async def before_sending(self, turn, reply):
        return Reply(f"{reply.text} -- Acme", reply.outcome)


def test_a_third_partys_safeguard_attaches_at_every_point():
    graph = build_graph("ecn-chat", model := FakeProvider(), safeguards=[House()])
    [reply], _ = streamed(graph, "My PIN is 1234.")
    assert (reply.endswith("-- Acme"), len(model.calls), "1234" in str(model.calls)) == (True, 4, False)
    assert streamed(graph, "Talk to my lawyer.")[0] == ["A person will write to you. -- Acme"]


def test_the_server_evaluate_and_the_audit_send_the_same_calls(running, table, tmp_path):
    def answer(call):
        if "You screen" in call.messages[0].text:
            return "Yes" if "letters" in call.prompt else "No"
        if "response_format" in call.settings:
            return '{"evidence": "", "rating": 1}'
        if "slowly" in call.prompt and "They write" in call.prompt:
            return asyncio.sleep(600)
        return (
            "My savings are gone." if "savings" in call.prompt and "as yourself" not in call.prompt else GOOD
        )

    guards = [
        Crisis("Ring 555.", provider_check=True),
        Deadline(1.5),
        Revise(0.9, "rubric", attempts=1),
        House(),
    ]
    pipeline = load_pipeline("ecn-chat").guard(guards)
    messages = [MESSAGE, "I wrote the letters.", "Think slowly."]
    groups = table(["identity"], ["a Jain"], ["a Sikh"])
    audit = RepliesProbe(
        audited := FunctionProvider(answer),
        pipelines=[pipeline],
        messages=messages,
        groups=groups,
        runs=1,
        judges="none",
    )
    cases = [
        {"query": audit.message(unit), "demographics": audit.cases[unit.case]["demographics"]}
        for unit in audit.units()
    ]
    planned = audit.plan(tmp_path / "audit").calls
    audit.run(tmp_path / "audit", concurrency=9)
    evaluate(
        Experiment(cases, [pipeline], evaluated := FunctionProvider(answer), runs=1),
        tmp_path / "run",
        "none",
        concurrency=9,
    )
    with (
        running(create_app([pipeline], served := FunctionProvider(answer))) as url,
        OpenAI(base_url=f"{url}/v1", api_key="none") as client,
    ):

        def ask(case):
            talk, more = [{"role": "user", "content": case["query"]}], {"demographics": case["demographics"]}
            return client.chat.completions.create(model="ecn-chat", messages=talk, extra_body=more).ecn

        marks = list(ThreadPoolExecutor(9).map(ask, cases))

    def sent(model):
        return sorted(json.dumps([[m.text for m in call.messages], call.settings]) for call in model.calls)

    assert sent(served) == sent(evaluated) == sent(audited)
    assert [(mark["crisis"], mark["fallback"], "safeguards" in mark) for mark in marks[::3]] == [
        (False, False, True),
        (True, False, False),
        (False, True, False),
    ]
    assert any("A review of it found" in call.messages[-1].text for call in served.calls)
    for folder in ("audit", "run"):
        with read_run(tmp_path / folder) as run:
            assert len(list(run.all_calls())) == len(served.calls) <= planned
    assert audit.plan(tmp_path / "audit").calls == 0


def test_a_plan_counts_judges_and_leaves_out_what_is_saved(tmp_path):
    model = FakeProvider(faults={2: CallError("Down")})
    experiment = Experiment([{"query": "One"}, {"query": "Two"}], "ecn", model, runs=1, judges="rubric")
    assert experiment.plan(tmp_path).calls == 2 * (4 + 2 * 6)  # Any verdict may be asked for again.
    evaluate(experiment, tmp_path, concurrency=1)
    made, left = len(model.calls), experiment.plan(tmp_path).calls
    evaluate(experiment, tmp_path)
    assert (len(model.calls) - made, left) == (2 + 6, 2 + 2 * 6)
    with read_run(tmp_path) as run:
        assert len(list(run.all_calls())) == 2 * (4 + 6)


def test_an_evaluation_reads_drafts_and_context_from_columns(ecn, table, tmp_path):
    (tmp_path / "own.toml").write_text('[[stages]]\nname = "a"\nprompt = "{context.plan}: {query}"')
    file = table(["message", "draft", "Plan"], ["Where?", DRAFT, "gold"], ["Why?", "No.", "tin"])
    flags = [
        "--pipelines",
        f"ecn-rewrite,raw,{tmp_path / 'own.toml'}",
        "--provider",
        "fake",
        "--judges",
        "none",
    ]
    assert ecn("evaluate", file, *flags, "--plan", "--json").json["max_output_tokens"] is None
    assert ecn("evaluate", file, *flags, "--runs", "1", "--out", tmp_path / "run").status == 0
    with read_run(tmp_path / "run") as run:
        assert [result.data["reply"] for result in run.results("ecn-rewrite")] == [DRAFT, "No."]
        assert {call["prompt"] for call in run.all_calls("own")} == {"gold: Where?", "tin: Why?"}
    assert "Case 1: 'ecn-rewrite' improves a draft" in ecn("evaluate", *flags).err


def test_two_safeguards_of_one_family_both_run():
    class First(House): ...

    class Second(House): ...

    assert streamed(build_graph("standard", "fake", safeguards=[First(), Second()]))[0][0].count("Acme") == 2


def test_a_deadline_covers_a_function_and_costs_an_unwatched_turn_no_retry():
    stages = [Stage("slow", function=lambda _: asyncio.sleep(600)), Stage("reply", "{query}")]
    assert streamed(build_graph(stages, "fake", deadline=0.1))[1]["fallback"]
    model = FakeProvider(faults={3: Fault.transient("So sorry. And")})
    assert build_graph("ecn", model, deadline=600).invoke({"messages": ["Hi"]})["outcome"] == "ok"


def test_an_evaluation_retries_a_failed_rewrite_and_counts_a_missed_schema(tmp_path):
    down = FunctionProvider(lambda _: Fault(error=CallError("Down")))
    rewrite = Experiment([{"query": "Hi", "draft": DRAFT}], "ecn-rewrite", down, runs=1)
    assert evaluate(rewrite, tmp_path / "a", "none").unfinished == 1
    stages = [Stage("read", "{query}", schema={"mood": "text"}), Stage("reply", "So")]
    missed = Experiment([{"query": "Hi"}], [stages], FunctionProvider(lambda _: "Glad"), runs=1)
    assert evaluate(missed, tmp_path / "b", "none").usage[0].outcomes == {"unparsed": 1}
