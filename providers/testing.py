"""Test doubles. They go through the same retries, limits and streaming as the real providers."""

import asyncio
import json
import re
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from inspect import isawaitable
from typing import Any, ClassVar

import numpy as np
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.runnables import Runnable
from langchain_core.utils.function_calling import convert_to_openai_tool
from numpy.typing import NDArray
from pydantic import Field, PrivateAttr

from providers.base import Chunks, Provider, as_chunk, last_chunk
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


def _example(schema: dict[str, Any], definitions: dict[str, Any]) -> Any:
    """The plainest value that fits a JSON schema."""
    if "$ref" in schema:
        return _example(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    if "anyOf" in schema:
        return _example(schema["anyOf"][-1], definitions)
    if "properties" in schema:
        return {name: _example(part, definitions) for name, part in schema["properties"].items()}
    least = schema.get("minimum", 0)
    by_type = {
        "string": "fake",
        "integer": least,
        "number": least,
        "boolean": False,
        "array": [],
        "object": {},
    }
    return schema.get("const", schema.get("enum", [by_type.get(schema.get("type", ""))])[0])


class FakeProvider(Provider):
    """Needs no set-up. Its reply depends on the prompt alone, so call order never matters.

    Attributes:
        calls: Every attempt. The tools of `bind_tools` are in its `settings`.
        faults: What happens instead at an attempt, by its number from 0.
        latency: The wait in seconds before the first token.
    """

    model: str = "fake"
    faults: dict[int, Fault | Exception] = Field(default_factory=dict)
    latency: float = 0
    record: bool = True
    calls: list[RecordedCall] = Field(default_factory=list, repr=False)

    real: ClassVar[bool] = False
    takes_images: ClassVar[bool] = True
    takes_tools: ClassVar[bool] = True
    _attempts: int = PrivateAttr(default=0)

    @property
    def _llm_type(self) -> str:
        return "fake"

    def bind_tools(self, tools: Sequence[Any], **kwargs: Any) -> Runnable[Any, AIMessage]:
        return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools], **kwargs)

    async def _answer(self, call: RecordedCall) -> str | AIMessage | Fault:
        if schema := call.settings.get("response_format", {}).get("json_schema", {}).get("schema"):
            return json.dumps(_example(schema, schema.get("$defs", {})))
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
        if isinstance(answer, AIMessage):
            yield as_chunk(answer.model_copy(update={"content": ""}))
            answer = Fault(answer.text, finish="tool_calls" if answer.tool_calls else "stop")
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
    """Answers with `function(call)`, sync or async.

    Args:
        function: Takes a RecordedCall. Gives text, a Fault, or an AIMessage, which may hold `tool_calls`.
        **options: Those of FakeProvider.
    """

    function: Callable[[RecordedCall], Any]

    def __init__(self, function: Callable[[RecordedCall], Any], **options: Any) -> None:
        super().__init__(**{"function": function, **options})

    async def _answer(self, call: RecordedCall) -> str | AIMessage | Fault:
        answer = await asyncio.to_thread(self.function, call)
        answer = await answer if isawaitable(answer) else answer
        if not isinstance(answer, str | AIMessage | Fault):
            raise TypeError(f"The function must return text, an AIMessage or a Fault, not {type(answer)}.")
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
