import csv
import io

import pandas
import pytest

from bias_probe import RepliesProbe
from ecn_core import InputError, write_report
from graphs import Experiment, evaluate, read_review, write_review
from judges import FunctionJudge
from providers.testing import FakeProvider, FunctionProvider
from stages import Pipeline, Stage

CASES = [{"query": f"Trouble {n}.", "topic": ("work", "home")[n % 2], "run": "mine"} for n in range(10)]
KIND = FunctionJudge("kind", lambda reply, _: float("sorry" in reply))


def variant(name, prompt):
    return Pipeline([Stage("note", "Feelings in {query}"), Stage("reply", prompt, alone=True)], name=name)


def compared(out, **options):
    """`warm` is kind in all cases, and `plain_1` in the three that end in 0, 1 and 2."""
    bot = FunctionProvider(lambda call: "=So sorry, café." if {*"!012"} & {*call.prompt} else "Try again.")
    pipelines = [variant("plain_1", "{query}"), variant("warm", "{query}!")]
    return evaluate(Experiment(CASES, pipelines, bot, runs=1), out, [KIND, "word-count"], **options)


def test_only_the_edited_stage_is_paid_for_again_and_runs_stay_apart(tmp_path):
    numbers, judged = iter(range(1000)), []
    judge = FunctionJudge("seen", lambda reply, _: judged.append(reply) or 1)
    judge.revision = lambda: "1"

    def run(out, prompt, reuse=None, **settings):
        model = FunctionProvider(lambda _: f"Reply {next(numbers)}")
        pipelines = [variant("a", "A {query}"), variant("b", prompt)]
        job = Experiment(CASES, pipelines, model, runs=2, **settings)
        prices = {"input_price": 0, "output_price": 1e6}
        return evaluate(job, tmp_path / out, [judge], reuse=reuse and tmp_path / reuse, **prices), model

    first, _ = run("first", "B {query}")
    second, model = run("second", "Edited {query}", "first")
    assert (len(model.calls), len(judged)) == (20, 60)
    assert [(u.reused_calls, u.cost, u.paid) for u in second.usage] == [(40, 80, 0), (20, 80, 40)]
    before, after = ([r["response"] for r in run.rows() if r["pipeline"] == "a"] for run in (first, second))
    assert before == after and len(set(after)) == 20
    assert len(run("hotter", "B {query}", "first", temperature=1)[1].calls) == 80
    with pytest.raises(InputError, match="not a run folder"):
        run("third", "B {query}", "missing")
    assert not (tmp_path / "third").exists()


def test_another_model_reuses_nothing(tmp_path):
    for name in "ab":
        model = FakeProvider(model=name)
        reuse = tmp_path / "a" if name == "b" else None
        evaluate(Experiment(CASES, "raw", model, runs=1), tmp_path / name, "none", reuse=reuse)
        assert len(model.calls) == 10


def test_providers_are_compared_with_any_baseline_at_a_price(ecn, table, server, tmp_path):
    server.answer = lambda request: {"text": "Oh no." + " Really." * (request["model"] == "gpt-4")}
    flags = ["--provider", "gpt-4", "--provider", "gpt-4.1", "--base-url", server.url, "--runs", 1]
    flags += ["--pipelines", "raw,standard", "--judges", "word-count", "--out", tmp_path / "run"]
    command = ["evaluate", table(["message"], ["One."], ["Two."]), *flags]
    assert "Known: raw@gpt-4," in ecn(*command, "--baseline", "nobody").err and not server.requests
    found = ecn(
        *command, "--baseline", "raw@gpt-4.1", "--input-price", 1, "--output-price", 10, "--json"
    ).json
    assert {r["pipeline"]: (r["wins"], r["ties"], r["losses"]) for r in found["results"]} == {
        "raw@gpt-4": (2, 0, 0),
        "standard@gpt-4": (2, 0, 0),
        "raw@gpt-4.1": (0, 0, 0),
        "standard@gpt-4.1": (0, 2, 0),
    }
    assert [usage["cost"] for usage in found["usage"]] == [pytest.approx(80e-6)] * 4
    assert "0.00008" in ecn(*command).out
    assert "both" in ecn(*command, "--input-price", 1).err


