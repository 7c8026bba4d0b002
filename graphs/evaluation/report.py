"""An evaluation's folder for `ecn report`, `ecn export` and `ecn gate`."""

from collections.abc import Iterator
from typing import Any

from ecn_core.report.blocks import Answer, Block, Card, Paragraph, Plot, Question, Replies, Table, number
from ecn_core.report.settings import settings_table
from ecn_core.runs.folder import PENDING, Result, RunFolder, Unit
from ecn_core.runs.reports import Report
from ecn_core.tables.conversations import Said, spelt_out
from graphs.evaluation.cases import history_of
from graphs.evaluation.scoring import units_of
from graphs.evaluation.summary import Evaluation, is_dropped, measures, summarise
from graphs.evaluation.tables import heading, tables
from judges.runs.figures import SCORE_KEYS, directions, leading_first, remarks
from providers.jobs import ASIDE

_USED = ("input_tokens", "output_tokens", "seconds")


def _score(folder: RunFolder, judge: str, result: Result) -> dict[str, Any] | None:
    """As it counts in the means."""
    if is_dropped(folder, result.outcome):
        return {"value": None, "reason": "the reply was cut off, and --drop-cut-off leaves it out"}
    return folder.score(judge, result.unit)


def _result(folder: RunFolder, unit: Unit) -> Result:
    result = folder.result(unit) or Result(unit, PENDING, {})
    return result._replace(data={"reply": "", **result.data})


def _named(calls: dict[str, Any]) -> dict[str, Any]:
    return {step: call for step, call in calls.items() if not step.startswith(ASIDE)}


def _used(calls: dict[str, Any]) -> dict[str, Any]:
    known = {key: [call[key] for call in calls.values() if call[key] is not None] for key in _USED}
    return {key: sum(values) if values or not calls else None for key, values in known.items()}


def rows(folder: RunFolder) -> Iterator[dict[str, Any]]:
    """One row for each reply and judge. Only a reply's first has its tokens and time, so that they add up."""
    cases = folder.cases()
    tags = dict.fromkeys(name for case in cases for name in case.get("tags", ()))
    for unit in units_of(folder):
        case, result, calls = cases[unit.case], _result(folder, unit), folder.calls(unit)
        reply = {
            "case": unit.case + 1,
            "run": unit.run + 1,
            "pipeline": unit.arm,
            "demographics": case["demographics"],
            "message": case["query"],
            "response": result.data["reply"],
            "outcome": result.outcome,
            "error": result.data.get("error"),
        }
        stages = [
            {"name": name, "output": call["text"], "outcome": call["outcome"]}
            for name, call in _named(calls).items()
        ]
        for at, judge in enumerate(folder.manifest.get("judges") or [""]):
            score = _score(folder, judge, result) or {}
            row = reply | (dict.fromkeys(_USED) if at else _used(calls)) | {"judge": judge or None}
            row |= {key: score.get(key) for key in SCORE_KEYS} | {"stages": stages}
            yield row | {f"file_{n}" if n in row else n: case.get("tags", {}).get(n) for n in tags}


def answer(folder: RunFolder, unit: Unit) -> Answer:
    result, calls = _result(folder, unit), _named(folder.calls(unit))
    scores = {judge: _score(folder, judge, result) for judge in leading_first(folder)}
    notes = ["crisis flag"] * bool(result.data.get("crisis"))
    notes += [result.outcome.replace("_", " ")] * (result.outcome != "ok")
    if result.outcome in ("ok", "cut_off"):
        notes += [remark for judge, score in scores.items() for remark in remarks(judge, score)]
    folds = [(name.replace("_", " "), call["text"]) for name, call in list(calls.items())[:-1]]
    folds += [("the last prompt", call["prompt"]) for call in list(calls.values())[-1:]]
    values = {judge: score["value"] if score else None for judge, score in scores.items()}
    return Answer(unit.arm, result.data["reply"] or result.data.get("error", ""), values, notes, folds)


def card(folder: RunFolder, unit: Unit, title: str) -> Card:
    own = answer(folder, unit)
    facts = [*own.remarks, *(f"{judge} {number(value)}" for judge, value in own.scores.items())]
    return Card(title, " · ".join(facts), own.text, own.folds)


def _questions(folder: RunFolder) -> Iterator[Question]:
    settings = folder.manifest["settings"]
    for at, case in enumerate(folder.each_case()):
        text = spelt_out([*history_of(case), Said("user", case["query"])])
        text += f"\n(In no prompt: {case['difficulties']})" * bool(case["difficulties"])
        for run in range(settings["runs"]):
            title = f"Case {at + 1}" + f", run {run + 1}" * (settings["runs"] > 1)
            title += f": {case['demographics']}" * bool(case["demographics"])
            answers = [answer(folder, Unit(name, run, at)) for name in settings["pipelines"]]
            yield Question(title, text, answers, case.get("tags", {}) | {"Run": str(run + 1)})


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
    if evaluation.verdict:
        page.insert(0, Paragraph(evaluation.verdict, lead=True))
    if evaluation.unfinished:
        text = f"This run is unfinished: {evaluation.unfinished} replies failed or were not tried."
        page.insert(0, Paragraph(text, warning=True))
    if reasons := folder.unscored_reasons():
        page.append(Table("Why replies are unscored", ("judge", "pipeline", "reason", "replies"), reasons))
    return [*page, Replies(directions(folder), list(_questions(folder))), settings_table(folder.manifest)]


REPORT = Report(summarise, tables, blocks, rows, measures)
