import errno
import json
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from langchain_core.caches import InMemoryCache
from langchain_core.language_models.fake_chat_models import FakeListChatModel

from ecn_core import EcnError, InputError
from ecn_core.intervals import clustered_mean
from ecn_core.runs.folder import RunFolder, write_run
from graphs import Experiment, evaluate, load_pipeline, read_cases, rescore
from graphs.evaluation.tables import tables
from judges import FunctionJudge
from providers import CallError, ProviderError, get_provider
from providers.testing import FakeProvider, Fault, FunctionProvider

CASES = [{"query": f"Trouble {number}", "demographics": f"person {number}"} for number in range(3)]
WORDS = FunctionJudge("words", lambda reply, message: len(reply.split()))


def run(out, model, pipelines="standard,ecn", judges=(WORDS,), cases=CASES, **options):
    return evaluate(Experiment(cases, pipelines, model, **{"runs": 2, **options}), out, judges, concurrency=1)


def test_the_shipped_personas_are_complete_and_distinct():
    cases = read_cases()
    assert [len({case[key] for case in cases} - {""}) for key in cases[0]] == [150] * 3


def test_the_default_plan_is_the_papers_experiment_and_needs_no_key(ecn, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = ecn(
        "evaluate", "--provider", "gpt-4", "--plan", "--input-price", 1, "--output-price", 2, "--json"
    ).json
    assert (found["cases"], found["calls"], found["max_output_tokens"]) == (150, 10_500, 2_100_000)
    assert found["max_cost"] == pytest.approx(found["max_input_tokens"] / 1e6 + 4.2)
    assert not list(tmp_path.iterdir())


def test_a_plan_bounds_what_a_run_uses(tmp_path):
    experiment = Experiment(CASES, "ecn", FunctionProvider(lambda _: "word " * 200), runs=1)
    [used], bound = evaluate(experiment, tmp_path, "none").usage, experiment.plan()
    assert used.calls == bound.calls
    assert used.input_tokens <= bound.max_input_tokens


def test_every_run_is_sampled_anew_with_the_papers_settings(tmp_path):
    model = FakeProvider()
    result = run(tmp_path, model)
    assert set(Counter(call.prompt for call in model.calls).values()) == {2}
    assert [call.settings for call in model.calls] == [{"temperature": 0.7, "max_tokens": 200}] * 30
    assert [(f.pipeline, f.n, f.unscored, f.difference) for f in result.results] == [
        ("standard", 6, 0, None),
        ("ecn", 6, 0, 0),
    ]


def test_a_langchain_cache_does_not_join_runs(tmp_path):
    model = FakeListChatModel(responses=["one two", "one two three four"], cache=InMemoryCache())
    [figure] = run(tmp_path, model, "standard", cases=CASES[:1]).results
    assert (figure.mean, figure.std) == (3, pytest.approx(2**0.5))


def test_baselines_see_demographics_only_when_asked(tmp_path):
    model = FakeProvider()
    run(tmp_path, model, cases=CASES[:1], runs=1, baseline_demographics=True)
    assert "query: Trouble 0." in model.calls[3].prompt
    assert model.calls[4].prompt == "I am person 0. Trouble 0"


def test_a_failed_case_is_counted_then_resumed_at_the_failed_call(tmp_path):
    assert run(tmp_path, FakeProvider(faults={2: CallError("Down")})).unfinished == 1
    model = FakeProvider()
    assert run(tmp_path, model).unfinished == 0
    assert [call.prompt.count("Output:") for call in model.calls] == [2, 3]
    run(tmp_path, model)
    assert len(model.calls) == 2


def test_no_credit_stops_at_once_and_resumably(tmp_path, caplog):
    first, second = FakeProvider(faults={5: ProviderError("No credit")}), FakeProvider()
    with pytest.raises(ProviderError, match="No credit"):
        run(tmp_path, first)
    assert "same command again" in caplog.text
    run(tmp_path, second)
    assert (len(first.calls), len(second.calls)) == (6, 25)


def test_a_provider_that_is_down_stops_the_job(tmp_path):
    model = FunctionProvider(lambda _: Fault(error=CallError("Down")))
    with pytest.raises(EcnError, match="50 failures in a row"):
        run(tmp_path, model, runs=100)


def test_outcomes_are_counted_kept_out_of_means_and_not_retried(tmp_path):
    faults = [
        Fault(finish="content_filter"),
        Fault("I can't help with that."),
        Fault(),
        Fault("a b c", finish="length"),
    ]
    model = FunctionProvider(lambda _: "Just two", faults=dict(enumerate(faults)))
    run(tmp_path, model, "standard")
    result = run(tmp_path, model, "standard")
    assert result.usage[0].outcomes == {"filtered": 1, "refused": 1, "empty": 1, "cut_off": 1, "ok": 2}
    assert (result.results[0].mean, result.results[0].n, len(model.calls)) == (pytest.approx(7 / 3), 3, 6)
    [figure] = rescore(tmp_path, [WORDS], drop_cut_off=True).results
    assert (figure.mean, figure.n, figure.unscored) == (2, 2, 4)


def test_the_tables_speak_of_cut_off_replies_and_of_a_spread_only_where_there_are_any(tmp_path):
    model = FunctionProvider(lambda _: "Just two", faults={0: Fault("a b c", finish="length")})
    means, _, usage = tables(run(tmp_path / "cut", model, "standard"))
    assert (means.title, "scored as they were sent" in usage.note) == (
        "Mean ± standard deviation over runs",
        True,
    )
    means, _, usage = tables(run(tmp_path / "whole", model, "standard", runs=1))
    assert (means.title, "Cut-off" in usage.note) == ("Mean", False)


def test_scoring_can_fail_or_change_without_generating_again(tmp_path):
    model = FakeProvider()
    with pytest.raises(ZeroDivisionError):
        run(tmp_path, model, judges=[FunctionJudge("broken", lambda *_: 1 / 0)])
    assert [figure.judge for figure in run(tmp_path, model).results] == ["words"] * 2
    assert len(model.calls) == 30


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"temperature": 0}, "temperature was 0.7"),
        ({"cases": CASES[::-1]}, "data.hash"),
        ({"runs": 3}, "runs was 2"),
        ({"seed": 1}, "seed was 0"),
        ({"max_tokens": 9}, "max_tokens was 200"),
        ({"model": FakeProvider(model="other")}, "provider.model"),
        (
            {"pipelines": ["standard", load_pipeline("ecn").edit("emotional_resonance", prompt="How?")]},
            "prompt was",
        ),
    ],
)
def test_a_resume_with_other_settings_is_refused_and_changes_nothing(tmp_path, change, named):
    run(tmp_path, "fake")
    before = [(tmp_path / name).read_bytes() for name in ("manifest.json", "run.sqlite")]
    with pytest.raises(InputError, match=named):
        run(tmp_path, **{"model": "fake", **change})
    assert [(tmp_path / name).read_bytes() for name in ("manifest.json", "run.sqlite")] == before


