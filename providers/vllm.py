"""`vllm:MODEL`: vLLM's engine on this machine's GPU, or a vLLM server."""

import asyncio
import atexit
import os
import subprocess
import weakref
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing, contextmanager
from pathlib import Path
from typing import Any, ClassVar, get_args
from uuid import uuid4

import numpy as np
from langchain_core.messages import AIMessageChunk, BaseMessage
from numpy.typing import NDArray
from pydantic import Field, PrivateAttr

from ecn_core.errors import EcnError, InputError, UnavailableError, require_extra
from ecn_core.loop import run_in_background, run_sync, together
from providers.base import Chunks, Provider, last_chunk
from providers.errors import CallError, ProviderError
from providers.local.adapters import adapter_config, check_adapter
from providers.local.continuations import Continuations
from providers.local.hub import (
    from_pretrained,
    published_sampling,
    weights_revision,
)
from providers.local.prompts import TransformersEncoder, token_budget
from providers.local.sampling import sampling as sampling_of
from providers.probabilities import Prompt
from providers.switch import check_allowed

_ENVIRONMENT = {
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_LOGGING_LEVEL": "WARNING",
    "VLLM_LOGGING_STREAM": "ext://sys.stderr",  # Standard output is for the reply.
    "VLLM_WORKER_MULTIPROC_METHOD": "spawn",  # A fork would copy locks that other threads hold.
}
_FINISH = {"stop": "stop", "length": "length", "repetition": "length"}
_MOST_TOKEN_IDS = 256  # In one request for log-probabilities.


