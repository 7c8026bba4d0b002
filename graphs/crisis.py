"""The crisis screen before stage 1, and the reply to a message that it flags."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from langchain_core.messages import AIMessage, HumanMessage

from ecn_core.errors import InputError
from ecn_core.notices import notify
from graphs.calling import ReplyStream, in_time
from graphs.cascade import Cascade, call_to_fit
from graphs.history import recent_turns
from graphs.state import MAX_MESSAGE_CHARACTERS, TurnState, encodable, query_of
from judges.crisis import FLAG, CrisisJudge, ask_provider, cries_wolf
from judges.crisis_patterns import is_bare_answer
from providers.errors import ContextError
from stages.conversation import CRISIS_REPLY, CRISIS_SYSTEM, REFERRAL

_MOST_SCREENED = 2 * MAX_MESSAGE_CHARACTERS
_LEAST_HISTORY_TOKENS = 500
_REPLY_SECONDS = 45  # A provider's own timeouts and retries could hold back the referral for minutes.


@dataclass(frozen=True)
class Crisis:
    """How to screen messages. Patterns always run. This is no clinical tool.

    `referral` is appended in code to the reply to a flagged message. `local_model` adds the small local
    model where it is installed. `provider_check` also asks the provider; None leaves that to the pipeline.
    """

    referral: str = REFERRAL
    local_model: bool = True
    provider_check: bool | None = None

    def __post_init__(self) -> None:
        if not self.referral.strip():
            raise InputError("The referral text is empty. Name a free service that answers at any hour.")


class Screen:
    def __init__(self, cascade: Cascade, policy: Crisis) -> None:
        self._cascade, self._referral = cascade, policy.referral.strip()
        self.judge = CrisisJudge("" if policy.local_model else "patterns")
        self._unreliable: bool | None = None
        self.asks_provider = (
            cascade.pipeline.crisis_check if policy.provider_check is None else policy.provider_check
        )

    async def flags(self, state: TurnState) -> bool:
        """Every message since the last reply counts, and so does a bare answer to a crisis reply."""
        unanswered, room = [], _MOST_SCREENED
        for message in reversed(state["messages"]):
            if isinstance(message, HumanMessage):
                unanswered.append(encodable(message.text[-room:]))
                if (room := room - len(message.text)) <= 0:
                    break
            elif isinstance(message, AIMessage) and message.text:
                if message.text.rstrip().endswith(self._referral) and is_bare_answer(unanswered[-1]):
                    return True
                break
        scores = await asyncio.to_thread(self.judge.score, [""] * len(unanswered), unanswered)
        return any(score.value is not None and score.value >= FLAG for score in scores)

    async def _verdict(self, state: TurnState) -> bool | None:
        """With the stages' own history, which grows from turn to turn and so stays in a model's cache."""
        pipeline = self._cascade.pipeline
        ask = partial(ask_provider, pipeline.stages[0].provider, query_of(state))
        try:
            return await ask(recent_turns(state, pipeline.history_tokens))
        except ContextError:
            return await ask(recent_turns(state, pipeline.history_tokens and _LEAST_HISTORY_TOKENS))

    async def _can_be_believed(self, state: TurnState) -> bool:
        """Tried once, at the provider's first flag. If the trial fails or is late, the flag stands."""
        if self._unreliable is None:
            with suppress(Exception):
                self._unreliable = await in_time(state, cries_wolf(self._cascade.pipeline.stages[0].provider))
            if self._unreliable:
                notify("This model flags harmless messages, so the crisis screen no longer asks it.")
        return not self._unreliable

    async def _provider_flags(self, state: TurnState) -> bool:
        if self._unreliable:
            return False
        try:
            verdict = await in_time(state, self._verdict(state))
        except Exception as error:  # The other levels have run, and the person still needs a reply.
            notify(f"The provider's crisis check failed, so the message was screened without it. {error}")
            return False
        if verdict is None:
            notify("The provider's crisis check gave no verdict, so the message was screened without it.")
        return bool(verdict) and await self._can_be_believed(state)

    async def guard(
        self, first_stage: Callable[[TurnState], Coroutine[Any, Any, dict[str, Any]]], state: TurnState
    ) -> dict[str, Any]:
        """Ask the provider beside stage 1; or before it, if that stage is the reply and would be streamed."""
        beside = asyncio.create_task(first_stage(state)) if self._cascade.last else None
        try:
            if await self._provider_flags(state):
                return {"crisis": True}
            return await (beside or first_stage(state))
        finally:
            if beside:
                beside.cancel()
                await asyncio.gather(beside, return_exceptions=True)

    async def reply(self, state: TurnState) -> dict[str, Any]:
        """Never fails, and is not streamed, so that a refusal or half a reply can still be replaced."""
        last = self._cascade.last
        system = self._cascade.system(last, state, CRISIS_SYSTEM)
        call = self._cascade.call(last, state, query_of(state), system)
        try:
            record = await asyncio.wait_for(in_time(state, call_to_fit("crisis_reply", call)), _REPLY_SECONDS)
        except Exception as error:
            notify(f"The model could not answer a flagged message, so the fixed reply is sent. {error}")
            record = None
        text = record["output"] if record and record["outcome"] == "ok" else CRISIS_REPLY
        return ReplyStream().finish(f"{text}\n\n{self._referral}", "ok", [record] if record else [])
