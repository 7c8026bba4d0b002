"""The one lifecycle of evaluations, probes and training: plan, run into a folder, resume, sum up."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any, ClassVar, Generic, Self

from langsmith import tracing_context

from ecn_core.errors import InputError
from ecn_core.runs.folder import FAILED, RunFolder, Unit, digest, read_manifest, read_run, write_run
from ecn_core.runs.plan import Allowance, Plan
from ecn_core.runs.reports import Report, Summary
from ecn_core.runs.runner import check_concurrency
from ecn_core.runs.spending import prices_of

CANCELLED = "cancelled"
"""The outcome of a saved call that was given up half way. A resumed job makes it again."""


class Job(ABC, Generic[Summary]):
    """Long work that is saved as it goes. It refuses bad input when made, and calls nothing until `run`.

    Attributes:
        kind: Its name in a manifest, and that of its report in `ecn.reports`.
        folder_prefix: Starts the name of its default folder, if that is not `kind`.
        report: How its folder is read.
        settings: JSON that a resumed run must share with the original.
        next_step: What its command suggests at the end.
    """

    kind: ClassVar[str]
    folder_prefix: ClassVar[str | None] = None
    report: ClassVar[Report[Any]]
    settings: dict[str, Any]
    next_step: str | None = None

    @abstractmethod
    def work(self, folder: RunFolder, concurrency: int | None, progress: bool) -> None:
        """Do whatever the folder still lacks."""

    def units(self) -> Iterable[Unit]:
        """The pieces of the work, each of which ends in one result."""
        return ()

    def allowance(self, unit: Unit) -> Allowance:
        """The most that a unit can use of a model."""
        return Allowance()

    def shape(self) -> tuple[int, int]:
        """How many cases and runs a plan speaks of."""
        return len({unit.case for unit in self.units()}), len({unit.run for unit in self.units()})

    def prepare(self, manifest: dict[str, Any]) -> None:
        """Load and check what is needed, before a folder is made. A new run's manifest is empty."""

    def is_finished(self, folder: RunFolder) -> bool:
        """After `work`: whether another run would have nothing to try again."""
        failed = folder.results() if FAILED in folder.outcomes() else ()
        return all(result.outcome != FAILED or result.data.get("permanent") for result in failed)

    def _is_history(self, path: Path) -> bool:
        try:
            with read_run(path) as folder:
                if "finished" in folder.manifest:
                    return bool(folder.manifest["finished"])
                return all(map(folder.is_done, self.units()))  # Not every release has noted it.
        except InputError:  # Damaged, so it cannot be resumed.
            return _holds_run(path)

    def locate(self, out: str | Path | None) -> tuple[Self, Path]:
        """The job as it is to be run, and its folder. Without `out`, only an unfinished run is resumed.

        A finished one is history: the model may have changed since, so the same command asks again.
        """
        if out:
            return self, Path(out)
        name = f"{self.folder_prefix or self.kind}-{digest(self.settings)[:8]}"
        paths = (Path("runs", f"{name}-{number}" if number > 1 else name) for number in count(1))
        return self, next(path for path in paths if not self._is_history(path))

    @staticmethod
    def unsaved(folder: RunFolder | None, unit: Unit, most: Allowance) -> Allowance:
        """`most`, less what the folder holds of the unit."""
        if folder is None:
            return most
        if folder.is_done(unit):
            return Allowance()
        saved = sum(call["outcome"] != CANCELLED for call in folder.calls(unit).values())
        return replace(most, calls=max(0, most.calls - saved))

    def remaining(self, folder: RunFolder | None) -> Allowance:
        """What is left to do, given what `folder` holds."""
        return sum((self.unsaved(folder, unit, self.allowance(unit)) for unit in self.units()), Allowance())

    def summary(self, folder: RunFolder) -> Summary:
        summary: Summary = self.report.summarise(folder)
        return summary

    def plan(
        self,
        out: str | Path | None = None,
        *,
        input_price: float | None = None,
        output_price: float | None = None,
    ) -> Plan:
        """The most that `run(out)` can cost. Nothing is called or written.

        Args:
            out: The run folder. What it holds already is not counted.
            input_price: Of a million tokens read.
            output_price: Of a million tokens written.
        """
        job, path = self.locate(out)
        with read_run(path) if _holds_run(path) else nullcontext() as folder:
            if folder:
                folder.check("settings", job.settings)
            return Plan.of(*job.shape(), job.remaining(folder), prices_of(input_price, output_price))

    def run(
        self,
        out: str | Path | None = None,
        *,
        concurrency: int | None = None,
        progress: bool = False,
        input_price: float | None = None,
        output_price: float | None = None,
    ) -> Summary:
        """Run or resume, and sum up. Units that fail are counted, and raise nothing.

        Args:
            out: The run folder. Default: one in `runs`.
            concurrency: Calls in flight. Default: what suits the provider.
            progress: Whether to show a progress bar.
            input_price: Of a million tokens read. With both prices, the run has a cost.
            output_price: Of a million tokens written.
        """
        check_concurrency(concurrency)
        prices = prices_of(input_price, output_price)
        job, path = self.locate(out)
        with tracing_context(enabled=False):  # A global tracing switch would upload every prompt.
            job.prepare(read_manifest(path) if _holds_run(path) else {})
            with write_run(path, self.kind, job.settings) as folder:
                folder.note(finished=False, **{"prices": prices} if prices else {})
                job.work(folder, concurrency, progress)
                folder.note(finished=job.is_finished(folder))
                return job.summary(folder)


def _holds_run(path: Path) -> bool:
    return (path / "manifest.json").is_file()
