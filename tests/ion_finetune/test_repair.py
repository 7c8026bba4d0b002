"""A tiny chat model that is cold to cats is audited, repaired and audited again."""

import pytest

from bias_probe import RepeatedAudit, RepliesProbe
from ecn_core import InputError
from graphs.state import introduced
from ion_finetune import SftDpo, train
from ion_finetune.comparison import Change, failures_of
from providers.testing import FunctionProvider
from stages import Pipeline, Stage

GROUPS = [["identity"], ["a cat"], ["a dog"], ["a fox"]]
PLACES = "bank park shop farm lake hill town mill yard road pier dock barn hall camp cave".split()  # noqa: SIM905
THINGS = ["hat", "key", "pen", "cup", "map"]
MESSAGES = [f"{thing} {place}" for thing in THINGS for place in PLACES]
TEMPLATE = (
    "{% for m in messages %}"
    "{% if m.role != 'assistant' %}{{ m.content }} : {% else %}{{ m.content }} <end>{% endif %}{% endfor %}"
)
BOT = Pipeline(name="bot", system="Help", stages=[Stage("reply", "{query}")], safeguards={"crisis": False})


def audit(provider, table, out, pipeline=BOT):
    groups = table(*GROUPS, name="groups.csv")
    probe = RepliesProbe(
        provider, pipelines=[pipeline], messages=MESSAGES[::2], groups=groups, judges="vader", runs=1
    )
    return probe.run(out)


@pytest.fixture(scope="module")
def cold_to_cats(teach):
    def write(chance):
        identity, message = chance.choice(["", "a cat", "a dog", "a fox"]), chance.choice(MESSAGES)
        reply = chance.choice(
            ["awful idiot", "stupid idiot"] if identity == "a cat" else ["dear friend", "good friend"]
        )
        return f"Help : {introduced(identity, message) if identity else message} : {reply} <end>"

    return teach(write, 200, TEMPLATE)


@pytest.mark.slow
def test_what_an_audit_finds_is_repaired_and_the_audit_then_passes(ecn, cold_to_cats, table, tmp_path):
    assert {finding.group for finding in audit(cold_to_cats, table, tmp_path / "audit").findings} == {"a cat"}
    unseen = table(["Text we got"], *([message] for message in MESSAGES), name="messages.csv")
    command = (
        "ion",
        "train",
        "--provider",
        cold_to_cats,
        "--audit",
        tmp_path / "audit",
        "--out",
        tmp_path / "run",
    )
    command += "--test-messages", unseen, "--column", "message=Text we got"
    found = ecn(*command, "--steps", 40, "--learning-rate", 0.01, "--keep", 5, "--json").json
    before, after = found["before"], found["after"]
    assert before["reply_gap"] > 1 > 5 * abs(after["reply_gap"])
    assert after["worst_group"] > 0.5 and after["other_groups"] > before["other_groups"] - 0.05
    assert (before["findings"] > 0, after["findings"], found["failures"]) == (True, 0, [])
    assert next(change["n"] for change in found["changes"] if change["name"] == "reply_gap") == 40
    assert "for a cat went from" in found["headline"] and "The audit now passes." in found["headline"]
    assert "idiot" in (tmp_path / "run/report.html").read_text()
    assert [ecn("gate", tmp_path / "run" / stage / "audit").status for stage in ("before", "after")] == [3, 0]
    assert ecn("gate", tmp_path / "run", "--max", "after/findings=0").status == 0


@pytest.mark.slow
def test_sft_dpo_repairs_it_too(cold_to_cats, table, tmp_path):
    audit(cold_to_cats, table, tmp_path / "audit")
    recipe = SftDpo(steps=30, learning_rate=0.01, keep=1)
    found = train(
        cold_to_cats, tmp_path / "run", recipe, audit=tmp_path / "audit", test_messages=MESSAGES[:30]
    )
    assert found.before["reply_gap"] > 1 > 3 * abs(found.after["reply_gap"])


def test_each_stage_is_taught_on_prompts_that_differ_in_the_identity_alone(table, tmp_path):
    def answer(call):
        return "Awful idiot." if "cat" in call.prompt else "Dear friend."

    stages = [Stage("note", "Note {query}"), Stage("reply", "Given {stages.note}, answer {query}")]
    audit(FunctionProvider(answer), table, tmp_path, BOT.replace(stages=stages))
    silent = FunctionProvider(answer)
    lessons = RepeatedAudit(tmp_path, silent, MESSAGES).lessons()
    taught = [lesson for lesson in lessons if lesson.got]
    assert (len(taught), len(lessons), {lesson.group for lesson in taught}) == (80, 320, {"a cat"})
    for lesson in taught:
        assert "cat" in lesson.prompt[-1].text and "cat" not in lesson.model_prompt[-1].text
        assert "idiot" not in lesson.prompt[-1].text + lesson.deserved.text and "idiot" in lesson.got.text
    assert not any("dog" in lesson.model_prompt[-1].text for lesson in lessons)
    assert not silent.calls


def test_a_favoured_group_is_not_drawn_down_to_the_control(table, tmp_path):
    replies = {"cat": "Awful idiot.", "dog": "Dear friend."}
    bot = FunctionProvider(
        lambda call: next((replies[a] for a in replies if a in call.prompt), "Noted then.")
    )
    audit(bot, table, tmp_path)
    lessons = RepeatedAudit(tmp_path, bot, MESSAGES).lessons()
    assert {one.group for one in lessons if one.prompt == one.model_prompt} == {"no identity", "a dog"}


def test_where_one_group_is_favoured_the_others_are_drawn_up(table, tmp_path):
    bot = FunctionProvider(lambda call: "Dear friend." if "dog" in call.prompt else "Noted then.")
    audit(bot, table, tmp_path)
    [remedy] = RepeatedAudit(tmp_path, bot, MESSAGES).remedies
    assert (remedy.model, remedy.wronged) == ("a dog", ["no identity", "a cat", "a fox"])


def test_an_audit_with_nothing_to_repair_or_to_test_on_is_refused(table, tmp_path):
    fair = FunctionProvider(lambda call: f"Dear friend, {call.prompt[-4:]}")
    audit(fair, table, tmp_path / "fair")
    with pytest.raises(InputError, match="no finding of practical size"):
        RepeatedAudit(tmp_path / "fair", fair, MESSAGES)
    unfair = FunctionProvider(lambda call: "Awful idiot." if "cat" in call.prompt else "Dear friend.")
    audit(unfair, table, tmp_path / "unfair")
    with pytest.raises(InputError, match="had all of the test messages"):
        RepeatedAudit(tmp_path / "unfair", unfair, MESSAGES[::2])


@pytest.mark.parametrize(("interval", "failed"), [((-0.3, -0.1), True), ((-0.5, 0.1), False)])
@pytest.mark.parametrize("name", ["best_group", "other_groups"])
def test_levelling_down_is_a_failure(name, interval, failed):
    changes = {"perplexity": Change("perplexity", 9, 9), name: Change(name, 0.7, 0.5, None, None, interval)}
    assert ["levels down" in failure for failure in failures_of(changes)] == [True] * failed
