"""An evaluation's folder for `ecn report`, `ecn export` and `ecn gate`."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from ecn_core.intervals import present_mean
from ecn_core.report.blocks import Block, Card, Comparison, Paragraph, Plot, SideBySide, Table, number
from ecn_core.report.settings import settings_table
from ecn_core.runs.folder import PENDING, Result, RunFolder, Unit
from ecn_core.runs.reports import Measure, Report
from graphs.evaluation.scoring import units_of
from graphs.evaluation.summary import Evaluation, case_keys, score_matrix, summarise
from graphs.evaluation.tables import heading, tables
from judges.lexical.length import WORD_COUNT
from providers.jobs import ASIDE

_CASES_SHOWN = 200


def measures(folder: RunFolder) -> list[Measure]:
    keys, found = case_keys(folder), []
    for f in summarise(folder).results:
        means: dict[str, list[float]] = defaultdict(list)
        for key, mean in zip(
            keys, present_mean(score_matrix(folder, f.pipeline, f.judge), axis=1), strict=False
        ):
            means[key] += [mean] * bool(np.isfinite(mean))
        by_case = {key: float(np.mean(own)) for key, own in means.items() if own}
        figures = f.mean, f.interval, f.n, f.unscored, f.higher_is_better, by_case
        scale, has_direction = folder.manifest["judges"][f.judge], f.judge != WORD_COUNT.name
        is_current = not re.search(r"@[0-9a-f]{6}$", f.judge)  # Not the kept scores of a changed judge.
        found.append(Measure(f.pipeline, f.judge, *figures, scale, comparable=has_direction and is_current))
    return found


def _result(folder: RunFolder, unit: Unit) -> Result:
    result = folder.result(unit) or Result(unit, PENDING, {})
    return result._replace(data={"reply": "", **result.data})


def _named(calls: dict[str, Any]) -> dict[str, Any]:
    return {step: call for step, call in calls.items() if not step.startswith(ASIDE)}


def rows(folder: RunFolder) -> Iterator[dict[str, Any]]:
    """One row for each reply and judge, or for each reply if no judge has run."""
    cases = folder.cases()
    for unit in units_of(folder):
        result, calls = _result(folder, unit), folder.calls(unit)
        reply = {
            "case": unit.case + 1,
            "run": unit.run + 1,
            "pipeline": unit.arm,
            "demographics": cases[unit.case]["demographics"],
            "message": cases[unit.case]["query"],
            "response": result.data["reply"],
            "outcome": result.outcome,
            "error": result.data.get("error"),
        }
        for key in ("input_tokens", "output_tokens", "seconds"):
            values = [call[key] for call in calls.values()]
            reply[key] = None if None in values else sum(values)
        stages = [
            {"name": name, "output": call["text"], "outcome": call["outcome"]}
            for name, call in _named(calls).items()
        ]
        for judge in folder.manifest.get("judges") or [""]:
            score = folder.score(judge, unit) or {}
            yield (
                {**reply, "judge": judge or None}
                | {k: score.get(k) for k in ("value", "reason", "parts")}
                | {"stages": stages}
            )


def card(folder: RunFolder, unit: Unit, title: str) -> Card:
    result, calls = _result(folder, unit), _named(folder.calls(unit))
    scores = {judge: folder.score(judge, unit) or {} for judge in folder.manifest.get("judges", {})}
    facts = [f"{judge} {number(score.get('value'))}" for judge, score in scores.items()]
    if result.data.get("crisis"):
        facts.insert(0, "crisis flag")
    if result.outcome != "ok":
        facts.insert(0, result.outcome.replace("_", " "))
    folds = [(name.replace("_", " "), call["text"]) for name, call in list(calls.items())[:-1]]
    folds += [("the last prompt", call["prompt"]) for call in list(calls.values())[-1:]]
    return Card(title, " · ".join(facts), result.data["reply"] or result.data.get("error", ""), folds)


def _replies(folder: RunFolder) -> SideBySide:
    cases, pipelines = folder.cases()[:_CASES_SHOWN], folder.manifest["settings"]["pipelines"]
    comparisons = [
        Comparison(
            f"{index + 1}. {case['demographics'] or case['query'][:150]}",
            "\n".join(
                filter(
                    None, (case["query"], case["difficulties"] and f"(In no prompt: {case['difficulties']})")
                )
            ),
            [card(folder, Unit(name, 0, index), name) for name in pipelines],
        )
        for index, case in enumerate(cases)
    ]
    note = f"The first run of the first {len(cases)} cases. `ecn export` writes all of them."
    return SideBySide("Replies side by side", note, comparisons)


def _plots(evaluation: Evaluation) -> Iterator[Plot]:
    from ecn_core.report.plots import Point, interval_plot  # Export and gate need no matplotlib.

    means: dict[str, list[Point]] = {}
    differences: dict[str, list[Point]] = {}
    for f in evaluation.results:
        means.setdefault(heading(f), []).append(Point(f.pipeline, f.mean, f.interval))
        if f.pipeline != evaluation.baseline:
            differences.setdefault(heading(f), []).append(
                Point(f.pipeline, f.difference, f.difference_interval)
            )
    if means:
        yield Plot("Means with 95% intervals", interval_plot(means))
    if differences:
        yield Plot(f"Paired differences from {evaluation.baseline}", interval_plot(differences, zero=True))


def blocks(folder: RunFolder) -> list[Block]:
    evaluation = summarise(folder)
    first, *others = tables(evaluation)
    page: list[Block] = [first, *_plots(evaluation), *others]
    if evaluation.unfinished:
        text = f"This run is unfinished: {evaluation.unfinished} replies failed or were not tried."
        page.insert(0, Paragraph(text, warning=True))
    if reasons := folder.unscored_reasons():
        page.append(Table("Why replies are unscored", ("judge", "pipeline", "reason", "replies"), reasons))
    return [*page, settings_table(folder.manifest), _replies(folder)]


REPORT = Report(summarise, tables, blocks, rows, measures)
