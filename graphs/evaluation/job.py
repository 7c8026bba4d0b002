"""Run an experiment: generate, then score, then sum up."""

from pathlib import Path

from langsmith import tracing_context

from ecn_core.runs.folder import RunFolder, write_run
from ecn_core.runs.runner import check_concurrency
from graphs.evaluation.experiment import Experiment
from graphs.evaluation.generation import generate
from graphs.evaluation.resuming import locate
from graphs.evaluation.scoring import score_run
from graphs.evaluation.summary import Evaluation, summarise
from judges import Judge
from judges.specs import JudgeSpecs, load_judges

KIND = "evaluation"


def _finish(folder: RunFolder, judges: list[Judge], drop_cut_off: bool, progress: bool) -> Evaluation:
    folder.note(drop_cut_off=drop_cut_off)
    with tracing_context(enabled=False):  # A judge may ask a provider.
        score_run(folder, judges, progress)
    return summarise(folder, [judge.name for judge in judges])


def evaluate(
    experiment: Experiment,
    out: str | Path | None = None,
    judges: JudgeSpecs = None,
    *,
    concurrency: int | None = None,
    drop_cut_off: bool = False,
    progress: bool = False,
) -> Evaluation:
    """Run an experiment into the folder `out`, or resume it there. No finished call is made again.

    Cases that fail are counted in the result's `unfinished`; they raise nothing.
    """
    check_concurrency(concurrency)
    experiment, path = locate(experiment, out, "evaluate", {})
    chosen = load_judges(judges, lambda: experiment.models[-1])
    with write_run(path, KIND, experiment.settings) as folder:
        generate(experiment, folder, concurrency, progress)
        return _finish(folder, chosen, drop_cut_off, progress)


def rescore(
    run: str | Path, judges: JudgeSpecs = None, *, drop_cut_off: bool = False, progress: bool = False
) -> Evaluation:
    """Score a run's saved replies with other judges. It needs neither the provider nor the data file."""
    with write_run(run, KIND, None) as folder:
        return _finish(folder, load_judges(judges), drop_cut_off, progress)
