"""Train with several λ, and pick one on the validation part, which the final report never uses."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ecn_core import RunFolder
from ecn_core.errors import InputError
from ecn_core.report.page import write_report
from ecn_core.runs.folder import digest
from ion_finetune.adapter import trainable
from ion_finetune.checks import Checks, core_checks
from ion_finetune.comparison import changes_of, failures_of
from ion_finetune.materials import Materials, read_materials
from ion_finetune.processes import AcceleratedJob, start_accelerator
from ion_finetune.recipes import Ion
from ion_finetune.sweep_report import REPORT, Sweep, trial_folder
from ion_finetune.training import Training, guard_folder, load
from providers.local.hub import weights_revision


def _trial(penalty: float, before: Checks, after: Checks, budget: float) -> dict[str, Any]:
    changes = {change.name: change for change in changes_of(before, after)}
    worse = 100 * ((changes["perplexity"].ratio or 1) - 1)
    context, knowledge = changes["context_effect"].ratio, changes["knowledge_margin"].ratio
    return {
        "penalty": penalty,
        "gap_before": changes["attribute_gap"].before,
        "gap": changes["attribute_gap"].after,
        "perplexity_rise_percent": worse,
        "context_kept_percent": None if context is None else 100 * context,
        "knowledge_kept_percent": None if knowledge is None else 100 * knowledge,
        "eligible": worse <= budget and not any(failures_of(changes)),
    }


class _PenaltySweep(AcceleratedJob[Sweep]):
    kind, report = "ion-sweep", REPORT

    def __init__(
        self, model: str, out: Path, recipes: list[Ion], materials: Materials, budget: float
    ) -> None:
        self.accelerator, self.settings = start_accelerator(), {"model": model}
        self._model, self._out, self._recipes, self._materials, self._budget = (
            model,
            out,
            recipes,
            materials,
            budget,
        )

    def _checks(self, folder: RunFolder, out: Path, adapter: Path | None, progress: bool) -> Checks:
        """Made once for these weights and this data."""
        part, done = self._materials.validation, folder.manifest.get("checks", {})
        model = load(self._model, adapter)

        def key() -> str:
            return digest([asdict(part), weights_revision(self._model, model.adapter)])

        if key() not in done:
            found = core_checks(model, part, out / "validation", progress)
            folder.note(checks=done | {key(): found})  # The revision is known once the model is downloaded.
        return dict(folder.manifest["checks"][key()])

    def work(self, folder: RunFolder | None, concurrency: int | None, progress: bool) -> None:
        model, trials = self._model, []
        before = self._checks(folder, self._out, None, progress) if folder else {}
        for recipe in self._recipes:
            path = trial_folder(self._out, recipe.penalty)
            if folder:
                guard_folder(path, overwrite=False)
            Training(self.accelerator, model, path, recipe, self._materials).launch(path, progress)
            if folder:
                after = self._checks(folder, path, path / "adapter", progress)
                trials.append(_trial(recipe.penalty, before, after, self._budget))
                folder.note(trials=trials, budget=self._budget)
        self.accelerator.end_training()


def sweep_penalty(
    provider: str | None,
    out: str | Path,
    penalties: Sequence[float] = (0, 30, 90, 270),
    recipe: Ion | None = None,
    materials: Materials | None = None,
    *,
    max_perplexity_rise: float = 2,
    progress: bool = False,
) -> Sweep | None:
    """Train once for each λ into a folder of its own in `out`.

    `train` on the best folder, with its λ, then writes the full report without training again.

    Args:
        provider: `hf:MODEL`. None is ECN_PROVIDER, else a small model.
        out: The run folder.
        penalties: The values of λ.
        recipe: The other settings.
        materials: From `read_materials`. Default: the shipped ones.
        max_perplexity_rise: The budget, in percent.
        progress: Whether to show progress bars.
    """
    model, out, materials = trainable(provider), Path(out), materials or read_materials()
    given = (recipe or Ion()).model_dump(exclude_unset=True)
    recipes = [Ion(**given | {"penalty": penalty}) for penalty in sorted(set(penalties))]
    if not recipes or not math.isfinite(max_perplexity_rise):
        raise InputError("Give at least one λ, and a number as the most that perplexity may rise.")
    if found := _PenaltySweep(model, out, recipes, materials, max_perplexity_rise).launch(out, progress):
        write_report([out])
    return found
