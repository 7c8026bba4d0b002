"""`--engine ray`: a provider whose calls are answered by one copy of a model on each Ray worker.

Only the calls travel. The job, its judges and its run folder stay on the machine that started it.
"""

import asyncio
import math
import time
from collections import Counter
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from langchain_core.messages import BaseMessage
from pydantic import Field, PrivateAttr

from ecn_core.errors import EcnError, InputError
from ecn_core.loop import run_sync, together
from ecn_core.notices import notify_once
from providers.base import Chunks, Provider, as_chunk
from providers.errors import ProviderError
from providers.probabilities import OPTIONAL_ABILITIES
from providers.ray_start import start_ray
from providers.specs import as_provider, default_spec

_RESTARTS = 5
_COOL_DOWN = 30  # Seconds.


class _Worker:
    """Runs in a Ray actor. An error meant for the user is returned, since Ray would wrap a raised one."""

    def __init__(self, spec: str, options: dict[str, Any]) -> None:
        self._spec, self._options = spec, options

    @cached_property
    def _model(self) -> Provider:
        return as_provider(self._spec, **self._options)

    async def call(self, name: str, *arguments: Any) -> Any:
        try:
            model = self._model
            if name == "facts":
                names = ("model", "label", "seeded", "suggested_concurrency", "named_server")
                offered = {name: getattr(model, name) for name in OPTIONAL_ABILITIES if hasattr(model, name)}
                return {
                    "description": model.describe(),
                    "room": model.output_limit(1) - 1,
                    **{name: getattr(model, name) for name in names},
                } | {name: None if callable(value) else value for name, value in offered.items()}
            if name == "reply":
                messages, settings = arguments
                return await model.runnable.ainvoke(messages, defaults=settings)
            method = getattr(model, name)
            return await (
                method(*arguments) if name in OPTIONAL_ABILITIES else asyncio.to_thread(method, *arguments)
            )
        except EcnError as error:
            return error


class RayChat(Provider):
    """Sends each call to the least busy worker. A worker that dies is restarted, and its calls repeated."""

    timeout: float = math.inf  # Timeouts, retries and the rate limit are those of the workers' providers.
    max_retries: int = 0

    actors: list[Any] = Field(repr=False)
    facts: dict[str, Any] = Field(default_factory=dict, repr=False)

    _busy: Counter[int] = PrivateAttr(default_factory=Counter)
    _lost: dict[int, float] = PrivateAttr(default_factory=dict)

    def __getattr__(self, name: str) -> Any:
        """It offers probabilities and embeddings if its workers do."""
        if name in OPTIONAL_ABILITIES and name in self.facts:
            return self.facts[name] or partial(self._ask, name)
        return super().__getattr__(name)  # type: ignore[misc]

    @property
    def _llm_type(self) -> str:
        return str(self.describe()["provider"])

    @property
    def label(self) -> str:
        return str(self.facts["label"])

    def describe(self) -> dict[str, Any]:
        return dict(self.facts["description"])

    @property
    def seeded(self) -> bool:  # type: ignore[override]
        return bool(self.facts["seeded"])

    @property
    def copies(self) -> int:
        return len(self.actors)

    @property
    def suggested_concurrency(self) -> int:  # type: ignore[override]
        return int(self.facts["suggested_concurrency"]) * self.copies

    def output_limit(self, max_tokens: int) -> int:
        return max_tokens + int(self.facts["room"])

    def _ask_all(self, name: str) -> list[Any]:
        return run_sync(together(self._ask(name, at=at) for at in range(self.copies)))

    def prefer_exact(self) -> None:
        self._ask_all("prefer_exact")

    def revision(self) -> dict[str, Any]:
        found: list[dict[str, Any]] = self._ask_all("revision")
        if any(revision != found[0] for revision in found):
            raise ProviderError(f"The workers have different weights or dtypes: {found}. Give all the same.")
        return found[0]

    def is_chat(self) -> bool:
        return bool(run_sync(self._ask("is_chat")))

    def _cost(self, index: int) -> tuple[bool, int]:
        """A dead worker is never busy, so one that was lost a moment ago comes last."""
        return time.monotonic() - self._lost.get(index, -math.inf) < _COOL_DOWN, self._busy[index]

    async def _ask(self, name: str, *arguments: Any, at: int | None = None) -> Any:
        from ray.exceptions import ActorUnschedulableError, OutOfMemoryError, RayActorError

        for attempt in range(_RESTARTS + 1):
            index = min(range(self.copies), key=self._cost) if at is None else at
            self._busy[index] += 1
            try:
                answer = await self.actors[index].call.remote(name, *arguments)
            except (RayActorError, ActorUnschedulableError, OutOfMemoryError):
                self._lost[index] = time.monotonic()
                notify_once(f"Ray worker {index + 1} was lost. Its calls are made again.")
                await asyncio.sleep(2**attempt)
                continue
            finally:
                self._busy[index] -= 1
            if isinstance(answer, EcnError):
                raise answer
            return answer
        raise ProviderError("Ray workers keep dying. If memory ran out, lower --workers.")

    async def _reply(self, messages: list[BaseMessage], settings: dict[str, Any], stream: bool) -> Chunks:
        yield as_chunk(await self._ask("reply", messages, settings))


def on_ray(spec: str | None = None, workers: int | None = None, **options: Any) -> RayChat:
    """A provider whose calls are spread over Ray workers, which share the processors and the `rpm` evenly.

    Args:
        spec: What each worker passes to `get_provider`.
        workers: Default: one for each GPU of the cluster, or without GPUs, one for each machine.
        **options: As for `get_provider`.
    """
    ray, spec = start_ray(), spec or default_spec()
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    on_gpu = spec.startswith(("hf:", "local:", "vllm:")) and not options.get("base_url")
    gpus = on_gpu * int(sum(node.get("GPU", 0) for node in nodes))
    workers = (gpus or len(nodes)) if workers is None else workers
    if workers < 1 or 0 < gpus < workers or not nodes:
        raise InputError(f"The cluster has {len(nodes)} machines and {gpus} GPUs, for {workers} workers.")
    if options.get("rpm"):
        options["rpm"] /= workers
    if options.get("adapter"):
        options["adapter"] = str(Path(options["adapter"]).resolve())
    threads = max(1, int(min(node["CPU"] for node in nodes)) // math.ceil(workers / len(nodes)))
    actor = ray.remote(_Worker).options(
        num_cpus=0,  # A reservation that cannot be met would wait for ever.
        num_gpus=int(gpus > 0),
        scheduling_strategy="SPREAD",
        max_restarts=_RESTARTS,
        runtime_env={"env_vars": {"OMP_NUM_THREADS": str(threads)}},
    )
    actors = [actor.remote(spec, options) for _ in range(workers)]
    facts = run_sync(RayChat(model=spec, actors=actors)._ask("facts"))
    return RayChat(model=facts["model"], actors=actors, facts=facts, named_server=facts["named_server"])