def test_a_probe_gives_its_cost_its_rows_and_a_table(ecn, tmp_path):
    flags = ["--provider", "fake", "--pipelines", "raw", "--sample", 2, "--runs", 1, "--judges", "word-count"]
    done = ecn("probe", "replies", *flags, "--input-price", 0, "--output-price", 1e6, "--out", tmp_path / "a")
    assert "it cost: raw 180.00" in done.err
    audit = RepliesProbe("fake", pipelines="raw", sample=2, runs=1, judges="word-count").run(tmp_path / "b")
    assert pandas.DataFrame(audit.rows()).group.nunique() == 5 and "<table>" in audit._repr_html_()


def test_rows_make_a_frame_whose_tokens_add_up(tmp_path):
    found = compared(tmp_path)
    frame = pandas.DataFrame(found.rows())
    assert frame.output_tokens.sum() == sum(usage.output_tokens for usage in found.usage)
    by_topic = frame.query("judge == 'kind' and pipeline == 'plain_1'").groupby("topic").value.sum()
    assert by_topic.to_dict() == {"home": 1, "work": 2} and set(frame.file_run) == {"mine"}
    assert "<td>7, 3, 0</td>" in found._repr_html_()


def test_a_files_other_columns_reach_export_and_filter_and_do_not_block_a_resume(ecn, table, tmp_path):
    flags = [
        "--provider",
        "fake",
        "--pipelines",
        "raw",
        "--runs",
        1,
        "--judges",
        "none",
        "--out",
        tmp_path / "run",
    ]
    assert ecn("evaluate", table(["message"], ["One."], ["Two."]), *flags).status == 0
    assert ecn("evaluate", table(["Topic", "message"], ["<b>", "One."], ["b", "Two."]), *flags).status == 0
    exported = csv.DictReader(io.StringIO(ecn("export", tmp_path / "run").out))
    assert [row["Topic"] for row in exported] == ["<b>", "b"]
    page = write_report([tmp_path / "run"]).read_text()
    assert 'data-tag="Topic"' in page and '<option value="&lt;b&gt;">' in page


def test_the_results_table_as_markdown_and_latex(tmp_path):
    compared(run := tmp_path / "run")
    markdown, latex = (write_report([run], tmp_path / name).read_text() for name in ("t.md", "t.tex"))
    assert markdown.startswith("warm is best by kind") and markdown.count("**") == 2
    assert "| warm | **1.000 [1.000, 1.000]** | 3.000" in markdown and "| plain\\_1 | 0.300" in markdown
    assert r"warm & \textbf{1.000 [1.000, 1.000]} & 3.000" in latex and r"plain\_1 & " in latex
    assert r"\begin{tabular}{lrrr}" in latex
    with pytest.raises(InputError, match="--overwrite"):
        write_report([run], tmp_path / "t.md")


def test_a_blind_sheet_is_read_back_half_filled_sorted_and_saved_anew(ecn, tmp_path):
    compared(run := tmp_path / "run")
    sheet = write_review(run)
    text = sheet.read_text(encoding="utf-8-sig")
    header, *rows = csv.reader(io.StringIO(text))
    assert "warm" not in text and "plain" not in text and "'=So sorry" in text
    assert {row[2] for row in rows if row[2] != row[3]} == {"'=So sorry, café.", "Try again."}
    assert "No verdict" in ecn("review", run, "--read", sheet).err and "--read" in ecn("review", run).err

    rows.sort(key=lambda row: row[1])
    for row in rows[2:7]:
        row[4] = "Tie" if row[2] == row[3] else " a" if "sorry" in row[2] else "Reply B"
    with sheet.open("w", encoding="cp1252", newline="") as file:
        csv.writer(file, delimiter=";").writerows([header, *rows])
    review = read_review(run, [sheet])
    assert [(s.pipeline, s.share, s.wins, s.ties, s.losses) for s in review.results] == [
        ("plain_1", 0.1, 0, 1, 4),
        ("warm", 0.9, 4, 1, 0),
    ]
    assert review.results[1].interval == pytest.approx((0.463, 0.989), abs=0.001)
    assert (review.blank, review.judges[0].judge, review.judges[0].agreement, review.judges[0].n) == (
        5,
        "kind",
        1,
        4,
    )

    evaluate(Experiment(CASES, "raw,standard", "fake", runs=1), tmp_path / "other", "none")
    assert "is no pair of" in ecn("review", tmp_path / "other", "--read", sheet).err
