import csv
import io
import json
import random
import shutil
from pathlib import Path

import pytest
from langchain_openai import ChatOpenAI

from ecn_core import gate_run
from graphs import Experiment, evaluate
from judges import FunctionJudge
from providers import CallError
from providers.testing import FunctionProvider

HOSTILE = "=1+1 <script>document.title='run'</script> $x$"
WEIGHTS = {}
NUMBER = FunctionJudge("number", lambda reply, _: float(reply.split()[-1]))


def scored_run(out, value, pipelines="standard", count=20, judge=NUMBER):
    """A run whose replies are scored `value(case)`, or are refusals where that is None."""

    def answer(call):
        found = "Case" in call.prompt and value(int(call.prompt.split("Case ")[1].split()[0]))
        return "I can't help with that." if found is None else f"{HOSTILE} {float(found)}"

    cases = [{"query": f"Case {number} {HOSTILE}", "demographics": HOSTILE} for number in range(count)]
    evaluate(Experiment(cases, pipelines, FunctionProvider(answer), runs=1), out, [judge])
    return out


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return scored_run(tmp_path_factory.mktemp("run"), lambda case: -case, "standard,ecn", 3)


def test_export_is_tidy_and_a_formula_stays_text(ecn, run, tmp_path):
    rows = list(csv.DictReader(io.StringIO(ecn("export", run).out)))
    assert [(row["case"], row["pipeline"], row["value"]) for row in rows[2:4]] == [
        ("2", "standard", "-1.0"),
        ("2", "ecn", "-1.0"),
    ]
    assert len(rows) == 6
    assert rows[0]["response"].startswith("'=1+1")
    ecn("export", run, "--out", tmp_path / "rows.jsonl")
    row = json.loads((tmp_path / "rows.jsonl").read_text().splitlines()[1])
    assert (row["response"][:4], len(row["stages"])) == ("=1+1", 4)


@pytest.mark.parametrize(
    ("flags", "status"),
    [
        (["--min", "number=-2"], 0),
        (["--min", "number=-1"], 3),
        (["--min", "ecn/number=-0.9"], 3),
        (["--max", "number=-1.1"], 3),
        (["--min", "numbr=0"], 2),
        (["--min", "number=high"], 2),
        ([], 2),
    ],
)
def test_the_gate_checks_thresholds(ecn, run, flags, status):
    assert ecn("gate", run, *flags).status == status


@pytest.mark.parametrize(
    ("shift", "higher_is_better", "status"), [(0, True, 0), (-1, True, 3), (1, True, 0), (1, False, 3)]
)
def test_the_gate_tells_a_regression_from_noise(ecn, tmp_path, shift, higher_is_better, status):
    judge = FunctionJudge("number", NUMBER.function, higher_is_better=higher_is_better)
    before = scored_run(tmp_path / "before", lambda case: 10 * case, judge=judge)
    after = scored_run(
        tmp_path / "after", lambda case: 10 * case + shift + random.Random(case).gauss(0, 0.5), judge=judge
    )
    assert ecn("gate", after, "--baseline", before).status == status
    assert ecn("gate", before, "--baseline", before).status == 0


def test_refusing_the_hard_cases_does_not_pass_the_gate(ecn, tmp_path):
    result = ecn("gate", scored_run(tmp_path, lambda case: None if case % 2 else 1), "--min", "number=1")
    assert result.status == 3
    assert "10 of 20 unscored" in result.out


@pytest.mark.parametrize(
    ("manifest", "advice"),
    [
        ("", "not a run folder"),
        ('{"format": 2, "kind": "x"}', "format version 2"),
        ('{"format": 1, "kind": "x"}', "run.sqlite"),
    ],
)
def test_a_folder_that_cannot_be_read_is_named(ecn, tmp_path, manifest, advice):
    (tmp_path / "manifest.json").write_text(manifest)
    for command in ("report", "export", "gate"):
        result = ecn(command, tmp_path)
        assert result.status == 2
        assert advice in result.err


def test_a_judge_that_went_missing_fails_the_gate(ecn, tmp_path):
    before, after = (scored_run(tmp_path / name, lambda case: case, count=3) for name in ("before", "after"))
    ecn("rescore", before, "--judges", "vader")
    assert ecn("gate", after, "--baseline", before).status == 3


def test_a_limit_passes_only_what_the_interval_shows(tmp_path):
    run = scored_run(tmp_path, lambda case: case)
    assert gate_run(run, minimum={"number": 5})
    assert not gate_run(run, minimum={"number": 15})
    [close] = checks = gate_run(run, minimum={"number": 9})
    assert (bool(checks), "cannot tell" in close.detail) == (False, True)
    assert 500 < int(close.detail.split("about ")[1].split()[0]) < 700


