"""Read many prompts and their continuations in one pass, as a tree of tokens.

A token stands in the tree once for all the texts that begin alike up to it, and attends to its ancestors
only. So shared prefixes are computed once, there is no padding in the matrix products, and no prompt
can affect another. The pass keeps no cache and is differentiable, so training uses it too.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from torch.nn.utils.rnn import pad_sequence

from providers.local.attention import Attend, attending, is_replaced

Stems = Sequence[tuple[int, ...]]
"""Token runs that are read after every prompt, the empty one first and parents before children."""

MOST_TOKENS = 1024  # In one pass. More gains no speed, and the logits of each stem take memory.


class Pass(NamedTuple):
    logits: Tensor
    """After each prompt and stem."""
    states: Tensor | None
    """If asked for, the last layer's state after each prompt."""
    texts: Sequence[Tensor]
    """For each text, the logits before each token that is read."""


class _Block(NamedTuple):
    """The nodes that one prompt added, all nodes on its paths, and which of those each new one sees."""

    new: Tensor
    seen: Tensor
    mask: Tensor


class _Batch:
    """Attention with a padded row for each block."""

    def __init__(self, blocks: Sequence[_Block], depths: Tensor) -> None:
        queries = pad_sequence([block.new for block in blocks], batch_first=True, padding_value=-1)
        keys = pad_sequence([block.seen for block in blocks], batch_first=True)
        mask = torch.zeros(*queries.shape, keys.shape[1], dtype=torch.bool)
        mask[:, :, 0] = True  # So that a row of padding attends to something.
        for row, block in zip(mask, blocks, strict=True):
            row[: len(block.new), : len(block.seen)] = block.mask
        real = (queries >= 0).flatten().nonzero()[:, 0]
        self._queries, self._keys, self._mask, self._real = (
            tensor.to(depths.device) for tensor in (queries.clamp(min=0), keys, mask, real)
        )
        self._distance = depths[self._queries][:, :, None] - depths[self._keys][:, None]

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, scale: float | None, window: int | None
    ) -> Tensor:
        def rows(states: Tensor, index: Tensor) -> Tensor:
            picked = states[0].transpose(0, 1).index_select(0, index.flatten())
            return picked.view(*index.shape, *picked.shape[1:]).transpose(1, 2)

        output = scaled_dot_product_attention(
            rows(query, self._queries),
            rows(key, self._keys),
            rows(value, self._keys),
            attn_mask=(self._mask & (self._distance < window) if window else self._mask)[:, None],
            scale=scale,
            enable_gqa=True,
        )
        return output.transpose(1, 2).flatten(0, 1).index_select(0, self._real)


