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
from langchain_core.messages import convert_to_openai_messages
from transformers import TrainerCallback
from transformers.trainer_callback import PrinterCallback
from trl import DPOConfig, DPOTrainer, SFTConfig, SFTTrainer
from trl.trainer.utils import disable_dropout_in_model

from ecn_core.terminal import progress_bar
from ion_finetune.network import load_with_lora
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


def _rows(preferences: Sequence[Preference], chat: bool) -> list[dict[str, Any]]:
    def said(text: str) -> Any:
        return [{"role": "assistant", "content": text}] if chat else text

    return [
        {
            "prompt": convert_to_openai_messages(prompt) if chat else str(prompt[0].text),
            "chosen": said(chosen),
            "rejected": said(rejected),
        }
        for prompt, chosen, rejected in preferences
    ]


def _demonstrations(pairs: Any, encoder: TransformersEncoder) -> Any:
    """For a base model as tokens. trl would add an end of text, and teach it to stop after every sentence."""
    if encoder.is_chat:
        return pairs.rename_column("chosen", "completion").remove_columns("rejected")
    rows = []
    for pair in pairs:
        tokens, given = encoder.encode(pair["prompt"] + pair["chosen"]), len(encoder.encode(pair["prompt"]))
        rows.append({"input_ids": tokens, "labels": [-100] * given + tokens[given:]})
    return datasets.Dataset.from_list(rows)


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
    model: str,
    preferences: Sequence[Preference],
    recipe: SftDpo,
    checkpoints: Path,
    progress: bool,
) -> tuple[Any, dict[str, Any]]:
    """The trained network, and a record of the training. DPO's reference is the model after SFT."""
    network, encoder = load_with_lora(model, accelerator.device, recipe.rank, recipe.seed)
    disable_dropout_in_model(network)
    datasets.disable_progress_bars()
    pairs = datasets.Dataset.from_list(_rows(preferences, encoder.is_chat))
    shared = {
        "train_sampling_strategy": "sequential",  # They are mixed, but twins must share a batch.
        "seed": recipe.seed,
        "use_cpu": accelerator.device.type == "cpu",
        "bf16": network.dtype == torch.bfloat16,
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
        ("sft", SFTTrainer, SFTConfig, 1, _demonstrations(pairs, encoder)),
        ("dpo", DPOTrainer, DPOConfig, _DPO_SHARE, pairs.select(range(len(pairs))[::-1])),
    ):
        folder, own = checkpoints / name, {"beta": recipe.beta} if name == "dpo" else {}
        steps, rate = math.ceil(share * recipe.steps), share * recipe.learning_rate
        settings = config(str(folder), max_steps=steps, learning_rate=rate, **shared, **own)
        settings._n_gpu = min(settings.n_gpu, 1)  # trl refuses several GPUs in one process.
        with progress_bar(progress and accelerator.is_main_process) as bar, redirect_stdout(sys.stderr):
            trainer = trainer_class(
                network,
                args=settings,
                train_dataset=data,
                processing_class=encoder.tokenizer,
                callbacks=[_Watch(bar, name.upper(), steps)],
            )
            trainer.remove_callback(PrinterCallback)
            trainer.train(resume_from_checkpoint=_last_checkpoint(accelerator, folder))
        losses += [{name: entry["loss"]} for entry in trainer.state.log_history if "loss" in entry]
    tokens = sum(len(encoder.encode(preference.chosen)) for preference in preferences)
    record = {"losses": losses, "tokens": {"chosen": tokens}, "pairs": len(preferences)}
    return network, record | {"ratings": False, "processes": accelerator.num_processes}
