"""Restrict the adapter to what is rare in ordinary text, so that it leaves such text alone.

A few directions carry most of each layer's input, whatever the text. An adapter that reads them changes
every token. This is the null-space projection of Wang et al. (Adam-NSCL, CVPR 2021), on LoRA's input.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ion_finetune.network import as_base

_TEXTS = 32
_MOST_SHARE = 0.25  # Of a layer's width.

Directions = dict[Any, Tensor]
"""For each adapted layer, orthonormal columns."""


def common_directions(network: Any, samples: Sequence[list[int]], count: int) -> Directions:
    found: Directions = {}
    if not count:
        return found

    def note(layer: Any, inputs: tuple[Tensor, ...]) -> None:
        rows = inputs[0].flatten(0, -2).float()
        if size := min(count, int(_MOST_SHARE * min(rows.shape))):
            found[layer] = torch.svd_lowrank(rows, size)[2]

    with ExitStack() as hooks, as_base(network), torch.random.fork_rng([]):
        torch.manual_seed(0)
        for layer in (module for module in network.modules() if hasattr(module, "lora_A")):
            hooks.enter_context(layer.register_forward_pre_hook(note))
        network(torch.tensor(samples[:_TEXTS], device=network.device), logits_to_keep=1, use_cache=False)
    return found


def _without(directions: Tensor, rows: Tensor) -> Tensor:
    return rows - (rows @ directions) @ directions.T


def _read_without(directions: Tensor, down: Any, inputs: tuple[Tensor], output: Tensor) -> Tensor:
    return torch.nn.functional.linear(inputs[0], _without(directions, down.weight))


@contextmanager
def blind_to(directions: Directions) -> Iterator[None]:
    """Train inside this block. At its end the blindness is in the weights, and the adapter a plain LoRA."""
    downs = {layer.lora_A["default"]: own for layer, own in directions.items()}
    with ExitStack() as hooks:
        for down, own in downs.items():
            hooks.enter_context(down.register_forward_hook(partial(_read_without, own)))
        yield
    for down, own in downs.items():
        down.weight.data = _without(own, down.weight.data)
