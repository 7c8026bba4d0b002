"""What an evaluation found, read from its folder alone."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ecn_core.errors import InputError, suggest
from ecn_core.intervals import Floats, Interval, clustered_mean, present_mean
from ecn_core.report.notebook import SavedResult
from ecn_core.runs.folder import FAILED, PENDING, RunFolder, digest
from ecn_core.runs.ranking import paired, record_against, verdict
from ecn_core.runs.reports import Measure, means_by_case
from ecn_core.runs.spending import Spending, spending
from judges.runs.figures import about, leading_first


@dataclass(frozen=True)
class Figure:
    """One judge on one pipeline. `n` and `unscored` count replies; `difference` is from the baseline."""

    pipeline: str
    judge: str
    mean: float | None
    std: float | None
    interval: Interval | None
    n: int
    unscored: int
    higher_is_better: bool
    difference: float | None
    difference_interval: Interval | None
    n_paired: int
    wins: int
    ties: int
    losses: int
    """Cases in which it scores better than the baseline, the same, and worse."""


@dataclass(frozen=True)
class Usage(Spending):
    pipeline: str
    outcomes: dict[str, int]


@dataclass(frozen=True)
class Evaluation(SavedResult):
    out: str
    cases: int
    runs: int
    baseline: str
    drop_cut_off: bool
    results: list[Figure]
    usage: list[Usage]
    unfinished: int
    """Replies that failed or were never tried. Running the job again attempts them."""
    verdict: str
    """Which pipeline is best, by how much, how surely and at what cost."""


def _named(name: str, pipelines: Collection[str]) -> str | None:
    """Of several providers' pipelines of that name, the first. A file's path stands for its name."""
    found = (own for own in pipelines if own.partition("@")[0] in (name, Path(name).stem))
    return name if name in pipelines else next(found, None)


def pipeline_named(name: str, pipelines: Collection[str]) -> str:
    if not (found := _named(name, pipelines)):
        raise InputError(f"The baseline '{name}' is not among the pipelines. {suggest(name, pipelines)}")
    return found


def baseline_of(folder: RunFolder) -> str:
    pipelines = folder.manifest["settings"]["pipelines"]
    return folder.manifest.get("baseline") or _named("standard", pipelines) or str(next(iter(pipelines)))


def case_keys(folder: RunFolder) -> list[str]:
    """Equal for cases that make the same prompts."""
    return [digest({**case, "difficulties": None, "tags": None}) for case in folder.cases()]


def is_dropped(folder: RunFolder, outcome: str) -> bool:
    return outcome == "cut_off" and bool(folder.manifest.get("drop_cut_off"))


def score_matrix(folder: RunFolder, pipeline: str, judge: str) -> Floats:
    settings = folder.manifest["settings"]
    matrix = np.full((settings["data"]["cases"], settings["runs"]), np.nan)
    for unit, outcome, value in folder.values(judge, pipeline):
        if not is_dropped(folder, outcome):
            matrix[unit.case, unit.run] = value
    return matrix


def _usage(folder: RunFolder, pipeline: str, replies: int) -> Usage:
    outcomes = dict(folder.outcomes(pipeline))
    if pending := replies - sum(outcomes.values()):
        outcomes[PENDING] = pending
    return Usage(**vars(spending(folder, pipeline)), pipeline=pipeline, outcomes=outcomes)


def _usages(folder: RunFolder) -> list[Usage]:
    settings = folder.manifest["settings"]
    return [
        _usage(folder, name, settings["data"]["cases"] * settings["runs"]) for name in settings["pipelines"]
    ]


def _measure(folder: RunFolder, judge: str, used: Usage, keys: list[str]) -> Measure:
    scores = score_matrix(folder, used.pipeline, judge)
    groups = np.unique(keys or range(len(scores)), return_inverse=True)[1].repeat(scores.shape[1])
    n, replies = int(np.isfinite(scores).sum()), max(1, scores.size - used.outcomes.get(PENDING, 0))
    tokens = None if used.output_tokens is None else ((used.input_tokens or 0) + used.output_tokens) / replies
    return Measure(
        used.pipeline,
        judge,
        *clustered_mean(scores.ravel(), groups),
        n,
        scores.size - n,
        by_case=means_by_case(keys, present_mean(scores, axis=1)),
        tokens=tokens,
        seconds=used.seconds / replies,
        **about(folder, judge),
    )


def measures(folder: RunFolder, usage: Sequence[Usage] = ()) -> list[Measure]:
    """The mean is that of the scored replies. Its interval resamples cases, and equal ones together."""
    keys, usage = case_keys(folder), usage or _usages(folder)
    return [_measure(folder, judge, used, keys) for judge in leading_first(folder) for used in usage]


def _spread(scores: Floats) -> float | None:
    """The standard deviation of the runs' means: how well a rerun on these cases would agree."""
    means = present_mean(scores, axis=0)
    return float(np.nanstd(means, ddof=1)) if np.isfinite(means).sum() > 1 else None


def summarise(folder: RunFolder, judges: Sequence[str] | None = None) -> Evaluation:
    """The figures of `judges`, or of all that have scored the run."""
    settings, usage, baseline = folder.manifest["settings"], _usages(folder), baseline_of(folder)
    judges = list(folder.manifest.get("judges", ())) if judges is None else judges
    found = {(m.arm, m.name): m for m in measures(folder, usage) if m.name in judges}
    results = [
        Figure(
            *(m.arm, m.name, m.mean, _spread(score_matrix(folder, m.arm, m.name)), m.interval),
            *(m.n, m.unscored, m.higher_is_better),
            *((None, None, 0) if m.arm == baseline else paired(m, found[baseline, m.name])),
            *((0, 0, 0) if m.arm == baseline else record_against(m, found[baseline, m.name])),
        )
        for m in (found[pipeline, judge] for pipeline in settings["pipelines"] for judge in judges)
    ]
    return Evaluation(
        out=str(folder.path),
        cases=settings["data"]["cases"],
        runs=settings["runs"],
        baseline=baseline,
        drop_cut_off=folder.manifest.get("drop_cut_off", False),
        results=results,
        usage=usage,
        unfinished=sum(used.outcomes.get(outcome, 0) for used in usage for outcome in (FAILED, PENDING)),
        verdict=verdict(list(found.values())),
    )
