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
from contextlib import aclosing, suppress
from contextvars import Context, ContextVar, copy_context
from typing import Any, TypeVar

T = TypeVar("T")
Loop = asyncio.AbstractEventLoop

_END: Any = object()
_abandoned: ContextVar[Future[None] | None] = ContextVar("abandoned", default=None)
"""Is done once nobody reads the `stoppable` generator inside which this code runs."""


def per_process(make: Callable[[], T]) -> Callable[[], T]:
    """`make()`, once in each process: a fork copies no thread, and would share its parent's connections."""
    made: dict[int, T] = {}
    locks: dict[int, threading.Lock] = {}

    def get() -> T:
        with locks.setdefault(process := os.getpid(), threading.Lock()):
            if process not in made:
                made[process] = make()
            return made[process]

    return get


def _report(loop: Loop, context: dict[str, Any]) -> None:
    """All but one harmless error: anyio may wake a read on a Unix socket just after it was cancelled."""
    if not isinstance(context.get("exception"), asyncio.InvalidStateError):
        loop.default_exception_handler(context)


@per_process
def background_loop() -> Loop:
    loop = asyncio.new_event_loop()
    # Blocking work runs in these threads; the default of cores + 4 would cap concurrency.
    loop.set_default_executor(ThreadPoolExecutor(256, "ecn-call"))
    loop.set_exception_handler(_report)
    threading.Thread(target=loop.run_forever, name="ecn-loop", daemon=True).start()
    return loop


def in_background() -> bool:
    """Whether this code runs on the background loop, which means that its caller is synchronous."""
    try:
        return asyncio.get_running_loop() is background_loop()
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
    if abandoned := _abandoned.get():
        abandoned.add_done_callback(lambda _: future.cancel())
    try:
        return future.result()
    except KeyboardInterrupt:
        future.cancel()
        finished.wait(10)
        raise


def stoppable(items: Generator[T, None, None]) -> Generator[T, None, None]:
    """`items`, whose `run_sync` calls on any thread are cancelled by Ctrl-C or by closing this generator.

    It advances on a thread of its own. Else its clean-up would come first, and wait for those very calls.
    """
    context, abandoned = copy_context(), Future[None]()
    context.run(_abandoned.set, abandoned)
    with ThreadPoolExecutor(1, "ecn-turn") as thread:
        try:
            while (item := thread.submit(lambda: context.run(next, items, _END)).result()) is not _END:
                yield item
        finally:
            abandoned.set_result(None)
            with suppress(RuntimeError):  # Python is exiting.
                thread.submit(context.run, items.close)


async def run_in_background(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine on the background loop and wait for it from any loop."""
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, background_loop()))


def _pump(source: AsyncGenerator[T, None], put: Callable[[T], object], loop: Loop) -> Future[None]:
    async def pump() -> None:
        async with aclosing(source):
            async for item in source:
                put(item)

    # An empty context hides the caller's LangChain callbacks from any client inside the source.
    future = Context().run(asyncio.run_coroutine_threadsafe, pump(), loop)
    future.add_done_callback(lambda _: put(_END))
    return future


def iterate(source: AsyncGenerator[T, None]) -> Generator[T, None, None]:
    """Run `source` on the background loop and read it from a thread. Closing the reader stops it."""
    items: queue.SimpleQueue[T] = queue.SimpleQueue()
    future = _pump(source, items.put, background_loop())
    try:
        while (item := items.get()) is not _END:
            yield item
        future.result()
    finally:
        future.cancel()


def _mailbox() -> tuple[asyncio.Queue[Any], Callable[[Any], object]]:
    """A queue of the running loop, and the way to fill it from any thread."""
    items: asyncio.Queue[Any] = asyncio.Queue()
    loop = asyncio.get_running_loop()
    return items, lambda item: loop.is_closed() or loop.call_soon_threadsafe(items.put_nowait, item)


async def aiterate(source: AsyncGenerator[T, None], loop: Loop) -> AsyncGenerator[T, None]:
    """Run `source` on `loop` and read it from any loop. Cancelling the reader stops it."""
    items, put = _mailbox()
    future = _pump(source, put, loop)
    try:
        while (item := await items.get()) is not _END:
            yield item
        future.result()
    finally:
        future.cancel()


async def from_thread(source: Generator[T, None, None]) -> AsyncGenerator[T, None]:
    """Read a blocking generator. Its thread is a daemon, so one that hangs cannot keep Python from ending."""
    (items, put), closed, end = _mailbox(), threading.Event(), Future[None]()

    def pump() -> None:
        try:
            for item in source:
                if closed.is_set():
                    source.close()
                put(item)
            end.set_result(None)
        except BaseException as error:
            end.set_exception(error)
        put(_END)

    threading.Thread(target=pump, name="ecn-call", daemon=True).start()
    try:
        while (item := await items.get()) is not _END:
            yield item
        end.result()
    finally:
        closed.set()


async def together(works: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Run coroutines side by side. The first to fail cancels the others, and its own error is raised."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(work) for work in works]
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from errors.exceptions[0].__cause__
    return [task.result() for task in tasks]
