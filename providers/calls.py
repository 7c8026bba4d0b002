"""One call to any chat model, built in or passed in, as plain data."""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.exceptions import (
    ContextOverflowError,
    ModelAuthenticationError,
    ModelNotFoundError,
    ModelPermissionDeniedError,
)
from langchain_core.globals import get_llm_cache
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage
from langchain_core.outputs import ChatGenerationChunk
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import ensure_config, merge_configs

from ecn_core.errors import EcnError
from ecn_core.loop import in_background
from providers.base import Provider
from providers.errors import CallError, ContextError, ProviderError
from providers.outcomes import Outcome, VisibleStream, outcome_of, visible

_FIELDS = {"max_tokens": ("max_tokens", "max_output_tokens", "max_new_tokens", "num_predict")}


@dataclass(frozen=True)
class Call:
    """`settings` were asked for by name. `defaults` yield to the values of a model that was passed in."""

    model: BaseChatModel
    messages: Sequence[BaseMessage]
    defaults: Mapping[str, Any] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Completion:
    text: str
    outcome: Outcome
    request: dict[str, Any]
    """The settings really sent."""
    input_tokens: int | None
    output_tokens: int | None
    seconds: float
    logprobs: list[dict[str, Any]] | None = None
    """If asked for and given: each token with its `top_logprobs`, in OpenAI's form."""

    def record(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "logprobs"}


class _Tap(BaseCallbackHandler):
    run_inline = True
    raise_error = True

    def __init__(self, on_text: Callable[[str], None]) -> None:
        self.forward: Callable[[str], None] | None = on_text
        self.stream = VisibleStream()

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, **kwargs: Any) -> None:
        if self.forward is None:  # The call was cancelled; this is the only way to stop one in a thread.
            raise asyncio.CancelledError
        piece = chunk.message.text if isinstance(chunk, ChatGenerationChunk) else token
        if isinstance(piece, str) and (text := self.stream.feed(piece)):
            self.forward(text)


def describe(model: BaseChatModel) -> dict[str, Any]:
    """What shapes a model's replies, without keys, for run folders."""
    if isinstance(model, Provider):
        return {"provider": model._llm_type, **model._identifying_params}
    names = ("model", "model_name", "model_id", "temperature", "top_p", *_FIELDS["max_tokens"])
    values = {name: getattr(model, name, None) for name in names}
    return {"provider": type(model).__name__} | {
        name: value for name, value in values.items() if isinstance(value, str | int | float)
    }


def output_limit(model: BaseChatModel, max_tokens: int) -> int:
    """The most output tokens that a call with this budget can be billed for."""
    return model.output_limit(max_tokens) if isinstance(model, Provider) else max_tokens


def uncached(model: BaseChatModel) -> BaseChatModel:
    """A LangChain cache would answer every run with the first one's reply."""
    cached = model.cache or (model.cache is None and get_llm_cache() is not None)
    return model.model_copy(update={"cache": False}) if cached else model


def _configured(call: Call) -> BaseChatModel:
    """A passed-in model with the call's settings. Fields are set, as classes differ on call arguments."""
    model, update = call.model, {}
    # A reasoning model would reject the default temperature and spend the default budget on thought.
    defaults = {} if (model.profile or {}).get("reasoning_output") else call.defaults
    for name, value in {**defaults, **call.settings}.items():
        own = next((f for f in _FIELDS.get(name, (name,)) if f in type(model).model_fields), None)
        if own and (name in call.settings or getattr(model, own) is None):
            update[own] = value
    return model.model_copy(update=update) if update else model


async def complete(
    call: Call, on_text: Callable[[str], None] | None = None, *, stream: bool = False
) -> Completion:
    """Make the call. Its tokens never reach LangGraph's message stream by themselves.

    `on_text` gets the visible text as it arrives, if the graph is being streamed or `stream` is set.
    """
    tap = _Tap(on_text) if on_text else None
    extra: RunnableConfig = {"tags": ["nostream"], "callbacks": [tap] if tap else []}
    config = merge_configs(ensure_config(), extra)
    model, started = call.model, time.perf_counter()
    mode: dict[str, Any] = {"stream": True} if stream else {}
    try:
        if isinstance(model, Provider):
            # A call that nobody watches is not streamed, so that it can be retried at any point.
            settings = {**call.defaults, **call.settings, **(mode if tap else {"stream": False})}
            message = await model.ainvoke(call.messages, config, **settings)
        elif in_background():  # A sync caller expects the model's sync client, with its proxy or mock.
            message = await asyncio.to_thread(
                (model := _configured(call)).invoke, call.messages, config, **mode
            )
        else:
            message = await (model := _configured(call)).ainvoke(call.messages, config, **mode)
    finally:
        if tap:
            tap.forward = None
    text = visible(message.text)
    usage = message.usage_metadata
    return Completion(
        text=text,
        outcome=outcome_of(message, text),
        request=message.response_metadata.get("request") or describe(model),
        input_tokens=usage["input_tokens"] if usage else None,
        output_tokens=usage["output_tokens"] if usage else None,
        seconds=time.perf_counter() - started,
        logprobs=(message.response_metadata.get("logprobs") or {}).get("content"),
    )


async def complete_or_fail(call: Call) -> Completion:
    """`complete`, with a passed-in model's errors sorted into those that stop a run and those that do not."""
    try:
        return await complete(call)
    except EcnError:
        raise
    except (ModelAuthenticationError, ModelNotFoundError, ModelPermissionDeniedError) as error:
        raise ProviderError(f"{type(error).__name__}. Check the chat model's key and name.") from error
    except ContextOverflowError as error:
        raise ContextError("The prompt is past the model's context. Shorten the message.") from error
    except Exception as error:
        raise CallError(f"{type(error).__name__}: {error}") from error
