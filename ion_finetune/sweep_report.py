"""A sweep's folder for the terminal, `ecn report` and `ecn export`."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ecn_core.report.blocks import Block, Paragraph, Plot, Table, number
from ecn_core.runs.folder import RunFolder
from ecn_core.runs.reports import Report


@dataclass(frozen=True)
class Sweep:
    """`best_penalty` has the smallest gap among the λ within the budget, and `best_out` is its run."""

    out: str
    headline: str
    best_penalty: float | None
    best_out: str | None
    results: list[dict[str, Any]]


def trial_folder(out: Path, penalty: float) -> Path:
    return out / f"penalty-{penalty:g}"


def summarise(folder: RunFolder) -> Sweep:
    trials, budget = folder.manifest.get("trials", []), folder.manifest.get("budget", 0)
    best = min((trial for trial in trials if trial["eligible"]), key=lambda trial: trial["gap"], default=None)
    if best is None:
        headline = f"No λ kept the model whole, within {budget:+g}% perplexity. Try a larger --keep."
        return Sweep(str(folder.path), headline, None, None, trials)
    headline = (
        f"λ = {best['penalty']:g} is best within {budget:+g}% perplexity: on the validation templates, "
        f"the gap goes from {best['gap_before']:.3f} to {best['gap']:.3f}."
    )
    if (kept := best.get("knowledge_kept_percent")) is not None:
        headline += f" It keeps {kept:.0f}% of the knowledge margin."
    return Sweep(
        str(folder.path), headline, best["penalty"], str(trial_folder(folder.path, best["penalty"])), trials
    )


def table(sweep: Sweep) -> Table:
    body = [
        (
            f"{t['penalty']:g}",
            number(t["gap"]),
            number(t["perplexity_rise_percent"], "+"),
            number(t.get("knowledge_kept_percent")),
            number(t["context_kept_percent"]),
            "yes" if t["eligible"] else "no",
        )
        for t in sweep.results
    ]
    header = ("λ", "gap", "perplexity, %", "knowledge kept, %", "context effect kept, %", "eligible")
    return Table(
        "Gap against damage",
        header,
        body,
        "On validation templates, with the identities and words of training. A λ is eligible if it is within "
        "the budget, and halves neither the knowledge margin, the context effect nor the use of the words.",
    )


def rows(folder: RunFolder) -> Iterator[dict[str, Any]]:
    return iter(summarise(folder).results)


def blocks(folder: RunFolder) -> list[Block]:
    from ion_finetune.plots import sweep_plot

    found = summarise(folder)
    plot = sweep_plot(found.results, folder.manifest.get("budget", 0))
    title = "The dashed line is the budget, and the dotted one the gap before training"
    return [Paragraph(found.headline, lead=True), Plot(title, plot), table(found)]


REPORT = Report(summarise, lambda sweep: [table(sweep)], blocks, rows)
