"""A limit on the wait for the reply's first token."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from ecn_core.errors import InputError
from ecn_core.runs.plan import Allowance
from graphs.safeguard import Reply, Safeguard, TakeOver
from graphs.turn import RunningTurn
from providers.calls import Call, Completion, Send
from providers.errors import CallError
from stages import Turn
from stages.conversation import ECN_FAST

T = TypeVar("T")


@dataclass
class Deadline(Safeguard):
    """When it passes, the calls are cancelled, and one `ecn-fast` call answers, or else the draft.

    Args:
        seconds: From the start of the turn to the first token. The time of an interrupt does not count.
    """

    seconds: float

    name, node = "deadline", "fallback"

    def __post_init__(self) -> None:
        if not self.seconds > 0:
            raise InputError("The deadline must be above 0 seconds.")

    async def _in_time(self, turn: RunningTurn, run: Callable[[], Awaitable[T]], late: Exception) -> T:
        if turn.state["fallback"] or turn.state["outcome"] or turn.stream.has_first_token:
            return await run()
        if (left := self.seconds - turn.seconds) > 0:
            task = asyncio.ensure_future(run())
            try:
                await asyncio.wait([task], timeout=left)
                if task.done() or turn.stream.has_first_token:
                    return await task
            finally:
                task.cancel()
                await asyncio.gather(task, return_exceptions=True)
        raise late

    async def around_call(self, turn: RunningTurn, call: Call, send: Send) -> Completion:
        if call.role == "reply" and len(turn.pipeline.stages) == 1 and not turn.draft:
            return await send(call)  # A lone call has nothing quicker to fall back to.
        late = CallError("The deadline passed.") if call.role == "aside" else TakeOver(self)
        return await self._in_time(turn, partial(send, replace(call, stream=call.listener is not None)), late)

    async def around_function(self, turn: RunningTurn, run: Callable[[], Awaitable[Any]]) -> Any:
        return await self._in_time(turn, run, TakeOver(self))

    async def answer(self, turn: RunningTurn) -> Reply:
        turn.update(fallback=True)
        if turn.draft and any("draft" in stage.slots for stage in turn.pipeline.stages):
            return Reply(turn.draft)
        call = turn.reply_call(ECN_FAST.stages[0].question(turn), ECN_FAST.system)
        return Reply.of(await turn.call(self.node, call))

    def allowance(self, turn: Turn, reply: Allowance) -> Allowance:
        own = Allowance.of([ECN_FAST.system, ECN_FAST.stages[0].question(turn)], reply.written)
        return replace(own, read=own.read + reply.read)
