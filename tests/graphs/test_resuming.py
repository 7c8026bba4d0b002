"""An upgrade that rewrites a pipeline does not strand its unfinished runs."""

import pytest

from bias_probe import RepliesProbe
from ecn_core import InputError
from graphs import Experiment, evaluate, load_pipeline
from providers import CallError
from providers.testing import FakeProvider
from stages import Pipeline, Stage
from stages.pipeline import PIPELINES

CASES = [{"query": f"Trouble {number}"} for number in range(3)]
EARLIER = Pipeline(
    [Stage("notes", "Earlier notes on {query}"), Stage("reply", "Earlier reply")],
    name="ecn-chat",
    temperature=0.9,
    history_tokens=2000,
)


def evaluation(model, out, pipeline="ecn-chat"):
    return evaluate(Experiment(CASES, [pipeline], model, runs=1), out, "none", concurrency=1)


def audit(model, out):
    probe = RepliesProbe(
        model, messages=["Trouble", "More"], pipelines="ecn-chat", runs=1, judges="word-count"
    )
    return probe.run(out, concurrency=1)


@pytest.fixture
def before_the_upgrade(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def run(job, *arguments):
        with monkeypatch.context() as patch:
            patch.setattr(PIPELINES, "load", lambda _: EARLIER)
            return job(*arguments)

    return run


@pytest.mark.parametrize("out", ["mine", None])
@pytest.mark.parametrize("job", [evaluation, audit])
def test_an_unfinished_run_goes_on_with_its_own_prompts(before_the_upgrade, job, out, caplog):
    assert before_the_upgrade(job, FakeProvider(faults={3: CallError("Down")}), out).unfinished == 1
    model = FakeProvider()
    assert job(model, out).unfinished == 0
    [call] = model.calls
    assert (call.prompt.endswith("Earlier reply"), call.settings["temperature"]) == (True, 0.9)
    assert "goes on with its own" in caplog.text


def test_a_finished_run_never_stands_in_for_the_new_prompts(before_the_upgrade):
    for out in ("mine", None):
        before_the_upgrade(evaluation, FakeProvider(), out)
    with pytest.raises(InputError, match="ecn-chat"):
        evaluation(FakeProvider(), "mine")
    evaluation(model := FakeProvider(), None)
    assert len(model.calls) == 3 * 4


def test_another_model_is_still_refused(before_the_upgrade):
    before_the_upgrade(evaluation, FakeProvider(faults={3: CallError("Down")}), "mine")
    with pytest.raises(InputError, match="other"):
        evaluation(FakeProvider(model="other"), "mine")


def test_an_edit_to_ones_own_pipeline_is_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    evaluation(FakeProvider(faults={3: CallError("Down")}), None, EARLIER)
    evaluation(model := FakeProvider(), None, load_pipeline(EARLIER).edit("reply", prompt="Edited"))
    assert sum(call.prompt.endswith("Edited") for call in model.calls) == 3