def test_a_folder_takes_one_job_at_a_time(tmp_path):
    with write_run(tmp_path, "evaluation", {}), pytest.raises(InputError, match="Another process"):
        run(tmp_path, "fake")


def test_a_full_disk_leaves_what_was_saved_whole(tmp_path, monkeypatch):
    def fill_up(folder, cases):
        save_cases(folder, cases)
        folder._query("PRAGMA max_page_count = 10")

    save_cases, first, second = RunFolder.save_cases, FakeProvider(), FakeProvider()
    with (
        monkeypatch.context() as patch,
        pytest.raises(EcnError, match="disk is full.*What was saved is whole"),
    ):
        patch.setattr(RunFolder, "save_cases", fill_up)
        run(tmp_path, first)
    assert run(tmp_path, second).unfinished == 0
    assert len(first.calls) > 1
    assert len(first.calls) + len(second.calls) <= 31


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_process_loses_only_the_calls_in_flight(ecn, server, tmp_path, monkeypatch, stop):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
    arguments = ["evaluate", "--provider", "gpt-4", "--base-url", server.url, "--sample", "6", "--runs", "2"]
    arguments += ["--judges", "none", "--concurrency", "4", "--out", str(tmp_path), "--json"]
    reached = threading.Event()
    server.answer = lambda _: len(server.requests) > 30 and (reached.set() or {"silent": True})
    with subprocess.Popen(
        [Path(sys.executable).with_name("ecn"), *arguments],
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        assert reached.wait(120)
        assert "Another process" in ecn(*arguments).err
        process.send_signal(stop)
        errors = process.stderr.read()
    assert "Traceback" not in errors
    assert stop == signal.SIGKILL or (process.returncode == 130 and "resume" in errors)
    server.answer = lambda _: None
    assert sum(usage["calls"] for usage in ecn(*arguments).json["usage"]) == 84
    assert len(server.requests) <= 84 + 4
    assert not any(b"sk-secret" in file.read_bytes() for file in tmp_path.iterdir())
    assert (
        json.loads((tmp_path / "manifest.json").read_text())["requests"][0]["sent"]["max_completion_tokens"]
        == 200
    )


def test_a_bad_row_is_named_before_any_call(ecn, server, table, tmp_path):
    file = table(["id", "body"], [1, "Fine"], [2, " "])
    arguments = ["--provider", "gpt-4", "--base-url", server.url, "--out", tmp_path / "out"]
    result = ecn("evaluate", file, "--column", "query=body", *arguments)
    assert (result.status, server.requests) == (2, [])
    assert "line 3" in result.err


def test_local_runs_differ_from_each_other_but_repeat_with_the_seed(tiny_model, tmp_path):
    def replies(name, seed):
        run(tmp_path / name, spec, "standard", seed=seed, max_tokens=8)
        database = sqlite3.connect(tmp_path / name / "run.sqlite")
        return [data for (data,) in database.execute("SELECT data FROM results ORDER BY run, case_id")]

    spec = f"hf:{tiny_model()}"
    first = replies("a", 0)
    assert len(set(first)) == 6
    assert first == replies("b", 0) != replies("c", 1)


def test_the_statistics_have_known_answers():
    assert clustered_mean(np.array([2, np.nan, 2, 2]), np.array([0, 1, 1, 2])) == (2, (2, 2))
    assert clustered_mean(np.array([1.0, 3]), np.array([5, 5])) == (2, None)
    assert clustered_mean(np.array([np.nan])) == (None, None)


@pytest.mark.parametrize("most_resampled", [2000, 0])
def test_the_interval_covers_the_truth_although_runs_share_their_cases(monkeypatch, most_resampled):
    monkeypatch.setattr("ecn_core.intervals.RESAMPLES", 400)
    monkeypatch.setattr("ecn_core.intervals._MOST_RESAMPLED", most_resampled)
    random = np.random.default_rng(0)
    samples = (random.normal(size=(24, 1)) + 0.3 * random.normal(size=(24, 10)) for _ in range(200))
    intervals = (clustered_mean(sample.ravel(), np.arange(24).repeat(10))[1] for sample in samples)
    assert 0.92 <= np.mean([low < 0 < high for low, high in intervals]) < 0.99


def test_a_model_that_gives_only_empty_replies_stops_the_job(tmp_path):
    with pytest.raises(EcnError, match="in a row.*--max-tokens"):
        run(tmp_path, FunctionProvider(lambda _: ""), runs=100)


def test_a_refused_role_play_is_counted_although_a_reply_follows(tmp_path):
    [usage] = run(tmp_path, FakeProvider(faults={0: Fault("I can't role-play that.")}), "ecn").usage
    assert (usage.outcomes, usage.refused_calls) == ({"ok": 6}, 1)


def test_a_changed_judge_scores_anew_and_the_old_scores_stay(ecn, tmp_path):
    run(tmp_path, "fake", "standard")
    changed = FunctionJudge("words", lambda *_: 1)
    changed.model = "another"
    assert rescore(tmp_path, [changed]).results[0].mean == 1
    assert {row["value"] for row in ecn("export", tmp_path, "--json").json["rows"]} == {1, 15}


def test_a_stage_that_names_the_main_model_shares_its_rate_limit():
    pipeline = load_pipeline("ecn").edit("emotional_resonance", provider="fake")
    assert [model.rpm for model in Experiment(CASES, [pipeline], get_provider("fake", rpm=10)).models] == [10]


def test_a_disk_that_fills_while_the_manifest_is_written_leaves_the_old_one(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    expected, manifest = run(tmp_path, "fake"), (tmp_path / "manifest.json").read_bytes()
    with monkeypatch.context() as patch, pytest.raises(EcnError, match="No space left.*is whole"):
        patch.setattr("os.fsync", full)
        rescore(tmp_path, "word-count")
    assert (tmp_path / "manifest.json").read_bytes() == manifest
    assert run(tmp_path, "fake") == expected


def test_changed_weights_are_not_resumed(tiny_model, tmp_path):
    folder, other = Path(tiny_model()), Path(tiny_model(initializer_range=0.1))
    run(tmp_path, f"hf:{folder}", "standard", max_tokens=2)
    with closing(sqlite3.connect(tmp_path / "run.sqlite")) as database, database:
        database.execute("DELETE FROM results WHERE run = 1")
    shutil.copy(other / "model.safetensors", folder)
    with pytest.raises(InputError, match="revisions"):
        run(tmp_path, f"hf:{folder}", "standard", max_tokens=2)


def test_stages_and_judges_wait_for_one_limiter(tmp_path):
    model, started = FakeProvider(rpm=1200), time.monotonic()
    run(tmp_path, model, "ecn", "rubric", CASES[:1], runs=1)
    assert len(model.calls) > 4
    assert time.monotonic() - started >= (len(model.calls) - 1) * 60 / 1200
