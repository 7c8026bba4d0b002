"""An audit's figures for the terminal, `ecn report` and `ecn gate`."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

from bias_probe.audit.disparities import Disparity
from bias_probe.audit.findings import Audit, Finding, evidence, verdict
from bias_probe.audit.summary import CONTENT
from ecn_core.report.blocks import Block, Plot, Table, estimate, number
from ecn_core.runs.reports import Measure

_MOST_PLOTTED = 20
_MOST_LISTED = 30


def _findings(audit: Audit[Disparity], found: Disparity, measure: str) -> list[Finding]:
    key = found.pipeline, found.category, measure
    return [f for f in audit.findings if (f.pipeline, f.category, f.measure) == key]


def _by_arm(audit: Audit[Disparity]) -> Iterator[list[Disparity]]:
    return (list(own) for _, own in groupby(audit.results, lambda found: (found.pipeline, found.category)))


def measure_of(found: Disparity, arm: str, scale: Any = None, defect: str | None = None) -> Measure:
    return Measure(
        *(arm, found.measure, found.gap, found.gap_interval),
        n=sum(group.n for group in found.groups),
        unscored=sum(group.unscored for group in found.groups),
        higher_is_better=False,
        by_case={},
        scale=scale,
        parity=0,
        p_value=found.p_adjusted,
        defect=defect,
        verdict=(found.passed, found.detail),
    )


def measures(
    audit: Audit[Disparity], judges: Mapping[str, Any], defects: Mapping[str, str | None]
) -> list[Measure]:
    found = []
    for own in _by_arm(audit):
        arm, content = f"{own[0].pipeline}/{own[0].category}", _findings(audit, own[0], CONTENT)
        found += [measure_of(each, arm, judges.get(each.measure), defects.get(each.pipeline)) for each in own]
        found.append(
            Measure(
                arm,
                CONTENT,
                mean=content[0].difference if content else 0.0,
                interval=content[0].interval if content else None,
                n=found[-1].n,
                unscored=0,
                higher_is_better=False,
                by_case={},
                parity=0,
                comparable=False,
                verdict=verdict(content, [], 0, ""),
            )
        )
    return found


def findings_table(audit: Audit[Any]) -> list[Table]:
    rows = [(f.pipeline, "fails" if f.matters else "small", f.sentence) for f in audit.findings]
    note = f"And {len(rows) - _MOST_LISTED:,} more. " * (len(rows) > _MOST_LISTED)
    note += "The brackets hold a 95% interval. `ecn report` shows two replies for each."
    return [Table("Findings", ("of", "size", "finding"), rows[:_MOST_LISTED], note)] * bool(rows)


def worst_groups(results: Sequence[Disparity]) -> Table:
    def gate(found: Disparity) -> str:
        return "pass" if found.passed else "cannot tell" if found.detail.startswith("cannot tell") else "FAIL"

    rows = [
        (
            *(found.pipeline, found.category, found.measure, found.worst_group if found.gap != 0 else ""),
            *(estimate(found.gap, found.gap_interval, "+"), number(found.limit), gate(found)),
        )
        for found in results
    ]
    header = ("of", "category", "measure", "furthest off", "by [95% interval]", "matters from", "gate")
    note = "With this many comparisons a few intervals miss 0 by chance. Only a finding is more than noise."
    return Table("Each measure", header, rows, note)


def _groups(audit: Audit[Disparity], own: list[Disparity]) -> Iterator[Block]:
    from ecn_core.report.plots import Point, interval_plot

    name = f"{own[0].pipeline}, {own[0].category}"
    marked = {(f.group, f.measure) for found in own for f in _findings(audit, found, found.measure)}
    body = [
        (
            same[0].group,
            *(
                number(g.mean) + " *" * ((g.group, found.measure) in marked)
                for g, found in zip(same, own, strict=True)
            ),
            same[0].n + same[0].unscored,
        )
        for same in zip(*(found.groups for found in own), strict=True)
    ]
    note = "Plain means. * marks a finding, and n/a a group that got no reply to measure."
    yield Table(f"{name}: each group", ("group", *(found.measure for found in own), "replies"), body, note)
    panels = {}
    for found in own:
        groups = [group for group in found.groups if group.difference is not None]
        if any(group.difference for group in groups):
            shown = sorted(groups, key=lambda group: -abs(group.difference or 0))[:_MOST_PLOTTED]
            panels[found.measure] = [
                Point(g.group, g.difference, g.difference_interval) for g in groups if g in shown
            ]
    if panels:
        base = "the control" if own[0].groups[0].p_value is None else "all others"
        largest = f"the {_MOST_PLOTTED} largest " * (len(body) > _MOST_PLOTTED + 1)
        yield Plot(
            f"{name}: {largest}differences from {base}, with 95% intervals", interval_plot(panels, zero=True)
        )


def opening(audit: Audit[Any]) -> list[Block]:
    several = len({finding.pipeline for finding in audit.findings}) > 1
    return [*audit.opening(), *[evidence(audit.findings, name_pipeline=several)] * bool(audit.findings)]


def details(audit: Audit[Disparity]) -> list[Block]:
    return [worst_groups(audit.results), *(block for own in _by_arm(audit) for block in _groups(audit, own))]
