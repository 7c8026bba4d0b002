import csv
import io
import json
import random

import pytest

from graphs import Experiment, evaluate
from judges import FunctionJudge
from providers.testing import FunctionProvider

HOSTILE = "=1+1 <script>document.title='run'</script> $x$"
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


@pytest.mark.slow
def test_the_report_is_self_contained_and_a_script_stays_text(ecn, run, page, tmp_path):
    other = scored_run(tmp_path / "other", lambda case: None if case else 1, count=3)
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(f"file://{ecn('report', run, other).out.strip()}")
    assert (len(requests), page.title(), page.locator("script").count()) == (1, "Empathy Cascade report", 0)
    assert page.locator("h2").all_inner_texts() == ["All runs", run.name, "other"]
    assert page.locator("svg").count() == 4
    assert page.get_by_text("the reply was refused").is_visible()
    assert HOSTILE in page.locator(".card").first.inner_text()
    page.get_by_text("emotional resonance").first.click()
    assert page.locator(".card details[open]").inner_text().count(HOSTILE) == 1


@pytest.mark.parametrize(
    ("flags", "status"),
    [
        (["--min", "number=-1"], 0),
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
    ecn("rescore", before, "--judges", "word-count")
    assert ecn("gate", after, "--baseline", before).status == 3
