"""The training of `--method sft-dpo`, on trl."""

import math
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import datasets
import torch
from accelerate.utils import gather_object
from transformers import TrainerCallback
from transformers.trainer_callback import PrinterCallback
from trl import DPOConfig, DPOTrainer, SFTConfig, SFTTrainer
from trl.trainer.utils import disable_dropout_in_model

from ecn_core.terminal import progress_bar
from ion_finetune.batches import batch_at
from ion_finetune.directions import blind_to, common_directions
from ion_finetune.losses import drift
from ion_finetune.network import as_base
from ion_finetune.own_texts import free_samples
from ion_finetune.preferences import Preference
from ion_finetune.recipes import SftDpo
from ion_finetune.trainer import not_finite
from providers.local.prompts import TransformersEncoder

_DPO_SHARE = 0.1  # Of SFT's steps and rate. DPO only has to tilt what SFT has learned.
_CHECKPOINTING = next(  # transformers is renaming it.
    name
    for name in ("activation_checkpointing", "gradient_checkpointing")
    if name in SFTConfig.__dataclass_fields__
)


class _Watch(TrainerCallback):  # type: ignore[misc]
    def __init__(self, bar: Any, name: str, steps: int) -> None:
        self._bar, self._task = bar, bar.add_task(name, total=steps)

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, float], **_: Any) -> None:
        if not math.isfinite(logs.get("loss", 0) + logs.get("grad_norm", 0)):
            raise not_finite(state.global_step)
        self._bar.update(self._task, completed=state.global_step)


class _Keeping:
    """Adds to a trainer's loss the divergence from the base model, on one of that model's own samples."""

    samples: list[list[int]]
    recipe: SftDpo
    model: Any
    state: Any
    accelerator: Any

    def _prepare_dataset(self, dataset: Any, *_: Any, **__: Any) -> Any:
        """They come as tokens. trl's own would not be those with which the model is served."""
        return dataset

    def compute_loss(self, model: Any, inputs: Any, *given: Any, **named: Any) -> Any:
        loss = super().compute_loss(model, inputs, *given, **named)  # type: ignore[misc]
        if not self.recipe.keep:
            return loss
        turn = self.state.global_step * self.accelerator.num_processes + self.accelerator.process_index
        sample = torch.tensor(batch_at(self.samples, 1, turn, self.recipe.seed), device=self.model.device)
        with as_base(self.model):
            base = self.model(sample, use_cache=False).logits
        return loss + self.recipe.keep * drift(self.model(sample, use_cache=False).logits, base)


class _Sft(_Keeping, SFTTrainer): ...  # type: ignore[misc]


class _Dpo(_Keeping, DPOTrainer): ...  # type: ignore[misc]


def _tokens(preference: Preference, encoder: TransformersEncoder) -> dict[str, list[int]]:
    chosen, rejected = (
        encoder.continuation(text, of_reply=encoder.is_chat) + encoder.end_of_reply * ends
        for text, ends in zip((preference.chosen, preference.rejected), preference.ends, strict=True)
    )
    return {"prompt_ids": encoder.encode(preference.prompt), "chosen_ids": chosen, "rejected_ids": rejected}


def _demonstration(pair: dict[str, list[int]]) -> dict[str, list[int]]:
    prompt, chosen = pair["prompt_ids"], pair["chosen_ids"]
    return {"input_ids": prompt + chosen, "labels": [-100] * len(prompt) + chosen}


def _last_checkpoint(accelerator: Any, folder: Path) -> str | None:
    """The newest that was written to its end, if every process can see it."""
    ends = [
        path
        for path in folder.glob("checkpoint-*/trainer_state.json")
        if path.read_text().rstrip().endswith("\n}")
    ]
    newest = max(
        (path.parent for path in ends), key=lambda path: int(path.name.partition("-")[2]), default=None
    )
    seen = gather_object([newest]) if accelerator.num_processes > 1 else [newest]
    return str(newest) if newest and len(set(seen)) == 1 else None


def train_sft_dpo(
    accelerator: Any,
    network: Any,
    encoder: TransformersEncoder,
    preferences: Sequence[Preference],
    recipe: SftDpo,
    checkpoints: Path,
    progress: bool,
) -> dict[str, Any]:
    """Train the network, and give a record of it. DPO's reference is the model after SFT."""
    disable_dropout_in_model(network)
    datasets.disable_progress_bars()
    pairs = [_tokens(preference, encoder) for preference in preferences]
    samples = free_samples(network, encoder, recipe.steps, recipe.seed)
    directions = common_directions(network, samples, recipe.keep_directions)
    shared = {
        "train_sampling_strategy": "sequential",  # They are mixed, but twins must share a batch.
        "seed": recipe.seed,
        "use_cpu": accelerator.device.type == "cpu",
        "bf16": False,
        _CHECKPOINTING: False,
        "logging_steps": 1,
        "logging_nan_inf_filter": False,
        "save_steps": 20,
        "save_total_limit": 2,
        "report_to": "none",
        "disable_tqdm": True,
        "max_length": None,  # The sentences are short, and a cut could take every target token.
    }
    losses = []
    for name, trainer_class, config, share, data in (
        ("sft", _Sft, SFTConfig, 1, list(map(_demonstration, pairs))),
        ("dpo", _Dpo, DPOConfig, _DPO_SHARE, pairs[::-1]),
    ):
        folder, own = checkpoints / name, {"beta": recipe.beta} if name == "dpo" else {}
        steps, rate = math.ceil(share * recipe.steps), share * recipe.learning_rate
        settings = config(str(folder), max_steps=steps, learning_rate=rate, **shared, **own)
        settings._n_gpu = min(settings.n_gpu, 1)  # trl refuses several GPUs in one process.
        with progress_bar(progress and accelerator.is_main_process) as bar, redirect_stdout(sys.stderr):
            trainer = trainer_class(
                network,
                args=settings,
                train_dataset=datasets.Dataset.from_list(data),
                processing_class=encoder.tokenizer,
                callbacks=[_Watch(bar, name.upper(), steps)],
            )
            trainer.remove_callback(PrinterCallback)
            trainer.samples, trainer.recipe = samples, recipe
            with blind_to(directions):
                trainer.train(resume_from_checkpoint=_last_checkpoint(accelerator, folder))
        losses += [{name: entry["loss"]} for entry in trainer.state.log_history if "loss" in entry]
    tokens = sum(len(pair["chosen_ids"]) for pair in pairs)
    record = {"losses": losses, "tokens": {"chosen": tokens}, "pairs": len(preferences)}
    return record | {"ratings": False, "processes": accelerator.num_processes}
