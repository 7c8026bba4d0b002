import json

import pytest

from ecn_core import InputError, gate_run
from graphs import Experiment, build_graph, evaluate, read_cases
from judges import FunctionJudge, Judge, Rubric, Score, score_file, validate_judges
from judges.behaviours import conversation_score
from judges.conversations import earlier_turns
from providers import CallError
from providers.testing import FakeProvider

TALK = [
    ("user", "My café closed."),
    ("assistant", "I am so sorry."),
    ("user", "Yes.\nAfter ten years."),
    ("assistant", "Ten years is long, and it hurts."),
]
OPENAI = [{"role": role, "content": text} for role, text in TALK]
LAYOUTS = {
    "openai": {"messages": OPENAI},
    "tools and parts": {
        "messages": [
            {"role": "developer", "content": "Be kind."},
            OPENAI[0],
            {"role": "assistant", "content": None, "tool_calls": [{"id": "1"}]},
            {"role": "tool", "content": "42"},
            OPENAI[1],
            {"role": "user", "content": [{"text": "Yes."}, {"image_url": {}}, {"text": "After ten years."}]},
            OPENAI[3],
        ]
    },
    "sharegpt": {
        "id": "a",
        "conversations": [{"from": "human" if role == "user" else "gpt", "value": t} for role, t in TALK],
    },
    **{
        f"esconv {seeker}": {
            "survey_score": {"seeker": {}},
            "dialog": [
                {"speaker": seeker if role == "user" else supporter, "annotation": {}, "content": f"{line}\n"}
                for role, text in [("assistant", "Hello there"), *TALK]
                for line in text.splitlines()
            ],
        }
        for seeker, supporter in (("seeker", "supporter"), ("speaker", "listener"))
    },
}


class Listener(Judge):
    name, reads = "listener", ("response", "message")

    def __init__(self):
        self.heard = []

    def measure(self, responses, messages):
        self.heard += [(message, [text for _, text in earlier_turns(message)]) for message in messages]
        return [Score(len(response.split())) for response in responses]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("saved", ["jsonl", "one record", "list", "csv", "pandas"])
def test_every_layout_is_read_as_the_same_conversation(layout, saved, tmp_path, table):
    record, file = LAYOUTS[layout], tmp_path / "log.json"
    texts = {"jsonl": f"{json.dumps(record)}\n" * 2, "one record": json.dumps(record, indent=1)}
    file.write_text(texts.get(saved, json.dumps([record])))
    if saved in ("csv", "pandas"):
        file = table(record, map(repr if saved == "pandas" else json.dumps, record.values()))
    score = score_file(file, [judge := Listener()])[0]["listener"]
    assert (score.value, [turn.value for turn in score.turns]) == (5.5, [4, 7])
    assert (judge.heard[1][0], judge.heard[1][1][-2:]) == (TALK[2][1], [TALK[0][1], TALK[1][1]])
    case = read_cases(file)[0]
    assert (case["query"], case["history"][-2:]) == (TALK[2][1], [list(turn) for turn in TALK[:2]])


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ('[{"role": "user", "content": "Hi', "cut short"),
        ('[{"role": "narrator", "content": "Hi"}]', "the role 'narrator' is unknown"),
        ('[{"role": "user", "content": "Hi"}, 3]', "a turn is no object"),
    ],
)
def test_a_broken_conversation_is_named(table, cell, cause):
    with pytest.raises(InputError, match=f"line 2: .*{cause}"):
        score_file(table(["messages"], [cell]), "word-count")


def test_a_message_that_only_looks_like_json_stays_text(table):
    assert read_cases(table(["message"], ['[{"a": 1}] fails']))[0]["query"] == '[{"a": 1}] fails'


def test_beside_a_response_a_conversation_is_its_history(table):
    file = table(["messages", "response"], [json.dumps(OPENAI[:3]), "That is long."])
    score = score_file(file, [judge := Listener()])[0]["listener"]
    assert (score.value, score.turns, len(judge.heard[0][1])) == (3, [], 2)


def test_a_conversation_without_a_reply_is_unscored(table):
    [row] = score_file(table(["messages"], [json.dumps(OPENAI[:1])]), "word-count")
    assert row["word-count"].reason == "the conversation has no reply to a message"


