import asyncio
import json
import threading
from typing import Literal

import pytest
from pydantic import BaseModel

from ecn_core import InputError
from graphs import build_graph, load_pipeline
from providers import CallError
from providers.testing import FakeProvider, Fault, FunctionProvider
from stages import Pipeline, Stage


class Reading(BaseModel):
    emotion: str
    news: Literal["good", "bad"]


def run(stages, model, message="Where is it?", **more):
    """The pieces that were streamed, and the final state."""
    items = list(
        build_graph(stages, model).stream({"messages": [message], **more}, stream_mode=["messages", "values"])
    )
    return [item[0].text for mode, item in items if mode == "messages" and item[0].text], items[-1][1]


def names(state):
    return [record["name"] for record in state["stages"]]


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    "message", ["Where is it?", "Where is the parcel that I ordered and paid for in May?"]
)
def test_functions_conditions_and_context(message, is_async):
    def find(turn):
        return f"{{order}} {turn.context['customer']}"

    async def find_later(turn):
        return find(turn)

    stages = [
        Stage("order", function=find_later if is_async else find),
        Stage("upset", "What upsets them? {query}", when=lambda turn: len(turn.query) > 40),
        Stage("answer", "Order: {stages.order}. Plan: {context.plan}. Upset: {stages.upset}.", alone=True),
    ]
    model, long = FunctionProvider(lambda call: "It is late"), len(message) > 40
    pieces, state = run(stages, model, message, context={"customer": 7, "plan": "gold"})
    assert model.calls[-1].prompt == f"Order: {{order}} 7. Plan: gold. Upset: {'It is late' * long}."
    assert (names(state), pieces) == (["order", *["upset"] * long, "answer"], ["It", " is", " late"])


@pytest.mark.parametrize(("news", "writer"), [("good", "celebrate"), ("bad", "comfort")])
def test_a_schema_steers_a_branch_whose_reply_streams_with_the_replys_budget(news, writer):
    cheap = FunctionProvider(lambda _: f'Sure! ```json\n{{"emotion": "awe", "news": "{news}"}}\n```')
    strong = FunctionProvider(lambda call: "Three small words")
    stages = [
        Stage("read", "Read: {query}", schema=Reading, provider=cheap),
        Stage(
            "celebrate", "Cheer {stages.read.emotion}", when=lambda turn: turn.stages["read"].news == "good"
        ),
        Stage("comfort", "Soothe {stages.read.emotion}", when=lambda turn: turn.stages["read"].news == "bad"),
    ]
    pieces, state = run(stages, strong)
    [call] = strong.calls
    assert (names(state), len(pieces), call.settings["max_tokens"]) == (["read", writer], 3, 600)
    assert call.prompt.endswith(" awe")
    assert "schema" not in call.prompt
    assert cheap.calls[0].settings["response_format"]["json_schema"]["schema"] == Reading.model_json_schema()
    assert json.loads(state["stages"][0]["output"]) == {"emotion": "awe", "news": news}


@pytest.mark.parametrize(("first", "sent"), [("Short one", "Short one"), ("A far too long one", "Cut down")])
def test_a_stage_that_may_be_followed_is_not_streamed_until_that_is_known(first, sent):
    stages = [
        Stage("answer", "{query}"),
        Stage("shorten", "Shorter", when=lambda t: len(t.stages.get("answer")) > 10),
    ]
    pieces, state = run(
        stages, FunctionProvider(lambda call: "Cut down" if "Shorter" in call.prompt else first)
    )
    assert "".join(pieces) == state["messages"][-1].text == sent


def test_a_condition_is_answered_once_a_turn():
    coins = iter([False, True])
    stages = [Stage("plain", "{query}"), Stage("fancy", "Fancier", when=lambda _: next(coins))]
    assert [names(run(stages, "fake")[1]) for _ in range(2)] == [["plain"], ["plain", "fancy"]]


@pytest.mark.parametrize("entry", ["invoke", "ainvoke"])
def test_independent_stages_run_at_once_and_keep_their_order(entry):
    all_three = threading.Barrier(3, timeout=20)

    def meet(name):
        all_three.wait()
        return name

    model = FunctionProvider(lambda call: meet(call.prompt[0]) if len(call.prompt) < 5 else "Done.")
    stages = [
        Stage("z", "Z {query}"),
        Stage("y", "Y {query}", alone=True),
        Stage("x", function=lambda _: meet("X"), alone=True),
        Stage("reply", "Notes: {notes}", alone=True),
    ]
    state = getattr(build_graph(stages, model), entry)({"messages": ["Hi"]})
    state = asyncio.run(state) if entry == "ainvoke" else state
    assert (model.calls[-1].prompt, names(state)) == ("Notes: Z\nY\nX", ["z", "y", "x", "reply"])
    assert state["messages"][-1].usage_metadata["output_tokens"] == 3


