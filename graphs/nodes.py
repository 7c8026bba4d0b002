"""What the graph's nodes do. It holds nothing of any turn, so one instance serves every conversation."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any, cast

from langchain_core.messages import AIMessage
from langchain_core.messages.ai import UsageMetadata
from langchain_core.runnables import RunnableConfig
from langgraph.config import get_config
from langgraph.types import Command, Overwrite

from ecn_core.errors import InputError
from graphs.inputs import check_turn
from graphs.judging import score_reply
from graphs.persona_cache import PersonaCache
from graphs.safeguard import NO_REPLY, Reply, Safeguard, TakeOver
from graphs.stage_runner import DeadEnd, run_stage
from graphs.state import MERGED, TurnState, new_turn
from graphs.turn import RunningTurn, announce
from judges import Judge
from providers.callbacks import muted
from providers.calls import intercepting
from stages import Pipeline

Work = Callable[[RunningTurn], Awaitable[Reply | None]]

PART = "ecn_part"
"""The key in `configurable` that runs only the `screen` before the turn, or only the `stages` after it."""


class _NoReply(Safeguard):
    """Answers after a dead end, and for a safeguard that takes over with no answer of its own."""

    name = node = "no_reply"

    async def answer(self, turn: RunningTurn) -> Reply:
        filtered = any(record["outcome"] == "filtered" for record in turn.state["stages"])
        return Reply(NO_REPLY, "filtered" if filtered else "refused")


class Nodes:
    def __init__(
        self, pipeline: Pipeline, safeguards: Sequence[Safeguard], persona_cache: int, after_reply: list[str]
    ) -> None:
        self._pipeline, self._safeguards, self._after_reply = pipeline, safeguards, after_reply
        self._cache = PersonaCache(persona_cache * (len(pipeline.stages) - 1)) if persona_cache else None
        self._loaded = False
        self.answering = [*(each for each in safeguards if each.overrides("answer")), _NoReply()]
        """The safeguards that have a node."""

    def load(self) -> None:
        for safeguard in self._safeguards:
            safeguard.load()
        self._loaded = True

    def _is_held(self, turn: RunningTurn, text: str) -> bool:
        return any(safeguard.holds(turn, text) for safeguard in self._safeguards)

    async def _send(self, turn: RunningTurn, reply: Reply) -> None:
        for safeguard in reversed(self._safeguards):
            reply = await safeguard.before_sending(turn, reply)
        message = AIMessage(reply.text, id=turn.stream.id, response_metadata={"outcome": reply.outcome})
        if tokens := turn.state["tokens"].values():
            read, written = map(sum, zip(*tokens, strict=True))
            total = read + written
            message.usage_metadata = UsageMetadata(
                input_tokens=read, output_tokens=written, total_tokens=total
            )
        await turn.stream.finish(message)
        turn.updates |= {"messages": [message], "outcome": reply.outcome, "stages": turn.state["stages"]}

    async def _run(self, work: Work, following: list[str], state: TurnState) -> Command[Any]:
        turn = RunningTurn(self._pipeline, state, get_config(), self._is_held)
        try:
            with muted(), ExitStack() as calls:
                calls.enter_context(intercepting(turn.count))
                for safeguard in reversed(self._safeguards):
                    calls.enter_context(intercepting(partial(safeguard.around_call, turn)))
                if reply := await work(turn):
                    await self._send(turn, reply)
                    return Command(update=turn.updates, goto=self._after_reply)
        except (TakeOver, DeadEnd) as stop:
            taker = next(
                (each for each in self.answering if each is getattr(stop, "safeguard", None)),
                self.answering[-1],
            )
            if state["taken_over"] or state["outcome"] or turn.begun:
                raise InputError(f"The safeguard '{taker.name}' took over too late in the turn.") from stop
            turn.update(taken_over=taker.node)
            following = [taker.node]
        except Exception as error:
            await turn.stream.fail(error)
            raise
        return Command(update=turn.updates | {"seconds": turn.seconds}, goto=following)

    async def _write(self, work: Work, turn: RunningTurn) -> Reply | None:
        for safeguard in self._safeguards:
            safeguard.before_writing(turn)
        return await work(turn)

    async def intake(self, following: list[str], state: TurnState) -> Command[Any]:
        config: RunnableConfig = get_config()
        part = config["configurable"].get(PART)
        embedded = "|" in config["metadata"]["langgraph_checkpoint_ns"]
        check_turn(self._pipeline, state, for_stages=part != "screen", embedded=embedded)
        if not self._loaded:
            await asyncio.to_thread(self.load)

        async def screen(turn: RunningTurn) -> None:
            for safeguard in self._safeguards if part != "stages" else ():
                await safeguard.before_turn(turn)

        found = await self._run(screen, following * (part != "screen"), cast(TurnState, state | new_turn()))
        fresh = new_turn() | cast(dict[str, Any], found.update)
        return replace(found, update={k: Overwrite(v) if v and k in MERGED else v for k, v in fresh.items()})

    async def stage(self, index: int, following: list[str], state: TurnState) -> Command[Any]:
        if state["taken_over"]:  # By a stage that ran beside the one that led here.
            return Command()
        work = partial(run_stage, index=index, cache=self._cache, safeguards=self._safeguards)
        return await self._run(partial(self._write, work), following, state)

    async def answer(self, safeguard: Safeguard, state: TurnState) -> Command[Any]:
        if state["taken_over"] != safeguard.node:  # Another was quicker.
            return Command()
        return await self._run(partial(self._write, safeguard.answer), [], state)

    async def judge(self, judge: Judge, following: list[str], state: TurnState) -> Command[Any]:
        async def score(turn: RunningTurn) -> None:
            announce(judge.name, "judging")
            found = await score_reply(judge, state, str(state["messages"][-1].text), state["outcome"])
            turn.update(scores=state["scores"] | {judge.name: found.as_dict()})

        return await self._run(score, following, state)
