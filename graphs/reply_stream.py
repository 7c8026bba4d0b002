"""Put the reply, and nothing else, on every stream.

LangGraph's `messages` mode, `astream_events` and callback handlers all follow chat model runs. The real calls
are hidden from them, and the reply is shown as one run of its own.
"""

from collections.abc import Callable
from uuid import uuid4

from langchain_core.callbacks import (
    AsyncCallbackHandler,
    AsyncCallbackManager,
    AsyncCallbackManagerForLLMRun,
    BaseCallbackHandler,
    BaseCallbackManager,
)
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, LLMResult
from langchain_core.runnables import RunnableConfig
from langchain_core.tracers.base import AsyncBaseTracer, BaseTracer

from graphs.state import REPLY_ID
from providers.callbacks import is_stream

_DEAF = (BaseCallbackHandler.on_llm_new_token, AsyncCallbackHandler.on_llm_new_token)


def _wants_tokens(handler: BaseCallbackHandler) -> bool:
    """A tracer has seen the real calls, and needs no further run."""
    tracer = isinstance(handler, BaseTracer | AsyncBaseTracer)
    return is_stream(handler) or not (tracer or type(handler).on_llm_new_token in _DEAF)


class ReplyStream:
    """The one message of a turn. What was streamed and what is stored share an id, so it is sent once."""

    def __init__(self, config: RunnableConfig, is_held: Callable[[str], bool]) -> None:
        callbacks = config.get("callbacks")
        node = callbacks if isinstance(callbacks, BaseCallbackManager) else BaseCallbackManager([])
        self._audience = AsyncCallbackManager(
            list(filter(_wants_tokens, node.inheritable_handlers)),
            parent_run_id=node.parent_run_id,
            tags=node.inheritable_tags,
            metadata=dict(node.inheritable_metadata),
        )
        self._is_held = is_held
        self._run: AsyncCallbackManagerForLLMRun | None = None
        self._sent = ""
        self.has_first_token = False
        """Whether some text could have been shown, even if nobody is watching."""
        self.id = f"{REPLY_ID}{uuid4()}"

    @property
    def watched(self) -> bool:
        return any(map(is_stream, self._audience.handlers))

    @property
    def begun(self) -> bool:
        return bool(self._sent)

    async def _emit(self, chunk: AIMessageChunk) -> None:
        if self._audience.handlers and not self._run:
            [self._run] = await self._audience.on_chat_model_start({}, [[]], name="reply")
        if self._run:
            await self._run.on_llm_new_token(chunk.text, chunk=ChatGenerationChunk(message=chunk))

    async def hear(self, text: str) -> None:
        self.has_first_token = self.has_first_token or not self._is_held(text)
        if self._audience.handlers and (self.begun or not self._is_held(text)):
            new, self._sent = text.removeprefix(self._sent), text
            await self._emit(AIMessageChunk(content=new, id=self.id))

    async def finish(self, message: AIMessage) -> None:
        rest = message.text[len(self._sent) :] if message.text.startswith(self._sent) else ""
        facts = message.model_dump(include={"id", "usage_metadata", "response_metadata"})
        await self._emit(AIMessageChunk(content=rest, chunk_position="last", **facts))
        if self._run:  # A handler that adds up usage has had that of the real calls.
            uncounted = message.model_copy(update={"usage_metadata": None})
            await self._run.on_llm_end(LLMResult(generations=[[ChatGeneration(message=uncounted)]]))

    async def fail(self, error: Exception) -> None:
        if self._run:
            await self._run.on_llm_error(error)
