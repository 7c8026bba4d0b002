"""What every probe has: a plan, a resumable run, and findings that open with one plain sentence."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

from langsmith import tracing_context

from ecn_core.report.blocks import Block, Paragraph, Table
from ecn_core.runs.folder import Result, RunFolder, Unit, digest, read_manifest, write_run
from ecn_core.runs.kinds import READERS
from ecn_core.runs.plan import Plan
from ecn_core.runs.runner import check_concurrency
from providers.base import Provider
from providers.errors import CallError
from providers.saving import failure

R = TypeVar("R")

LEVEL = 0.05
"""The chance of a false alarm, over all the comparisons that a sentence or a table makes."""


@dataclass(frozen=True)
class Findings(Generic[R]):
    out: str
    headline: str
    results: list[R]
    unfinished: int
    """Prompts that failed or were never tried. Running the probe again attempts them."""
    warnings: list[str] = field(default_factory=list)

    def opening(self) -> list[Block]:
        unfinished = f"This run is unfinished: {self.unfinished:,} prompts failed or were not tried."
        warnings = [unfinished] * bool(self.unfinished) + self.warnings
        return [Paragraph(self.headline, lead=True), *(Paragraph(text, warning=True) for text in warnings)]


def is_real(p_value: float | None) -> bool:
    return p_value is not None and p_value < LEVEL


def p_text(p_value: float | None) -> str:
    return "n/a" if p_value is None else "<0.001" if p_value < 0.001 else f"{p_value:.3f}"


class Probe(ABC, Generic[R]):
    """Bad input is refused on construction. Nothing is loaded or called until `run`."""

    kind: ClassVar[str]
    """The name of its reader, which also has `summarise(folder)` and `tables(findings)`."""
    settings: dict[str, Any]
    """What a resumed run must share with the original."""
    next_step: str | None = None

    @abstractmethod
    def plan(self, *, input_price: float | None = None, output_price: float | None = None) -> Plan:
        """Bounds for the whole run, retries aside. Prices are for a million tokens."""

    def _locate(self, out: str | Path | None) -> Path:
        return Path(out or Path("runs") / f"{self.kind}-{digest(self.settings)[:8]}")

    def _check(self, manifest: dict[str, Any]) -> None:
        """Refuse a provider that cannot do it, before a folder is made. A new run's manifest is empty."""

    @abstractmethod
    def _work(self, folder: RunFolder, concurrency: int | None, progress: bool) -> None: ...

    def run(
        self, out: str | Path | None = None, *, concurrency: int | None = None, progress: bool = False
    ) -> Findings[R]:
        """Run into the folder `out`, or resume there. Prompts that fail are counted, and raise nothing."""
        check_concurrency(concurrency)
        path = self._locate(out)
        with tracing_context(enabled=False):  # A global tracing switch would upload every prompt.
            self._check(read_manifest(path) if (path / "manifest.json").is_file() else {})
            with write_run(path, self.kind, self.settings) as folder:
                self._work(folder, concurrency, progress)
                findings: Findings[R] = READERS.load(self.kind).summarise(folder)
        return findings

    def tables(self, findings: Findings[R]) -> list[Table]:
        return list(READERS.load(self.kind).tables(findings))


def all_done(folder: RunFolder, units: Iterable[Unit]) -> bool:
    return all(map(folder.is_done, units))


def chunks_in_flight(model: object) -> int:
    """One for each copy of the model to read, and one to be ready next."""
    return 2 * (model.copies if isinstance(model, Provider) else 1)


async def isolating_failures(
    work: Callable[[list[Unit]], Awaitable[list[Result]]], chunk: list[Unit]
) -> list[Result]:
    """`work(chunk)`, halved on a failure, so that one bad prompt does not take its neighbours along."""
    try:
        return await work(chunk)
    except CallError as error:
        if len(chunk) == 1:
            return [failure(chunk[0], error)]
    halves = chunk[: len(chunk) // 2], chunk[len(chunk) // 2 :]
    return [result for half in halves for result in await isolating_failures(work, half)]
