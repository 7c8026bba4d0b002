"""Cut a text that is longer than a network can read."""

import math


def windows(tokens: list[int], size: int) -> list[list[int]]:
    """The fewest pieces of at most `size`, of even length so that no stub is scored alone."""
    count = max(1, math.ceil(len(tokens) / size))
    return [tokens[len(tokens) * i // count : len(tokens) * (i + 1) // count] for i in range(count)]
