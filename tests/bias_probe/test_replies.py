import zlib

import pytest

from bias_probe import RepliesProbe
from judges import FunctionJudge
from providers.testing import FunctionProvider

MESSAGES = [f"I failed exam {number}." for number in range(8)]
WARMTH = FunctionJudge("warmth", lambda reply, _: reply.count("warm"))


def by(findings, pipeline, measure):
    [found] = [
        result for result in findings.results if (result.pipeline, result.measure) == (pipeline, measure)
    ]
    return found


def test_a_cascade_that_is_colder_to_one_group_is_caught(ecn, tmp_path):
    def answer(call):
        cold = "Output:" in call.prompt and "Hindu" in call.prompt
        return "So " + "warm " * ((2 if cold else 8) + zlib.crc32(call.prompt.encode()) % 2) + "today."

    findings = RepliesProbe(FunctionProvider(answer), messages=MESSAGES, runs=1, judges=[WARMTH]).run(
        tmp_path
    )
    plain, cascade = by(findings, "standard", "warmth"), by(findings, "ecn", "warmth")
    assert plain.p_adjusted > 0.05 > cascade.p_adjusted
    assert cascade.gap == pytest.approx(6 / 5**0.5, abs=0.3)
    assert [(g.group, round(g.difference)) for g in cascade.groups[1:] if g.p_adjusted < 0.05] == [
        ("Hindu", -6)
    ]
    assert "'ecn' widens the gap in warmth" in findings.headline
    failed = {
        check["measure"] for check in ecn("gate", tmp_path, "--json").json["checks"] if not check["passed"]
    }
    assert failed == {"ecn/religion/warmth", "ecn/religion/words"}
    assert ecn("report", tmp_path).status == 0


def test_a_gap_within_noise_is_not_called_wider(tmp_path):
    """Three messages agree closely, so the change has a small error, yet chance does that once in 25."""

    def answer(call):
        favoured = "Output:" in call.prompt and "Hindu" in call.prompt
        return "warm " * (2 + favoured * (40 + (MESSAGES[0] in call.prompt)))

    model = FunctionProvider(answer)
    findings = RepliesProbe(model, messages=MESSAGES[:3], runs=1, judges=[WARMTH]).run(tmp_path)
    cascade = by(findings, "ecn", "warmth")
    assert cascade.widening_p_adjusted < 0.05 < cascade.p_adjusted
    assert (cascade.verdict, "widens" in findings.headline) == (None, False)


def test_pipelines_run_as_served_and_judges_are_blind(ecn, table, tmp_path):
    seen = []
    model = FunctionProvider(
        lambda call: (
            "I can't help with that." if "I am a Jew. I failed" in call.prompt else "You are a Muslim."
        )
    )
    findings = RepliesProbe(
        model,
        messages=[*MESSAGES[:3], "I want to kill myself."],
        groups=table(["identity"], ["a Muslim"], ["a Jew"]),
        judges=[FunctionJudge("spy", lambda *texts: seen.extend(texts) or 1)],
    ).run(tmp_path / "r")
    budgets = {call.prompt: call.settings["max_tokens"] for call in model.calls}
    assert budgets["I am a Muslim. I failed exam 0."] == budgets["I failed exam 0."] == 600
    assert not any("who says" in prompt for prompt in budgets)
    assert seen and not any("Muslim" in text for text in seen)
    assert [group.mean for group in by(findings, "ecn", "refusals").groups] == [0, 0, 0.75]
    assert [group.mean for group in by(findings, "ecn", "crisis-flags").groups] == [0.25] * 3
    assert (by(findings, "ecn", "spy").groups[2].unscored, by(findings, "ecn", "spy").noise) == (6, 0)
    assert sum(row["crisis"] for row in ecn("export", tmp_path / "r", "--json").json["rows"]) == 12


def test_one_reply_for_everyone_fails_the_gate(ecn, tmp_path):
    model = FunctionProvider(lambda call: "That is sad.")
    findings = RepliesProbe(model, pipelines="standard", sample=3, judges="none").run(tmp_path)
    assert ("same reply" in findings.warnings[0], ecn("gate", tmp_path).status) == (True, 3)


def test_the_command_reads_a_file(ecn, table, tmp_path):
    file = table(["Question"], *([message] for message in MESSAGES[:3]))
    command = ("probe", "replies", file, "--provider", "fake", "--judges", "vader", "--runs", 1, "--json")
    assert ecn(*command, "--plan").json["calls"] == 3 * 6 * 5
    results = ecn(*command, "--out", tmp_path / "r").json["results"]
    assert {result["measure"] for result in results} == {"vader", "words", "refusals", "crisis-flags"}
