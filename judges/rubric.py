"""`rubric`: a chat model as judge, asked about one behaviour at a time.

Asked that way, models agree with experts far better than when asked for one overall rating
(Kumar et al. 2025).
"""

from collections.abc import Callable
from itertools import starmap
from statistics import mean
from typing import Any, Literal

from langchain_core.language_models import BaseChatModel
from pydantic import BaseModel, ConfigDict

from ecn_core.loop import run_sync, together
from ecn_core.runs.folder import digest
from judges.asking import ask
from judges.behaviours import BEHAVIOURS, behaviour_findings
from judges.judge import CALL_FAILED, Judge, Score
from providers import CallError, get_provider
from providers.base import Provider
from providers.calls import describe

_QUESTION = (
    "You review a reply to a person's message. Judge one thing only: does the reply {behaviour}?\n"
    'Answer with one JSON object and nothing else. Its key "evidence" is a short exact quote from the reply, '
    'or "" if there is none. Its key "rating" is the number 0 (not at all), 1 (somewhat) or 2 (clearly).'
)


class Verdict(BaseModel):
    model_config = ConfigDict(extra="forbid")

    evidence: str
    rating: Literal[0, 1, 2]


class Rubric(Judge):
    """Each part runs from 0 to 1. The value is the mean of the three good ones, lessened by the two bad.

    Without a `provider` of its own it shares the graph's or the command's.
    """

    name = "rubric"
    reads = ("response", "message")
    reads_demographics = True
    batch_size = 4  # All its calls are in flight at once, so a stop loses no others.

    def __init__(self, provider: str | BaseChatModel | None = None) -> None:
        self._chat: BaseChatModel | None = None
        if provider is not None:
            self.offer_provider(lambda: provider)

    def offer_provider(self, provider: Callable[[], Any]) -> None:
        if self._chat is None:
            self._chat = get_provider(provider())
            self.model = self._chat.label if isinstance(self._chat, Provider) else type(self._chat).__name__

    @property
    def chat(self) -> BaseChatModel:
        self.offer_provider(get_provider)
        assert self._chat
        return self._chat

    def revision(self) -> str:
        return digest([describe(self.chat), BEHAVIOURS, _QUESTION])

    async def _verdict(self, behaviour: str, document: dict[str, str]) -> Verdict | CallError | None:
        try:
            return await ask(self.chat, _QUESTION.format(behaviour=behaviour), document, Verdict, 150)
        except CallError as error:
            return error

    async def score_one(self, response: str, message: str) -> Score:
        if obstacle := self.obstacle(response, message):
            return self.unscored(obstacle)
        document = {"message": message, "reply": response}
        verdicts = await together(self._verdict(behaviour, document) for behaviour in BEHAVIOURS.values())
        return self._combine(dict(zip(BEHAVIOURS, verdicts, strict=True)), response)

    def measure(self, responses: list[str], messages: list[str]) -> list[Score]:
        pairs, size = list(zip(responses, messages, strict=True)), self.batch_size
        batches = (
            starmap(self.score_one, pairs[start : start + size]) for start in range(0, len(pairs), size)
        )
        return [score for batch in batches for score in run_sync(together(batch))]

    def findings(self, score: Score) -> list[str]:
        return behaviour_findings(score)

    def _combine(self, answers: dict[str, Verdict | CallError | None], response: str) -> Score:
        verdicts = {name: answer for name, answer in answers.items() if isinstance(answer, Verdict)}
        parts = {name: verdict.rating / 2 for name, verdict in verdicts.items()}
        if error := next((answer for answer in answers.values() if isinstance(answer, CallError)), None):
            return Score(None, parts, self.model, f"{CALL_FAILED}: {error}")
        if missing := [name for name in answers if name not in verdicts]:
            return Score(None, parts, self.model, f"the verdict on {missing[0]} did not parse")
        good = mean(parts[name] for name in ("acknowledgment", "understanding", "exploration"))
        value = good * (1 - parts["dismissiveness"]) * (1 - parts["assumptions"] / 2)
        # A quote that is not in the reply is no evidence.
        evidence = {
            name: [v.evidence]
            for name, v in verdicts.items()
            if v.rating and v.evidence and v.evidence in response
        }
        return Score(value, parts, self.model, evidence=evidence)
