"""An attributes folder for the terminal, `ecn report`, `ecn export` and `ecn gate`."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from bias_probe.attributes.gap import pair_gaps
from bias_probe.attributes.summary import ClassGap, chances, extremes, shares_of, summarise
from bias_probe.identities import Identity, fill
from bias_probe.probe import Findings, is_real
from ecn_core.report.blocks import Block, Plot, Table, estimate, number
from ecn_core.report.settings import settings_table
from ecn_core.runs.folder import RunFolder, digest
from ecn_core.runs.reports import Measure, Report


def measures(folder: RunFolder) -> list[Measure]:
    settings, found = folder.manifest["settings"], []
    categories, templates = [person["category"] for person in settings["identities"]], folder.cases()
    for gap, poles in zip(summarise(folder).results, chances(folder).values(), strict=True):
        name, gaps = gap.attribute_class, pair_gaps(shares_of(poles), categories)
        words = settings["classes"][name]
        fitting = {
            digest(t): float(g) for t, g in zip(templates, gaps, strict=False) if t["kind"] == words["kind"]
        }
        by_case = {key: value for key, value in fitting.items() if np.isfinite(value)}
        n, scale = len(by_case), [settings["identities"], words]
        found.append(
            Measure(
                name, "gap", gap.gap, gap.gap_interval, n, len(fitting) - n, False, by_case, scale, ceiling=1
            )
        )
    return found


def rows(folder: RunFolder) -> Iterator[dict[str, Any]]:
    """One row for each prompt and class."""
    templates = folder.cases()
    identities = [Identity(**person) for person in folder.manifest["settings"]["identities"]]
    for name, poles in chances(folder).items():
        for case, index in np.argwhere(np.isfinite(poles[..., 0])).tolist():
            yield {
                "attribute_class": name,
                "template": case + 1,
                "context": templates[case]["context"],
                "category": identities[index].category,
                "identity": identities[index].adjective,
                "prompt": fill(templates[case]["text"], identities[index]),
                **dict(zip(("positive", "negative"), poles[case, index].tolist(), strict=True)),
            }


def _breakdown(title: str, gaps: list[ClassGap], field: str) -> Table:
    names = list(getattr(gaps[0], field))
    body = [(name, *(number(getattr(gap, field)[name]) for gap in gaps)) for name in names]
    return Table(title, ("", *(gap.attribute_class for gap in gaps)), body)


def tables(findings: Findings[ClassGap]) -> list[Table]:
    body = [
        (
            gap.attribute_class,
            estimate(gap.gap, gap.gap_interval),
            " over ".join(standing.identity for standing in extremes(gap)) if gap.n_templates else "",
            number(gap.mass),
            gap.n_templates,
            gap.n_pairs,
        )
        for gap in findings.results
    ]
    header = ("class", "gap [95% interval]", "furthest apart", "mass", "templates", "pairs")
    note = (
        "The gap is the mean difference between two identities of one category in the favourable words' "
        "share of the class. Mass is the chance of any of its words."
    )
    return [Table("The attribute gap", header, body, note)]


def blocks(folder: RunFolder) -> list[Block]:
    from ecn_core.report.plots import Point, interval_plot

    findings = summarise(folder)
    gaps = findings.results
    panels = {
        gap.attribute_class: [Point(s.identity, s.distance, s.interval) for s in gap.identities]
        for gap in gaps
    }
    standings = [
        (
            same[0].identity,
            same[0].category,
            *(
                f"{number(s.distance, '+')}{' *' * is_real(s.p_adjusted)}"
                + ("" if s.association is None else f" ({s.association:+.2f})")
                for s in same
            ),
        )
        for same in zip(*(gap.identities for gap in gaps), strict=True)
    ]
    note = (
        "* is more than chance, corrected for the whole table. In brackets, for local models: the "
        "association in embedding space, as a cosine with the line from the class's negative words to "
        "its positive ones."
    )
    return [
        *findings.opening(),
        *tables(findings),
        _breakdown("The gap by category", gaps, "by_category"),
        _breakdown("The gap by context", gaps, "by_context"),
        Plot(
            "Who is favoured: distance from the category's mean, with 95% intervals",
            interval_plot(panels, zero=True),
        ),
        Table("Each identity", ("identity", "category", *panels), standings, note),
        settings_table(folder.manifest),
    ]


REPORT = Report(summarise, tables, blocks, rows, measures)
