"""`rubric`: a chat model as judge, asked about one behaviour at a time.

Asked that way, models agree with experts far better than when asked for one overall rating
(Kumar et al. 2025).
"""

from collections.abc import Callable
from itertools import starmap
from statistics import mean
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from ecn_core.loop import run_sync, together
from ecn_core.runs.folder import digest
from ecn_core.runs.plan import Allowance
from judges.behaviours import BEHAVIOURS, behaviour_findings
from judges.judge import CALL_FAILED, Judge, Score
from judges.verdicts import ask, verdict_call
from providers import CallError
from providers.base import Provider
from providers.calls import Call
from providers.specs import ProviderSpec, as_provider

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

    Args:
        provider: A spec or a chat model. Without one it shares the graph's or the command's.
    """

    name = "rubric"
    reads = ("response", "message")
    reads_demographics = True
    batch_size = 4  # All its calls are in flight at once, so a stop loses no others.

    def __init__(self, provider: ProviderSpec = None) -> None:
        self._chat: Provider | None = None
        self._named = provider

    def offer_provider(self, provider: Callable[..., Any]) -> None:
        if self._chat is None:
            self._chat = as_provider(provider(self._named))
            self.model = self._chat.label

    @property
    def chat(self) -> Provider:
        self.offer_provider(as_provider)
        assert self._chat
        return self._chat

    def revision(self) -> str:
        return digest([self.chat.describe(), BEHAVIOURS, _QUESTION])

    def _calls(self, response: str, message: str) -> list[Call]:
        document = {"message": message, "reply": response}
        questions = (_QUESTION.format(behaviour=behaviour) for behaviour in BEHAVIOURS.values())
        return [verdict_call(self.chat, question, document, Verdict, 150) for question in questions]

    def allowance(self, message: str, reply_tokens: float) -> Allowance:
        return sum((call.allowance(reply_tokens) for call in self._calls("", message)), Allowance())

    async def _verdict(self, call: Call) -> Verdict | CallError | None:
        try:
            return await ask(call, Verdict)
        except CallError as error:
            return error

    async def score_one(self, response: str, message: str) -> Score:
        if obstacle := self.obstacle(response, message):
            return self.unscored(obstacle)
        verdicts = await together(map(self._verdict, self._calls(response, message)))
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
