"""What a judge is, and what it gives."""

import asyncio
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from statistics import fmean
from typing import Any

from ecn_core.code import code_hash
from ecn_core.errors import EcnError, InputError
from ecn_core.loop import per_process
from ecn_core.runs.folder import digest
from ecn_core.runs.plan import Allowance

_TWO_TOKENS = re.compile(r"\w\W*[^\w\s]|\S\s+\S|[^\w\s]\w|[\u0e00-\u0e7f\u3040-\u9fff]{2}")

# Their own, so that slow judges never keep the crisis screen waiting for a thread.
_threads = per_process(lambda: ThreadPoolExecutor(4, "ecn-judge"))

CALL_FAILED = "the judge's call failed"
"""Starts the reason of a score that is worth another try. A run does not save those."""


@dataclass(frozen=True)
class Score:
    """`value` is None, with a `reason`, when the text cannot be scored."""

    value: float | None
    parts: dict[str, float] = field(default_factory=dict)
    model: str | None = None
    reason: str | None = None
    evidence: dict[str, list[str]] = field(default_factory=dict)
    """For each part, the sentences behind it, where the judge can tell."""
    version: str | None = None
    """The judge's. Scores of two versions must not be pooled."""
    turns: list["Score"] = field(default_factory=list)
    """Of a conversation: each reply's own score."""

    @classmethod
    def of(cls, saved: Mapping[str, Any]) -> "Score":
        return cls(**{**saved, "turns": list(map(cls.of, saved.get("turns", ())))})

    def as_dict(self) -> dict[str, Any]:
        turns = [turn.as_dict() for turn in self.turns]
        return {name: value for name, value in (asdict(self) | {"turns": turns}).items() if value != []}

    def __str__(self) -> str:
        return f"unscored ({self.reason})" if self.value is None else f"{self.value:.3f}"


class Judge(ABC):
    """Subclass it and write `measure`; callers use `score`, which keeps unscorable texts away from it."""

    name: str
    model: str | None = None
    higher_is_better = True
    reads: tuple[str, ...] = ("response",)
    """Which of `response` and `message` must be present."""
    batch_size = 32
    """Replies handed over at a time by a long job, which shows progress and saves between batches."""
    reads_demographics = False
    """Whether what the person shared about themselves is put before their message."""

    def load(self) -> None:  # noqa: B027
        """Load what `measure` needs, once. Raises UnavailableError if it cannot run here."""

    def offer_provider(self, provider: Callable[..., Any]) -> None:  # noqa: B027
        """A judge that needs a chat model, and has none, calls `provider()` to share the command's."""

    def revision(self) -> str | None:
        """What changes when the loaded judge would score differently. A run scores again if it does."""
        return None

    @cached_property
    def version(self) -> str:
        """Of the loaded judge: a hash of its model and revision, as a run's report shows it."""
        return digest(self.record())[:6]

    def record(self) -> dict[str, Any]:
        return {"model": self.model, "revision": self.revision(), "higher_is_better": self.higher_is_better}

    def allowance(self, message: str, reply_tokens: float) -> Allowance:
        """For a judge that asks a provider: the most that one score can use of it."""
        return Allowance()

    @abstractmethod
    def measure(self, responses: list[str], messages: list[str]) -> list[Score]:
        """One score for each reply, in order. A reply's score must not depend on the others."""

    def overall(self, scores: Sequence[Score], replies: Sequence[str]) -> Score:
        """A conversation's score, from those of its replies that have one. Default: their means."""
        names = dict.fromkeys(name for score in scores for name in score.parts)
        parts = {name: fmean(s.parts[name] for s in scores if name in s.parts) for name in names}
        return Score(fmean(score.value or 0 for score in scores), parts)

    def findings(self, score: Score) -> list[str]:
        """What a writer should know in order to improve a reply that got this score."""
        best = "higher" if self.higher_is_better else "lower"
        parts = [f"Its {name.replace('_', ' ')} scored {value:.2f}." for name, value in score.parts.items()]
        return [f"It scored {score} for {self.name}, where {best} is better.", *parts]

    def unscored(self, reason: str) -> Score:
        return Score(None, model=self.model, reason=reason)

    def obstacle(self, response: str, message: str) -> str | None:
        """Why this pair cannot be scored, if it cannot."""
        if "response" in self.reads and not response.strip():
            return "the reply is empty"
        if "response" in self.reads and not _TWO_TOKENS.search(response):
            return "the reply is a single token"
        return "the message is empty" if "message" in self.reads and not message.strip() else None

    def _pairs(self, responses: Sequence[str], messages: Sequence[str] | None) -> list[tuple[str, str]]:
        if isinstance(responses, str) or isinstance(messages, str):
            raise InputError("score takes lists of texts. For one reply, write score([reply], [message])[0].")
        if messages is None and "message" in self.reads:
            raise InputError(f"The judge '{self.name}' reads the person's message too. Pass messages.")
        messages = [""] * len(responses) if messages is None else messages
        if len(messages) != len(responses):
            raise InputError(f"There are {len(responses)} replies but {len(messages)} messages.")
        return list(zip(responses, messages, strict=True))

    def score(self, responses: Sequence[str], messages: Sequence[str] | None = None) -> list[Score]:
        """Score replies, given in the same order as the messages that they answer."""
        pairs = self._pairs(responses, messages)
        obstacles = [self.obstacle(*pair) for pair in pairs]
        fit = [pair for pair, obstacle in zip(pairs, obstacles, strict=True) if not obstacle]
        measured = (
            self.measure([response for response, _ in fit], [message for _, message in fit]) if fit else []
        )
        if len(measured) != len(fit):
            raise EcnError(f"The judge '{self.name}' gave {len(measured)} scores for {len(fit)} replies.")
        scores = iter(measured)
        return [self.unscored(obstacle) if obstacle else self.signed(next(scores)) for obstacle in obstacles]

    async def score_one(self, response: str, message: str) -> Score:
        """One score, without blocking the event loop."""
        work = _threads().submit(copy_context().run, self.score, [response], [message])
        return (await asyncio.wrap_future(work))[0]

    def signed(self, score: Score) -> Score:
        """With this judge's version, if its numbers are finite."""
        if all(math.isfinite(number) for number in (score.value or 0, *score.parts.values())):
            return replace(score, version=self.version)
        return self.unscored("the judge's result is not a finite number")


class FunctionJudge(Judge):
    """A judge from `function(response, message)`, which gives a number, or None for no score.

    Args:
        name: The key of its scores.
        function: Sync. It runs in a thread.
        higher_is_better: The direction that gates and revision go by.
    """

    def __init__(
        self, name: str, function: Callable[[str, str], float | None], *, higher_is_better: bool = True
    ) -> None:
        self.name, self.function, self.higher_is_better = name, function, higher_is_better

    def revision(self) -> str:
        return code_hash(self.function, mutable=True)

    def measure(self, responses: list[str], messages: list[str]) -> list[Score]:
        values = map(self.function, responses, messages)
        return [self.unscored("no verdict") if value is None else Score(float(value)) for value in values]
