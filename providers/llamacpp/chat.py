"""`local:MODEL`: a quantised model on llama.cpp, in this process."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Sequence
from contextlib import aclosing
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
from langchain_core.messages import AIMessageChunk, BaseMessage
from numpy.typing import NDArray
from pydantic import Field, PrivateAttr

from ecn_core.errors import UnavailableError
from ecn_core.loop import run_in_background
from providers.base import Chunks, last_chunk
from providers.local.hub import fingerprint
from providers.local.in_process import InProcess
from providers.probabilities import Prompt
from providers.switch import check_allowed

if TYPE_CHECKING:
    from providers.llamacpp.prompts import GgufEncoder
    from providers.llamacpp.runtime import Runtime

_SEEDS = 2**32 - 1  # llama.cpp takes the next number to mean no seed.
_FRESH_WORDING = {
    "dry_multiplier": 0.8,
    "dry_allowed_length": 3,
    "dry_penalty_last_n": 1024,
    "dry_sequence_breakers": [*"0123456789"],
}
"""llama.cpp's DRY sampler. Without it a small model opens every turn alike, and soon copies whole sentences.

It lowers the odds of a token that would extend an earlier run of three. A number breaks a run.
"""
_SHORT_ANSWER = 16  # Tokens. A verdict must be free to repeat the last one.
_ADDRESS = re.compile(r"\w(://|@\w|\.\w+/)|www\.")


def _may_reword(messages: list[BaseMessage]) -> bool:
    """In a conversation, unless it holds a link or an address, which a reply must copy exactly."""
    return any(m.type == "ai" for m in messages) and not any(_ADDRESS.search(m.text) for m in messages)


class LlamaCppChat(InProcess):
    """`model` is a GGUF file, here or on the Hub, or a Llama-family model that is quantised on first use."""

    quantisation: Literal["Q4_0", "Q8_0", "F16"] | None = None
    context: int = Field(default=8192, ge=256)
    max_batch: int = Field(default=8, ge=1, le=256)
    fresh_wording: bool = True

    extra: ClassVar[str] = "llamacpp"
    gives_logprobs: ClassVar[bool] = True
    gains_from_parallel_stages: ClassVar[bool] = False  # Each would read the conversation for itself.

    _runtime: Runtime | None = PrivateAttr(default=None)
    _encoder: GgufEncoder = PrivateAttr()
    _file: Path = PrivateAttr()
    _source_revision: str | None = PrivateAttr()

    @property
    def _llm_type(self) -> str:
        return "local"

    def revision(self) -> dict[str, Any]:
        return {
            "quantisation": self._loaded().properties["model_ftype"],
            "revision": self._source_revision or fingerprint(self._file),
            "adapter_revision": fingerprint(self.adapter) if self.adapter else None,
        }

    def is_chat(self) -> bool:
        self.load()
        return self._encoder.is_chat

    def load(self) -> None:
        self._loaded()

    def _loaded(self) -> Runtime:
        with self._loading:
            if not self._runtime:
                check_allowed(self.label)
                self._runtime = self._start()
            return self._runtime

    def _start(self) -> Runtime:
        from providers.llamacpp.files import adapter_file, model_file
        from providers.llamacpp.prompts import GgufEncoder, chat_template, published_sampling
        from providers.llamacpp.room import SMALLER, check_memory
        from providers.llamacpp.runtime import Runtime

        self._file, self._source_revision = model_file(self.model, self.quantisation, self.context)
        check_memory(self.model, self._file.stat().st_size, self.context)
        source = self.model if self._source_revision else None
        adapter = adapter_file(self.adapter, self._file, source) if self.adapter else None
        try:
            runtime = Runtime(self._file, adapter, self.context, self.max_batch)
        except RuntimeError as error:
            raise UnavailableError(
                f"llama.cpp could not load {self._file}: {error} If the file is damaged, delete it and fetch "
                f"or run it again. If memory ran out, take a smaller model. {SMALLER}"
            ) from error
        self._encoder = GgufEncoder(runtime, chat_template(self._file))
        self._published = published_sampling(self._file)
        return runtime

    @property
    def chunk_size(self) -> int:
        return 16

    async def probabilities(
        self, prompts: Sequence[Prompt], continuations: Sequence[str]
    ) -> NDArray[np.float64]:
        check_allowed(self.label)
        return await run_in_background(self._probabilities(prompts, tuple(continuations)))

    async def _probabilities(self, prompts: Sequence[Prompt], texts: tuple[str, ...]) -> NDArray[np.float64]:
        from providers.llamacpp.next_tokens import next_token_logs

        runtime = await asyncio.to_thread(self._loaded)
        trie = self._encoder.continuations(texts, of_reply=not isinstance(prompts[0], str))
        encoded = await asyncio.to_thread(self._encoder.encode_all, prompts, runtime.context, self.model)
        anchor = runtime.ask("/tokenize", content=":")["tokens"][-1]
        logs = np.empty((len(prompts), len(trie.edges)))
        for row, prompt in enumerate(encoded):  # In turn, so that each finds the last one's prefix cached.
            for index, stem in enumerate(trie.stems):
                edges = {at: token for at, (parent, token) in enumerate(trie.edges) if parent == index}
                found = await next_token_logs(runtime, [*prompt, *stem], list(edges.values()), anchor)
                logs[row, list(edges)] = found
        return trie.probabilities(logs)

    async def _reply(self, messages: list[BaseMessage], settings: dict[str, Any], stream: bool) -> Chunks:
        assert self._runtime
        prompt = await asyncio.to_thread(self._encoder.encode, messages)
        request = self._request(settings, len(prompt), self._runtime.context)
        sampling: dict[str, Any] = {
            "samplers": ["penalties", "dry", "top_k", "temperature", "top_p"],
            "repeat_penalty": request.get("repetition_penalty", 1),
            "repeat_last_n": self._runtime.context * ("repetition_penalty" in request),
            "top_k": 0,
            "n_probs": settings.get("top_logprobs", 0),
            "seed": settings["seed"] % _SEEDS if "seed" in settings else _SEEDS,
            "stop": [*self._encoder.stop, *settings.get("stop", [])],
        }
        if schema := settings.get("response_format", {}).get("json_schema"):
            sampling["json_schema"] = schema["schema"]
        elif self.fresh_wording and request["max_tokens"] > _SHORT_ANSWER and _may_reword(messages):
            request |= _FRESH_WORDING
        yield AIMessageChunk(content=self._encoder.opening(prompt))
        async with aclosing(self._runtime.complete(prompt, **sampling | request)) as events:
            async for event in events:
                if steps := event.get("completion_probabilities"):
                    yield AIMessageChunk(content="", response_metadata={"logprobs": {"content": steps}})
                yield AIMessageChunk(content=event["content"]) if event.get("content") else None
                if event.get("stop"):
                    finish = "length" if event["stop_type"] == "limit" else "stop"
                    sizes = len(prompt), event["tokens_predicted"], event["timings"]["cache_n"]
                    yield last_chunk(finish, {"model": self.model, **request}, *sizes)
