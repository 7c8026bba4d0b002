"""The mean of a model's distribution over the whole numbers of a scale."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from ecn_core.intervals import Floats

Steps = Sequence[Mapping[str, Any]]
"""A reply's tokens, each with its `top_logprobs`, in OpenAI's form."""

_DRESSING = " \n*"
_PLACEHOLDER = -9999  # OpenAI's mark for a token whose chance it does not give.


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


def alternatives(step: Mapping[str, Any]) -> dict[str, float]:
    """The chance of each token that a server names for a step, the chosen one included."""
    entries = [*(step.get("top_logprobs") or []), step]
    return {
        entry.get("token") or "": math.exp(min(entry["logprob"], 0))
        for entry in entries
        if isinstance(entry.get("logprob"), int | float) and entry["logprob"] > _PLACEHOLDER
    }


def from_rating(steps: Steps, rating: float, is_read: Callable[[str], bool] = lambda _: True) -> Steps:
    """The steps from the one on which a reply's rating begins, unless only dressing comes before it.

    Of several mentions, that is the first which `is_read` as the rating when the others are blanked out.
    """
    tokens = [step.get("token") or "" for step in steps]
    if "".join(tokens).lstrip(_DRESSING)[:1].isdigit():
        return steps
    mention, found = rf"(?<![\d.]){int(rating)}(?!\d)", []
    for at in range(len(tokens)):
        before, after = "".join(tokens[:at]), "".join(tokens[at:])
        part_of_other = re.search(r"(?:[\d/]|\d\.|out of ?)$", before)
        if not part_of_other and tokens[at].strip() and (own := re.match(f" ?{mention}", after)):
            found.append(
                (at, re.sub(mention, "~", before) + own[0] + re.sub(mention, "~", after[own.end() :]))
            )
    return steps[next((at for at, alone in found if is_read(alone)), found[0][0] if found else 0) :]


def top_chances(steps: Steps, scale: int) -> Floats:
    """The chance of each number, as far as the alternatives along one reply show it.

    Unless some token has several digits, an alternative `7` may be the start of `75`, and is left uncovered.
    """
    split = not any(re.search(r"\d\d", token) for step in steps for token in alternatives(step))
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
        others, chosen = alternatives(step), step.get("token") or ""
        own = others.pop(chosen, 0)
        for token, chance in others.items():
            settle(text + (token or "."), reach * chance)
        text, reach = text + chosen, reach * own
        if settle(text, reach):
            return chances
    settle(f"{text}.", reach)
    return chances
