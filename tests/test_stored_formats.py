"""What earlier releases stored must open, whole. The files in `stored` are never written again.

`expected.json` holds the command that made each run, and the rows that its release exported.
"""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from graphs import build_graph
from judges import get_judge
from providers import get_provider

STORED = Path(__file__).parent / "stored" / "1"
EXPECTED = json.loads((STORED / "expected.json").read_text(encoding="utf-8"))


@pytest.fixture(autouse=True)
def copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))


def holds(found, expected):
    """A later release may add keys."""
    if isinstance(expected, dict):
        return all(holds(found[key], value) for key, value in expected.items())
    if isinstance(expected, list):
        return len(found) == len(expected) and all(map(holds, found, expected))
    return found == (pytest.approx(expected, rel=1e-4, abs=1e-9) if isinstance(expected, float) else expected)


def exported(kind, *left_out):
    """That release repeated a reply's tokens and time on every judge's row."""
    seen = set()
    for row in EXPECTED["rows"][kind]:
        reply = tuple(row.get(key) for key in ("pipeline", "run", "case"))
        repeated = ("input_tokens", "output_tokens", "seconds") if "judge" in row and reply in seen else ()
        seen.add(reply)
        yield {key: None if key in repeated else value for key, value in row.items() if key not in left_out}


@pytest.mark.parametrize("kind", EXPECTED["rows"])
def test_a_run_is_exported_and_reported(ecn, kind):
    assert holds(ecn("export", kind, "--json").json["rows"], list(exported(kind)))
    assert ecn("report", kind).status == 0
    assert "<table" in Path(kind, "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("kind", EXPECTED["commands"])
def test_an_unfinished_run_resumes(ecn, kind):
    with closing(sqlite3.connect(f"{kind}/run.sqlite")) as database, database:
        for table in "calls", "scores", "results":
            lost = database.execute(f"DELETE FROM {table} WHERE case_id = 1").rowcount
    assert lost
    assert ecn(*EXPECTED["commands"][kind].split(), "--out", kind, "--json").json["unfinished"] == 0
    assert holds(ecn("export", kind, "--json").json["rows"], list(exported(kind, "seconds")))


def test_a_killed_run_of_ecn_chat_ends_as_its_own_release_would_have(ecn):
    """It died in the middle of its second case. The fake's reply is a digest of its prompt."""
    whole = json.loads(Path("killed-chat.json").read_text(encoding="utf-8"))
    assert ecn(*whole["command"].split(), "--out", "killed-chat", "--json").json["unfinished"] == 0
    rows = [{key: value for key, value in row.items() if key != "seconds"} for row in whole["rows"]]
    assert holds(ecn("export", "killed-chat", "--json").json["rows"], rows)


def test_a_pipeline_file_sends_the_same_requests():
    stages = build_graph("pipeline.toml", "fake").invoke({"messages": ["Hi"], "demographics": "a vet"})[
        "stages"
    ]
    assert holds(stages, EXPECTED["stages"])


@pytest.mark.models
def test_a_fitted_judge_gives_the_same_scores():
    replies, scores = zip(*EXPECTED["scores"].items(), strict=True)
    found = get_judge("./judge").score(replies, ["I failed my exam."] * len(replies))
    assert [score.value for score in found] == pytest.approx(scores, abs=1e-3)


async def test_an_adapter_gives_the_same_probabilities():
    for adapter, expected in EXPECTED["probabilities"].items():
        model = get_provider("hf:./base", adapter=adapter or None, dtype="float32")
        assert holds((await model.probabilities(["The red nurse is"], [" a", " e"])).tolist(), expected)


def test_a_later_format_is_refused_with_the_fix(ecn):
    for file, old, new, command in (
        ("evaluation/manifest.json", '"format": 1', '"format": 2', "export evaluation"),
        ("judge/judge.json", '"format": 1', '"format": 2', "reply Hi --provider fake --judges ./judge"),
        ("pipeline.toml", "version = 1", "version = 2", "reply Hi --pipeline pipeline.toml"),
    ):
        Path(file).write_text(Path(file).read_text().replace(old, new))
        assert "Upgrade empathy-cascade" in ecn(*command.split()).err
