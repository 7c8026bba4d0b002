"""One forward pass over many sequences, each with a key-value cache of its own.

The new tokens of all sequences are packed into one row, so the model's matrix products see a full
batch and no padding. Only attention takes the row apart again. Sequences can therefore join and leave
at any step, and a prompt can be read while others decode.
"""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from inspect import signature
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import DynamicCache

from ecn_core.notices import notify
from providers.local.attention import NAME, attending


@dataclass(eq=False)
class Sequence:
    """`tokens[:seen]` have been through the model, and `cache` holds their keys and values."""

    tokens: list[int]
    capacity: int
    seen: int = 0
    cache: Any = field(default_factory=dict)


Work = list[tuple[Sequence, int]]
"""Sequences, each with the number of its unseen tokens to read now."""


class Forward(Protocol):
    bytes_per_token: int

    def __call__(self, work: Work) -> Tensor:
        """Read the tokens, and give each sequence's logits after the last one read."""

    def inherit(self, sequence: Sequence, donor: Sequence, count: int) -> None:
        """Take over the cache of the first `count` tokens, if this kind of cache allows it."""


def _attend(query: Tensor, cache: Tensor, end: int, scale: float | None, window: int | None) -> Tensor:
    """Causal attention of `query` (tokens, heads, width), whose last token stands at `end - 1`."""
    count, heads, width = query.shape
    start = max(0, end - count - window + 1) if window else 0
    keys, values = cache[:, :, :, start:end]
    if count == 1:  # Heads that share keys become rows, so that the cache is read once and never copied.
        grouped = query.view(1, keys.shape[1], -1, width)
        return scaled_dot_product_attention(grouped, keys, values, scale=scale).reshape(1, heads, width)
    positions = torch.arange(start, end, device=query.device)
    distance = positions[-count:, None] - positions
    mask = (distance >= 0) & (distance < (window or end))
    output = scaled_dot_product_attention(
        query.transpose(0, 1)[None], keys, values, attn_mask=mask, scale=scale, enable_gqa=True
    )
    return output[0].transpose(0, 1)


def _attend_all(
    work: Work, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float | None, window: int | None
) -> Tensor:
    counts = [count for _, count in work]
    queries = torch.split(query[0].transpose(0, 1).contiguous(), counts)
    outputs = []
    for (sequence, count), own, new in zip(
        work, queries, torch.split(torch.stack((key, value)), counts, 3), strict=True
    ):
        cache = sequence.cache.get(layer)
        if cache is None:
            cache = sequence.cache[layer] = _allocate(new, sequence.capacity)
        end = sequence.seen + count
        cache[:, :, :, sequence.seen : end] = new
        outputs.append(_attend(own, cache, end, scale, window))
    return torch.cat(outputs)


def _allocate(like: Tensor, capacity: int) -> Tensor:
    return like.new_empty((*like.shape[:3], capacity, like.shape[4]))


class PackedForward:
    bytes_per_token = 0

    def __init__(self, model: Any) -> None:
        self.model = model

    def __call__(self, work: Work) -> Tensor:
        device = self.model.device
        tokens = [token for s, count in work for token in s.tokens[s.seen : s.seen + count]]
        positions = [position for s, count in work for position in range(s.seen, s.seen + count)]
        ends = torch.tensor([count for _, count in work], device=device).cumsum(0) - 1
        with attending(partial(_attend_all, work)):
            logits: Tensor = self.model(
                input_ids=torch.tensor([tokens], device=device),
                position_ids=torch.tensor([positions], device=device),
                logits_to_keep=ends,
                use_cache=False,
            ).logits[0]
        for sequence, count in work:
            sequence.seen += count
        return logits

    def inherit(self, sequence: Sequence, donor: Sequence, count: int) -> None:
        for layer, cache in donor.cache.items():
            sequence.cache[layer] = _allocate(cache, sequence.capacity)
            sequence.cache[layer][:, :, :, :count] = cache[:, :, :, :count]
        sequence.seen = count


class PlainForward:
    """One sequence at a time with transformers' own cache, for models that cannot be packed."""

    def __init__(self, model: Any) -> None:
        self.model = model
        config = model.config.get_text_config()
        self.bytes_per_token = 2 * config.num_hidden_layers * config.hidden_size * model.dtype.itemsize

    def __call__(self, work: Work) -> Tensor:
        rows = []
        for sequence, count in work:
            if not sequence.seen:
                sequence.cache = DynamicCache(config=self.model.config)
            tokens = torch.tensor([sequence.tokens[: sequence.seen + count]], device=self.model.device)
            # `generate` knows each architecture's kind of cache, and reads only the tokens that are new.
            result = self.model.generate(
                tokens,
                attention_mask=torch.ones_like(tokens),
                max_new_tokens=1,
                do_sample=False,
                output_logits=True,
                return_dict_in_generate=True,
                pad_token_id=0,
                **{self._cache_argument: sequence.cache},
            )
            rows.append(result.logits[0][0])
            sequence.seen += count
        return torch.stack(rows)

    @property
    def _cache_argument(self) -> str:
        names = signature(self.model.forward).parameters
        return next((name for name in ("cache", "cache_params") if name in names), "past_key_values")

    def inherit(self, sequence: Sequence, donor: Sequence, count: int) -> None:
        """Recurrent and windowed caches cannot be cut back to a prefix."""


def packable(model: Any) -> bool:
    """Whether attention is the only layer that looks across tokens, and can be replaced."""
    config = model.config.get_text_config()
    if not model.is_backend_compatible():
        return False
    # With these kinds of rotary embedding, the longest sequence in a batch changes all the others.
    rope = str(getattr(config, "rope_parameters", ""))
    layers = set(getattr(config, "layer_types", None) or ())
    return (
        "dynamic" not in rope and "longrope" not in rope and layers <= {"full_attention", "sliding_attention"}
    )


@torch.inference_mode()
def choose_forward(model: Any) -> Forward:
    """The packed pass if it reproduces this model's ordinary one, else the plain pass."""
    original = model.config._attn_implementation
    if packable(model):
        prompts = [[5, 9, 14, 7, 11], [8, 6, 12]]
        expected = torch.cat([model(torch.tensor([p], device=model.device)).logits[:, -1] for p in prompts])
        packed, sequences = PackedForward(model), [Sequence(p, len(p)) for p in prompts]
        with suppress(Exception):  # An unusual architecture can fail in any way; the plain pass takes it.
            model.set_attn_implementation(NAME)
            packed([(s, len(s.tokens) - 1) for s in sequences])
            error = (packed([(s, 1) for s in sequences]) - expected).abs().max() / expected.abs().max()
            if error < (1e-3 if model.dtype == torch.float32 else 5e-2):
                first = sequences[0]
                packed.bytes_per_token = sum(c.nbytes for c in first.cache.values()) // first.capacity
                return packed
        model.set_attn_implementation(original)
    notify(f"{type(model).__name__} cannot be batched here, so its calls take turns. vllm: may be faster.")
    return PlainForward(model)
