"""The mean of a model's distribution over the whole numbers of a scale."""

import math
import re
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np

from ecn_core.intervals import Floats

Steps = Sequence[Mapping[str, Any]]
"""A reply's tokens, each with its `top_logprobs`, in OpenAI's form."""

_DRESSING = " \n*"


@cache
def numbers(scale: int) -> tuple[str, ...]:
    """The scale, then the numbers off it that begin with one on it, such as `07` and `105`.

    Where digits are tokens, those take their share away from `0` and `10`. A number that no further digit
    could keep on the scale, such as `75`, counts as complete.
    """
    on_scale = [str(number) for number in range(scale + 1)]
    longer = (f"{first}{digit}" for first in range(scale // 10 + 1) for digit in range(10))
    return tuple(dict.fromkeys([*on_scale, *longer]))


def expectation(chances: Floats, scale: int) -> tuple[Floats, Floats]:
    """For each row of chances of `numbers(scale)`: the mean, and the mass that lies on the scale."""
    chances = chances[:, : scale + 1]
    mass = chances.sum(1)
    return chances @ np.arange(scale + 1) / np.where(mass > 0, mass, np.nan), mass


def splits_digits(steps: Steps) -> bool:
    return any(a["token"][-1:].isdigit() and b["token"][:1].isdigit() for a, b in pairwise(steps))


def top_chances(steps: Steps, scale: int, split: bool) -> Floats:
    """The chance of each number, as far as the alternatives along one reply show it.

    With `split` digits, an alternative `7` may be the start of `75`, so it is left uncovered.
    """
    chances, text, reach = np.zeros(scale + 1), "", 1.0

    def settle(text: str, chance: float) -> bool:
        """Count the number that `text` gives. False if it takes more tokens to tell."""
        digits, rest = re.match(r"([0-9]*)(.*)", text.lstrip(_DRESSING), re.DOTALL).groups()  # type: ignore[union-attr]
        if not rest and (not digits or (split and int(digits) * 10 <= scale)):
            return False
        if digits and int(digits) <= scale and str(int(digits)) == digits:
            chances[int(digits)] += chance
        return True

    for step in steps:
        for other in step["top_logprobs"]:
            if other["token"] != step["token"]:
                settle(text + (other["token"] or "."), reach * math.exp(other["logprob"]))
        text, reach = text + step["token"], reach * math.exp(step["logprob"])
        if settle(text, reach):
            return chances
    settle(f"{text}.", reach)
    return chances
