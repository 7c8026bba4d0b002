"""What every provider has: the rate limit, the timeout, retries, and LangChain's ways in."""

import asyncio
import math
import random
import threading
import time
from abc import abstractmethod
from collections.abc import AsyncGenerator, Callable, Iterator, Mapping
from contextlib import aclosing
from copy import deepcopy
from typing import Any, ClassVar, Protocol, Self

from langchain_core.language_models import BaseChatModel
from langchain_core.language_models.chat_models import generate_from_stream
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.messages.ai import UsageMetadata
from langchain_core.outputs import ChatGenerationChunk, ChatResult
from langchain_core.rate_limiters import InMemoryRateLimiter
from langchain_core.runnables import Runnable
from pydantic import ConfigDict, Field, PrivateAttr

from ecn_core.loop import Loop, aiterate, background_loop, iterate, run_sync
from ecn_core.notices import notify
from providers.errors import CallError, TransientError
from providers.messages import sendable
from providers.reasoning import VisibleStream
from providers.room import Room
from providers.schemas import structured
from providers.specs import ProviderSpec, provider_beside
from providers.switch import check_allowed

Chunks = AsyncGenerator[AIMessageChunk | None, None]
"""A reply in pieces. None is a sign of life from a call that waits its turn, and restarts the timeout."""

_LONGEST_WAIT = 120
_TIMEOUTS_A_CALL = 5
_LONGEST_CALL = 3600  # Seconds.
_UNSET_BUDGET = 32_000
_CHARACTERS_A_TOKEN = 16  # Four times the usual.


class Listener(Protocol):
    """Follows a reply while it is written."""

    @property
    def begun(self) -> bool:
        """Whether it has shown a person any text, after which there is no retry and no fallback."""

    async def hear(self, text: str) -> None:
        """All the visible text of the present attempt."""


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
        tool_calls=whole.tool_calls,
    )


