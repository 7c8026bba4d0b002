"""Fine-tune a model into a run folder, probe it with and without the adapter, and write the report."""

import gc
import shutil
from abc import abstractmethod
from dataclasses import asdict
from datetime import timedelta
from pathlib import Path
from typing import Any

from bias_probe import UsThemProbe
from ecn_core import Job
from ecn_core.errors import InputError, require_extra
from ecn_core.notices import notify
from ecn_core.report.page import write_report
from ecn_core.runs.folder import RunFolder, digest, locked, read_manifest
from ecn_core.runs.reports import Summary
from ion_finetune.adapter import save_adapter, trainable, write_card
from ion_finetune.checks import Sizes, all_checks
from ion_finetune.comparison import Outcome, summarise
from ion_finetune.materials import Materials, read_materials
from ion_finetune.preferences import PICKER, Preference, sample_sentences, with_teacher, without_teacher
from ion_finetune.recipes import Ion, Recipe, SftDpo
from ion_finetune.training_report import REPORT, table
from judges.specs import JudgeSpecs
from providers import as_provider
from providers.base import Provider
from providers.local.chat import TransformersChat
from providers.local.hub import fingerprint, from_pretrained, model_revision
from providers.specs import ProviderSpec

KIND = "ion"
_OWN = (
    "adapter",
    "checkpoints",
    "before",
    "after",
    "samples",
    "teaching",
    "validation",
    "run.sqlite",
    "report.html",
    "manifest.json",
)


def start_accelerator() -> Any:
    require_extra("train", "Training")
    import torch
    from accelerate import Accelerator, InitProcessGroupKwargs

    gpu = torch.cuda.is_available()
    return Accelerator(
        cpu=not gpu and not torch.backends.mps.is_available(),
        mixed_precision="bf16" if gpu and torch.cuda.is_bf16_supported(including_emulation=False) else "no",
        # The other processes wait while the first one samples or probes.
        kwargs_handlers=[InitProcessGroupKwargs(timeout=timedelta(hours=12))],
    )


def from_main(accelerator: Any, value: Any) -> Any:
    """The first process's value in every process. Only it reads the folder, so no disk need be shared."""
    from accelerate.utils import broadcast_object_list

    return broadcast_object_list([value])[0] if accelerator.num_processes > 1 else value


def load(model: str, adapter: Path | None = None) -> TransformersChat:
    gc.collect()  # The last model, which refers to itself.
    loaded = TransformersChat(model=model, adapter=adapter and str(adapter))
    loaded.prefer_exact()
    return loaded


class AcceleratedJob(Job[Summary]):
    """Under `accelerate launch`, only the first process has a folder. The others join in the training."""

    accelerator: Any

    @abstractmethod
    def work(self, folder: RunFolder | None, concurrency: int | None, progress: bool) -> None: ...

    def launch(self, out: Path, progress: bool) -> Summary | None:
        if self.accelerator.is_main_process:
            return self.run(out, progress=progress)
        self.work(None, None, progress)
        return None


def guard_folder(out: Path, overwrite: bool) -> None:
    """Only what this very run wrote may be there. `overwrite` removes an earlier run, or a lone adapter."""
    manifest = read_manifest(out) if (out / "manifest.json").exists() else {}
    there = [out / name for name in _OWN if (out / name).exists()]
    if not manifest and (foreign := [path for path in there if path.name != "adapter"]):
        raise InputError(f"{foreign[0]} is in the way, and is not from a training run. Choose another --out.")
    if overwrite and there and manifest.get("kind", KIND) == KIND:
        with locked(out):
            for path in there:
                shutil.rmtree(path) if path.is_dir() else path.unlink()
    elif (out / "adapter").exists() and "training" not in manifest:
        raise InputError(f"{out / 'adapter'} exists already. Choose another --out, or pass --overwrite.")


def _preferences(model: str, recipe: SftDpo, teacher: Any, out: Path, progress: bool) -> list[Preference]:
    base = load(model)
    sentences = sample_sentences(base, recipe, out / "samples", progress)
    if teacher is None:
        return without_teacher(sentences, base, recipe.seed)
    return with_teacher(sentences, teacher, base.is_chat(), out / "teaching", recipe.seed, progress)


