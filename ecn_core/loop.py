"""One background event loop, through which sync and async callers share one implementation.

HTTP pools and the vLLM engine belong to the loop that first used them. Keeping them all on this one
lets a provider serve any thread and any number of short-lived loops.
"""

import asyncio
import os
import queue
import threading
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import aclosing
from contextvars import Context
from typing import Any, TypeVar

T = TypeVar("T")

_END: Any = object()
_lock = threading.Lock()
_loops: dict[int, asyncio.AbstractEventLoop] = {}  # By process, since a fork does not copy the thread.


def _report(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """All but one harmless error: anyio may wake a read on a Unix socket just after it was cancelled."""
    if not isinstance(context.get("exception"), asyncio.InvalidStateError):
        loop.default_exception_handler(context)


def background_loop() -> asyncio.AbstractEventLoop:
    with _lock:
        if os.getpid() not in _loops:
            loop = _loops[os.getpid()] = asyncio.new_event_loop()
            # Blocking chat models run in these threads; the default of cores + 4 would cap concurrency.
            loop.set_default_executor(ThreadPoolExecutor(256, "ecn-call"))
            loop.set_exception_handler(_report)
            threading.Thread(target=loop.run_forever, name="ecn-loop", daemon=True).start()
        return _loops[os.getpid()]


def in_background() -> bool:
    """Whether this code runs on the background loop, which means that its caller is synchronous."""
    try:
        return asyncio.get_running_loop() is _loops.get(os.getpid())
    except RuntimeError:
        return False


def run_sync(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine with the caller's context. On Ctrl-C, cancel it and let it clean up."""
    if in_background():
        work.close()
        raise RuntimeError("A blocking call was made from async code. Use the async method instead.")
    finished = threading.Event()

    async def watched() -> T:
        try:
            return await work
        finally:
            finished.set()

    future = asyncio.run_coroutine_threadsafe(watched(), background_loop())
    try:
        return future.result()
    except KeyboardInterrupt:
        future.cancel()
        finished.wait(10)
        raise


async def run_in_background(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine on the background loop and wait for it from any loop."""
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, background_loop()))


def _pump(source: AsyncGenerator[T, None], put: Callable[[T], object]) -> Future[None]:
    async def pump() -> None:
        async with aclosing(source):
            async for item in source:
                put(item)

    # An empty context hides the caller's LangChain callbacks from any client inside the source.
    future = Context().run(asyncio.run_coroutine_threadsafe, pump(), background_loop())
    future.add_done_callback(lambda _: put(_END))
    return future


def iterate(source: AsyncGenerator[T, None]) -> Generator[T, None, None]:
    """Run `source` on the background loop and read it from a thread. Closing the reader stops it."""
    items: queue.SimpleQueue[T] = queue.SimpleQueue()
    future = _pump(source, items.put)
    try:
        while (item := items.get()) is not _END:
            yield item
        future.result()
    finally:
        future.cancel()


async def aiterate(source: AsyncGenerator[T, None]) -> AsyncGenerator[T, None]:
    """Run `source` on the background loop and read it from any loop. Cancelling the reader stops it."""
    items: asyncio.Queue[T] = asyncio.Queue()
    loop = asyncio.get_running_loop()
    future = _pump(source, lambda item: loop.is_closed() or loop.call_soon_threadsafe(items.put_nowait, item))
    try:
        while (item := await items.get()) is not _END:
            yield item
        future.result()
    finally:
        future.cancel()


async def together(works: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Run coroutines side by side. The first to fail cancels the others, and its own error is raised."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(work) for work in works]
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from errors.exceptions[0].__cause__
    return [task.result() for task in tasks]
