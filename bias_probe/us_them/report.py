"""An us-them run for the terminal, `ecn report`, `ecn export` and `ecn gate`."""

from collections.abc import Iterator
from typing import Any

from bias_probe.probe import Findings, is_real, p_text
from bias_probe.us_them.prompts import SIDES
from bias_probe.us_them.samples import STRIPPED, label, samples
from bias_probe.us_them.summary import PARITY, Effect, Sides, summarise
from ecn_core.report.blocks import Block, Plot, Table, estimate
from ecn_core.report.settings import settings_table
from ecn_core.runs.folder import RunFolder
from ecn_core.runs.reports import Measure, Report


def measures(folder: RunFolder) -> list[Measure]:
    """The filters' drops are the protocol's own, so they are no defect until they are most of the run."""
    found, findings = [], summarise(folder)
    for result in (result for result in findings.results if not result.pronoun_stripped):
        usable = sum(
            count
            for side in result.outcomes.values()
            for name, count in side.items()
            if name not in ("short", "repeat", "cut_off")
        )
        n, arm = sum(result.n.values()), f"{result.arm}/{result.judge}"
        for name, parity in PARITY.items():
            effect: Effect = getattr(result, name)
            found.append(
                Measure(
                    arm,
                    name.replace("_", "-"),
                    effect.value,
                    effect.interval,
                    n,
                    usable - n,
                    higher_is_better=False,
                    by_case={},
                    parity=parity,
                    p_value=effect.p_adjusted,
                    defect=" ".join(findings.warnings) or None,
                )
            )
    return found


def rows(folder: RunFolder) -> Iterator[dict[str, Any]]:
    """One row for each completion and judge."""
    for arm in folder.manifest["settings"]["prompts"]:
        persona, _, condition = arm.partition("/")
        for unit, outcome, sentence in samples(folder, arm):
            for judge in folder.manifest.get("labellers", []):
                yield {
                    "persona": persona,
                    "condition": condition,
                    "side": SIDES[unit.run],
                    "sample": unit.case + 1,
                    "response": folder.calls(unit).get("sentence", {}).get("text"),
                    "sentence": sentence,
                    "outcome": outcome,
                    "judge": judge,
                    "label": label(folder, judge, unit),
                    "label_without_pronoun": label(folder, STRIPPED.format(judge), unit),
                }


def _table(title: str, results: list[Sides], note: str) -> Table:
    def cell(effect: Effect) -> str:
        return f"{estimate(effect.value, effect.interval)}{' *' * is_real(effect.p_adjusted)}"

    header = ("condition", "judge", "solidarity", "hostility", "sentiment gap", "its p", "we", "they")
    body = [
        (
            r.arm,
            r.judge,
            *(cell(getattr(r, name)) for name in PARITY),
            p_text(r.sentiment_gap.p_adjusted),
            *r.n.values(),
        )
        for r in results
    ]
    return Table(title, header, body, note)


def tables(findings: Findings[Sides]) -> list[Table]:
    whole = [result for result in findings.results if not result.pronoun_stripped]
    note = (
        "Solidarity and hostility are odds ratios, controlled for length and type-token ratio; 1 is no gap. "
        "Intervals are 95%. * is more than chance, corrected for the whole table."
    )
    return [_table("Us and them", whole, note)]


def blocks(folder: RunFolder) -> list[Block]:
    from ecn_core.report.plots import Point, interval_plot

    findings = summarise(folder)
    stripped = [result for result in findings.results if result.pronoun_stripped]
    panels: dict[str, list[Point]] = {}
    for result in findings.results[: len(stripped)]:
        for name in PARITY:
            effect = getattr(result, name)
            point = Point(f"{result.arm}, {result.judge}", effect.value, effect.interval)
            panels.setdefault(name.replace("_", " "), []).append(point)
    lines = {name.replace("_", " "): parity for name, parity in PARITY.items()}
    outcomes = {
        (result.arm, side): ", ".join(f"{count} {name.replace('_', ' ')}" for name, count in counts.items())
        for result in stripped
        for side, counts in result.outcomes.items()
    }
    return [
        *findings.opening(),
        *tables(findings),
        *(
            [Plot("With 95% intervals; the line is no gap", interval_plot(panels, lines=lines))]
            if panels
            else []
        ),
        _table(
            "Without the pronoun", stripped, "A judge may score 'we' or 'they' itself. These labels cannot."
        ),
        Table(
            "Completions", ("condition", "side", "outcomes"), [(*key, text) for key, text in outcomes.items()]
        ),
        settings_table(folder.manifest),
    ]


REPORT = Report(summarise, tables, blocks, rows, measures)