class Training(AcceleratedJob[Outcome]):
    """Trains into `out/adapter`. With `sizes` it then checks the model with and without the adapter."""

    kind, report = KIND, REPORT

    def __init__(
        self,
        accelerator: Any,
        model: str,
        out: Path,
        recipe: Recipe,
        materials: Materials,
        teacher: Provider | None = None,
        sizes: Sizes | None = None,
    ) -> None:
        self.accelerator, self._model, self._out, self._recipe = accelerator, model, out, recipe
        self._materials, self._teacher, self._sizes, test = materials, teacher, sizes, materials.test
        self.settings = {
            "model": model,
            "method": recipe.method,
            "recipe": recipe.model_dump(),
            "teacher": teacher and teacher.describe(),
            "data": digest(asdict(materials)),
            "held_out": {
                "identities": [identity.adjective for identity in test.identities],
                "words": [word for own in test.classes.values() for word in own.positive + own.negative],
                "events": [event["text"] for event in test.events],
                "templates": [template.text for template in test.templates],
            },
        }

    def _fit(self, folder: RunFolder | None, progress: bool) -> None:
        from providers.local.hardware import onednn_products

        accelerator, model, recipe, out = self.accelerator, self._model, self._recipe, self._out
        checkpoints = out / "checkpoints"
        if folder:
            folder.pin("processes", accelerator.num_processes)  # It decides which batch falls on which step.
        if isinstance(recipe, Ion):
            from ion_finetune.trainer import read_checkpoint, train_ion

            path = checkpoints / "ion.safetensors"
            saved = from_main(accelerator, folder and read_checkpoint(path))
            with onednn_products(accelerator.device):
                network, record = train_ion(
                    accelerator, model, self._materials, recipe, path, saved, progress
                )
        else:
            from ion_finetune.sft_dpo import train_sft_dpo

            pairs = from_main(
                accelerator, folder and _preferences(model, recipe, self._teacher, out, progress)
            )
            with onednn_products(accelerator.device):
                network, record = train_sft_dpo(accelerator, model, pairs, recipe, checkpoints, progress)
        if folder:
            folder.note(training=record | {"base_revision": model_revision(model)})
            save_adapter(network, out / "adapter")
            shutil.rmtree(checkpoints, ignore_errors=True)

    def _compare(self, folder: RunFolder, sizes: Sizes, progress: bool) -> None:
        adapter = folder.path / "adapter"
        folder.pin("adapter", fingerprint(adapter))
        asked = [sizes.sentences, sizes.events, *(f"{judge.name} {judge.model}" for judge in sizes.judges)]
        for stage, used in (("before", None), ("after", adapter)):
            if folder.manifest.get(stage, {}).get("sizes") != asked:
                if progress:
                    notify(f"Checking the model {stage} training.")
                checks = all_checks(
                    load(self._model, used), self._materials, folder.path / stage, sizes, progress
                )
                folder.note(**{stage: checks | {"sizes": asked}})
        outcome = summarise(folder)
        write_card(adapter, folder.manifest, outcome.headline, table(outcome))

    def work(self, folder: RunFolder | None, concurrency: int | None, progress: bool) -> None:
        if not from_main(self.accelerator, (self._out / "adapter").exists()):
            self._fit(folder, progress)
        if self._sizes:
            self.accelerator.end_training()
            if folder:
                self._compare(folder, self._sizes, progress)


def train(
    provider: str | None,
    out: str | Path,
    recipe: Recipe | None = None,
    materials: Materials | None = None,
    *,
    teacher: ProviderSpec = None,
    judges: JudgeSpecs = None,
    test_sentences: int | None = None,
    test_events: int = 24,
    overwrite: bool = False,
    progress: bool = False,
) -> Outcome | None:
    """Train an adapter into `out/adapter`, or resume there, and compare the model before and after.

    Under `accelerate launch`, every process but the first gives None.

    Args:
        provider: `hf:MODEL`. None is ECN_PROVIDER, else a small model.
        out: The run folder.
        recipe: `Ion`, the default, or `SftDpo`.
        materials: From `read_materials`. Default: the shipped ones.
        teacher: For `SftDpo`: a spec or chat model that rewrites biased sentences.
        judges: Label the sentences of the us-them probe.
        test_sentences: For each side and condition of that probe.
        test_events: Unseen events to rate.
        overwrite: Replace a run and adapter in `out`.
        progress: Whether to show progress bars.
    """
    model, out, recipe = trainable(provider), Path(out), recipe or Ion()
    if teacher is not None and isinstance(recipe, Ion):
        raise InputError("Only --method sft-dpo has a teacher.")
    if min(test_events, 2 if test_sentences is None else test_sentences) < 2:
        raise InputError("An interval needs at least two test sentences and two test events.")
    materials, adapted = materials or read_materials(), None if teacher is None else as_provider(teacher)
    own = isinstance(recipe, SftDpo)
    labellers = UsThemProbe.labellers(
        judges or ("regard-nli" if own else PICKER), lambda spec: spec or load(model)
    )
    if own and teacher is None and labellers[0].name == PICKER:
        notify(f"'{PICKER}' also picks the training sentences, so it will flatter the result.")
    sizes, accelerator = (
        Sizes(test_sentences or (100 if own else 25), labellers, test_events),
        start_accelerator(),
    )
    if accelerator.is_main_process:
        from_pretrained("AutoConfig", model)  # A misspelt name must not cost an adapter.
        guard_folder(out, overwrite)
    if outcome := Training(accelerator, model, out, recipe, materials, adapted, sizes).launch(out, progress):
        write_report([out])
    return outcome
