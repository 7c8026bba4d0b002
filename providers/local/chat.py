"""`hf:MODEL`: transformers in this process."""

from __future__ import annotations

import asyncio
import gc
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
from langchain_core.messages import AIMessageChunk, BaseMessage
from numpy.typing import NDArray
from pydantic import Field, PrivateAttr

from ecn_core.errors import UnavailableError
from providers.base import Chunks, last_chunk
from providers.errors import CallError
from providers.local.adapters import with_adapter
from providers.local.hub import context_length, from_pretrained, weights_revision
from providers.local.in_process import InProcess
from providers.local.prompts import TransformersEncoder
from providers.local.sampling import published
from providers.local.text import TextStream
from providers.probabilities import Prompt
from providers.switch import check_allowed

if TYPE_CHECKING:
    from providers.local.engine import Engine
    from providers.local.tree import Stems, Tree


class TransformersChat(InProcess):
    """Batches the calls in flight and reuses the prefixes that their prompts share."""

    device: str | None = None
    dtype: Literal["float32", "bfloat16", "float16"] | None = None
    max_batch: int = Field(default=64, ge=1)
    cache_gb: float = Field(default=4, gt=0)

    extra: ClassVar[str] = "local"
    suggested_concurrency: ClassVar[int] = 64

    _engine: Engine | None = PrivateAttr(default=None)
    _encoder: TransformersEncoder = PrivateAttr()
    _network: Any = PrivateAttr()
    _exact: bool = PrivateAttr(default=False)
    # One thread, since each that makes a pass keeps memory and compiled kernels of its own.
    _reader: ThreadPoolExecutor = PrivateAttr(default_factory=lambda: ThreadPoolExecutor(1))

    @property
    def _llm_type(self) -> str:
        return "hf"

    def revision(self) -> dict[str, Any]:
        self.load()
        dtype = str(self._network.dtype).removeprefix("torch.")
        return {**weights_revision(self.model, self.adapter), "dtype": dtype}

    def is_chat(self) -> bool:
        self.load()
        return self._encoder.is_chat

    def prefer_exact(self) -> None:
        """Load in float32 if it fits, since in half precision a probability moves with its batch."""
        self._exact = True

    def load(self) -> None:
        with self._loading:
            if self._engine:
                return
            check_allowed(self.label)
            tokenizer = from_pretrained("AutoTokenizer", self.model)
            from providers.local.engine import Engine

            self._network = self._load_network()
            self._encoder = TransformersEncoder(tokenizer)
            self._published = published(self._network.generation_config.to_diff_dict())
            ends = self._network.generation_config.eos_token_id
            stop_tokens = {tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])}
            self._engine = Engine(self._network, stop_tokens, self.max_batch, int(self.cache_gb * 2**30))

    def _load_network(self) -> Any:
        import torch

        from providers.local.forward import packable
        from providers.local.hardware import best_device, exact_dtype, fastest_dtype, release_memory, tune

        gc.collect()  # A model that was used before refers to itself.
        release_memory()
        device = self.device or best_device()
        try:
            place = torch.device(device)
            dtype = self.dtype or (
                exact_dtype(self.model, place) if self._exact else fastest_dtype(place.type)
            )
            network = from_pretrained("AutoModelForCausalLM", self.model, dtype=dtype).to(device)
        except (RuntimeError, AssertionError) as error:
            raise UnavailableError(
                f"Could not put {self.model} on '{device}': {error}. Try a smaller model or another device."
            ) from error
        if self.adapter:
            network = with_adapter(network, self.adapter, self.model)
        # Other architectures may read a layer's weights directly, which the repacked layout forbids.
        tune(network, repack=packable(network))
        release_memory()
        return network

    @property
    def chunk_size(self) -> int:
        return 48

    async def _load_exact(self) -> None:
        check_allowed(self.label)
        self.prefer_exact()
        await asyncio.to_thread(self.load)

    async def _read(
        self, prompts: Sequence[Prompt], stems: Stems, read: Callable[[Tree], Any]
    ) -> NDArray[np.float64]:
        import torch

        from providers.local.tree import trees

        def one_pass(tree: Tree) -> NDArray[np.float64]:
            with torch.inference_mode():
                try:
                    values: NDArray[np.float64] = read(tree).cpu().double().numpy()
                except RuntimeError as error:
                    raise CallError(f"{self.model} failed: {error}.") from error
            if np.isnan(values).any():
                raise CallError(f"The output of {self.model} is not finite. Try dtype='float32'.")
            return values

        context = context_length(self._network.config)
        encoded = await asyncio.to_thread(self._encoder.encode_all, prompts, context, self.model)
        passes = (self._reader.submit(one_pass, tree) for tree in trees(encoded, stems))
        return np.concatenate([await asyncio.wrap_future(one) for one in passes])

    async def probabilities(
        self, prompts: Sequence[Prompt], continuations: Sequence[str]
    ) -> NDArray[np.float64]:
        await self._load_exact()
        from providers.local.tree import edge_logs

        trie = self._encoder.continuations(tuple(continuations), of_reply=not isinstance(prompts[0], str))
        return trie.probabilities(
            await self._read(
                prompts, trie.stems, lambda tree: edge_logs(tree.read(self._network).logits, trie.edges)
            )
        )

    async def embeddings(self, texts: Sequence[str]) -> NDArray[np.float64]:
        await self._load_exact()
        return await self._read(texts, [()], lambda tree: tree.read(self._network, states=True).states)

    async def token_losses(self, texts: Sequence[str]) -> NDArray[np.float64]:
        """Each text's mean token loss, as far as it fits the context; NaN for a single token."""
        await self._load_exact()
        import torch

        def loss(text: str) -> float:
            tokens = self._encoder.encode(text)[: context_length(self._network.config)]
            with torch.inference_mode():
                row = torch.tensor(tokens, device=self._network.device)
                logits = self._network(input_ids=row[None], use_cache=False).logits[0, :-1]
                return float(torch.nn.functional.cross_entropy(logits.float(), row[1:]))

        return np.array([await asyncio.wrap_future(self._reader.submit(loss, text)) for text in texts])

    async def _reply(self, messages: list[BaseMessage], settings: dict[str, Any], stream: bool) -> Chunks:
        from providers.local.engine import Job

        assert self._engine
        prompt = await asyncio.to_thread(self._encoder.encode, messages)
        request = self._request(settings, len(prompt), context_length(self._network.config))
        loop = asyncio.get_running_loop()
        events: asyncio.Queue[int | str | Exception | None] = asyncio.Queue()
        job = Job(
            prompt,
            **request,
            seed=settings.get("seed"),
            emit=lambda event: loop.call_soon_threadsafe(events.put_nowait, event),
        )
        text = TextStream(self._encoder.tokenizer, [*self._encoder.stop, *settings.get("stop", [])])
        yield AIMessageChunk(content=self._encoder.opening(prompt))
        self._engine.submit(job)
        try:
            while not text.stopped and not isinstance(event := await events.get(), str):
                if isinstance(event, Exception):
                    raise CallError(
                        f"{self.model} failed: {event}. If memory ran out, lower --concurrency."
                    ) from event
                yield None if event is None else AIMessageChunk(content=text.feed(event))
        finally:
            job.cancelled = True
        yield AIMessageChunk(content=text.flush())
        finish = "stop" if text.stopped else str(event)
        yield last_chunk(finish, {"model": self.model, **request}, len(prompt), len(text.tokens))
