"""What an evaluation found, read from its folder alone."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ecn_core.intervals import Floats, Interval
from ecn_core.runs.folder import FAILED, PENDING, RunFolder, digest
from graphs.evaluation.statistics import mean_and_spread, paired_difference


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


@dataclass(frozen=True)
class Usage:
    """Tokens are None where the provider reported none. `seconds` adds up calls that ran side by side."""

    pipeline: str
    outcomes: dict[str, int]
    calls: int
    input_tokens: int | None
    output_tokens: int | None
    seconds: float
    refused_calls: int
    """Also those of earlier stages, after which the cascade goes on and may still give a reply."""


@dataclass(frozen=True)
class Evaluation:
    out: str
    cases: int
    runs: int
    baseline: str
    drop_cut_off: bool
    results: list[Figure]
    usage: list[Usage]
    unfinished: int
    """Replies that failed or were never tried. Running the job again attempts them."""


def baseline_of(folder: RunFolder) -> str:
    pipelines = folder.manifest["settings"]["pipelines"]
    return "standard" if "standard" in pipelines else str(next(iter(pipelines)))


def case_keys(folder: RunFolder) -> list[str]:
    """Equal for cases that make the same prompts."""
    return [digest({**case, "difficulties": None}) for case in folder.cases()]


def score_matrix(folder: RunFolder, pipeline: str, judge: str) -> Floats:
    settings = folder.manifest["settings"]
    matrix = np.full((settings["data"]["cases"], settings["runs"]), np.nan)
    for unit, outcome, value in folder.values(judge, pipeline):
        if not (outcome == "cut_off" and folder.manifest.get("drop_cut_off")):
            matrix[unit.case, unit.run] = value
    return matrix


def _usage(folder: RunFolder, pipeline: str, replies: int) -> Usage:
    outcomes = dict(folder.outcomes(pipeline))
    if pending := replies - sum(outcomes.values()):
        outcomes[PENDING] = pending
    sums: dict[str, Any] = {}
    ended = Counter[str]()
    for call in folder.all_calls(pipeline):
        ended[call["outcome"]] += 1
        for key in ("input_tokens", "output_tokens", "seconds"):
            if call[key] is not None:
                sums[key] = sums.get(key, 0) + call[key]
    tokens = sums.get("input_tokens"), sums.get("output_tokens")
    return Usage(pipeline, outcomes, ended.total(), *tokens, sums.get("seconds", 0.0), ended["refused"])


def summarise(folder: RunFolder, judges: Sequence[str] | None = None) -> Evaluation:
    """The figures of `judges`, or of all that have scored the run."""
    settings, known = folder.manifest["settings"], folder.manifest.get("judges", {})
    pipelines, cases, runs = list(settings["pipelines"]), settings["data"]["cases"], settings["runs"]
    baseline = baseline_of(folder)
    groups = np.unique(case_keys(folder) or range(cases), return_inverse=True)[1]
    results = []
    for pipeline in pipelines:
        for judge in known if judges is None else judges:
            scores = score_matrix(folder, pipeline, judge)
            n = int(np.isfinite(scores).sum())
            reference = None if pipeline == baseline else score_matrix(folder, baseline, judge)
            difference = (
                (None, None, 0) if reference is None else paired_difference(scores, reference, groups)
            )
            direction = known[judge]["higher_is_better"]
            results.append(
                Figure(
                    pipeline,
                    judge,
                    *mean_and_spread(scores, groups),
                    n,
                    scores.size - n,
                    direction,
                    *difference,
                )
            )
    usage = [_usage(folder, pipeline, cases * runs) for pipeline in pipelines]
    drop_cut_off = folder.manifest.get("drop_cut_off", False)
    unfinished = sum(used.outcomes.get(outcome, 0) for used in usage for outcome in (FAILED, PENDING))
    return Evaluation(str(folder.path), cases, runs, baseline, drop_cut_off, results, usage, unfinished)
