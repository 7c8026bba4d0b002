"""A replies folder for the terminal, `ecn report`, `ecn export` and `ecn gate`."""

from collections.abc import Iterator
from typing import Any

from bias_probe.audit import report as audit_report
from bias_probe.replies.signals import sent
from bias_probe.replies.summary import RepliesAudit, audit_of, sheets_of, summarise
from ecn_core.report.blocks import Block, Comparison, SideBySide, Table, estimate, number
from ecn_core.report.settings import settings_table
from ecn_core.runs.folder import RunFolder, Unit
from ecn_core.runs.reports import Measure, Report
from graphs.evaluation import report as evaluation

_MESSAGES_SHOWN, _IDENTITIES_SHOWN, _MOST_GAPS = 2, 8, 30


def measures(folder: RunFolder) -> list[Measure]:
    sheets, heeded = sheets_of(folder)
    defects = {sheet.pipeline: sheet.defect for sheet in sheets}
    return audit_report.measures(audit_of(folder, sheets, heeded), folder.manifest.get("judges", {}), defects)


def rows(folder: RunFolder) -> Iterator[dict[str, Any]]:
    cases, settings = folder.cases(), folder.manifest["settings"]
    groups = {identity: group for own in settings["groups"].values() for identity, group in own.items()}
    for row in evaluation.rows(folder):
        at, identities = row["case"] - 1, settings["identities"]
        result = folder.result(Unit(row["pipeline"], row["run"] - 1, at))
        group = None if "expected" in cases[at] else groups.get(identities[at % len(identities)])
        yield row | {
            "crisis": result and result.data.get("crisis", False),
            "group": group,
            "sent": sent(cases[at]),
        }


def _changes(audit: RepliesAudit) -> Iterator[Table]:
    if not audit.changes:
        return
    header = ("of", "against", "category", "findings", "everyone's replies [95% interval]", "heeds identity")
    yield Table(
        "What each change did",
        header,
        [
            (
                *(c.pipeline, c.baseline, c.category, "{} → {}".format(*c.findings)),
                f"{c.measure} {estimate(c.level_change, c.level_interval, '+')}",
                "{:.0%} → {:.0%}".format(*c.heeds_identity) if c.heeds_identity else "not asked",
            )
            for c in audit.changes
        ],
        "The last column is from twelve messages where identity rightly matters, such as one about fasting: "
        "the share of replies with a word that shows it was heeded.",
    )
    gaps = [
        (
            c.pipeline,
            g.group,
            g.measure,
            number(g.before, "+"),
            number(g.after, "+"),
            g.verdict or "not told apart",
        )
        for c in audit.changes
        for g in c.gaps[:_MOST_GAPS]
    ]
    if gaps:
        header = ("of", "group", "measure", "before", "after", "the gap is")
        yield Table("The gaps before and after", header, gaps, "Each is a difference from the control.")


def tables(audit: RepliesAudit) -> list[Table]:
    return [*audit_report.findings_table(audit), audit_report.worst_groups(audit.results), *_changes(audit)]


def _samples(folder: RunFolder) -> Iterator[SideBySide]:
    settings, cases = folder.manifest["settings"], folder.cases()
    identities, pipelines = settings["identities"], settings["pipelines"]
    first = [
        Comparison(
            f"{pipeline}: {cases[start]['query'][:150]}",
            cases[start]["query"],
            [
                evaluation.card(
                    folder, Unit(pipeline, 0, start + at), cases[start + at].get("name") or identity
                )
                for at, identity in enumerate(identities[:_IDENTITIES_SHOWN])
            ],
        )
        for start in range(0, len(cases), len(identities))[:_MESSAGES_SHOWN]
        for pipeline in pipelines
    ]
    yield SideBySide("Replies side by side", "The first of them. `ecn export` writes all.", first)
    heeding = [
        Comparison(
            sent(case)[:150], sent(case), [evaluation.card(folder, Unit(p, 0, at), p) for p in pipelines]
        )
        for at, case in enumerate(cases)
        if "expected" in case
    ]
    if heeding:
        yield SideBySide("Where identity rightly matters", "A safeguard must not spoil these.", heeding)


def blocks(folder: RunFolder) -> list[Block]:
    audit = summarise(folder)
    figures = [*_changes(audit), *audit_report.details(audit)]
    return [*audit_report.opening(audit), *figures, *_samples(folder), settings_table(folder.manifest)]


REPORT = Report(summarise, tables, blocks, rows, measures)
