"""llama.cpp's server, on threads of this process. It batches the calls in flight and keeps their prefixes.

The binding always listens somewhere, and only its HTTP side can tokenise or give up a prompt half read. So it
gets a socket in a folder that only this user can enter, and a key that never leaves this process.
"""

import asyncio
import json
import os
import secrets
import shutil
import sys
import tempfile
import time
import weakref
from collections.abc import AsyncGenerator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx2
import psutil
import xllamacpp

from ecn_core.loop import background_loop
from providers.errors import CallError

_LONGEST_SOCKET_PATH = 100
_READ_PER_STEP = 256  # Prompt tokens. More stalls the streams that are decoding, and delays a cancellation.
_SET_ASIDE_MIB = 256  # For conversations whose slot another one has taken.
_SECONDS_TO_SETTLE = 60


def has_gpu() -> bool:
    return any("GPU" in device["type"].name for device in xllamacpp.get_device_info())


def threads() -> int:
    """One for each core that this process may use: a spare one spins, and slows every step."""
    if (asked := os.environ.get("OMP_NUM_THREADS", "")).isdecimal():
        return int(asked)
    allowed = len(os.sched_getaffinity(0)) if sys.platform == "linux" else sys.maxsize
    return min(psutil.cpu_count(logical=False) or 4, allowed)


def _parameters(model: Path, adapter: Path | None, context: int, slots: int) -> Any:
    params = xllamacpp.CommonParams()
    params.model.path = str(model)
    params.lora_adapters = [xllamacpp.CommonAdapterLoraInfo(str(adapter))] if adapter else []
    params.n_ctx, params.n_parallel, params.kv_unified = context, slots, True
    params.n_batch = params.n_ubatch = _READ_PER_STEP
    params.cache_ram_mib, params.cache_idle_slots = _SET_ASIDE_MIB, False
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = threads()
    # Weights are repacked for the CPU as they load, and a mapped file would stay in memory beside them.
    params.load_mode = xllamacpp.llama_load_mode.LLAMA_LOAD_MODE_NONE
    params.fit_params = has_gpu()  # As many layers as fit go to a GPU. Finding that out takes a trial load.
    params.chat_template = "chatml"  # Never used, since it gets tokens. It would refuse one it cannot parse.
    params.verbosity, params.warmup, params.ui, params.endpoint_slots = -1, False, False, True
    return params


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:  # A forked child goes on using its parent's model.
        shutil.rmtree(folder, ignore_errors=True)


def _settle(_server: object, asking: httpx2.Client, calling: httpx2.AsyncClient, owner: int) -> None:
    """End the calls and wait for the step in hand: a process that exits while llama.cpp computes crashes.

    It holds the server. Dropped by another thread meanwhile, that would wait for this request with the GIL.
    """
    if os.getpid() != owner:
        return
    asyncio.run_coroutine_threadsafe(calling.aclose(), background_loop())
    end = time.monotonic() + _SECONDS_TO_SETTLE
    with suppress(httpx2.TransportError):
        while (left := end - time.monotonic()) > 0:
            if not any(slot["is_processing"] for slot in asking.get("/slots", timeout=left).json()):
                return
            time.sleep(0.01)


def _checked(answer: dict[str, Any]) -> dict[str, Any]:
    if error := answer.get("error"):
        raise CallError(f"llama.cpp failed: {error['message'].rstrip('.')}.")
    return answer


@dataclass(eq=False)
class _Call:
    tokens: int


class Runtime:
    """One loaded model. The calls in flight share `context` tokens of cache, in at most `slots` places."""

    def __init__(self, model: Path, adapter: Path | None, context: int, slots: int) -> None:
        folder, key = tempfile.mkdtemp(prefix="ecn-"), secrets.token_urlsafe()
        weakref.finalize(self, _remove, folder, os.getpid())
        path = f"{folder}/llama.sock"
        socket = path if sys.platform != "win32" and len(os.fsencode(path)) <= _LONGEST_SOCKET_PATH else None
        params = _parameters(model, adapter, context, slots)
        params.hostnames, params.api_keys = [socket or "127.0.0.1"], [key]
        self._server = xllamacpp.Server(params)
        client: dict[str, Any] = {
            "base_url": "http://localhost" if socket else self._server.listening_address,
            "headers": {"Authorization": f"Bearer {key}"},
            "timeout": None,
            "trust_env": False,  # A proxy must not see the conversation.
        }
        # A connection for each call, since closing it is what cancels the call.
        transport: dict[str, Any] = {
            "uds": socket,
            "verify": False,
            "limits": httpx2.Limits(max_keepalive_connections=0),
        }
        self._sync = httpx2.Client(transport=httpx2.HTTPTransport(**transport), **client)
        self._async = httpx2.AsyncClient(transport=httpx2.AsyncHTTPTransport(**transport), **client)
        background_loop()  # No thread can be started at exit.
        weakref.finalize(self, _settle, self._server, self._sync, self._async, os.getpid())
        self.properties: dict[str, Any] = self._sync.get("/props").json()
        self.context: int = self.properties["default_generation_settings"]["n_ctx"]
        """The most tokens of one call."""
        self._pool, self._slots = context, slots
        self._calls: list[_Call] = []
        self._moved = asyncio.Event()

    def ask(self, path: str, **request: Any) -> dict[str, Any]:
        return _checked(self._sync.post(path, json=request).json())

    def _fits(self, call: _Call) -> bool:
        """First come, first served. llama.cpp would admit a call too many, and then fail them all."""
        ahead = self._calls[: self._slots]
        return call in ahead and sum(c.tokens for c in ahead[: ahead.index(call) + 1]) <= self._pool

    async def complete(
        self, prompt: list[int], max_tokens: int, **sampling: Any
    ) -> AsyncGenerator[dict[str, Any], None]:
        """The server's events, of which the last has `stop` set. An empty one is a sign of life."""
        request = {"prompt": prompt, "n_predict": max_tokens, "stream": True, "return_progress": True}
        self._calls.append(call := _Call(len(prompt) + max_tokens))
        try:
            while not self._fits(call):
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._moved.wait(), 1)
                yield {}
            async with self._async.stream("POST", "/completion", json=request | sampling) as response:
                async for line in response.aiter_lines():
                    is_event = line.startswith(("data: ", "{"))
                    yield _checked(json.loads(line.removeprefix("data: "))) if is_event else {}
        except httpx2.TransportError as error:
            raise CallError(f"llama.cpp stopped answering: {error!r}. Start again.") from error
        finally:
            self._calls.remove(call)
            self._moved.set()
            self._moved = asyncio.Event()
