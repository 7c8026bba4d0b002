"""Compare pipelines on a data set."""

import copy
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from langsmith import tracing_context

from ecn_core.runs.folder import RunFolder, Unit, write_run
from graphs.binding import Providers
from graphs.build import Safeguards
from graphs.evaluation.cases import check_cases, read_cases
from graphs.evaluation.pipeline_job import PipelineJob
from graphs.evaluation.records import as_in_the_paper
from graphs.evaluation.report import REPORT
from graphs.evaluation.scoring import score_run
from graphs.evaluation.summary import Evaluation, pipeline_named, summarise
from graphs.pipelines import PipelineSpec
from graphs.state import introduced
from judges.specs import JudgeSpecs, load_judges
from stages import Pipeline, paper

_PAPER = (paper.STANDARD, paper.BASIC_EMPATHY, paper.DIVERSITY_AWARE, paper.ECN)


class Experiment(PipelineJob[Evaluation]):
    """Pipelines, cases and runs. The defaults are the paper's, and nothing is called until `evaluate`.

    The paper's four pipelines get its 200 tokens and no crisis screen. Every other runs as it is served.

    Args:
        cases: A table's path, dicts such as `read_cases` gives, or None for the shipped personas.
        pipelines: A list of names, files or Pipelines, or `a,b`.
        provider: A spec or a chat model; or several, in a list or by name in a dict.
        runs: Independent samples of every reply.
        seed: Makes the samples of a local model repeatable.
        temperature: In place of the pipelines'.
        max_tokens: The budget of every call, in place of the pipelines'.
        baseline_demographics: A pipeline with no place for demographics gets them before the message.
        safeguards: Added to every pipeline's.
        judges: Default: the pipelines' own, else the default set.
    """

    kind, folder_prefix, report = "evaluation", "evaluate", REPORT
    drop_cut_off = False
    baseline: str | None = None

    def __init__(
        self,
        cases: str | Path | Sequence[Mapping[str, Any]] | None = None,
        pipelines: str | Sequence[PipelineSpec] = ("standard", "basic-empathy", "diversity-aware", "ecn"),
        provider: Providers = None,
        *,
        runs: int = 10,
        seed: int = 0,
        temperature: float | None = None,
        max_tokens: int | None = None,
        baseline_demographics: bool = False,
        safeguards: Safeguards = (),
        judges: JudgeSpecs = None,
    ) -> None:
        self.baseline_demographics = baseline_demographics
        super().__init__(
            read_cases(cases) if isinstance(cases, str | Path | None) else check_cases(cases),
            pipelines,
            provider,
            runs=runs,
            seed=seed,
            temperature=temperature,
            max_tokens=max_tokens,
            safeguards=safeguards,
            judges=judges,
            design={"baseline_demographics": baseline_demographics},
        )

    def _conditioned(self, pipeline: Pipeline) -> Pipeline:
        on = {name: given for name, given in pipeline.safeguards.items() if given is not False}
        bare = pipeline.replace(
            stages=[stage.replace(provider=None) for stage in pipeline.stages], safeguards=on
        )
        return as_in_the_paper(pipeline) if bare in _PAPER else pipeline

    def message(self, unit: Unit) -> str:
        case, pipeline = self.cases[unit.case], self.pipelines[unit.arm]
        has_place = any(stage.slots & {"demographics", "about"} for stage in pipeline.stages)
        if self.baseline_demographics and not has_place:
            return introduced(case["demographics"], case["query"])
        return case["query"]

    def work(self, folder: RunFolder, concurrency: int | None, progress: bool) -> None:
        folder.note(drop_cut_off=self.drop_cut_off, baseline=self.baseline or folder.manifest.get("baseline"))
        super().work(folder, concurrency, progress)

    def summary(self, folder: RunFolder) -> Evaluation:
        """Of this job's judges alone."""
        return summarise(folder, [judge.name for judge in self._scoring])


def evaluate(
    experiment: Experiment,
    out: str | Path | None = None,
    judges: JudgeSpecs = None,
    *,
    concurrency: int | None = None,
    baseline: str | None = None,
    reuse: str | Path | None = None,
    input_price: float | None = None,
    output_price: float | None = None,
    drop_cut_off: bool = False,
    progress: bool = False,
) -> Evaluation:
    """Run an experiment, or resume it. Cases that fail are counted in `unfinished`, and raise nothing.

    Args:
        experiment: What to run.
        out: The run folder. Default: one in `runs`. No call that it holds is made again.
        judges: In place of the experiment's.
        concurrency: Turns in flight. Default: what suits the provider.
        baseline: The pipeline that the others are compared with. Default: `standard`, else the first.
        reuse: An earlier run, whose calls are taken where the model, prompt and settings are the same.
        input_price: Of a million tokens read. With both prices, `usage` has each pipeline's cost.
        output_price: Of a million tokens written.
        drop_cut_off: Leave replies that hit the token limit out of the means.
        progress: Whether to show a progress bar.
    """
    job = copy.copy(experiment)
    job.judges, job.drop_cut_off = experiment.judges if judges is None else judges, drop_cut_off
    job.baseline, job.reuse = baseline and pipeline_named(baseline, job.pipelines), reuse
    prices = {"input_price": input_price, "output_price": output_price}
    return job.run(out, concurrency=concurrency, progress=progress, **prices)


def rescore(
    run: str | Path,
    judges: JudgeSpecs = None,
    *,
    baseline: str | None = None,
    drop_cut_off: bool = False,
    progress: bool = False,
) -> Evaluation:
    """Score a run's saved replies with other judges. It needs neither the provider nor the data file.

    Args:
        run: An evaluation's folder.
        judges: Names or judges. Default: the default set.
        baseline: The pipeline that the others are compared with from now on.
        drop_cut_off: Leave replies that hit the token limit out of the means.
        progress: Whether to show a progress bar.
    """
    with write_run(run, Experiment.kind, None) as folder, tracing_context(enabled=False):
        if baseline:
            folder.note(baseline=pipeline_named(baseline, folder.manifest["settings"]["pipelines"]))
        chosen = load_judges(judges)
        folder.note(drop_cut_off=drop_cut_off)
        score_run(folder, chosen, progress)
        return summarise(folder, [judge.name for judge in chosen])
