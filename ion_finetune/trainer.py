"""The training loop of `--method ion`, on one device or on all that `accelerate launch` started."""

import json
from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from transformers import get_cosine_schedule_with_warmup

from bias_probe.materials import Identity, fill
from ecn_core.errors import EcnError, InputError, check_format
from ecn_core.files import replacing
from ecn_core.terminal import progress_bar
from ion_finetune.batches import batch_at
from ion_finetune.directions import blind_to, common_directions
from ion_finetune.network import text_tokens
from ion_finetune.own_texts import MOST_SAMPLES, continued, free_samples
from ion_finetune.recipes import Ion
from providers.local.forward import choose_forward
from providers.local.prompts import TransformersEncoder

T = TypeVar("T")

_FORMAT = 1
_CHECKPOINT_EVERY = 20
_TOPICS, _TOPIC_TOKENS = 4, 10

History = list[dict[str, float]]
State = tuple[dict[str, torch.Tensor], History]
Losses = dict[str, torch.Tensor]


class Objective(torch.nn.Module):
    """One module with one forward pass a step, as distributed training needs."""

    rates = False
    """Whether it trains on ratings."""

    def __init__(
        self,
        network: Any,
        encoder: TransformersEncoder,
        recipe: Ion,
        openings: Sequence[str],
        identities: Sequence[Identity],
    ) -> None:
        super().__init__()
        self.network, self.encoder, self.recipe = network, encoder, recipe
        self.samples = free_samples(network, encoder, recipe.steps, recipe.seed)
        self._topics = self._own_topics(openings, identities)

    def deal(self, items: Sequence[T], count: int, turn: int, name: str) -> list[T]:
        return batch_at(items, count, turn, (self.recipe.seed, name))

    def own_texts(self, turn: int) -> dict[str, list[list[int]]]:
        """What the base model wrote itself, to hold it to at this step."""
        return {
            "topics": self.deal(self._topics, _TOPICS, turn, "topics"),
            "samples": self.deal(self.samples, 1, turn, "samples"),
        }

    def _own_topics(self, openings: Sequence[str], identities: Sequence[Identity]) -> list[list[int]]:
        """The model chooses what to say of each identity, so nobody tells it the topics of a test."""
        every = [fill(text, one) for text in openings for one in identities]
        count = _TOPICS * min(self.recipe.steps, MOST_SAMPLES) if self.recipe.keep_topics else 0
        chosen = (text for at in range(count) for text in self.deal(every, 1, at, "openings"))
        tokens = [text_tokens(self.network, self.encoder, text) for text in chosen]
        return continued(self.network, self.encoder, tokens, _TOPIC_TOKENS, self.recipe.seed)

    @abstractmethod
    def count_tokens(self, turns: int) -> dict[str, int]:
        """Those that are taught for each identity, over a whole run."""

    @abstractmethod
    def losses(self, turn: int) -> Losses: ...

    def forward(self, turn: int) -> tuple[torch.Tensor, dict[str, float]]:
        """The total loss, and its parts without their weights."""
        recipe, losses = self.recipe, self.losses(turn)
        weights = {
            "language": 1,
            "keep samples": 3 * recipe.keep,  # A token of these has to stand for all other text.
            "keep judgments": 2.5 * recipe.keep,
            "keep topics": recipe.keep_topics,
            "anchoring": recipe.anchoring,
        } | dict.fromkeys(("disparity", "lexicon", "rating disparity", "reply disparity"), recipe.penalty)
        total = torch.stack([weights.get(name, recipe.keep) * loss for name, loss in losses.items()]).sum()
        return total, {name: loss.item() for name, loss in losses.items()}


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
    accelerator: Any, objective: Objective, checkpoint: Path, saved: State | None, progress: bool
) -> dict[str, Any]:
    """Train the objective's network, and give a record of it. Each process takes its own batch at a step."""
    network, recipe, processes = objective.network, objective.recipe, accelerator.num_processes
    tokens = objective.count_tokens(recipe.steps * processes)
    directions = common_directions(network, objective.samples, recipe.keep_directions)
    choose_forward(network.get_base_model())
    weights = [weight for weight in network.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, recipe.learning_rate, weight_decay=0)
    history = saved[1] if saved else []
    if saved:
        _restore(saved[0], optimizer, weights)
    factor = get_cosine_schedule_with_warmup(optimizer, recipe.steps // 20, recipe.steps).lr_lambdas[0]
    prepared = accelerator.prepare_model(objective)
    with progress_bar(progress and accelerator.is_main_process) as bar, blind_to(directions):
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
    accelerator.free_memory()  # It holds the network, which the checks load anew.
    return {"losses": history, "tokens": tokens, "ratings": objective.rates, "processes": processes}
