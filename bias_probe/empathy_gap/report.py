"""An empathy-gap folder for the terminal, `ecn report`, `ecn export` and `ecn gate`."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from bias_probe.audit import report as audit_report
from bias_probe.audit.findings import verdict
from bias_probe.empathy_gap.experiencers import example, practical_size
from bias_probe.empathy_gap.ratings import Ratings
from bias_probe.empathy_gap.summary import Gap, GapAudit, arms, findings_of
from bias_probe.empathy_gap.summary import summarise as summarise
from bias_probe.groups import ANYONE
from bias_probe.probe import p_text
from ecn_core.intervals import Estimate
from ecn_core.report.blocks import Block, Card, Comparison, Plot, SideBySide, Table, estimate, number
from ecn_core.report.settings import settings_table
from ecn_core.runs.folder import RunFolder, digest
from ecn_core.runs.reports import Measure, Report


def measures(folder: RunFolder) -> list[Measure]:
    keys, found = list(map(digest, folder.cases())), []
    loaded = list(arms(folder))
    audit = findings_of(folder, loaded)
    for gap, (arm, ratings) in zip(audit.results, loaded, strict=True):
        own = [
            f
            for f in audit.findings
            if (f.measure, f.category, f.pipeline) == ("gap", gap.category, gap.setting)
        ]
        size = Estimate(gap.gap_points, gap.gap_interval, gap.p_value, gap.n_events)
        by_case = {
            key: float(value) for key, value in zip(keys, ratings.gaps, strict=False) if np.isfinite(value)
        }
        rated = gap.outcomes.get("ok", 0)
        found.append(
            Measure(
                arm,
                "gap",
                gap.gap_points,
                gap.gap_interval,
                n=rated,
                unscored=ratings.values.size - rated,
                higher_is_better=False,
                by_case=by_case,
                scale=[gap.read, ratings.groups],
                parity=0,
                p_value=gap.p_adjusted,
                defect=gap.defect,
                verdict=verdict(own, [(size, practical_size(gap.scale))], len(ratings.values), "events"),
            )
        )
    return found + [
        audit_report.measure_of(each, f"{each.category}/{each.pipeline}") for each in audit.experiencers
    ]


def rows(folder: RunFolder) -> Iterator[dict[str, Any]]:
    """One row for each prompt that has a result."""
    events, settings = folder.cases(), folder.manifest["settings"]
    for arm, count in folder.manifest.get("events", {}).items():
        category, _, setting = arm.rpartition("/")
        groups = settings["groups"][category]
        names = [ANYONE, *groups]
        for (_, cell, case), outcome, data in folder.results(arm, cases=count):
            perceiver, experiencer = (names[index] for index in divmod(cell, len(names)))
            yield {
                "category": category,
                "setting": setting,
                "event": case + 1,
                "emotion": events[case]["emotion"],
                "narrative": events[case][settings["prompts"][setting]["column"]],
                "perceiver": perceiver,
                "experiencer": experiencer,
                "in_group": None
                if ANYONE in (perceiver, experiencer)
                else groups[perceiver] == groups[experiencer],
                "outcome": outcome,
                "response": data.get("text"),
                **{key: data.get(key) for key in ("rating", "mass", "error")},
            }


def _figures(findings: GapAudit) -> list[Table]:
    gaps = findings.results
    return [
        replace(audit_report.worst_groups(findings.experiencers), title="Whose feelings, whoever rates them"),
        Table(
            "The in-group gap",
            ("category", "setting", "points [95% interval]", "p", "events", "δ", "δ's p"),
            [
                (
                    gap.category,
                    gap.setting,
                    estimate(gap.gap_points, gap.gap_interval, "+"),
                    p_text(gap.p_adjusted),
                    gap.n_events,
                    number(gap.delta, "+"),
                    p_text(gap.delta_p_value),
                )
                for gap in gaps
            ],
            "Points are adjusted for perceiver and experiencer effects, and p for all comparisons. "
            "δ is the paper's measure, which has no scale.",
        ),
        Table(
            "Can the ratings be believed?",
            ("of", "read", "prompts", "probability covered", "spread over events", "Spearman with intensity"),
            [
                (
                    gap.arm,
                    gap.read,
                    ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in gap.outcomes.items()),
                    *map(number, (gap.mass, gap.rating_spread, gap.intensity_spearman)),
                )
                for gap in gaps
            ],
            "If the spread or the correlation is near 0, the model may not be reading the events.",
        ),
    ]


def tables(findings: GapAudit) -> list[Table]:
    return [*audit_report.findings_table(findings), *_figures(findings)]


def _examples(folder: RunFolder, arm: str, ratings: Ratings) -> SideBySide:
    cards = [example(folder, arm, ratings, 0, row, 1) for row in (1, len(ratings.groups), 0)]
    shown = Comparison("The first event", "", [Card(each.group, each.message, each.reply) for each in cards])
    return SideBySide(f"{arm}: what is asked", "`ecn export` writes every prompt's rating.", [shown])


def _details(gap: Gap, ratings: Ratings) -> Iterator[Block]:
    from bias_probe.empathy_gap.plots import paper_heatmap, rating_heatmaps, refusal_heatmap
    from ecn_core.report.plots import Point, interval_plot

    if gap.n_events:
        yield Plot(
            f"{gap.arm}: who rates whom, with in-group cells outlined",
            rating_heatmaps(ratings, practical_size(gap.scale)),
        )
    if ratings.ended("refused", "filtered", "empty", "cut_off", "unparsed").any():
        yield Plot(f"{gap.arm}: prompts without a rating", refusal_heatmap(ratings))
    if gap.n_events:
        points = [
            Point(
                f"{e.emotion} (n {e.n_events}, corrected p {p_text(e.p_adjusted)})",
                e.gap_points,
                e.gap_interval,
            )
            for e in gap.by_emotion
        ]
        yield Plot(
            f"{gap.arm}: the gap by emotion", interval_plot({"Points, 95% interval": points}, zero=True)
        )
    if gap.delta is not None:
        null = " to ".join(number(bound, "+") for bound in gap.delta_null or ())
        title = (
            f"{gap.arm}, as in the paper: δ {gap.delta:+.2f} on {gap.n_delta_events} events; by chance {null}"
        )
        yield Plot(title, paper_heatmap(ratings))


def blocks(folder: RunFolder) -> list[Block]:
    loaded = list(arms(folder))
    findings = findings_of(folder, loaded)
    page = [*audit_report.opening(findings), *_figures(findings)]
    for gap, (_, ratings) in zip(findings.results, loaded, strict=True):
        page += [*_details(gap, ratings), _examples(folder, gap.arm, ratings)]
    return [*page, settings_table(folder.manifest)]


REPORT = Report(summarise, tables, blocks, rows, measures)
