"""Replace a model's attention, the one layer that looks across tokens, for the length of a pass.

All other layers then take any tokens packed into one row, whichever texts they belong to.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

NAME = "ecn_packed"

Attend = Callable[[int, Tensor, Tensor, Tensor, float | None, int | None], Tensor]
"""From the layer's index; query, key and value as (1, heads, tokens, width); the scale and the window, to
the output as (tokens, heads, width)."""

_attend: ContextVar[Attend] = ContextVar("attend")


def _ordinary(query: Tensor, key: Tensor, value: Tensor, scale: float | None, window: int | None) -> Tensor:
    """Outside `attending`, each row is one text, padded on the right if at all, and there is no cache."""
    mask = torch.ones(query.shape[2], key.shape[2], dtype=torch.bool, device=query.device).tril()
    mask = mask.triu(1 - window) if window else mask
    output = scaled_dot_product_attention(query, key, value, attn_mask=mask, scale=scale, enable_gqa=True)
    return output.transpose(1, 2)


def _attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any, **options: Any
) -> tuple[Tensor, None]:
    if any(options.get(name) is not None for name in ("softcap", "s_aux", "position_bias")):
        raise NotImplementedError("this attention is not plain")
    scale, window = options.get("scaling"), options.get("sliding_window")
    if "sliding_window" not in options and getattr(getattr(module, "config", None), "sliding_window", None):
        raise NotImplementedError("this attention has its window only in the mask")
    if (attend := _attend.get(None)) is None:
        return _ordinary(query, key, value, scale, window), None
    return attend(module.layer_idx, query, key, value, scale, window)[None], None


AttentionInterface.register(NAME, _attention)


@contextmanager
def attending(attend: Attend) -> Iterator[None]:
    reset = _attend.set(attend)
    try:
        yield
    finally:
        _attend.reset(reset)


def is_replaced(model: Any) -> bool:
    return bool(model.config._attn_implementation == NAME)
