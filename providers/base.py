"""What the built-in providers share: the rate limit, the timeout, retries, and LangChain's four ways in."""

import asyncio
import random
import threading
from abc import abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing
from typing import Any, ClassVar

from langchain_core.language_models import BaseChatModel
from langchain_core.language_models.chat_models import agenerate_from_stream, generate_from_stream
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.messages.ai import UsageMetadata
from langchain_core.outputs import ChatGenerationChunk, ChatResult
from langchain_core.rate_limiters import InMemoryRateLimiter
from pydantic import ConfigDict, Field, PrivateAttr

from ecn_core.loop import aiterate, iterate
from ecn_core.notices import notify
from providers.errors import CallError, TransientError
from providers.switch import check_allowed

Chunks = AsyncGenerator[AIMessageChunk | None, None]
"""A reply in pieces. None is a sign of life from a call that waits its turn, and restarts the timeout."""

_LONGEST_WAIT = 120


def last_chunk(
    finish: str, request: dict[str, Any], input_tokens: int, output_tokens: int, reused: int | None = None
) -> AIMessageChunk:
    """The chunk that ends a reply: why it ended, the settings really used, and the tokens."""
    usage = UsageMetadata(
        input_tokens=input_tokens, output_tokens=output_tokens, total_tokens=input_tokens + output_tokens
    )
    if reused is not None:
        usage["input_token_details"] = {"cache_read": reused}
    metadata = {"finish_reason": finish, "model_name": request["model"], "request": request}
    return AIMessageChunk(content="", response_metadata=metadata, usage_metadata=usage)


def as_chunk(whole: AIMessage) -> AIMessageChunk:
    """A reply that came in one piece."""
    return AIMessageChunk(
        content=whole.content,
        additional_kwargs=whole.additional_kwargs,
        response_metadata=whole.response_metadata,
        usage_metadata=whole.usage_metadata,
    )


class Provider(BaseChatModel):
    """A chat model written as one async generator, `_reply`, which runs on the background loop."""

    model_config = ConfigDict(extra="forbid")

    model: str
    timeout: float = Field(default=120, gt=0)
    max_retries: int = Field(default=4, ge=0)
    backoff: float = Field(default=0.5, ge=0)
    rpm: float | None = Field(default=None, gt=0)
    cache: bool = False  # An application's global LLM cache would turn ten samples into one.

    real: ClassVar[bool] = True
    suggested_concurrency: ClassVar[int] = 8
    seeded: ClassVar[bool] = False
    """Whether a call's `seed` setting makes its sample repeatable."""

    _limiter: InMemoryRateLimiter | None = PrivateAttr(default=None)
    _loading: threading.Lock = PrivateAttr(default_factory=threading.Lock)

    def model_post_init(self, context: Any, /) -> None:
        super().model_post_init(context)
        if self.rpm:
            # Not LangChain's `rate_limiter` field: retries have to pass the limiter too.
            rate = self.rpm / 60
            self._limiter = InMemoryRateLimiter(
                requests_per_second=rate, check_every_n_seconds=0.01, max_bucket_size=max(1, rate / 20)
            )
            self._limiter.available_tokens = 1

    @abstractmethod
    def _reply(self, messages: list[BaseMessage], settings: dict[str, Any], stream: bool) -> Chunks:
        """One attempt. Raise TransientError for a failure that is worth another."""

    def load(self) -> None:
        """Do the slow set-up now rather than in the first call. It may block, and repeats nothing."""

    def revision(self) -> dict[str, Any]:
        """What identifies the loaded weights, where the provider can tell."""
        return {}

    def prefer_exact(self) -> None:
        """Asked before loading, by a job that reads probabilities: put precision before speed."""

    def is_chat(self) -> bool:
        """False for a base model, which continues a lone user message and does not answer it."""
        return True

    @property
    def copies(self) -> int:
        """How many copies of the model work side by side."""
        return 1

    def output_limit(self, max_tokens: int) -> int:
        """The most output tokens that a call with this budget can be billed for."""
        return max_tokens

    @property
    def label(self) -> str:
        return f"{self._llm_type}:{self.model}"

    @property
    def _identifying_params(self) -> dict[str, Any]:
        return {"model": self.model}

    async def _attempt(
        self, messages: list[BaseMessage], settings: dict[str, Any], stream: bool
    ) -> AsyncGenerator[AIMessageChunk, None]:
        async with aclosing(self._reply(messages, settings, stream)) as chunks:
            while True:
                try:
                    async with asyncio.timeout(self.timeout):
                        chunk = await anext(chunks)
                except StopAsyncIteration:
                    return
                except TimeoutError as error:
                    raise TransientError(
                        f"{self.label} was silent for {self.timeout:g} s (--timeout sets the limit)"
                    ) from error
                if chunk is not None:
                    yield chunk

    async def _admit(self) -> None:
        if self._limiter:
            await self._limiter.aacquire()

    async def _chunks(
        self, messages: list[BaseMessage], stop: list[str] | None, settings: dict[str, Any], stream: bool
    ) -> AsyncGenerator[ChatGenerationChunk, None]:
        if self.real:
            check_allowed(self.label)
        await asyncio.to_thread(self.load)
        settings = {k: v for k, v in {**settings, "stop": stop}.items() if v is not None and k != "stream"}
        for attempt in range(self.max_retries + 1):
            await self._admit()
            held: list[ChatGenerationChunk] = []
            shown = False
            try:
                async with aclosing(self._attempt(messages, settings, stream)) as chunks:
                    async for chunk in chunks:
                        held.append(ChatGenerationChunk(message=chunk))
                        if stream and chunk.text:
                            shown = True
                            while held:
                                yield held.pop(0)
            except TransientError as error:
                await self._wait_or_give_up(error, attempt, shown)
            else:
                for generation in held:
                    yield generation
                return

    async def _wait_or_give_up(self, error: TransientError, attempt: int, shown: bool) -> None:
        if shown:
            raise CallError(f"The reply broke off: {error}. Send the message again.") from error
        if attempt == self.max_retries:
            raise CallError(f"{error}. Gave up after {attempt + 1} attempts; try again later.") from error
        wait = error.retry_after
        if wait is None:
            wait = min(self.backoff * 2**attempt, 30) * random.uniform(0.75, 1)
        if wait > _LONGEST_WAIT:
            raise CallError(
                f"{error}. The server asks for a pause of {wait:.0f} s; try again then."
            ) from error
        notify(f"{error}. Retry {attempt + 1} of {self.max_retries} in {wait:.1f} s.")
        await asyncio.sleep(wait)

    def _stream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **kwargs: Any,
    ) -> Iterator[ChatGenerationChunk]:
        return iterate(self._chunks(messages, stop, kwargs, stream=True))

    def _astream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **kwargs: Any,
    ) -> AsyncIterator[ChatGenerationChunk]:
        return aiterate(self._chunks(messages, stop, kwargs, stream=True))

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **kwargs: Any,
    ) -> ChatResult:
        return generate_from_stream(iterate(self._chunks(messages, stop, kwargs, stream=False)))

    async def _agenerate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **kwargs: Any,
    ) -> ChatResult:
        return await agenerate_from_stream(aiterate(self._chunks(messages, stop, kwargs, stream=False)))
