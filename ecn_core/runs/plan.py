"""`--plan`: the most that a job can cost. No tokenizer is loaded, so a byte of text counts as a token."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from ecn_core.runs.spending import Prices, cost_of

_TEMPLATE_TOKENS = 40  # Role markers and the like, which a chat template adds to each call.


@dataclass(frozen=True)
class Allowance:
    """At most so many calls, which read and write at most so many tokens. They add up and multiply."""

    calls: int = 0
    read: float = 0
    written: float = 0

    @classmethod
    def of(cls, texts: Iterable[str], written: float, unknown_tokens: float = 0) -> Self:
        """One call whose prompt holds these texts, and `unknown_tokens` that a model has yet to write."""
        size = sum(len(text.encode(errors="replace")) for text in texts)
        return cls(1, size + unknown_tokens + _TEMPLATE_TOKENS, written)

    def __add__(self, other: "Allowance") -> "Allowance":
        return Allowance(self.calls + other.calls, self.read + other.read, self.written + other.written)

    def __mul__(self, times: int) -> "Allowance":
        return (
            Allowance(self.calls * times, self.read * times, self.written * times) if times else Allowance()
        )


@dataclass(frozen=True)
class Plan:
    """Upper bounds, retries aside. Tokens and cost are None where a call has no budget."""

    cases: int
    runs: int
    calls: int
    max_input_tokens: int | None
    max_output_tokens: int | None
    max_cost: float | None

    @classmethod
    def of(cls, cases: int, runs: int, most: Allowance, prices: Prices | None) -> Self:
        read, written = (int(count) if math.isfinite(count) else None for count in (most.read, most.written))
        return cls(cases, runs, most.calls, read, written, cost_of(read, written, prices))
