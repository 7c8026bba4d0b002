"""`--plan`: the memory and time of a training run, from the model's config alone."""

import time
from dataclasses import dataclass
from typing import Any

from ecn_core.errors import require_extra
from ion_finetune.adapter import trainable
from ion_finetune.recipes import Ion, Recipe
from providers.local.hub import from_pretrained, parameter_count

_STEP_TOKENS = {"ion": 330, "ratings": 330, "audit": 450, "sft-dpo": 220, "sft-dpo audit": 1300}
_CHECK_TOKENS = 60_000
_LOGIT_ROWS, _LOGIT_COPIES = 220, 10
_OVERHEAD = 1.5e9  # Libraries, and what the allocator holds back. As `_BUSY`, it is from runs on GPT-2.
_BUSY = 0.65  # The share of a run that large matrix products would take at their full speed.
_GPU_STEP, _GPU_CHECKS = 0.025, 11  # Seconds a layer on an H100, which mostly waits to be given its work.


@dataclass(frozen=True)
class TrainingPlan:
    """Estimates, for one process on this machine."""

    model: str
    parameters: int
    device: str
    memory_gb: float
    minutes: float


def _flops(device: Any, dtype: Any) -> float:
    import torch

    from providers.local.hardware import onednn_products

    size, times = 1024 if device.type == "cpu" else 4096, []
    matrix = torch.full((size, size), 0.01, device=device, dtype=dtype)
    with onednn_products(device):
        for _ in range(6):
            started = time.perf_counter()
            (matrix @ matrix)[0, 0].item()  # Reading a value waits for the device.
            times.append(time.perf_counter() - started)
    return 2 * size**3 / min(times)


def plan_training(provider: str | None, recipe: Recipe | None = None, *, audit: bool = False) -> TrainingPlan:
    """What `train` would take, with its checks. No weights are downloaded.

    Args:
        provider: `hf:MODEL`. None is ECN_PROVIDER, else a small model.
        recipe: `Ion`, the default, or `SftDpo`.
        audit: Whether it would repair an audit's findings.
    """
    require_extra("train", "Training")
    import torch

    from providers.local.hardware import best_device, exact_dtype

    model, recipe, device = trainable(provider), recipe or Ion(), torch.device(best_device())
    config, dtype = from_pretrained("AutoConfig", model), exact_dtype(model, device)
    parameters = parameter_count(config)
    tokens = _STEP_TOKENS[recipe.method]
    if audit:
        tokens = _STEP_TOKENS["audit" if isinstance(recipe, Ion) else "sft-dpo audit"]
    elif (
        isinstance(recipe, Ion)
        and recipe.empathy_gap
        and from_pretrained("AutoTokenizer", model).chat_template
    ):
        tokens += _STEP_TOKENS["ratings"]
    text = config.get_text_config()
    inner = getattr(text, "intermediate_size", None) or 4 * text.hidden_size
    activations = tokens * text.num_hidden_layers * (12 * text.hidden_size + 5 * inner) * dtype.itemsize
    logits = _LOGIT_ROWS * _LOGIT_COPIES * text.vocab_size * 4
    weights = parameters * dtype.itemsize
    repacked = weights if device.type == "cpu" else 0  # By the checks.
    memory = _OVERHEAD + weights + max(activations + logits, repacked)
    passes = 3 * tokens * recipe.steps + _CHECK_TOKENS  # Forward, backward, and the frozen model's.
    seconds = 2 * parameters * passes / _flops(device, dtype) / _BUSY
    if device.type != "cpu":
        seconds += text.num_hidden_layers * (_GPU_STEP * recipe.steps + _GPU_CHECKS)
    return TrainingPlan(model, parameters, device.type, round(memory / 1e9, 1), round(seconds / 60, 1))