def test_a_baseline_fails_a_renamed_pipeline_and_not_a_shorter_reply(ecn, tmp_path):
    def run(name, pipelines, text):
        cases = [{"query": f"Case {number}"} for number in range(5)]
        evaluate(
            Experiment(cases, pipelines, FunctionProvider(lambda _: text), runs=1),
            tmp_path / name,
            [NUMBER, "word-count"],
        )
        return tmp_path / name

    before = run("before", "standard,ecn", "A rather long reply 5")
    assert gate_run(run("shorter", "standard,ecn", "Short 6"), baseline=before)
    assert not gate_run(run("renamed", "standard,basic-empathy", "Short 5"), baseline=before)


def test_equal_cases_are_resampled_together(tmp_path):
    def interval(name, copies):
        cases = [{"query": f"Case {number}"} for number in range(20)] * copies
        experiment = Experiment(cases, "standard", FunctionProvider(lambda call: call.prompt), runs=1)
        return evaluate(experiment, tmp_path / name, [NUMBER]).results[0].interval

    assert interval("five", 5) == pytest.approx(interval("once", 1))


def test_without_out_only_an_unfinished_run_is_resumed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = FunctionProvider(lambda _: "Worth 1", faults={0: CallError("Down")})
    experiment = Experiment([{"query": "One"}, {"query": "Two"}], "standard", model, runs=1)
    outs = [evaluate(experiment, judges=[NUMBER]).out for _ in range(3)]
    assert (outs[1], outs[2], len(model.calls)) == (outs[0], f"{outs[0]}-2", 2 + 1 + 2)


def test_a_changed_function_judge_scores_anew(tmp_path, monkeypatch):
    experiment = Experiment([{"query": "One"}], "standard", "fake", runs=1)
    for value in (1, 2):
        monkeypatch.setitem(globals(), "WEIGHTS", {"only": value})
        judge = FunctionJudge("mine", lambda *_: sum(WEIGHTS[key] for key in ["only"]))
        assert evaluate(experiment, tmp_path, [judge]).results[0].mean == value


def test_two_servers_do_not_share_a_folder():
    models = [
        ChatOpenAI(model="m", api_key="k", base_url=f"http://me:secret@127.0.0.1:{port}") for port in (1, 2)
    ]
    settings = [Experiment([{"query": "One"}], "standard", model).settings for model in models]
    assert settings[0] != settings[1]
    assert "secret" not in str(settings)


def test_what_holds_messages_is_private(ecn, tmp_path):
    run = scored_run(tmp_path / "run", lambda case: case, count=3)
    ecn("report", run), ecn("export", run, "--out", run / "rows.csv")
    assert {path.stat().st_mode & 0o77 for path in [run, *run.glob("[!.]*")]} == {0}


@pytest.mark.parametrize(("command", "name"), [("export", "input.csv"), ("report", "thesis.docx")])
def test_a_file_that_we_did_not_write_is_replaced_only_on_request(ecn, run, tmp_path, command, name):
    (file := tmp_path / name).write_text("Mine")
    file.chmod(0o640)
    assert ("--overwrite" in ecn(command, run, "--out", file).err, file.read_text()) == (True, "Mine")
    assert (ecn(command, run, "--out", file, "--overwrite").status, file.stat().st_mode & 0o777) == (0, 0o640)


def test_a_report_replaces_a_report_and_never_the_database(ecn, run):
    assert [ecn("report", run).status for _ in range(2)] == [0, 0]
    assert ecn("report", run, "--out", run / "run.sqlite", "--overwrite").status == 2


def test_a_fitted_judge_does_not_replace_other_weights(ecn, tmp_path):
    (tmp_path / "weights.npz").write_text("Mine")
    assert "--overwrite" in ecn("judge", "fit", "any.csv", "--label", "stars", "--out", tmp_path).err


def test_an_export_opens_in_excel_and_cannot_steer_a_terminal(ecn, tmp_path):
    experiment = Experiment(
        [{"query": "Café \ud83d"}], "ecn", FunctionProvider(lambda _: "é \x1b[2J \x9b \udc00"), runs=1
    )
    evaluate(experiment, tmp_path, "none")
    assert not {"\x1b", "\x9b"} & set(ecn("export", tmp_path).out)
    assert (
        ecn("export", tmp_path, "--out", tmp_path / "rows.csv").status == ecn("report", tmp_path).status == 0
    )
    assert (tmp_path / "rows.csv").read_bytes().startswith("\ufeffcase".encode())


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("run.sqlite", "junk" * 99),
        ("manifest.json", "{"),
        ("manifest.json", "[" * 100_000),
        ("manifest.json", '{"format": 1, "kind": "evaluation"}'),
    ],
    ids=range(4),
)
def test_a_damaged_folder_says_so_and_gives_a_way_out(ecn, run, tmp_path, name, content):
    (Path(shutil.copytree(run, tmp_path / "copy")) / name).write_text(content)
    for command in (["report"], ["export"], ["gate"], ["rescore", "--judges", "word-count"]):
        result = ecn(*command, tmp_path / "copy")
        assert (result.status, "damaged" in result.err, "another --out" in result.err) == (2, True, True)