def has_gpu() -> bool:
    """Asks the driver, since torch may be missing or a CPU build."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    if Path("/dev/kfd").exists() or any(Path("/dev").glob("nvidia[0-9]*")):  # The first is AMD's.
        return True
    try:  # WSL has no such files, and a machine that has just started may not have them yet.
        return b"GPU " in subprocess.check_output(["nvidia-smi", "-L"], stderr=subprocess.DEVNULL, timeout=30)
    except (OSError, subprocess.SubprocessError):
        return False


def _cause(error: BaseException) -> str:
    return " ".join(str(error).split())[:400].rstrip(".") or type(error).__name__


def _merge_instead(adapter: str) -> str:
    return f"Run `ecn ion merge {adapter} --out DIR` and serve vllm:DIR, or use hf: with the adapter."


def _lora_args(adapter: str) -> dict[str, Any]:
    """Makes vLLM's own check of the adapter now, rather than after the engine's slow start."""
    from vllm.config.lora import LoRAConfig, MaxLoRARanks
    from vllm.lora.peft_helper import PEFTHelper

    config, sizes = adapter_config(adapter), get_args(MaxLoRARanks)
    try:
        lora = PEFTHelper.from_dict(config)
        rank = max([lora.r, *lora.rank_pattern.values()])
        size = min((size for size in sizes if size >= rank), default=max(sizes))
        lora.validate_legal(LoRAConfig(max_lora_rank=size))
    except (ValueError, TypeError) as error:
        raise InputError(
            f"vLLM refuses the adapter in {adapter}: {_cause(error)}. {_merge_instead(adapter)}"
        ) from error
    return {"enable_lora": True, "max_lora_rank": size}


def _shut_down(reference: weakref.ref[Any]) -> None:
    if engine := reference():
        engine.shutdown()


class VllmChat(Provider):
    """One `AsyncLLM`, which batches the calls in flight. `engine_args` go to `AsyncEngineArgs`.

    The engine's process imports the main module, so a script needs `if __name__ == "__main__":`.
    """

    adapter: str | None = None
    engine_args: dict[str, Any] = Field(default_factory=dict, repr=False)  # It may hold `hf_token`.
    timeout: float = Field(default=600, gt=0)
    max_retries: int = Field(default=0, ge=0)

    seeded: ClassVar[bool] = True
    suggested_concurrency: ClassVar[int] = 256

    _engine: Any = PrivateAttr(default=None)
    _lora: Any = PrivateAttr(default=None)
    _encoder: TransformersEncoder = PrivateAttr()
    _failure: EcnError | None = PrivateAttr(default=None)
    _published: dict[str, Any] = PrivateAttr(default_factory=dict)
    _progress: int = PrivateAttr(default=0)

    def model_post_init(self, context: Any, /) -> None:
        super().model_post_init(context)
        if self.adapter and adapter_config(self.adapter).get("fan_in_fan_out"):  # GPT-2's kind of layer.
            raise InputError(f"vLLM cannot load a LoRA for GPT-2. {_merge_instead(self.adapter)}")
        if not has_gpu():
            raise UnavailableError(
                f"{self.label} needs a GPU, and there is no GPU here. Use hf:{self.model}, which also runs "
                f"on a CPU, or {self.label} with --base-url and the address of a vLLM server."
            )
        require_extra("vllm", self.label)
        if self.adapter:
            check_adapter(self.adapter, self.model)

    @property
    def _llm_type(self) -> str:
        return "vllm"

    @property
    def _identifying_params(self) -> dict[str, Any]:
        return {"model": self.model, "adapter": self.adapter and str(Path(self.adapter).resolve())}

    def revision(self) -> dict[str, Any]:
        self.load()
        config = self._engine.model_config
        found = weights_revision(self.model, self.adapter)
        return found | {
            "revision": getattr(config.revision, "resolved", found["revision"]),  # engine_args may pin one.
            "dtype": str(config.dtype).removeprefix("torch."),
            "quantization": config.quantization,
        }

    def is_chat(self) -> bool:
        self.load()
        return self._encoder.is_chat

    def load(self) -> None:
        with self._loading:
            if self._failure:  # Or every waiting call would sit through a slow start of its own.
                raise self._failure
            if self._engine:
                return
            for name, value in _ENVIRONMENT.items():
                os.environ.setdefault(name, value)
            given = self.engine_args.get
            revision = given("tokenizer_revision") or given("revision")
            tokenizer = from_pretrained(
                "AutoTokenizer", given("tokenizer") or self.model, revision=revision, token=given("hf_token")
            )
            self._encoder = TransformersEncoder(tokenizer)
            self._published = published_sampling(
                self.model, revision=given("revision"), token=given("hf_token")
            )
            try:
                self._engine = self._start()
            except EcnError as error:
                self._failure = error
                raise

    def _start(self) -> Any:
        try:
            from vllm import AsyncEngineArgs
            from vllm.v1.engine.async_llm import AsyncLLM
        except ImportError as error:
            raise UnavailableError(f"vLLM does not import: {_cause(error)}. Install it again.") from error
        options = {"enable_prefix_caching": True, "disable_log_stats": True, "gpu_memory_utilization": 0.92}
        options |= _lora_args(self.adapter) if self.adapter else {}
        try:
            arguments = AsyncEngineArgs(model=self.model, **options | self.engine_args)
        except (TypeError, ValueError) as error:
            raise InputError(f"vLLM does not take these engine_args: {_cause(error)}.") from error
        try:
            engine = AsyncLLM.from_engine_args(arguments)  # It binds to the loop of its first call.
        except Exception as error:  # Its checks, torch and the child process share no base class.
            raise UnavailableError(
                f"vLLM could not start {self.model}: {_cause(error)}. If memory ran out, lower "
                "max_model_len or gpu_memory_utilization in engine_args. A script must make its calls "
                'under `if __name__ == "__main__":`.'
            ) from error
        atexit.register(_shut_down, weakref.ref(engine))  # Weak, so that a dropped provider frees the GPU.
        if self.adapter:
            self._add_adapter(engine, self.adapter)
        return engine

    def _add_adapter(self, engine: Any, adapter: str) -> None:
        """Loaded by a first request instead, weights that do not fit would fail inside an engine step."""
        from vllm.lora.request import LoRARequest

        self._lora = LoRARequest("adapter", 1, str(Path(adapter).resolve()))
        try:
            run_sync(engine.add_lora(self._lora))
        except Exception as error:  # The engine's process reports a plain Exception.
            engine.shutdown()
            base = adapter_config(adapter).get("base_model_name_or_path")
            raise InputError(
                f"The adapter in {adapter} does not load on {self.model}; it was made for {base}. "
                f"({_cause(error)})"
            ) from error

    async def _outputs(self, prompt: list[int], sampling: Any) -> AsyncGenerator[Any, None]:
        """A request's deltas, and None now and then while it waits and other requests advance."""
        from vllm.inputs import tokens_input

        outputs = self._engine.generate(tokens_input(prompt), sampling, uuid4().hex, lora_request=self._lora)
        arrived: asyncio.Queue[Any] = asyncio.Queue()

        async def read() -> None:  # In a task of its own, because a wait that times out would abort it.
            async with aclosing(outputs):
                async for output in outputs:
                    self._progress += 1
                    arrived.put_nowait(output.outputs[0])

        reader = asyncio.create_task(read())
        reader.add_done_callback(arrived.put_nowait)
        try:
            while True:
                progress = self._progress
                try:
                    async with asyncio.timeout(self.timeout / 4):
                        delta = await arrived.get()
                except TimeoutError:
                    if self._progress != progress:
                        yield None
                    continue
                if delta is reader:
                    reader.result()
                    return
                yield delta
        finally:
            reader.cancel()  # `generate` then aborts the request.
            await asyncio.gather(reader, return_exceptions=True)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        from vllm.exceptions import VLLMError

        try:
            yield
        except Exception as error:
            # When the engine dies, calls in flight get whatever killed it, under any class.
            if self._engine.errored:
                raise ProviderError(
                    f"The engine of {self.label} has died; its log above gives the cause. Start again, "
                    "and if memory ran out, lower gpu_memory_utilization or max_num_seqs in engine_args."
                ) from error
            if isinstance(error, VLLMError):
                raise CallError(f"{self.label} failed: {_cause(error.__cause__ or error)}.") from error
            raise

    @property
    def chunk_size(self) -> int:
        return 1024

    async def _next_logs(self, tokens: list[int], wanted: list[int]) -> list[float]:
        from vllm.inputs import tokens_input
        from vllm.sampling_params import RequestOutputKind, SamplingParams

        sampling = SamplingParams(
            max_tokens=1,
            temperature=0,
            logprob_token_ids=wanted,
            detokenize=False,
            output_kind=RequestOutputKind.FINAL_ONLY,
        )
        outputs = self._engine.generate(tokens_input(tokens), sampling, uuid4().hex, lora_request=self._lora)
        [output] = [output.outputs[0] async for output in outputs]
        if not output.logprobs:
            raise CallError(f"{self.label} ended a request with '{output.finish_reason}'.")
        return [output.logprobs[0][token].logprob for token in wanted]

    async def _edge_logs(self, prompts: list[list[int]], trie: Continuations) -> NDArray[np.float64]:
        """One stem at a time, so that the engine's cache holds every prompt when its stems are read."""
        logs = np.empty((len(prompts), len(trie.edges)))
        for index, stem in enumerate(trie.stems):
            edges = [at for at, edge in enumerate(trie.edges) if edge[0] == index]
            for start in range(0, len(edges), _MOST_TOKEN_IDS):
                some = edges[start : start + _MOST_TOKEN_IDS]
                wanted = [trie.edges[at][1] for at in some]
                async with asyncio.timeout(self.timeout):
                    logs[:, some] = await together(self._next_logs([*p, *stem], wanted) for p in prompts)
        return logs

    async def probabilities(
        self, prompts: Sequence[Prompt], continuations: Sequence[str]
    ) -> NDArray[np.float64]:
        check_allowed(self.label)
        await asyncio.to_thread(self.load)
        trie = self._encoder.continuations(tuple(continuations), of_reply=not isinstance(prompts[0], str))
        context = self._engine.model_config.max_model_len
        encoded = await asyncio.to_thread(self._encoder.encode_all, prompts, context, self.model)
        try:
            with self._explained():
                return trie.probabilities(await run_in_background(self._edge_logs(encoded, trie)))
        except TimeoutError as error:
            raise ProviderError(
                f"{self.label} was silent for {self.timeout:g} s. Raise --timeout."
            ) from error

    async def _reply(self, messages: list[BaseMessage], settings: dict[str, Any], stream: bool) -> Chunks:
        from vllm.exceptions import VLLMValidationError
        from vllm.sampling_params import RequestOutputKind, SamplingParams

        prompt = await asyncio.to_thread(self._encoder.encode, messages)
        context = self._engine.model_config.max_model_len
        request: dict[str, Any] = {
            "max_tokens": token_budget(len(prompt), settings.get("max_tokens"), context, self.model),
            **sampling_of(settings, self._published),
        }
        try:
            sampling = SamplingParams(
                **request,
                # The engine keeps a signed 64-bit seed, and reads -1 as none.
                seed=settings["seed"] % 2**63 if "seed" in settings else None,
                stop=[*self._encoder.stop, *settings.get("stop", [])],
                output_kind=RequestOutputKind.DELTA,  # Also without `stream`: deltas show progress.
            )
        except VLLMValidationError as error:
            raise InputError(f"{self.label} refuses these settings: {_cause(error)}.") from error
        if opening := self._encoder.opening(prompt):
            yield AIMessageChunk(content=opening)
        tokens, finish = 0, None
        with self._explained():
            async with aclosing(self._outputs(prompt, sampling)) as deltas:
                async for delta in deltas:
                    if delta is not None:
                        tokens, finish = tokens + len(delta.token_ids), delta.finish_reason
                    yield None if delta is None else AIMessageChunk(content=delta.text)
        if finish not in _FINISH:
            raise CallError(f"{self.label} ended the reply with '{finish}'. Send the message again.")
        yield last_chunk(_FINISH[finish], {"model": self.model, **request}, len(prompt), tokens)


def vllm(base_url: str | None = None, adapter: str | None = None, **options: Any) -> Provider:
    """A client of the server at `base_url`, or without one, an engine on this machine."""
    if not base_url:
        return VllmChat(adapter=adapter, **options)
    if adapter:
        raise InputError(
            "A vLLM server loads its own adapters. Start it with --enable-lora --lora-modules NAME=DIR, "
            "then name the served LoRA as the model (vllm:NAME) and leave out --adapter."
        )
    from providers.openai import vllm_server

    return vllm_server(base_url=base_url, **options)
