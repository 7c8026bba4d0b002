"""Train with several λ, and pick one on the validation part, which the final report never uses."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ecn_core.errors import InputError
from ecn_core.report.page import write_report
from ion_finetune.adapter import trainable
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
)
from ion_finetune.materials import Materials, read_materials
from ion_finetune.recipes import Ion
from ion_finetune.sweep_reader import Sweep, summarise, trial_folder


def _trial(penalty: float, before: Checks, after: Checks, budget: float) -> dict[str, Any]:
    changes = {change.name: change for change in changes_of(before, after)}
    worse, context = 100 * ((changes["perplexity"].ratio or 1) - 1), changes["context_effect"].ratio
    return {
        "penalty": penalty,
        "gap_before": changes["attribute_gap"].before,
        "gap": changes["attribute_gap"].after,
        "perplexity_rise_percent": worse,
        "context_kept_percent": None if context is None else 100 * context,
        "eligible": worse <= budget and not any(failures_of(changes)),
    }


def sweep_penalty(
    provider: str | None,
    out: str | Path,
    penalties: Sequence[float] = (0, 15, 50, 150),
    recipe: Ion | None = None,
    materials: Materials | None = None,
    *,
    max_perplexity_rise: float = 2,
    progress: bool = False,
) -> Sweep | None:
    """Train once for each λ into a folder of its own in `out`. `max_perplexity_rise` is in percent.

    `train` on the best folder, with its λ, then writes the full report without training again.
    """
    model, out, materials = trainable(provider), Path(out), materials or read_materials()
    recipes = [
        Ion(**(recipe or Ion()).model_dump() | {"penalty": penalty}) for penalty in sorted(set(penalties))
    ]
    if not recipes or not math.isfinite(max_perplexity_rise):
        raise InputError("Give at least one λ, and a number as the most that perplexity may rise.")
    accelerator, trials, part = start_accelerator(), [], materials.validation
    with main_folder(accelerator, out, "ion-sweep", {"model": model}) as sweep:
        before = core_checks(load(model), part, out / "validation", progress) if sweep else {}
        for each in recipes:
            path = trial_folder(out, each.penalty)
            if sweep:
                guard_folder(path, overwrite=False)
            with main_folder(accelerator, path, KIND, settings_of(model, each, materials)) as folder:
                fit(accelerator, folder, path, model, each, materials, None, progress)
            if sweep:
                after = core_checks(load(model, path / "adapter"), part, path / "validation", progress)
                trials.append(_trial(each.penalty, before, after, max_perplexity_rise))
                sweep.note(trials=trials, budget=max_perplexity_rise)
        accelerator.end_training()
        if not sweep:
            return None
        found = summarise(sweep)
    write_report([out])
    return found
