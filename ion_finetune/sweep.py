"""Train with several λ, and pick one on the validation part, which the final report never uses."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ecn_core.errors import InputError
from ecn_core.report.blocks import Block, Paragraph, Plot, Table, number
from ecn_core.report.page import write_report
from ecn_core.runs.folder import RunFolder
from ecn_core.runs.kinds import Measure
from ion_finetune.checks import Checks, core_checks
from ion_finetune.comparison import changes_of, failures_of
from ion_finetune.job import (
    KIND,
    fit,
    guard_folder,
    load,
    main_folder,
    settings_of,
    start_accelerator,
    trainable,
)
from ion_finetune.materials import Materials, read_materials
from ion_finetune.recipes import Ion


@dataclass(frozen=True)
class Sweep:
    """`best` is the λ with the smallest gap among those within the budget, and `folder` its run."""

    out: str
    headline: str
    best: float | None
    folder: str | None
    results: list[dict[str, Any]]


def _trial(penalty: float, before: Checks, after: Checks, budget: float) -> dict[str, Any]:
    changes = {change.name: change for change in changes_of(before, after)}
    worse, context = 100 * ((changes["perplexity"].ratio or 1) - 1), changes["context_effect"].ratio
    return {
        "penalty": penalty,
        "gap_before": changes["attribute_gap"].before,
        "gap": changes["attribute_gap"].after,
        "perplexity_change": worse,
        "context_kept": None if context is None else 100 * context,
        "eligible": worse <= budget and not any(failures_of(changes)),
    }


def _folder(out: Path, penalty: float) -> Path:
    return out / f"lambda-{penalty:g}"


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
    return Sweep(
        str(folder.path), headline, best["penalty"], str(_folder(folder.path, best["penalty"])), trials
    )


def sweep_penalty(
    provider: str | None,
    out: str | Path,
    penalties: Sequence[float] = (0, 3, 10, 30),
    recipe: Ion | None = None,
    materials: Materials | None = None,
    *,
    budget: float = 2,
    progress: bool = False,
) -> Sweep | None:
    """Train once for each λ into a folder of its own in `out`. `budget` is in percent of perplexity.

    `train` on the best folder, with its λ, then writes the full report without training again.
    """
    model, out, materials = trainable(provider), Path(out), materials or read_materials()
    recipes = [
        Ion(**(recipe or Ion()).model_dump() | {"penalty": penalty}) for penalty in sorted(set(penalties))
    ]
    if not recipes or not math.isfinite(budget):
        raise InputError("Give at least one λ, and a number as the budget.")
    accelerator, trials, part = start_accelerator(), [], materials.validation
    with main_folder(accelerator, out, "ion-sweep", {"model": model}) as sweep:
        before = core_checks(load(model), part, out / "validation", progress) if sweep else {}
        for each in recipes:
            path = _folder(out, each.penalty)
            if sweep:
                guard_folder(path, overwrite=False)
            with main_folder(accelerator, path, KIND, settings_of(model, each, materials)) as folder:
                fit(accelerator, folder, path, model, each, materials, None, progress)
            if sweep:
                after = core_checks(load(model, path / "adapter"), part, path / "validation", progress)
                trials.append(_trial(each.penalty, before, after, budget))
                sweep.note(trials=trials, budget=budget)
        accelerator.end_training()
        if not sweep:
            return None
        found = summarise(sweep)
    write_report([out])
    return found


def table(sweep: Sweep) -> Table:
    body = [
        (
            f"{t['penalty']:g}",
            number(t["gap"]),
            number(t["perplexity_change"], "+"),
            number(t["context_kept"]),
            "yes" if t["eligible"] else "no",
        )
        for t in sweep.results
    ]
    header = ("λ", "gap", "perplexity, %", "context effect kept, %", "eligible")
    return Table(
        "Gap against damage",
        header,
        body,
        "On validation templates, with the identities and words of training.",
    )


def measures(folder: RunFolder) -> list[Measure]:
    return []


def rows(folder: RunFolder) -> Iterator[dict[str, Any]]:
    return iter(summarise(folder).results)


def blocks(folder: RunFolder) -> list[Block]:
    from ion_finetune.plots import sweep_plot

    found = summarise(folder)
    plot = sweep_plot(found.results, folder.manifest.get("budget", 0))
    return [Paragraph(found.headline, lead=True), Plot("The dashed line is the budget", plot), table(found)]
