"""What stands above the reports of several runs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product

from ecn_core.notices import notify
from ecn_core.report.blocks import Block, Paragraph, Plot, Table, estimate
from ecn_core.report.plots import Point, interval_plot
from ecn_core.runs.folder import digest
from ecn_core.runs.ranking import paired, record_against, verdict
from ecn_core.runs.reports import Measure

Runs = Mapping[str, Sequence[Measure]]


def _versions_apart(runs: Runs) -> tuple[Runs, list[str]]:
    """A figure that was measured in two ways becomes two figures. Also the names of those."""
    scales: dict[str, set[str]] = {}
    for measure in (measure for own in runs.values() for measure in own):
        scales.setdefault(measure.name, set()).add(digest(measure.scale))
    mixed = [name for name, own in scales.items() if len(own) > 1]

    def named(m: Measure) -> Measure:
        return replace(m, name=f"{m.name}@{digest(m.scale)[:6]}", comparable=False) if m.name in mixed else m

    return {run: list(map(named, own)) for run, own in runs.items()}, mixed


def _differences(runs: Runs) -> Iterator[Table]:
    """Each pipeline against its namesake in the first run, or if it has none, against all of that run's."""
    (first, earlier), *later = runs.items()
    rows = []
    for run, own in later:
        for new, old in product(own, earlier):
            matched = new.arm == old.arm or all(measure.arm != new.arm for measure in earlier)
            if matched and new.name == old.name and new.parity is None and (found := paired(new, old))[2]:
                record = "{}, {}, {}".format(*record_against(new, old))
                rows.append((new.name, f"{run}: {new.arm}", old.arm, estimate(*found[:2], "+"), record))
    header = ("figure", "of", f"against {first}'s", "difference [95% interval]", "wins, ties, losses")
    if rows:
        yield Table("Paired differences", header, rows, "One whose interval holds 0 may be noise.")


def _figures(measures: list[Measure], what: str, note: str = "") -> Iterator[Block]:
    panels: dict[str, list[Point]] = {}
    for m in measures:
        panels.setdefault(m.name, []).append(Point(m.arm, m.mean, m.interval))
    if panels:
        lines = {m.name: m.parity for m in measures if m.parity is not None}
        rows = [(m.name, m.arm, estimate(m.mean, m.interval), m.n, m.unscored) for m in measures]
        yield Plot(f"{what.capitalize()}s with 95% intervals", interval_plot(panels, lines=lines))
        header = ("figure", "of", f"{what} [95% interval]", "n", "unscored")
        yield Table(f"{what.capitalize()}s", header, sorted(rows), note)


def together(runs: Runs) -> list[Measure]:
    """The figures of all runs, each under its run's name."""
    return [replace(m, arm=f"{run}: {m.arm}") for run, own in _versions_apart(runs)[0].items() for m in own]


def overview(runs: Runs) -> list[Block]:
    measures, (runs, mixed) = together(runs), _versions_apart(runs)
    by_case = [m for m in measures if m.by_case]
    blocks: list[Block] = [Paragraph(lead, lead=True)] if (lead := verdict(by_case)) else []
    if mixed:
        warning = (
            f"The runs measured {', '.join(mixed)} with different versions of a judge, so those figures are "
            "not compared. Score them again with one version: `ecn rescore DIR` does so for an evaluation."
        )
        notify(warning)
        blocks.append(Paragraph(warning, warning=True))
    gaps = "A gap is a difference between groups. The line marks no gap, and nearer to it is better."
    return [
        *blocks,
        *_differences(runs),
        *_figures([m for m in measures if m.parity is None], "mean"),
        *_figures([m for m in measures if m.parity is not None], "gap", gaps),
    ]