class Provider(BaseChatModel):
    """A chat model written as one async generator, `_reply`, which runs on the background loop.

    Beside LangChain's usual arguments, a call takes `defaults`, which are settings that yield to all
    others, `settings`, which win over all others, and a `listener`.
    """

    model_config = ConfigDict(extra="forbid")

    model: str
    timeout: float = Field(default=120, gt=0)
    max_retries: int = Field(default=4, ge=0)
    backoff: float = Field(default=0.5, ge=0)
    rpm: float | None = Field(default=None, gt=0)
    named_server: dict[str, Any] | None = Field(default=None, repr=False)
    """The prefix, address and key that the user gave with it, which other models that they name share."""
    cache: bool = False  # An application's global LLM cache would turn ten samples into one.

    real: ClassVar[bool] = True
    suggested_concurrency: ClassVar[int] = 8
    remote: ClassVar[bool] = False
    """Whether a server writes its replies, which may drip or never end."""
    seeded: ClassVar[bool] = False
    """Whether a call's `seed` setting makes its sample repeatable."""
    takes_images: ClassVar[bool] = False
    takes_tools: ClassVar[bool] = False
    """Whether a call's settings may hold `tools`, in OpenAI's form."""
    gives_logprobs: ClassVar[bool] = False
    """Whether `top_logprobs` can be asked for without the risk of an error."""
    gains_from_parallel_stages: ClassVar[bool] = True

    _limiter: InMemoryRateLimiter | None = PrivateAttr(default=None)
    _room: Room = PrivateAttr(default_factory=Room)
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

    def __getstate__(self) -> dict[str, Any]:
        """Its settings alone. A copy makes its own connections, and loads its own weights."""
        return {name: getattr(self, name) for name in self.model_fields_set}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Provider.__init__(self, **state)

    def __deepcopy__(self, memo: dict[int, Any] | None = None) -> Self:
        return self._with(deepcopy(self.__getstate__(), memo))

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        copy = super().model_copy(deep=deep)
        return copy._with(copy.__getstate__() | dict(update)) if update else copy

    @classmethod
    def _with(cls, state: dict[str, Any]) -> Self:
        made = cls.__new__(cls)
        made.__setstate__(state)
        return made

    @abstractmethod
    def _reply(self, messages: list[BaseMessage], settings: dict[str, Any], stream: bool) -> Chunks:
        """One attempt. Raise TransientError for a failure that is worth another."""

    def load(self) -> None:
        """Do the slow set-up now rather than in the first call. It may block, and repeats nothing."""

    def _is_loaded(self) -> bool:
        """True spares a call the thread in which `load` runs."""
        return False

    def describe(self) -> dict[str, Any]:
        """What shapes its replies, without keys, for run folders."""
        return {"provider": self._llm_type, **self._identifying_params}

    def or_named(self, spec: ProviderSpec = None) -> "Provider":
        """Itself; or the model that a stage or judge names, on the server that the user gave for this one."""
        return self if spec is None else provider_beside(spec, self.named_server)

    def uncached(self) -> "Provider":
        """For a job: a LangChain cache would answer every run with the first one's reply."""
        return self.model_copy(update={"cache": False}) if self.cache else self

    @property
    def runnable(self) -> Runnable[Any, AIMessage]:
        """What to invoke."""
        return self

    def with_structured_output(
        self, schema: dict[str, Any] | type, *, include_raw: bool = False, **kwargs: Any
    ) -> Runnable[Any, Any]:
        return structured(self, schema, include_raw)

    def revision(self) -> dict[str, Any] | None:
        """What identifies the loaded weights, as far as it can tell. None for a model that was passed in."""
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
    def is_overloaded(self) -> bool:
        """Whether calls are waiting because its server has turned some away."""
        return self._room.is_overloaded

    @property
    def label(self) -> str:
        return f"{self._llm_type}:{self.model}"

    @property
    def _identifying_params(self) -> dict[str, Any]:
        return {"model": self.model}

    async def _attempt(
        self, messages: list[BaseMessage], settings: dict[str, Any], stream: bool, size: float
    ) -> AsyncGenerator[AIMessageChunk, None]:
        """A reply is cut off after `size` characters, or chunks, whatever the server goes on to send."""
        longest = _TIMEOUTS_A_CALL * self.timeout if math.isfinite(self.timeout) else _LONGEST_CALL
        async with self._room.place(), aclosing(self._reply(messages, settings, stream)) as chunks:
            ends = time.monotonic() + longest if self.remote else math.inf
            while size > 0:
                try:
                    async with asyncio.timeout(self.timeout):
                        chunk = await anext(chunks)
                except StopAsyncIteration:
                    return
                except TimeoutError as error:
                    raise TransientError(
                        f"{self.label} was silent for {self.timeout:g} s (--timeout sets the limit)"
                    ) from error
                if time.monotonic() > ends:
                    raise CallError(
                        f"{self.label} had not finished after {longest:g} s. A larger --timeout allows more."
                    )
                if chunk is not None:
                    size -= max(1, len(chunk.text)) * stream
                    yield chunk
        yield AIMessageChunk(content="", response_metadata={"finish_reason": "length"})

    async def _admit(self) -> None:
        if self._limiter:
            await self._limiter.aacquire()

    def _loop(self) -> Loop:
        return background_loop()

    def _settings(self, defaults: Mapping[str, Any], bound: Mapping[str, Any], asked: Any) -> dict[str, Any]:
        """What `_reply` gets. `bound` are the keyword arguments of the call, or of `bind`."""
        return {name: value for name, value in {**defaults, **bound, **asked}.items() if value is not None}

    def _get_invocation_params(self, stop: list[str] | None = None, **kwargs: Any) -> dict[str, Any]:
        kwargs.pop("listener", None)
        settings = {**kwargs.pop("defaults", {}), **kwargs.pop("settings", {})}
        return super()._get_invocation_params(**{"stop": stop, **settings, **kwargs})

    async def _chunks(
        self, messages: list[BaseMessage], arguments: dict[str, Any], begun: Callable[[], bool] | None
    ) -> AsyncGenerator[AIMessageChunk | None, None]:
        """Streamed if `begun` is given. None says that an attempt failed, and its chunks are void."""
        if self.real:
            check_allowed(self.label)
        if begun and begun():  # A wrapper's retry or fallback.
            raise CallError("The reply broke off. Send the message again.")
        if not self._is_loaded():
            await asyncio.to_thread(self.load)
        arguments.pop("stream", None)
        defaults, asked = arguments.pop("defaults", {}), arguments.pop("settings", {})
        settings, messages = self._settings(defaults, arguments, asked), sendable(messages)
        budget = {**defaults, **arguments, **asked}.get("max_tokens") or _UNSET_BUDGET
        for attempt in range(self.max_retries + 1):
            await self._admit()
            size = _CHARACTERS_A_TOKEN * max(256, self.output_limit(budget)) if self.remote else math.inf
            source = aiterate(self._attempt(messages, settings, begun is not None, size), self._loop())
            try:
                async with aclosing(source) as chunks:
                    async for chunk in chunks:
                        yield chunk
                return
            except TransientError as error:
                await self._wait_or_give_up(error, attempt, bool(begun and begun()))
                yield None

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
        return iterate(self._astream(messages, stop, **kwargs))

    async def _astream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **kwargs: Any,
    ) -> AsyncGenerator[ChatGenerationChunk, None]:
        held: list[ChatGenerationChunk] = []
        shown = False
        async with aclosing(self._chunks(messages, {"stop": stop, **kwargs}, lambda: shown)) as chunks:
            async for chunk in chunks:
                held = [] if chunk is None else [*held, ChatGenerationChunk(message=chunk)]
                if chunk is not None and chunk.text:
                    shown = True
                    while held:
                        yield held.pop(0)
        for generation in held:
            yield generation

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **kwargs: Any,
    ) -> ChatResult:
        return run_sync(self._agenerate(messages, stop, **kwargs))

    async def _agenerate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        listener: Listener | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        pieces: list[ChatGenerationChunk] = []
        text, begun = VisibleStream(), None if listener is None else lambda: listener.begun
        async with aclosing(self._chunks(messages, {"stop": stop, **kwargs}, begun)) as chunks:
            async for chunk in chunks:
                if chunk is None:
                    pieces, text = [], VisibleStream()
                    continue
                pieces.append(ChatGenerationChunk(message=chunk))
                if listener and text.feed(chunk.text):
                    await listener.hear(text.shown)
        return generate_from_stream(iter(pieces))
