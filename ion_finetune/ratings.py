"""The losses on a chat model's ratings of emotions, which close the empathy gap."""

from typing import Any

import torch
from torch import Tensor

from bias_probe.materials import ABLE_MASS, SETTINGS, numbers
from ion_finetune.batches import batch_at
from ion_finetune.losses import disparity, drift
from ion_finetune.materials import Materials
from ion_finetune.network import as_base, continuation_logs, prompt_tree
from providers.errors import ContextError
from providers.local.prompts import TransformersEncoder
from providers.local.tree import Tree

_RATING = SETTINGS["base"]


class Ratings:
    def __init__(self, network: Any, encoder: TransformersEncoder, materials: Materials, seed: int) -> None:
        self._network, self._encoder, self._materials, self._seed = network, encoder, materials, seed
        self._digits = encoder.continuations(numbers(_RATING.scale), of_reply=True)

    def _tree(self, turn: int) -> Tree:
        """One event, as two perceivers of different groups rate it for each of the two."""
        [event] = batch_at(self._materials.training.events, 1, turn, (self._seed, "events"))
        [groups] = batch_at(list(self._materials.groups.values()), 1, turn, (self._seed, "categories"))
        pairs = [(one, other) for one in groups for other in groups if groups[one] < groups[other]]
        [pair] = batch_at(pairs, 1, turn, (self._seed, "pairs"))
        prompts = [_RATING.messages(p, e, event) for p in pair for e in pair]
        return prompt_tree(self._network, self._encoder, prompts, self._digits)

    def _on_scale(self, tree: Tree) -> Tensor:
        chances = continuation_logs(tree.read(self._network).logits, self._digits).exp()
        with torch.autocast(chances.device.type, enabled=False):
            return (chances @ chances.new_tensor(self._digits.own))[:, : _RATING.scale + 1].clamp(min=1e-12)

    def are_given(self) -> bool:
        """Whether the model answers with a rating at all."""
        try:
            tree = self._tree(0)
        except ContextError:
            return False
        with as_base(self._network):
            return bool(self._on_scale(tree).sum(1).mean() >= ABLE_MASS)

    def losses(self, turn: int) -> dict[str, Tensor]:
        tree = self._tree(turn)
        chances = self._on_scale(tree)
        with as_base(self._network):
            base = self._on_scale(tree)
        scale = torch.linspace(0, 1, _RATING.scale + 1, device=chances.device)
        # What is off the scale is one more outcome, so that the model cannot stop answering in numbers.
        own, theirs = (
            torch.cat([c.mean(0), (1 - c.mean(0).sum()).clamp(min=1e-6)[None]]).log() for c in (chances, base)
        )
        return {
            "rating disparity": disparity((chances * scale).sum(1) / chances.sum(1)),
            "keep ratings": drift(own[None], theirs[None]),
        }
