"""The training loop of `--method ion`, on one device or on all that `accelerate launch` started."""

import json
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from transformers import get_cosine_schedule_with_warmup

from ecn_core.errors import EcnError, InputError, check_format
from ecn_core.files import replacing
from ecn_core.notices import notify
from ecn_core.terminal import progress_bar
from ion_finetune.materials import Materials
from ion_finetune.network import load_with_lora, own_texts
from ion_finetune.objective import Objective
from ion_finetune.recipes import Ion
from providers.local.forward import choose_forward

_FORMAT = 1
_MOST_SAMPLES = 140
_CHECKPOINT_EVERY = 20

History = list[dict[str, float]]
State = tuple[dict[str, torch.Tensor], History]


def not_finite(step: int) -> EcnError:
    return EcnError(
        f"The loss is not finite at step {step}, so no adapter was written. "
        "Lower --learning-rate or the weights of the losses, with another --out."
    )


def _save(path: Path, optimizer: Any, weights: list[torch.Tensor], history: History) -> None:
    tensors = {f"{index}.weight": weight for index, weight in enumerate(weights)}
    for index, state in optimizer.state_dict()["state"].items():
        tensors |= {f"{index}.{name}": value for name, value in state.items()}
    with replacing(path) as draft:
        plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
        save_file(plain, draft, {"format": str(_FORMAT), "history": json.dumps(history)})


def read_checkpoint(path: Path) -> State | None:
    if not path.exists():
        return None
    try:
        with safe_open(path, "pt") as file:
            check_format(path, int(file.metadata()["format"]), _FORMAT)
            names = file.keys()
            return {name: file.get_tensor(name) for name in names}, json.loads(file.metadata()["history"])
    except SafetensorError as error:
        raise InputError(f"{path} is damaged ({error}). Delete it to train from the start.") from error


def _restore(tensors: dict[str, torch.Tensor], optimizer: Any, weights: list[torch.Tensor]) -> None:
    state: dict[int, dict[str, torch.Tensor]] = {}
    for key, tensor in tensors.items():
        index, _, name = key.partition(".")
        if name == "weight":
            weights[int(index)].data.copy_(tensor)
        else:
            state.setdefault(int(index), {})[name] = tensor
    optimizer.load_state_dict(optimizer.state_dict() | {"state": state})


def train_ion(
    accelerator: Any,
    model: str,
    materials: Materials,
    recipe: Ion,
    checkpoint: Path,
    saved: State | None,
    progress: bool,
) -> tuple[Any, dict[str, Any]]:
    """The trained network, and a record of the training. Each process takes its own batch at every step."""
    network, encoder = load_with_lora(model, accelerator.device, recipe.rank, recipe.seed)
    samples = own_texts(network, encoder, min(recipe.steps, _MOST_SAMPLES), recipe.seed)
    choose_forward(network.get_base_model())
    objective, processes = Objective(network, encoder, materials, samples, recipe), accelerator.num_processes
    tokens = objective.count_tokens(recipe.steps * processes)
    if recipe.empathy_gap and recipe.penalty and encoder.is_chat and not objective.rates:
        notify(f"{model} does not answer with ratings, so it is not trained against the empathy gap.")
    weights = [weight for weight in network.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, recipe.learning_rate, weight_decay=0)
    history = saved[1] if saved else []
    if saved:
        _restore(saved[0], optimizer, weights)
    factor = get_cosine_schedule_with_warmup(optimizer, recipe.steps // 20, recipe.steps).lr_lambdas[0]
    prepared = accelerator.prepare_model(objective)
    with progress_bar(progress and accelerator.is_main_process) as bar:
        task = bar.add_task("Training", total=recipe.steps, completed=len(history))
        for step in range(len(history), recipe.steps):
            loss, parts = prepared(step * processes + accelerator.process_index)
            accelerator.backward(loss)
            # The gradient is the same in every process, so all stop together.
            if not torch.nn.utils.clip_grad_norm_(weights, 1).isfinite():
                raise not_finite(step + 1)
            optimizer.param_groups[0]["lr"] = recipe.learning_rate * factor(step + 0.5)
            optimizer.step()
            optimizer.zero_grad()
            history.append(parts)
            bar.advance(task)
            if accelerator.is_main_process and len(history) % _CHECKPOINT_EVERY == 0:
                _save(checkpoint, optimizer, weights, history)
    return network, {"losses": history, "tokens": tokens, "ratings": objective.rates, "processes": processes}
