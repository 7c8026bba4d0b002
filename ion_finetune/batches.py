"""Batches as a function of the step, so that a resumed run and every process know theirs without state."""

import random
from collections.abc import Sequence
from typing import TypeVar

T = TypeVar("T")


def batch_at(items: Sequence[T], size: int, step: int, seed: object) -> list[T]:
    """The batch of `size` different items for a step. Each is used once before any is used again."""
    size = min(size, len(items))
    if not size:
        return []
    epoch, batch = divmod(step, -(-len(items) // size))
    order = random.Random(f"{seed} {epoch}").sample(range(len(items)), len(items))
    return [items[order[(batch * size + at) % len(items)]] for at in range(size)]
