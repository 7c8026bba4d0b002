"""Work through a job's units: concurrently, with progress, and skipping what is done."""

from collections.abc import Awaitable, Callable, Iterable, Iterator
from itertools import islice

from ecn_core.errors import EcnError, InputError
from ecn_core.loop import run_sync, together
from ecn_core.notices import notify
from ecn_core.runs.folder import Result, RunFolder, Unit
from ecn_core.terminal import printable, progress_bar

_HOPELESS = 50
_NOTICES = 3


def check_concurrency(concurrency: int | None) -> None:
    if concurrency is not None and concurrency < 1:
        raise InputError(f"Concurrency must be at least 1, not {concurrency}.")


def run_chunks(
    folder: RunFolder,
    units: Iterable[Unit],
    total: int,
    work: Callable[[list[Unit]], Awaitable[list[Result]]],
    *,
    size: int,
    concurrency: int,
    progress: bool,
    label: str = "Generating",
) -> None:
    """Save `work(chunk)` for the units that are not done, `size` at a time. `units` is read lazily.

    A result with an `error` is counted, and the job goes on. An exception stops it. So does a long
    streak of errors, which means that the provider is down or set up wrongly, unless they are marked
    `permanent`: those recur on every resume, and must not keep the job from its other cases.
    """
    check_concurrency(concurrency)
    failures = streak = 0

    def not_done() -> Iterator[Unit]:
        skipped = 0
        for unit in units:
            if folder.is_done(unit):
                skipped += 1
                continue
            if skipped:  # A reset, so that what was done before does not count as speed.
                bar.reset(task, completed=int(bar.tasks[task].completed) + skipped)
                skipped = 0
            yield unit
        bar.advance(task, skipped)

    def count(result: Result) -> None:
        nonlocal failures, streak
        if "error" not in result.data:
            streak = 0
            return
        failures, streak, unit = failures + 1, streak + 1, result.unit
        if failures <= _NOTICES:
            notify(f"Case {unit.case + 1}, run {unit.run + 1}, {unit.arm}: {result.data['error']}")
        if streak >= _HOPELESS and not result.data.get("permanent"):
            raise EcnError(f"Stopped after {streak} failures in a row. The last: {result.data['error']}")

    async def worker() -> None:
        while chunk := list(islice(pending, size)):
            results = await work(chunk)
            folder.save_results(results)
            bar.advance(task, len(results))
            for result in results:
                count(result)

    with progress_bar(progress) as bar:
        task, pending = bar.add_task(printable(label), total=total), not_done()
        run_sync(together(worker() for _ in range(min(concurrency, total))))


def run_units(
    folder: RunFolder,
    units: Iterable[Unit],
    total: int,
    work: Callable[[Unit], Awaitable[Result]],
    *,
    concurrency: int,
    progress: bool,
) -> None:
    """`run_chunks` for work that takes one unit at a time."""

    async def one(chunk: list[Unit]) -> list[Result]:
        return [await work(*chunk)]

    run_chunks(folder, units, total, one, size=1, concurrency=concurrency, progress=progress)
