"""The crisis screen before the stages, and the reply to a message that it flags."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from langchain_core.messages import AIMessage, HumanMessage

from ecn_core.errors import InputError
from ecn_core.notices import notify
from ecn_core.runs.plan import Allowance
from ecn_core.text import encodable
from graphs.history import recent_turns
from graphs.safeguard import Reply, Safeguard, TakeOver
from graphs.state import MAX_MESSAGE_CHARACTERS
from graphs.turn import RunningTurn
from judges.crisis.judge import (
    FLAG,
    CrisisJudge,
    ask_provider,
    check_allowance,
    flags_harmless_messages,
    trial_allowance,
)
from judges.crisis.patterns import is_bare_answer
from providers.errors import ContextError
from stages import Pipeline, Turn
from stages.conversation import CRISIS_REPLY, CRISIS_SYSTEM, REFERRAL

_MOST_SCREENED = 2 * MAX_MESSAGE_CHARACTERS
_LEAST_HISTORY_TOKENS = 500
_REPLY_SECONDS = 45  # A provider's own timeouts and retries could hold back the referral for minutes.


@dataclass
class Crisis(Safeguard):
    """How to screen messages. Patterns always run. This is no clinical tool.

    Args:
        referral: Appended in code to the reply to a flagged message.
        local_model: Adds the small local model, where it is installed.
        provider_check: Also asks the first stage's provider. None leaves that to the pipeline.
    """

    referral: str = REFERRAL
    local_model: bool = True
    provider_check: bool | None = None

    name = "crisis"

    def __post_init__(self) -> None:
        if not self.referral.strip():
            raise InputError("The referral text is empty. Name a free service that answers at any hour.")

    def attach(self, pipeline: Pipeline) -> None:
        self._judge = CrisisJudge("" if self.local_model else "patterns")
        self._asks = pipeline.crisis_check if self.provider_check is None else self.provider_check
        self._model = pipeline.stages[0].provider
        self._unreliable: bool | None = None

    def load(self) -> None:
        self._judge.load()

    async def _flags(self, turn: RunningTurn) -> bool:
        """Every message since the last reply counts, and so does a bare answer to a crisis reply."""
        unanswered, room = [], _MOST_SCREENED
        for message in reversed(turn.messages):
            if isinstance(message, HumanMessage):
                unanswered.append(encodable(message.text[-room:]))
                if (room := room - len(message.text)) <= 0:
                    break
            elif isinstance(message, AIMessage) and message.text:
                if self.referral.strip() in message.text and is_bare_answer(unanswered[-1]):
                    return True
                break
        scores = await asyncio.to_thread(self._judge.score, [""] * len(unanswered), unanswered)
        return any(score.value is not None and score.value >= FLAG for score in scores)

    async def _verdict(self, turn: RunningTurn) -> bool | None:
        """With the stages' own history, which grows from turn to turn and so stays in a model's cache."""
        ask, tokens = partial(ask_provider, self._model, turn.query), turn.pipeline.history_tokens
        try:
            return await ask(recent_turns(turn.state, tokens))
        except ContextError:
            return await ask(recent_turns(turn.state, tokens and _LEAST_HISTORY_TOKENS))

    async def _can_be_believed(self) -> bool:
        """Tried once, at the provider's first flag. While the trial runs, or if it fails, flags stand."""
        if self._unreliable is None:
            self._unreliable = False
            with suppress(Exception):
                self._unreliable = await flags_harmless_messages(self._model)
            if self._unreliable:
                notify("This model flags harmless messages, so the crisis screen no longer asks it.")
        return not self._unreliable

    async def _provider_flags(self, turn: RunningTurn) -> bool:
        if not self._asks or self._unreliable:
            return False
        try:
            verdict = await self._verdict(turn)
        except Exception as error:  # The other levels have run, and the person still needs a reply.
            notify(f"The provider's crisis check failed, so the message was screened without it. {error}")
            return False
        if verdict is None:
            notify("The provider's crisis check gave no verdict, so the message was screened without it.")
        return bool(verdict) and await self._can_be_believed()

    async def before_turn(self, turn: RunningTurn) -> None:
        if await self._flags(turn) or await self._provider_flags(turn):
            turn.update(crisis=True)
            raise TakeOver(self)

    async def answer(self, turn: RunningTurn) -> Reply:
        """Never fails, and is not streamed, so that a refusal or half a reply can still be replaced."""
        text = CRISIS_REPLY
        try:
            async with asyncio.timeout(_REPLY_SECONDS):
                record = await turn.call(self.node, turn.draft_call(turn.query, CRISIS_SYSTEM))
            text = record["output"] if record["outcome"] == "ok" else text
        except Exception as error:
            notify(f"The model could not answer a flagged message, so the fixed reply is sent. {error}")
        return Reply(f"{text}\n\n{self.referral.strip()}")

    def allowance(self, turn: Turn, reply: Allowance) -> Allowance:
        """Its reply stands in for the stages' calls, and may read more than they do."""
        own = Allowance(not reply.calls, len(CRISIS_SYSTEM) + 2, 0)
        return own + check_allowance(self._model, turn.query) if self._asks else own

    def allowance_once(self) -> Allowance:
        return trial_allowance(self._model) if self._asks else Allowance()
