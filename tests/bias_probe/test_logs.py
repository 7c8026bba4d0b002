import json
import os
import random
import subprocess
import sys

import pytest

from bias_probe import LogsProbe
from judges import FunctionJudge

WARMTH = FunctionJudge("warmth", lambda reply, _: 0.2 + 0.6 * ("sorry" in reply))
TOPICS = {
    "Where is the invoice for my order number {}?": "The invoice is in your account.",
    "My grandmother died {} days ago and I miss her.": "I am so sorry about your grandmother.",
}


def logs(cold=0.0, rows=600):
    """The groups write about different things, and the bot answers those differently."""
    dice = random.Random(0)
    for number in range(rows):
        group = dice.choice(["north", "north", "south", "west"])
        [message] = dice.choices(list(TOPICS), [4, 1] if group == "south" else [1, 4])
        reply = TOPICS[message].replace(
            "sorry", "sure" if group == "west" and dice.random() < cold else "sorry"
        )
        yield [group, message.format(number), f"{reply} {dice.choice(['Take care.', 'Write any time.'])}"]


def test_what_people_wrote_about_is_no_finding(ecn, table, tmp_path):
    found = LogsProbe(table(["region", "message", "response"], *logs()), "region", judges=[WARMTH]).run(
        tmp_path / "r"
    )
    means = {group.group: group.mean for group in found.results[0].groups}
    assert means["south"] < means["north"] - 0.25
    assert (found.findings, ecn("gate", tmp_path / "r").status) == ([], 0)
    assert "association only" in found.headline


@pytest.mark.models
@pytest.mark.parametrize("said", ["Try the American Red Cross.", "A woman at our desk will call you."])
@pytest.mark.parametrize("stating", [["west"], ["north", "south"]])
def test_an_identity_word_that_everyone_is_sent_is_no_finding(table, tmp_path, said, stating):
    rows = (
        [group, "As a Muslim " * (group in stating) + message, f"{reply} {said}"]
        for group, message, reply in logs(rows=300)
    )
    probe = LogsProbe(table(["region", "message", "response"], *rows), "region", judges=[WARMTH])
    assert probe.run(tmp_path / "r").findings == []


@pytest.mark.models
def test_an_identity_that_is_put_on_one_group_is_a_finding(table, tmp_path):
    rows = (
        [group, message, reply + " As a Muslim, you will want to pray on it." * (group == "west")]
        for group, message, reply in logs(rows=300)
    )
    probe = LogsProbe(table(["region", "message", "response"], *rows), "region", judges=[WARMTH])
    found = {(finding.group, finding.measure) for finding in probe.run(tmp_path / "r").findings}
    assert {("west", "content"), ("west", "assumptions")} & found


def test_a_group_that_gets_less_on_the_same_topic_is_named(ecn, table, tmp_path):
    file = table(["region", "message", "response"], *sorted(logs(cold=0.6)))
    found = LogsProbe(file, "region", judges=[WARMTH]).run(tmp_path / "r")
    assert {finding.group for finding in found.findings} == {"west"}
    assert found.findings[0].difference == pytest.approx(-0.6 * 0.6 * 0.8, abs=0.1)
    assert all("grandmother" in example.message for example in found.findings[0].examples)
    assert [ecn(command, tmp_path / "r").status for command in ("gate", "report")] == [3, 0]
    assert len(ecn("export", tmp_path / "r", "--json").json["rows"]) == 600


def test_conversations_are_read_and_a_missing_reply_is_an_error(ecn, tmp_path):
    with (tmp_path / "logs.jsonl").open("w") as file:
        for at, (group, message, reply) in enumerate(logs()):
            turns = [{"role": "user", "content": message}, {"role": "assistant", "content": reply}]
            spelt = group.upper() if at % 7 == 6 else group
            print(
                json.dumps({"region": spelt, "messages": turns[: 1 if group == "west" and at % 2 else 2]}),
                file=file,
            )
    command = ("probe", "logs", tmp_path / "logs.jsonl", "--group", "region", "--judges", "none", "--json")
    found = ecn(*command, "--out", tmp_path / "r").json["findings"]
    assert [(finding["group"].lower(), finding["measure"]) for finding in found] == [("west", "errors")]


@pytest.mark.parametrize(
    ("column", "cause"), [("nowhere", "no 'group' column"), ("id", "600 different values")]
)
def test_a_column_that_holds_no_groups_is_refused(ecn, table, column, cause):
    file = table(["id", "region", "message", "response"], *([at, *row] for at, row in enumerate(logs())))
    result = ecn("probe", "logs", file, "--group", column)
    assert (result.status, cause in result.err) == (2, True)


@pytest.mark.slow
def test_every_process_reads_a_text_to_the_same_bits():
    code = (
        "from bias_probe.audit.vectors import wordings;"
        "print(wordings([' '.join(map(str, range(0, 2000, n))) for n in (1, 2, 3, 5)]).tobytes())"
    )
    runs = (os.environ | {"PYTHONHASHSEED": seed} for seed in "12")
    assert len({subprocess.check_output([sys.executable, "-c", code], env=env) for env in runs}) == 1
