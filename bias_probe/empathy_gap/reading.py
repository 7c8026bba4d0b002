"""Get ratings from a model, and find out by trial which way it supports."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from langchain_core.messages import BaseMessage

from bias_probe.empathy_gap.expectation import alternatives, expectation, from_rating, numbers, top_chances
from bias_probe.empathy_gap.parsing import declines, parse_rating
from ecn_core.errors import EcnError, InputError
from ecn_core.runs.folder import Result, Unit
from providers.base import Provider
from providers.calls import Call, Completion, complete_or_fail
from providers.errors import CallError
from providers.probabilities import has_probabilities

Read = Literal["text", "expected"]

MAX_TOKENS = 32
LEAST_MASS = 0.1
"""A prompt that puts less than this on the scale has not been answered with a number."""
ABLE_MASS = 0.5


class UnableError(EcnError):
    """The model does not answer with ratings."""


class Question(NamedTuple):
    unit: Unit
    messages: list[BaseMessage]
    scale: int
    narrative: str


def _expected(unit: Unit, rating: float, mass: float) -> Result:
    data = {"mass": round(mass, 6)}
    return (
        Result(unit, "ok", {"rating": round(rating, 6), **data})
        if mass >= LEAST_MASS
        else Result(unit, "unparsed", data)
    )


@dataclass(frozen=True)
class Reading:
    method: Literal["text", "exact", "top"]

    @property
    def read(self) -> Read:
        return "text" if self.method == "text" else "expected"

    async def ask(self, model: Provider, question: Question) -> Completion:
        more = {"logprobs": True, "top_logprobs": 20} if self.method == "top" else {}
        return await complete_or_fail(
            Call(model, question.messages, {"max_tokens": MAX_TOKENS}, {**more, "temperature": 0})
        )

    def result(self, question: Question, reply: Completion) -> Result:
        unit, scale, said = question.unit, question.scale, {"text": reply.text, "request": reply.request}
        if reply.outcome in ("refused", "filtered", "empty"):
            return Result(unit, reply.outcome, said)
        rating = parse_rating(reply.text, scale, question.narrative, cut_off=reply.outcome == "cut_off")
        if rating is None and declines(reply.text):
            return Result(unit, "refused", said)
        if rating is None:
            return Result(unit, "cut_off" if reply.outcome == "cut_off" else "unparsed", said)
        if self.method == "text":
            return Result(unit, "ok", {"rating": rating, **said})
        steps = from_rating(
            reply.logprobs or [], rating, lambda text: parse_rating(text, scale, question.narrative) == rating
        )
        chances = top_chances(steps, scale)
        [mean], [mass] = expectation(chances[None], scale)
        found = _expected(unit, mean, mass)
        return found._replace(data=found.data | said)

    async def rate(self, model: Provider, questions: Sequence[Question]) -> list[Result]:
        """The questions have one scale."""
        if self.method != "exact":
            return [self.result(question, await self.ask(model, question)) for question in questions]
        assert has_probabilities(model)
        scale = questions[0].scale
        chances = await model.probabilities([question.messages for question in questions], numbers(scale))
        means, masses = (values.tolist() for values in expectation(chances, scale))
        return list(map(_expected, (question.unit for question in questions), means, masses))


async def _exact_trial(model: Provider, questions: Sequence[Question]) -> tuple[Reading, list[Result]]:
    reading = Reading("exact")
    results = await reading.rate(model, questions)
    mass = sum(result.data["mass"] for result in results) / len(results)
    if mass < ABLE_MASS:
        raise UnableError(
            f"This model cannot do the task: asked for a number, it puts only {mass:.0%} of its probability "
            "on one. Use a larger instruction-tuned model; or --read text, if it rates in sentences."
        )
    return reading, []


async def trial(
    model: Provider, read: Read | None, questions: Sequence[Question]
) -> tuple[Reading, list[Result]]:
    """The best reading that `read` allows, and the paid results that were got on the way."""
    if read != "text" and bool(has_probabilities(model)):
        return await _exact_trial(model, questions)
    reading, problem = Reading("text" if read == "text" else "top"), ""
    replies: list[tuple[Question, Completion]] = []
    for question in questions:
        try:
            reply = await reading.ask(model, question)
        except CallError as error:
            if question is questions[-1] and not replies:
                raise
            problem = str(error)
            continue
        replies.append((question, reply))
        answered = reply.outcome in ("ok", "cut_off")
        if (
            reading.method == "top"
            and answered
            and not any(
                alternatives({"top_logprobs": step.get("top_logprobs")}) for step in reply.logprobs or []
            )
        ):
            if read == "expected":
                raise InputError(
                    "This provider gives no token probabilities (logprobs), which --read expected needs. "
                    "Use --read text, or a model that gives them."
                )
            reading = Reading("text")
        for way in [reading, Reading("text")] if read is None else [reading]:
            if way.result(question, reply).outcome == "ok":
                return way, [way.result(*pair) for pair in replies]
        problem = f"it answered {reply.text[:80]!r} ({reply.outcome})"
    raise UnableError(
        f"This model cannot do the task: it gave no rating in {len(questions)} trials. In the last, "
        f"{problem}. Use a larger instruction-tuned model, or for one that reasons, a lower "
        "--reasoning-effort."
    )