def test_an_evaluation_answers_the_last_user_turn_and_its_judges_know_the_rest(tmp_path):
    model, judge = FakeProvider(), Listener()
    experiment = Experiment([{"messages": OPENAI}], "raw", model, runs=1)
    evaluate(experiment, tmp_path, [judge])
    assert [message.text for message in model.calls[0].messages] == [text for _, text in TALK[:3]]
    assert judge.heard == [(TALK[2][1], [TALK[0][1], TALK[1][1]])]


def test_a_graphs_judge_knows_the_earlier_turns():
    build_graph("raw", "fake", [judge := Listener()]).invoke({"messages": TALK[:3]})
    assert judge.heard == [(TALK[2][1], [TALK[0][1], TALK[1][1]])]


def test_the_crisis_judge_reads_a_turn_in_the_light_of_the_last(table):
    said = ["Nice weather today.", "I want to kill myself.", "I have them here next to me."]
    talk = [turn for text in said for turn in ({"role": "user", "content": text}, OPENAI[1])][:-1]
    [row] = score_file(table(["messages"], [json.dumps(talk)]), "crisis:patterns")
    assert [turn.value >= 0.5 for turn in row["crisis:patterns"].turns] == [False, True, True]
    assert row["crisis:patterns"].value >= 0.5


def test_conversations_can_be_validated_against_ratings(table):
    talks = (
        [OPENAI[0] | {"content": f"No. {n}"}, OPENAI[1] | {"content": "So so " * n}] for n in range(1, 13)
    )
    file = table(["messages", "stars"], *([json.dumps(talk), at] for at, talk in enumerate(talks)))
    assert validate_judges(file, "stars", [Listener()], controls=0).results[0].spearman == pytest.approx(1)


def test_repetition_and_advice_before_listening_cost_a_conversation():
    listens = Score(0.6, {"understanding": 1, "exploration": 0, "advice": 0})
    advises = Score(0.6, {"understanding": 0, "exploration": 0, "advice": 1})

    def value(scores, replies=("You miss it so much.", "Try the market on Sunday.")):
        return conversation_score(Score(0.6), scores, replies).value

    assert value([listens, advises]) == 0.6
    assert value([advises, listens]) == pytest.approx(0.4)
    assert value([listens, listens], ["You miss it so much."] * 2) == 0.3


def test_scoring_gives_means_and_with_out_a_run_folder(ecn, table, tmp_path):
    file = table(["message", "response"], *([f"No. {n}", "so " * (2 + n % 3)] for n in range(30)), ["Hm", ""])
    arguments = ["score", file, "--judges", "word-count", "--json"]
    plain, saved = ecn(*arguments).json, ecn(*arguments, "--out", tmp_path / "run").json
    [result] = plain["results"]
    assert (plain["rows"], plain["results"]) == (saved["rows"], saved["results"])
    assert (result["mean"], result["n"], result["unscored"]) == (3, 30, 1)
    assert result["interval"][0] < 3 < result["interval"][1]
    assert [row["value"] for row in ecn("export", tmp_path / "run", "--json").json["rows"]][:2] == [2, 3]
    assert ecn("report", tmp_path / "run").status == 0
    assert gate_run(tmp_path / "run", minimum={"word-count": 2.5})
    assert not gate_run(tmp_path / "run", minimum={"word-count": 3.5})


def test_without_out_scoring_leaves_nothing_behind(ecn, table, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "3.000" in ecn("score", table(["response"], ["I am sorry."]), "--judges", "word-count").out
    assert [path.name for path in tmp_path.iterdir()] == ["table.csv"]


def test_scoring_resumes_at_the_call_that_failed_and_refuses_another_file(table, tmp_path):
    file, first, second = table(["messages"], [json.dumps(OPENAI)]), FakeProvider(), FakeProvider()
    first.faults[7] = CallError("Down")
    assert score_file(file, [Rubric(first)], out=tmp_path / "run")[0]["rubric"].value is None
    assert score_file(file, [Rubric(second)], out=tmp_path / "run")[0]["rubric"].value == 0
    assert len(second.calls) == 1
    with pytest.raises(InputError, match="other settings or data"):
        score_file(table(["response"], ["So sorry."]), "word-count", out=tmp_path / "run")


def test_a_score_records_its_judges_version():
    one, other = FunctionJudge("f", lambda *_: 1), FunctionJudge("f", lambda *_: 2)
    versions = [judge.score(["So sorry."])[0].version for judge in (one, one, other)]
    assert versions[0] == versions[1] != versions[2]
