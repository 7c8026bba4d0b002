"""Batches as a function of the step, so that a resumed run and every process know theirs without state."""

import random
from collections.abc import Sequence
from typing import TypeVar

T = TypeVar("T")


def deal(items: Sequence[T], count: int, turn: int, seed: object) -> list[T]:
    """The `turn`th hand of `count` different items. Each is dealt once before any is dealt again."""
    count = min(count, len(items))
    if not count:
        return []
    round_, hand = divmod(turn, -(-len(items) // count))
    order = random.Random(f"{seed} {round_}").sample(range(len(items)), len(items))
    return [items[order[(hand * count + at) % len(items)]] for at in range(count)]
