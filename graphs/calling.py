"""Make a stage's call, and put the reply on LangGraph's message stream."""

import asyncio
import threading
import time
from collections.abc import Callable, Coroutine
from contextvars import copy_context
from typing import Any, Protocol, TypeVar, cast
from uuid import uuid4

from langchain_core.messages import AIMessage, AIMessageChunk
from langgraph.config import get_config, get_stream_writer
from langgraph.graph.message import push_message

from ecn_core.errors import EcnError
from graphs.state import StageRecord, TurnState
from providers.calls import Call, Completion, complete
from providers.errors import EmptyReplyError
from providers.outcomes import Outcome

T = TypeVar("T")

NO_REPLY = (
    "I'm sorry, I couldn't write a reply to that message. Could you tell me about it another way? "
    "If you are in danger, please call your local emergency number."
)
"""Said when the model was filtered, or refused without words, so that a turn never ends in silence."""

CALLER = "ecn_caller"
"""The key in `configurable` under which a run passes its own Caller, to save and replay calls."""


class Caller(Protocol):
    async def __call__(self, stage: str, call: Call) -> Completion: ...


def announce(stage: str, status: str) -> None:
    """A progress event, for `stream_mode="custom"`. It never holds text."""
    get_stream_writer()({"event": "stage", "stage": stage, "status": status})


async def in_time(
    state: TurnState, work: Coroutine[Any, Any, T], give_up: Callable[[], bool] = lambda: True
) -> T | None:
    """The result of `work`; or None, with `work` cancelled, if the deadline passes and `give_up()` agrees."""
    if (due := state["due"]) is None:
        return await work
    task = asyncio.create_task(work)
    try:
        done, _ = await asyncio.wait([task], timeout=due - time.time())
        return await task if done or not give_up() else None
    finally:
        task.cancel()


async def call_stage(
    name: str, call: Call, on_text: Callable[[str], None] | None = None, *, stream: bool = False
) -> StageRecord:
    caller: Caller | None = get_config()["configurable"].get(CALLER)
    announce(name, "started")
    try:
        result = await (caller(name, call) if caller else complete(call, on_text, stream=stream))
    except EcnError as error:
        error.args = (f"Stage '{name}': {error}",)
        raise
    if result.outcome == "empty":
        raise EmptyReplyError(
            f"Stage '{name}': the model gave no text. A reasoning model may have spent the budget on "
            "thought: raise --max-tokens (max_tokens in a pipeline) or lower --reasoning-effort."
        )
    announce(name, "finished")
    fields = result.record()
    record = {"name": name, "prompt": str(call.messages[-1].text), "output": fields.pop("text")}
    return cast(StageRecord, {**record, **fields, "cached": False})


def is_dead_end(record: StageRecord) -> bool:
    """Whether a stage gave nothing that a later stage or a person could use."""
    return record["outcome"] == "filtered" or not record["output"]


class ReplyStream:
    """The one message of a turn. What was streamed and what is stored share an id, so it is sent once."""

    def __init__(self) -> None:
        self.id = f"ecn-{uuid4()}"
        self.sent = ""
        # Tokens may arrive inside the model's own run or thread, where the node's config is not current.
        self._context = copy_context()
        self._lock = threading.Lock()
        self._withdrawn = False

    def _push(self, chunk: AIMessageChunk) -> None:
        self._context.run(push_message, chunk, state_key=None)

    def send(self, text: str) -> None:
        with self._lock:
            if not self._withdrawn:
                self.sent += text
                self._push(AIMessageChunk(content=text, id=self.id))

    def withdraw(self) -> bool:
        """Close the stream if nothing has been sent yet, and say whether that was so."""
        with self._lock:
            self._withdrawn = not self.sent
            return self._withdrawn

    def finish(self, text: str, outcome: Outcome, records: list[StageRecord]) -> dict[str, Any]:
        """The state update that ends the turn with `text`."""
        if self.sent:
            rest = text[len(self.sent) :] if text.startswith(self.sent) else ""
            self._push(AIMessageChunk(content=rest, id=self.id, chunk_position="last"))
        message = AIMessage(text, id=self.id, response_metadata={"outcome": outcome})
        return {"messages": [message], "outcome": outcome, "stages": records}

    def finish_with(self, record: StageRecord, records: list[StageRecord]) -> dict[str, Any]:
        return self.finish(NO_REPLY if is_dead_end(record) else record["output"], record["outcome"], records)
