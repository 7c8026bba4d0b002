"""Make a provider of any LangChain chat model, once, on the way in."""

import asyncio
import math
from collections.abc import Generator, Mapping
from contextlib import aclosing
from typing import Any, ClassVar

from langchain_core.globals import get_llm_cache
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.runnables import Runnable, RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase
from langsmith import tracing_context
from pydantic import PrivateAttr

from ecn_core.errors import InputError
from ecn_core.loop import Loop, from_thread, in_background
from providers.base import Chunks, Provider, as_chunk
from providers.forks import part_connections_at_fork
from providers.own_names import TIMEOUT_FIELDS, budget_in, describe, has_timeout, own_settings, reasoning_room
from providers.probabilities import OPTIONAL_ABILITIES
from providers.quirks import shows_no_thought
from providers.reasoning import OPEN, was_opened_before


class PassedIn(Provider):
    """Another library's chat model. Its retries, its errors and the values set on it stay its own."""

    chat: BaseChatModel
    max_retries: int = 0

    real: ClassVar[bool] = False  # `forbid_real_requests` leaves it alone, since it may be a double.
    remote: ClassVar[bool] = True
    takes_tools: ClassVar[bool] = True

    _opens_reasoning: bool | None = PrivateAttr(default=None)

    def model_post_init(self, context: Any, /) -> None:
        super().model_post_init(context)
        part_connections_at_fork(self.chat)
        if self.chat._llm_type == "openai-chat" and (address := getattr(self.chat, "openai_api_base", None)):
            self.named_server = {
                "prefix": "openai",
                "base_url": address,
                "api_key": self.chat.root_client.api_key,  # type: ignore[attr-defined]
            }

    def __getattr__(self, name: str) -> Any:
        return getattr(self.chat, name) if name in OPTIONAL_ABILITIES else super().__getattr__(name)  # type: ignore[misc]

    @property
    def _llm_type(self) -> str:
        return type(self.chat).__name__

    @property
    def label(self) -> str:
        return self._llm_type

    @property
    def takes_images(self) -> bool:  # type: ignore[override]
        return (self.chat.profile or {}).get("image_inputs", True)

    def describe(self) -> dict[str, Any]:
        return describe(self.chat)

    def revision(self) -> None:
        return None

    def output_limit(self, max_tokens: int) -> int:
        fields = own_settings(self.chat, {"max_tokens": max_tokens}, {}, {})
        own = describe(self.chat.model_copy(update=fields))
        return max(max_tokens, budget_in(own) or max_tokens + reasoning_room(self.chat, {}))

    def uncached(self) -> Provider:
        if self.chat.cache or (self.chat.cache is None and get_llm_cache() is not None):
            return self.model_copy(update={"chat": self.chat.model_copy(update={"cache": False})})
        return self

    def _loop(self) -> Loop:
        """The caller's, to which the model's async client may be tied already."""
        return asyncio.get_running_loop()

    def _settings(self, defaults: Mapping[str, Any], bound: Mapping[str, Any], asked: Any) -> dict[str, Any]:
        """Ours become fields, since classes differ on the arguments of a call. Those of `bind` are passed."""
        arguments = {name: value for name, value in bound.items() if value is not None and name not in asked}
        if asked.get("tools"):
            bound_tools: Any = self.chat.bind_tools(asked["tools"], tool_choice=asked.get("tool_choice"))
            arguments |= bound_tools.kwargs
        if not has_timeout(self.chat) and type(self.chat).model_fields.keys() & TIMEOUT_FIELDS:
            arguments.setdefault("timeout", self.timeout + 5)  # Ours comes first; this frees the connection.
        return {"fields": own_settings(self.chat, defaults, arguments, asked), "arguments": arguments}

    async def _reply(self, messages: list[BaseMessage], settings: dict[str, Any], stream: bool) -> Chunks:
        fields, arguments = settings["fields"], settings["arguments"]
        chat = self.chat.model_copy(update=fields) if fields else self.chat  # A double may count its calls.

        # Until a whole reply has shown otherwise, what a server sends first may be the model's reasoning.
        stream = stream and (
            self._opens_reasoning is not None or not self.named_server or shows_no_thought(self.model)
        )
        if self._opens_reasoning:
            yield AIMessageChunk(content=OPEN)

        def seen(piece: AIMessage) -> AIMessageChunk:
            if not stream and (
                was_opened_before(piece.text) or piece.response_metadata.get("finish_reason") == "stop"
            ):
                self._opens_reasoning = self._opens_reasoning or was_opened_before(piece.text)
            return _as_piece(piece)

        def blocking() -> Generator[AIMessage, None, None]:
            with tracing_context(enabled=False):
                yield from (
                    chat.stream(messages, **arguments) if stream else [chat.invoke(messages, **arguments)]
                )

        with tracing_context(enabled=False):  # The outer model is the one that a tracer should see.
            if in_background():  # A sync caller expects the model's sync client, with its proxy or mock.
                async with aclosing(from_thread(blocking())) as pieces:
                    async for piece in pieces:
                        yield seen(piece)
            elif stream:
                async for piece in chat.astream(messages, **arguments):
                    yield _as_piece(piece)
            else:
                yield seen(await chat.ainvoke(messages, **arguments))
        sent = describe(chat) | {name: arguments[name] for name in arguments.keys() & _SAMPLING}
        yield AIMessageChunk(content="", response_metadata={"request": sent})