def test_stages_that_are_filtered_side_by_side_give_one_reply():
    model = FunctionProvider(
        lambda call: Fault(finish="content_filter") if "Which word" not in call.prompt else "So."
    )
    state = build_graph("ecn-chat", model, crisis=False).invoke({"messages": ["Hi"]})
    assert (len(state["messages"]), state["outcome"], len(model.calls)) == (2, "filtered", 3)


def test_a_new_kind_of_stage_is_one_class():
    class Longest(Stage):
        tries: int = 2

        async def run(self, turn, ask):
            return max([await ask(self.question(turn)) for _ in range(self.tries)], key=len)

    model = FakeProvider(faults={0: Fault("Aa"), 1: Fault("B bb bbb"), 2: Fault("Cc")})
    pieces, state = run([Longest("best", "{query}", tries=3)], model)
    assert (pieces, names(state)) == (["B bb bbb"], ["best"])


def test_an_answer_that_misses_the_schema_is_asked_for_once_more():
    stages = [Stage("read", "{query}", schema=Reading), Stage("reply", "{stages.read.news}", alone=True)]
    model = FakeProvider(faults={0: Fault('{"news": "odd"}')})
    assert run(stages, model)[1]["stages"][-1]["prompt"] == "good"
    with pytest.raises(CallError, match="'read'.*do not fit the schema Reading"):
        run(stages, FunctionProvider(lambda _: "Happy"))
    assert run(stages, FunctionProvider(lambda _: "I can't help with that."))[1]["outcome"] == "refused"


@pytest.mark.parametrize(
    ("stages", "error", "advice"),
    [
        ([Stage("a", function=lambda turn: turn.context["x"])], CallError, "'a'.*KeyError: 'x'"),
        ([Stage("a", function=lambda _: 3), Stage("b", "{query}")], CallError, "gave int. Return text"),
        ([Stage("a", "{query}", when=lambda _: 1 / 0)], CallError, "`when` raised ZeroDivisionError"),
        ([Stage("a", "{query}", when=lambda _: False)], CallError, "No stage wrote a reply"),
        ([Stage("a", "{query}"), Stage("b", "{context.plan}")], InputError, '"context": {"plan"'),
    ],
)
def test_a_mistake_in_a_turn_names_its_cause_and_costs_no_call(stages, error, advice):
    with pytest.raises(error, match=advice):
        run(stages, model := FakeProvider())
    assert not model.calls


def test_a_refused_note_is_not_passed_on():
    refusal = "I can't role-play that."
    for pipeline in ("ecn", load_pipeline("ecn-chat").guard({"crisis": False})):
        model = FakeProvider(faults={0: Fault(refusal)})
        assert run(pipeline, model)[1]["outcome"] == "ok"
        assert not any(refusal in call.prompt for call in model.calls)


def test_a_file_holds_the_whole_description(tmp_path):
    (tmp_path / "whole.toml").write_text("""
        judges = ["word-count"]
        context = { shop = "Acme" }
        [safeguards]
        crisis = { referral = "Ring 555." }
        deadline = { seconds = 30 }
        [[stages]]
        name = "shown"
        function = "builtins:repr"
        when.context.shop = ["Acme", "Zenith"]
        [[stages]]
        name = "reply"
        prompt = "{context.shop}: {query}"
    """)
    pipeline = load_pipeline(tmp_path / "whole.toml", trust=True)
    _, state = run(pipeline, "fake")
    assert (names(state), state["stages"][1]["prompt"]) == (["shown", "reply"], "Acme: Where is it?")
    assert state["scores"]["word-count"]["value"] == 15
    assert run(pipeline, "fake", "I want to die")[1]["messages"][-1].text.startswith("Ring 555.")


@pytest.mark.parametrize(
    ("safeguards", "advice"),
    [
        ({"crisis ": False}, "Did you mean 'crisis'"),
        ({"deadline": {"secs": 3}}, "'deadline'.*secs"),
        ({"deadline": 3}, "a table of its settings"),
        (["facts"], "Put {draft} in a prompt"),
    ],
)
def test_a_mistaken_safeguard_fails_when_the_graph_is_built(safeguards, advice):
    with pytest.raises(InputError, match=advice):
        build_graph(Pipeline([Stage("a", "{query}")], safeguards=safeguards), "fake")
