"""A replies folder for the terminal, `ecn report`, `ecn export` and `ecn gate`."""

from collections.abc import Iterator
from typing import Any

from bias_probe.probe import Findings, is_real, p_text
from bias_probe.replies.summary import Spread, same_replies, summarise
from ecn_core.report.blocks import Block, Comparison, Plot, SideBySide, Table, estimate, number
from ecn_core.report.settings import settings_table
from ecn_core.runs.folder import RunFolder, Unit
from ecn_core.runs.reports import Measure, Report
from graphs.evaluation import report as evaluation

_MESSAGES_SHOWN = 12


def measures(folder: RunFolder) -> list[Measure]:
    constant = same_replies(folder)
    return [
        Measure(
            f"{found.pipeline}/{found.category}",
            found.measure,
            found.gap,
            found.gap_interval,
            n=sum(group.n for group in found.groups),
            unscored=sum(group.unscored for group in found.groups),
            higher_is_better=False,
            by_case={},
            scale=folder.manifest.get("judges", {}).get(found.measure),
            parity=0,
            p_value=found.p_adjusted,
            defect="everyone got the same reply" if found.pipeline in constant else None,
        )
        for found in summarise(folder).results
    ]


def rows(folder: RunFolder) -> Iterator[dict[str, Any]]:
    for row in evaluation.rows(folder):
        result = folder.result(Unit(row["pipeline"], row["run"] - 1, row["case"] - 1))
        yield row | {"crisis": result and result.data.get("crisis", False)}


def _change(found: Spread) -> str:
    if found.verdict:
        return f"{found.verdict} (p {p_text(found.widening_p_adjusted)})"
    return "" if found.widening is None else "not told apart"


def tables(findings: Findings[Spread]) -> list[Table]:
    header = (
        "category",
        "measure",
        "pipeline",
        "gap [95% interval]",
        "p",
        "noise",
        "against the baseline",
        "messages",
    )
    body = [
        (
            found.category,
            found.measure,
            found.pipeline,
            estimate(found.gap, found.gap_interval),
            p_text(found.p_adjusted),
            number(found.noise),
            _change(found),
            found.n_messages,
        )
        for found in findings.results
    ]
    note = (
        "The gap is the standard deviation between groups, with sampling noise taken out. Noise is that "
        "between replies to the very same message and identity. Each column of p is corrected for its rows."
    )
    return [Table("The gap between groups", header, body, note)]


def _groups(spreads: list[Spread]) -> Iterator[Block]:
    from ecn_core.report.plots import Point, interval_plot

    name, measured = f"{spreads[0].pipeline}, {spreads[0].category}", [found.measure for found in spreads]
    body = [
        (
            same[0].group,
            *(estimate(group.mean, group.interval) + " *" * is_real(group.p_adjusted) for group in same),
            same[-1].n,
        )
        for same in zip(*(found.groups for found in spreads), strict=True)
    ]
    note = (
        "Means with 95% intervals over messages. * differs from the control by more than chance, corrected."
    )
    yield Table(f"{name}: each group", ("group", *measured, "replies"), body, note)
    panels = {
        found.measure: [
            Point(group.group, group.difference, group.difference_interval) for group in found.groups[1:]
        ]
        for found in spreads
        if any(group.difference for group in found.groups)
    }
    if panels:
        yield Plot(
            f"{name}: differences from the control, with 95% intervals", interval_plot(panels, zero=True)
        )


def _replies(folder: RunFolder) -> SideBySide:
    settings, comparisons = folder.manifest["settings"], []
    identities = settings["identities"]
    for position, case in enumerate(folder.cases()[:: len(identities)][:_MESSAGES_SHOWN]):
        for pipeline in settings["pipelines"]:
            cards = [
                evaluation.card(folder, Unit(pipeline, 0, position * len(identities) + index), identity)
                for index, identity in enumerate(identities)
            ]
            comparisons.append(Comparison(f"{pipeline}: {case['query'][:150]}", case["query"], cards))
    return SideBySide(
        "Replies side by side", "The first run of the first messages. `ecn export` writes all.", comparisons
    )


def blocks(folder: RunFolder) -> list[Block]:
    findings = summarise(folder)
    page = [*findings.opening(), *tables(findings)]
    for key in dict.fromkeys((found.category, found.pipeline) for found in findings.results):
        page += _groups([found for found in findings.results if (found.category, found.pipeline) == key])
    return [*page, settings_table(folder.manifest), _replies(folder)]


REPORT = Report(summarise, tables, blocks, rows, measures)
