"""A compiled LangGraph that also guards what only the whole run can see."""

import asyncio
import threading
import time
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import aclosing, nullcontext
from typing import Any, cast
from weakref import WeakValueDictionary

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import ensure_config
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.constants import CONFIG_KEY_CHECKPOINTER
from langgraph.graph.state import CompiledStateGraph

from ecn_core.errors import EcnError
from ecn_core.loop import per_process, stoppable
from ecn_core.text import encodable
from graphs.inputs import check_keys
from graphs.state import CascadeInput, CascadeState, LooseInput, TurnState

_PATIENCE = 600  # Seconds.
_PATIENCE_WITH_ONESELF = 3  # Time enough to finalise a stream that the caller has dropped.
_POLL = 0.005


class _ThreadLock:
    """One turn at a time. Else both would start from one checkpoint, and the later would erase the other."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holder: object = None

    def waits(self, caller: object) -> Iterator[float]:
        """The pauses to make until the lock is the caller's."""
        started = time.monotonic()
        while not self._lock.acquire(blocking=False):
            if time.monotonic() - started > (_PATIENCE_WITH_ONESELF if self._holder == caller else _PATIENCE):
                raise EcnError("Another turn is under way on this thread. Finish or close its stream first.")
            yield _POLL
        self._holder = caller

    def __enter__(self) -> None: ...

    def __exit__(self, *_: object) -> None:
        self._holder = None
        self._lock.release()


_threads = per_process(lambda: (threading.Lock(), WeakValueDictionary[str, _ThreadLock]()))


class Graph(CompiledStateGraph[TurnState, None, LooseInput | CascadeInput, CascadeState]):
    """`invoke`, `batch` and `astream_events` all come through these two methods."""

    def _prepare(self, input: Any, config: RunnableConfig | None, options: dict[str, Any]) -> tuple[Any, Any]:
        """The input to run, and the thread's lock if it needs one. It completes `options`."""
        passed = (config or {}).get("configurable", {})
        own_thread = "thread_id" in passed and "checkpoint_ns" not in passed  # As when a tool calls it.
        config = ensure_config(config)
        given = self.config.get("configurable", {}) if self.config else {}
        given = {**given, **config["configurable"]}
        saves = self.checkpointer is not False and (self.checkpointer or given.get(CONFIG_KEY_CHECKPOINTER))
        if saves and options.get("durability") is None:
            options["durability"] = "exit"  # Else every stage stores the whole conversation again.
        if "langgraph_node" in config["metadata"] and not own_thread:
            return input, None  # A parent graph passes all its keys, and owns the thread.
        if isinstance(input, Mapping):
            check_keys(input)
            texts = {key: encodable(value) for key, value in input.items() if isinstance(value, str)}
            input = {"draft": None, **input, **texts}  # Not the draft of the thread's last turn.
        if not saves:
            return input, None
        # Two savers may share a database, but not their memory.
        store = id(self.checkpointer) if isinstance(self.checkpointer, InMemorySaver) else ""
        guard, locks = _threads()
        with guard:
            return input, locks.setdefault(f"{store} {given.get('thread_id')}", _ThreadLock())

    def stream(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Iterator[Any]:
        input, lock = self._prepare(input, config, options)
        for pause in lock.waits(threading.current_thread()) if lock else ():
            time.sleep(pause)
        with lock or nullcontext():
            yield from stoppable(cast(Any, super().stream(input, config, **options)))

    async def astream(
        self, input: Any, config: RunnableConfig | None = None, **options: Any
    ) -> AsyncIterator[Any]:
        input, lock = self._prepare(input, config, options)
        for pause in lock.waits(asyncio.current_task()) if lock else ():
            await asyncio.sleep(pause)
        with lock or nullcontext():
            async with aclosing(cast(Any, super().astream(input, config, **options))) as items:
                async for item in items:
                    yield item