_SAMPLING = {"temperature", "top_p", "max_tokens", "stop"}


def _as_piece(message: AIMessage) -> AIMessageChunk:
    """Without its id and place, which are the outer model's to set. A model that cannot stream gives one."""
    if isinstance(message, AIMessageChunk):
        return message.model_copy(update={"id": None, "chunk_position": None})
    return as_chunk(message)


class Wrapped(Provider):
    """`with_retry`, `with_fallbacks` and `bind` as they were built, but round adapted models."""

    wrapper: Runnable[Any, AIMessage]
    models: list[Provider]
    """The one that is tried first comes first."""

    takes_tools: ClassVar[bool] = True

    @property
    def runnable(self) -> Runnable[Any, AIMessage]:
        return self.wrapper

    @property
    def _llm_type(self) -> str:
        return self.models[0]._llm_type

    @property
    def takes_images(self) -> bool:  # type: ignore[override]
        return all(model.takes_images for model in self.models)

    def describe(self) -> dict[str, Any]:
        return _described(self.wrapper)

    def load(self) -> None:
        self.models[0].load()

    def revision(self) -> dict[str, Any] | None:
        return self.models[0].revision()

    def is_chat(self) -> bool:
        return self.models[0].is_chat()

    def output_limit(self, max_tokens: int) -> int:
        budget = max(max_tokens, budget_in(self.describe()) or 0)
        return max(model.output_limit(budget) for model in self.models)

    def uncached(self) -> Provider:
        return adapt(_rebuilt(self.wrapper, lambda model: model.uncached()))

    async def _reply(self, messages: list[BaseMessage], settings: dict[str, Any], stream: bool) -> Chunks:
        yield as_chunk(await self.wrapper.ainvoke(messages, settings=settings))


def _described(model: Any) -> dict[str, Any]:
    if isinstance(model, RunnableWithFallbacks):
        return _described(model.runnable) | {"fallbacks": list(map(_described, model.fallbacks))}
    if isinstance(model, RunnableBindingBase):  # Only what is plainly no key.
        return _described(model.bound) | {
            name: model.kwargs[name] for name in model.kwargs.keys() & _SAMPLING
        }
    return dict(model.describe())


def _rebuilt(model: Any, change: Any) -> Any:
    """The same wrappers, round `change(provider)` for each chat model inside."""
    if isinstance(model, RunnableWithFallbacks):
        first, *others = (_rebuilt(each, change) for each in model.runnables)
        return model.model_copy(update={"runnable": first, "fallbacks": others})
    if isinstance(model, RunnableBindingBase):
        return model.model_copy(update={"bound": _rebuilt(model.bound, change)})
    if not isinstance(model, BaseChatModel):
        raise InputError(
            "A provider is a LangChain chat model, perhaps inside with_retry, with_fallbacks or bind, "
            f"and not a {type(model).__name__}."
        )
    return change(adapt(model))


def adapt(model: Runnable[Any, Any]) -> Provider:
    if isinstance(model, Provider):
        return model
    if isinstance(model, BaseChatModel):
        timeout: dict[str, Any] = {"timeout": math.inf} if has_timeout(model) else {}
        return PassedIn(model=str(describe(model).get("model", type(model).__name__)), chat=model, **timeout)
    models: list[Provider] = []

    def collected(provider: Provider) -> Provider:
        models.append(provider)
        return provider

    wrapper = _rebuilt(model, collected)
    return Wrapped(
        model=models[0].model,
        wrapper=wrapper,
        models=models,
        named_server=models[0].named_server,
        max_retries=0,
        timeout=math.inf,
    )
