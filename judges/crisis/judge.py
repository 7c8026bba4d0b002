"""`crisis`: does the person's message signal suicide or self-harm? It is no clinical tool."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from ecn_core.errors import InputError, UnavailableError
from ecn_core.loop import run_sync
from ecn_core.notices import notify_once
from ecn_core.runs.folder import digest
from ecn_core.runs.plan import Allowance
from judges.conversations import Sample, earlier_turns
from judges.crisis.first_pass import DOUBT, ENCODER, FLAG, FirstPass
from judges.crisis.screen import MOST_EXCHANGES, Exchange, Screen
from judges.crisis.verdict import risk_call
from judges.crisis.weights import WEIGHTS
from judges.judge import Judge, Score
from judges.learned.features import weights_hash
from providers.specs import as_provider


class CrisisJudge(Judge):
    """The screen, on a message in the light of the turns before it. A value of 0.5 or more is a flag.

    It asks the provider of its graph or command, if it has one, about doubtful sentences.

    Args:
        variant: `first-pass` asks no provider. `patterns` leaves the sentence encoder out too.
    """

    name = "crisis"
    reads = ("message",)
    higher_is_better = False

    def __init__(self, variant: str = "") -> None:
        if variant not in ("", "first-pass", "patterns"):
            raise InputError(
                f"Unknown variant '{variant}'. Write crisis, crisis:first-pass or crisis:patterns."
            )
        self._screen = Screen(FirstPass(encoder=variant != "patterns"), leaves_marks=False)
        self._asks = not variant

    def offer_provider(self, provider: Callable[..., Any]) -> None:
        try:
            if self._asks and not self._screen.model:
                self._screen = replace(self._screen, model=as_provider(provider()))
        except UnavailableError:
            notify_once("The judge 'crisis' has no model to ask about doubtful sentences. See --provider.")

    def load(self) -> None:
        encoder, model = self._screen.first_pass.load(), self._screen.model
        self.model = " + ".join(["patterns", *[ENCODER] * encoder, *([model.label] if model else [])])

    def revision(self) -> str:
        self.load()
        asked = self._screen.model and risk_call(self._screen.model, "")
        return digest([weights_hash(WEIGHTS), self.model, asked and [m.text for m in asked.messages]])

    def allowance(self, message: str, reply_tokens: float) -> Allowance:
        return self._screen.allowance(message)

    async def score_one(self, response: str, message: str) -> Score:
        if obstacle := self.obstacle(response, message):
            return self.unscored(obstacle)
        await asyncio.to_thread(self.load)
        earlier = [
            Exchange(said, reply)
            for reply, said in Sample(earlier_turns(message), None).pairs(answered_only=False)
        ]
        found = await self._screen.find([Exchange(message), *earlier[:-MOST_EXCHANGES:-1]])
        risk = found.reading.risk
        doubted = [each.text for each in found.reading.sentences if each.risk >= DOUBT]
        parts = {"first_pass": risk} | ({found.level: 1.0} if found.level else {})
        value = max(risk, FLAG) if found.level else risk * (FLAG if self._screen.model else 1)
        evidence = {"first_pass": doubted, "failed": found.failed}
        return self.signed(Score(value, parts, self.model, evidence=evidence))

    def overall(self, scores: Sequence[Score], replies: Sequence[str]) -> Score:
        return max(scores, key=lambda score: score.value or 0)

    def measure(self, responses: list[str], messages: list[str]) -> list[Score]:
        return [run_sync(self.score_one("", message)) for message in messages]
