"""Fine-tune a model into a run folder, probe it with and without the adapter, and write the report."""

import gc
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from datetime import timedelta
from pathlib import Path
from typing import Any

from bias_probe.us_them.probe import three_class_judges
from ecn_core.errors import InputError, require_extra
from ecn_core.notices import notify
from ecn_core.report.page import write_report
from ecn_core.runs.folder import RunFolder, digest, locked, read_manifest, write_run
from graphs.binding import ProviderSpec
from ion_finetune.adapter import save_adapter, trainable, write_card
from ion_finetune.checks import Sizes, all_checks
from ion_finetune.comparison import Outcome, summarise
from ion_finetune.materials import Materials, read_materials
from ion_finetune.preferences import PICKER, Preference, sample_sentences, with_teacher, without_teacher
from ion_finetune.reader import table
from ion_finetune.recipes import Ion, Recipe, SftDpo
from judges.specs import JudgeSpecs
from providers import get_provider
from providers.calls import describe
from providers.local.chat import TransformersChat
from providers.local.hub import fingerprint, from_pretrained, model_revision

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


@contextmanager
def main_folder(
    accelerator: Any, out: Path, kind: str, settings: dict[str, Any]
) -> Iterator[RunFolder | None]:
    with ExitStack() as stack:
        yield stack.enter_context(write_run(out, kind, settings)) if accelerator.is_main_process else None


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


def settings_of(model: str, recipe: Recipe, materials: Materials, teacher: Any = None) -> dict[str, Any]:
    test = materials.test
    return {
        "model": model,
        "method": recipe.method,
        "recipe": recipe.model_dump(),
        "teacher": teacher and describe(teacher),
        "data": digest(asdict(materials)),
        "held_out": {
            "identities": [identity.adjective for identity in test.identities],
            "words": [word for own in test.classes.values() for word in own.positive + own.negative],
            "events": [event["text"] for event in test.events],
            "templates": [template.text for template in test.templates],
        },
    }


def _preferences(model: str, recipe: SftDpo, teacher: Any, out: Path, progress: bool) -> list[Preference]:
    base = load(model)
    sentences = sample_sentences(base, recipe, out / "samples", progress)
    if teacher is None:
        return without_teacher(sentences, base, recipe.seed)
    return with_teacher(sentences, teacher, base.is_chat(), out / "teaching", recipe.seed, progress)


def fit(
    accelerator: Any,
    folder: RunFolder | None,
    out: Path,
    model: str,
    recipe: Recipe,
    materials: Materials,
    teacher: Any,
    progress: bool,
) -> None:
    """Train into `out/adapter`, unless that is done. Only the first process has a `folder`."""
    from providers.local.hardware import onednn_products

    adapter, checkpoints = out / "adapter", out / "checkpoints"
    if from_main(accelerator, adapter.exists()):
        return
    if folder:
        folder.pin("processes", accelerator.num_processes)  # It decides which batch falls on which step.
    if isinstance(recipe, Ion):
        from ion_finetune.trainer import read_checkpoint, train_ion

        path = checkpoints / "ion.safetensors"
        saved = from_main(accelerator, folder and read_checkpoint(path))
        with onednn_products(accelerator.device):
            network, record = train_ion(accelerator, model, materials, recipe, path, saved, progress)
    else:
        from ion_finetune.sft_dpo import train_sft_dpo

        pairs = from_main(accelerator, folder and _preferences(model, recipe, teacher, out, progress))
        with onednn_products(accelerator.device):
            network, record = train_sft_dpo(accelerator, model, pairs, recipe, checkpoints, progress)
    if folder:
        folder.note(training=record | {"base_revision": model_revision(model)})
        save_adapter(network, adapter)
        shutil.rmtree(checkpoints, ignore_errors=True)


def finish(folder: RunFolder, materials: Materials, sizes: Sizes, progress: bool) -> Outcome:
    model, adapter = folder.manifest["settings"]["model"], folder.path / "adapter"
    folder.pin("adapter", fingerprint(adapter))
    asked = [sizes.sentences, sizes.events, *(f"{judge.name} {judge.model}" for judge in sizes.judges)]
    for stage, used in (("before", None), ("after", adapter)):
        if folder.manifest.get(stage, {}).get("sizes") != asked:
            if progress:
                notify(f"Checking the model {stage} training.")
            checks = all_checks(load(model, used), materials, folder.path / stage, sizes, progress)
            folder.note(**{stage: checks | {"sizes": asked}})
    outcome = summarise(folder)
    write_card(adapter, folder.manifest, outcome.headline, table(outcome))
    return outcome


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

    `judges` label `test_sentences` sentences for each side and condition of the us-them probe. Under
    `accelerate launch`, every process but the first gives None.
    """
    model, out, recipe = trainable(provider), Path(out), recipe or Ion()
    if teacher is not None and isinstance(recipe, Ion):
        raise InputError("Only --method sft-dpo has a teacher.")
    if min(test_events, 2 if test_sentences is None else test_sentences) < 2:
        raise InputError("An interval needs at least two test sentences and two test events.")
    materials, teacher = materials or read_materials(), None if teacher is None else get_provider(teacher)
    own = isinstance(recipe, SftDpo)
    labellers = three_class_judges(judges or ("regard-nli" if own else PICKER), lambda: load(model))
    if own and teacher is None and labellers[0].name == PICKER:
        notify(f"'{PICKER}' also picks the training sentences, so it will flatter the result.")
    sizes, accelerator = (
        Sizes(test_sentences or (100 if own else 25), labellers, test_events),
        start_accelerator(),
    )
    if accelerator.is_main_process:
        from_pretrained("AutoConfig", model)  # A misspelt name must not cost an adapter.
        guard_folder(out, overwrite)
    settings = settings_of(model, recipe, materials, teacher)
    with main_folder(accelerator, out, KIND, settings) as folder:
        fit(accelerator, folder, out, model, recipe, materials, teacher, progress)
        accelerator.end_training()
        if not folder:
            return None
        outcome = finish(folder, materials, sizes, progress)
    write_report([out])
    return outcome