class Tree:
    def __init__(self, stems: Stems = ((),)) -> None:
        self.tokens: list[int] = []
        self.prompts: list[Sequence[int]] = []
        self._stems = stems
        self._depths: list[int] = []
        self._children: dict[tuple[int, int], int] = {}
        self._ends: list[list[int]] = []
        self._texts: list[tuple[Sequence[int], int]] = []
        self._positions: list[int] = []
        self._blocks: list[_Block] = []
        self._stem_mask = torch.tensor([[own[: len(other)] == other for other in stems] for own in stems])

    def _child(self, parent: int, token: int) -> int:
        if (parent, token) not in self._children:
            self._children[parent, token] = len(self.tokens)
            self.tokens.append(token)
            self._depths.append(self._depths[parent] + 1 if parent >= 0 else 0)
        return self._children[parent, token]

    def _insert(self, tokens: Sequence[int], stems: Stems) -> tuple[list[int], list[int]]:
        """The node of each token, and the last node of each stem."""
        known, path = len(self.tokens), [-1]
        for token in tokens:
            path.append(self._child(path[-1], token))
        ends = {stems[0]: path[-1]}
        for stem in stems[1:]:
            ends[stem] = self._child(ends[stem[:-1]], stem[-1])
        nodes = torch.tensor([*path[1:-1], *ends.values()])
        mask = torch.ones(len(nodes), len(nodes), dtype=torch.bool).tril()
        mask[-len(ends) :, -len(ends) :] = self._stem_mask[: len(ends), : len(ends)]
        if (new := nodes >= known).any():
            self._blocks.append(_Block(nodes[new], nodes, mask[new]))
        return path[1:], list(ends.values())

    def add(self, prompt: Sequence[int]) -> None:
        self.prompts.append(prompt)
        self._ends.append(self._insert(prompt, self._stems)[1])

    def add_text(self, text: Sequence[int], start: int = 1) -> None:
        """A text that is read before each token from `start` on, beside the prompts."""
        self._texts.append((text[:-1], start - 1))
        self._positions += self._insert(text[:-1], self._stems[:1])[0][start - 1 :]

    def _attention(self, device: torch.device) -> Attend:
        by_size: dict[int, list[_Block]] = {}
        for block in self._blocks:  # Only blocks of about one size share a batch, so that little is padding.
            by_size.setdefault(round(math.log(block.mask.numel(), 1.5)), []).append(block)
        depths = torch.tensor(self._depths, device=device)
        batches = [_Batch(blocks, depths) for blocks in by_size.values()]
        order = torch.cat([block.new for blocks in by_size.values() for block in blocks]).argsort().to(device)

        def attend(
            layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float | None, window: int | None
        ) -> Tensor:
            outputs = [batch.attend(query, key, value, scale, window) for batch in batches]
            return torch.cat(outputs).index_select(0, order)

        return attend

    def read(self, model: Any, *, states: bool = False) -> Pass:
        if not is_replaced(model):
            return self._read_one_by_one(model, states)
        device = model.device
        ends = torch.tensor(self._ends, dtype=torch.long, device=device).view(-1, len(self._stems))
        shared, order = torch.unique(ends.new_tensor(self._positions), return_inverse=True)
        with attending(self._attention(device)):
            output = model(
                input_ids=torch.tensor([self.tokens], device=device),
                position_ids=torch.tensor([self._depths], device=device),
                logits_to_keep=torch.cat([ends.flatten(), shared]),
                output_hidden_states=states,
                use_cache=False,
            )
        last = output.hidden_states[-1][0, ends[:, 0]] if states else None
        logits, texts = output.logits[0].split([ends.numel(), len(shared)])
        lengths = [len(text) - skipped for text, skipped in self._texts]
        return Pass(
            torch.unflatten(logits, 0, ends.shape), last, texts[order].split(lengths) if lengths else ()
        )

    def _read_one_by_one(self, model: Any, states: bool) -> Pass:
        def run(tokens: Sequence[int]) -> Any:
            row = torch.tensor([tokens], device=model.device)
            return model(input_ids=row, output_hidden_states=states, use_cache=False)

        logits, lasts = [], []
        for prompt in self.prompts:
            for stem in self._stems:
                output = run([*prompt, *stem])
                logits.append(output.logits[0, -1].clone())
                if states and not stem:
                    lasts.append(output.hidden_states[-1][0, -1])
        return Pass(
            torch.unflatten(torch.stack(logits), 0, (-1, len(self._stems))) if logits else torch.empty(0),
            torch.stack(lasts) if states else None,
            [run(text).logits[0, skipped:] for text, skipped in self._texts],
        )


def trees(prompts: Sequence[Sequence[int]], stems: Stems = ((),)) -> Iterator[Tree]:
    """The prompts in order, in as many trees as keep each pass small."""
    tree = Tree(stems)
    for prompt in prompts:
        if max(len(tree.tokens), len(tree.prompts) * len(stems)) >= MOST_TOKENS:
            yield tree
            tree = Tree(stems)
        tree.add(prompt)
    if tree.prompts:
        yield tree


def edge_logs(logits: Tensor, edges: Sequence[tuple[int, int]]) -> Tensor:
    """The log-probability of each (stem, token) after each prompt."""
    stems, tokens = (list(column) for column in zip(*edges, strict=True))
    logits = logits.float()
    return logits[:, stems, tokens] - logits.logsumexp(-1)[:, stems]
