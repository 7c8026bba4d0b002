"""Work through a job's units: concurrently, with progress, and skipping what is done."""

from collections.abc import Awaitable, Callable, Iterable

from ecn_core.errors import EcnError
from ecn_core.loop import run_sync, together
from ecn_core.notices import notify
from ecn_core.runs.folder import Result, RunFolder, Unit
from ecn_core.terminal import progress_bar

_HOPELESS = 50
_NOTICES = 3


def run_units(
    folder: RunFolder,
    units: Iterable[Unit],
    total: int,
    work: Callable[[Unit], Awaitable[Result]],
    *,
    concurrency: int,
    progress: bool,
) -> None:
    """Save `work(unit)` for each unit that is not done. `units` is read lazily.

    A result with an `error` is counted, and the job goes on. An exception stops it. So does a long
    streak of errors, which means that the provider is down or set up wrongly, unless they are marked
    `permanent`: those recur on every resume, and must not keep the job from its other cases.
    """
    pending = (unit for unit in units if not folder.is_done(unit))
    failures = streak = 0

    async def worker() -> None:
        nonlocal failures, streak
        for unit in pending:
            result = await work(unit)
            folder.save_result(result)
            bar.advance(task)
            if "error" not in result.data:
                streak = 0
                continue
            failures, streak = failures + 1, streak + 1
            if failures <= _NOTICES:
                notify(f"Case {unit.case + 1}, run {unit.run + 1}, {unit.arm}: {result.data['error']}")
            if streak >= _HOPELESS and not result.data.get("permanent"):
                raise EcnError(f"Stopped after {streak} failures in a row. The last: {result.data['error']}")

    with progress_bar(progress) as bar:
        task = bar.add_task("Generating", total=total, completed=folder.count_done())
        run_sync(together(worker() for _ in range(min(concurrency, total))))
