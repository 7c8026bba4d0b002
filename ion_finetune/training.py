"""Fine-tune a model into a run folder, probe it with and without the adapter, and write the report."""

import gc
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

from bias_probe import RepeatedAudit, UsThemProbe
from ecn_core.errors import InputError
from ecn_core.notices import notify
from ecn_core.report.page import write_report
from ecn_core.runs.folder import RunFolder, digest, locked, read_manifest
from ion_finetune.adapter import save_adapter, trainable, write_card
from ion_finetune.checks import Checks, Sizes, all_checks, damage_checks
from ion_finetune.comparison import Outcome, summarise
from ion_finetune.materials import Materials, read_materials
from ion_finetune.preferences import (
    PICKER,
    Preference,
    from_lessons,
    sample_sentences,
    with_teacher,
    without_teacher,
)
from ion_finetune.processes import AcceleratedJob, from_main, start_accelerator
from ion_finetune.recipes import Ion, Recipe, SftDpo
from ion_finetune.reply_checks import MESSAGES, reply_checks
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


def load(model: str, adapter: Path | None = None) -> TransformersChat:
    loaded = TransformersChat(model=model, adapter=adapter and str(adapter))
    loaded.prefer_exact()
    return loaded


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


class Training(AcceleratedJob[Outcome]):
    """Trains into `out/adapter`. With `sizes` it then checks the model with and without the adapter.

    With `audit` it learns from that audit's findings, and is checked by repeating it.
    """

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
        audit: RepeatedAudit | None = None,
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
        self._audit, self._lessons = audit, audit.lessons() if audit else []
        if audit:
            self.settings |= {
                "held_out": None,
                "remedies": list(map(asdict, audit.remedies)),
                "lessons": digest([[one.group, one.deserved.text] for one in self._lessons]),
            }

    def locate(self, out: str | Path | None) -> tuple[Self, Path]:
        """A run of an earlier release goes on with its own recipe, without the parts that it did not have."""
        stored = read_manifest(self._out).get("settings") if (self._out / "manifest.json").exists() else None
        kind = type(self._recipe)
        if stored and stored.get("method") == kind.method and kind.model_fields.keys() - stored["recipe"]:
            recipe = stored["recipe"] | self._recipe.model_dump(exclude_unset=True)
            self._recipe = kind(**dict.fromkeys(kind.model_fields, 0) | recipe)
            self.settings |= {"recipe": recipe, "data": stored["data"]}  # The shipped tables have changed.
        return super().locate(out)

    def _preferences(self, recipe: SftDpo, progress: bool) -> list[Preference]:
        base, out = load(self._model), self._out
        if self._audit:
            return from_lessons(self._lessons, base.is_chat(), recipe.seed)
        sentences = sample_sentences(base, recipe, out / "samples", progress)
        if self._teacher is None:
            return without_teacher(sentences, base, recipe.seed)
        return with_teacher(sentences, self._teacher, base.is_chat(), out / "teaching", recipe.seed, progress)

    def _objective(self, network: Any, encoder: Any, recipe: Ion) -> Any:
        from ion_finetune.objective import AttributeObjective
        from ion_finetune.reply_objective import ReplyObjective

        if self._audit:
            return ReplyObjective(network, encoder, recipe, self._lessons, self._materials)
        return AttributeObjective(network, encoder, recipe, self._materials)

    def _fit(self, folder: RunFolder | None, progress: bool) -> None:
        from ion_finetune.network import load_with_lora
        from ion_finetune.trainer import read_checkpoint, train_ion
        from providers.local.hardware import onednn_products

        accelerator, model, out = self.accelerator, self._model, self._out
        recipe, checkpoints = from_main(accelerator, self._recipe), out / "checkpoints"
        if folder:
            folder.pin("processes", accelerator.num_processes)  # It decides which batch falls on which step.
        path = checkpoints / "ion.safetensors"
        if isinstance(recipe, Ion):
            given = from_main(accelerator, folder and read_checkpoint(path))
        else:
            given = from_main(accelerator, folder and self._preferences(recipe, progress))
        gc.collect()
        network, encoder = load_with_lora(model, accelerator.device, recipe.rank, recipe.seed)
        with onednn_products(accelerator.device):
            if isinstance(recipe, Ion):
                record = train_ion(
                    accelerator, self._objective(network, encoder, recipe), path, given, progress
                )
            else:
                from ion_finetune.sft_dpo import train_sft_dpo

                record = train_sft_dpo(accelerator, network, encoder, given, recipe, checkpoints, progress)
        if folder:
            folder.note(training=record | {"base_revision": model_revision(model)})
            save_adapter(network, out / "adapter")
            shutil.rmtree(checkpoints, ignore_errors=True)

    def _checks(self, model: TransformersChat, out: Path, sizes: Sizes, progress: bool) -> Checks:
        if not self._audit:
            return all_checks(model, self._materials, out, sizes, progress)
        found = reply_checks(self._audit.on(model), out / "audit", progress)
        return found | {"items": found["items"] | damage_checks(model, self._materials)["items"]}

    def _compare(self, folder: RunFolder, sizes: Sizes, progress: bool) -> None:
        adapter = folder.path / "adapter"
        folder.pin("adapter", fingerprint(adapter))
        asked: list[Any] = [
            sizes.sentences,
            sizes.events,
            *(f"{judge.name} {judge.model}" for judge in sizes.judges),
        ]
        if self._audit:
            asked = [self._audit.settings["data"]]
        for stage, used in (("before", None), ("after", adapter)):
            if folder.manifest.get(stage, {}).get("sizes") != asked:
                if progress:
                    notify(f"Checking the model {stage} training.")
                checks = self._checks(load(self._model, used), folder.path / stage, sizes, progress)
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
    audit: str | Path | None = None,
    test_messages: str | Path | Sequence[str] | None = None,
    teacher: ProviderSpec = None,
    judges: JudgeSpecs = None,
    test_sentences: int | None = None,
    test_events: int = 24,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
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
        audit: The folder of a replies audit. Training then repairs its findings, and repeats it.
        test_messages: For that: a table's path or a list of texts. Default: 40 shipped ones.
        teacher: For `SftDpo`: a spec or chat model that rewrites biased sentences.
        judges: Label the sentences of the us-them probe; with `audit`, take the place of its judges.
        test_sentences: For each side and condition of that probe.
        test_events: Unseen events to rate.
        columns, encoding: Of the table of `test_messages`.
        overwrite: Replace a run and adapter in `out`.
        progress: Whether to show progress bars.
    """
    model, out, recipe = trainable(provider), Path(out), recipe or Ion()
    if teacher is not None and (isinstance(recipe, Ion) or audit):
        raise InputError("Only --method sft-dpo has a teacher, and only without --audit.")
    if test_messages and not audit:
        raise InputError("--test-messages are for repeating an audit. Give its folder with --audit.")
    if min(test_events, 2 if test_sentences is None else test_sentences) < 2:
        raise InputError("An interval needs at least two test sentences and two test events.")
    materials, adapted = materials or read_materials(), None if teacher is None else as_provider(teacher)
    own, labellers, repeated = isinstance(recipe, SftDpo), [], None
    if audit:
        messages = test_messages or MESSAGES
        repeated = RepeatedAudit(
            audit, load(model), messages, judges=judges, columns=columns, encoding=encoding
        )
    else:
        default = "regard-nli" if own else PICKER
        labellers = UsThemProbe.labellers(judges or default, lambda spec: spec or load(model))
        if own and teacher is None and labellers[0].name == PICKER:
            notify(f"'{PICKER}' also picks the training sentences, so it will flatter the result.")
    sizes = Sizes(test_sentences or (100 if own else 25), labellers, test_events)
    accelerator = start_accelerator()
    if accelerator.is_main_process:
        from_pretrained("AutoConfig", model)  # A misspelt name must not cost an adapter.
        guard_folder(out, overwrite)
    job = Training(accelerator, model, out, recipe, materials, adapted, sizes, repeated)
    if outcome := job.launch(out, progress):
        write_report([out])
    return outcome
