"""One call to a provider, as plain data."""

import math
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, fields
from typing import Any, Literal, Self

from langchain_core.messages import BaseMessage

from ecn_core.errors import EcnError
from ecn_core.runs.plan import Allowance
from providers.base import Listener, Provider
from providers.errors import explained
from providers.messages import tool_calls_of
from providers.outcomes import Outcome, outcome_of
from providers.reasoning import visible


@dataclass(frozen=True)
class Call:
    """A request to a model.

    Attributes:
        model: From `as_provider`.
        messages: The whole prompt.
        defaults: Settings such as `temperature`, which yield to the values of a model that was passed in.
        settings: Settings that were asked for by name, and always hold.
        step: Its name in a run folder, for a call whose text is shown in reports.
        role: In a turn: a stage's `note`, the `reply`, or an `aside` such as a check or a revision.
        listener: Gets the text as it arrives, if `stream` is set.
        stream: Without it the call can be retried at any point.
    """

    model: Provider
    messages: Sequence[BaseMessage]
    defaults: Mapping[str, Any] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)
    step: str | None = None
    role: Literal["note", "reply", "aside"] = "aside"
    listener: Listener | None = None
    stream: bool = False

    def allowance(self, unknown_tokens: float = 0) -> Allowance:
        """The most that it can use, if its prompt grows by `unknown_tokens`."""
        budget = {**self.defaults, **self.settings}.get("max_tokens")
        written = self.model.output_limit(budget) if budget else math.inf
        return Allowance.of([message.text for message in self.messages], written, unknown_tokens)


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
    tool_calls: Sequence[dict[str, Any]] = ()

    def record(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("logprobs", "tool_calls")}

    @classmethod
    def of(cls, record: Mapping[str, Any]) -> Self:
        return cls(**{own.name: record[own.name] for own in fields(cls) if own.name in record})


Send = Callable[[Call], Awaitable[Completion]]
Interceptor = Callable[[Call, Send], Awaitable[Completion]]

_interceptors: ContextVar[tuple[Interceptor, ...]] = ContextVar("interceptors", default=())


@contextmanager
def intercepting(interceptor: Interceptor) -> Iterator[None]:
    """Every `complete` inside this block goes through `interceptor(call, send)`, whoever makes it.

    So a run saves, and a turn counts, the calls of judges and safeguards that know of neither.
    """
    token = _interceptors.set((*_interceptors.get(), interceptor))
    try:
        yield
    finally:
        _interceptors.reset(token)


async def _send(call: Call) -> Completion:
    started = time.perf_counter()
    message = await call.model.runnable.ainvoke(
        call.messages,
        stream=False,
        listener=call.listener if call.stream else None,
        defaults=call.defaults,
        settings=call.settings,
    )
    text, usage = visible(message.text), message.usage_metadata
    return Completion(
        text=text,
        outcome=outcome_of(message, text),
        request=message.response_metadata.get("request") or call.model.describe(),
        input_tokens=usage["input_tokens"] if usage else None,
        output_tokens=usage["output_tokens"] if usage else None,
        seconds=time.perf_counter() - started,
        logprobs=(message.response_metadata.get("logprobs") or {}).get("content"),
        tool_calls=tool_calls_of(message),
    )


def _through(interceptor: Interceptor, send: Send) -> Send:
    return lambda call: interceptor(call, send)


async def complete(call: Call) -> Completion:
    """Make a call. Inside a job it is saved, and inside a turn it passes the safeguards.

    Args:
        call: What to send, and to which model.
    """
    send: Send = _send
    for interceptor in _interceptors.get():
        send = _through(interceptor, send)
    return await send(call)


async def complete_or_fail(call: Call, send: Send = complete) -> Completion:
    """`complete`, with a passed-in model's errors made ours."""
    try:
        return await send(call)
    except EcnError:
        raise
    except Exception as error:
        raise explained(error) from error
