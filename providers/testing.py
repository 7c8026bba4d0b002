"""Test doubles. They go through the same retries, limits and streaming as the real providers."""

import asyncio
import re
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from inspect import isawaitable
from typing import Any, ClassVar

import numpy as np
from langchain_core.messages import AIMessageChunk, BaseMessage
from numpy.typing import NDArray
from pydantic import Field, PrivateAttr

from providers.base import Chunks, Provider, last_chunk
from providers.errors import TransientError
from providers.probabilities import Prompt
from providers.switch import forbid_real_requests

__all__ = ["FakeProvider", "Fault", "FunctionProvider", "RecordedCall", "forbid_real_requests"]


@dataclass(frozen=True)
class RecordedCall:
    messages: list[BaseMessage]
    settings: dict[str, Any]

    @property
    def prompt(self) -> str:
        """The text of the last message."""
        return str(self.messages[-1].text)


@dataclass(frozen=True)
class Fault:
    """A reply that goes wrong: `text` is sent, then `error` is raised or the reply ends with `finish`."""

    text: str = ""
    error: Exception | None = None
    finish: str = "stop"

    @classmethod
    def transient(cls, text: str = "") -> "Fault":
        """A rate limit or dropped connection; with `text`, a stream that breaks after it."""
        return cls(text, TransientError("Injected fault", retry_after=0))


def _text(prompt: Prompt) -> str:
    return prompt if isinstance(prompt, str) else "\n".join(message.text for message in prompt)


class FakeProvider(Provider):
    """Needs no set-up. Its reply depends on the prompt alone, so call order never matters.

    `calls` records every attempt. `faults` maps an attempt's number, from 0, to what happens instead.
    `latency` is the wait in seconds before the first token.
    """

    model: str = "fake"
    faults: dict[int, Fault | Exception] = Field(default_factory=dict)
    latency: float = 0
    record: bool = True
    calls: list[RecordedCall] = Field(default_factory=list, repr=False)

    real: ClassVar[bool] = False
    _attempts: int = PrivateAttr(default=0)

    @property
    def _llm_type(self) -> str:
        return "fake"

    async def _answer(self, call: RecordedCall) -> str | Fault:
        text = _text(call.messages)
        digest = zlib.crc32(text.encode())
        if scale := re.search(r"on a scale from 0 \(.*?\) to (\d+)", text):
            return str(digest % (int(scale[1]) + 1))
        return f"That sounds hard, and I am glad you told me. This is fake reply {digest:08x}."

    async def _reply(self, messages: list[BaseMessage], settings: dict[str, Any], stream: bool) -> Chunks:
        call, fault = RecordedCall(messages, settings), self.faults.get(self._attempts)
        self._attempts += 1
        if self.record:
            self.calls.append(call)
        await asyncio.sleep(self.latency)
        answer = fault or await self._answer(call)
        if not isinstance(answer, Fault):
            answer = Fault(error=answer) if isinstance(answer, Exception) else Fault(answer)
        words = re.findall(r"\s*\S+|\s+", answer.text)
        for piece in words if stream else [answer.text]:
            yield AIMessageChunk(content=piece)
        if answer.error:
            raise answer.error
        prompt_words = sum(len(message.text.split()) for message in messages)
        yield last_chunk(answer.finish, {"model": self.model, **settings}, prompt_words, len(words))


class FunctionProvider(FakeProvider):
    """Answers with `function(call)`, sync or async, which takes a RecordedCall and gives text or a Fault."""

    function: Callable[[RecordedCall], Any]

    def __init__(self, function: Callable[[RecordedCall], Any], **options: Any) -> None:
        super().__init__(**{"function": function, **options})

    async def _answer(self, call: RecordedCall) -> str | Fault:
        answer = await asyncio.to_thread(self.function, call)
        answer = await answer if isawaitable(answer) else answer
        if not isinstance(answer, str | Fault):
            raise TypeError(f"The function must return text or a Fault, not {type(answer).__name__}.")
        return answer


class _FakeWithProbabilities(FakeProvider):
    chunk_size: ClassVar[int] = 512

    async def probabilities(
        self, prompts: Sequence[Prompt], continuations: Sequence[str]
    ) -> NDArray[np.float64]:
        await asyncio.sleep(self.latency)
        generators = (np.random.default_rng(zlib.crc32(_text(prompt).encode())) for prompt in prompts)
        weights = np.array([random.random(len(continuations)) for random in generators])
        return np.asarray(weights / weights.sum(1, keepdims=True))


def fake(**options: Any) -> FakeProvider:
    """The `fake` spec. It gives made-up probabilities too, and records nothing, so long runs stay small."""
    return _FakeWithProbabilities(**{"record": False, **options})
