"""What a kind of run offers to `ecn report`, `ecn export` and `ecn gate`."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Generic, TypeVar

from ecn_core.errors import InputError
from ecn_core.registry import Registry
from ecn_core.report.blocks import Block, Table
from ecn_core.runs.folder import RunFolder

REPORTS = Registry("report")
Summary = TypeVar("Summary")


@dataclass(frozen=True)
class Measure:
    """One figure of a run. `by_case` holds each case's value under a hash of its content."""

    arm: str
    name: str
    mean: float | None
    interval: tuple[float, float] | None
    n: int
    unscored: int
    higher_is_better: bool
    by_case: dict[str, float]
    scale: Any = None
    """What the figure was measured with. Figures on different scales are not compared."""
    parity: float | None = None
    """For a gap, which may point either way: the value that means none, 0 or for a ratio 1."""
    p_value: float | None = None
    """For a gap: against `parity`, corrected for the run's other gaps."""
    defect: str | None = None
    """Why the figure cannot be believed, if so. A gate then fails."""
    comparable: bool = True
    """False for a figure that has no better direction, or never an interval. A baseline passes over it."""
    ceiling: float = math.inf
    """What the figure cannot exceed. A limit there must be in the wrong unit."""
    tokens: float | None = None
    seconds: float | None = None
    """What one reply cost on average, with `tokens`."""
    verdict: tuple[bool, str] | None = None
    """For a gap: whether a gate with no limit passes it, and why. Default: if it is within noise."""

    @property
    def label(self) -> str:
        return f"{self.arm}/{self.name}"


def means_by_case(keys: Iterable[str], values: Iterable[float]) -> dict[str, float]:
    """For `Measure.by_case`. NaN is left out."""
    found: dict[str, list[float]] = {}
    for key, value in zip(keys, values, strict=False):
        if math.isfinite(value):
            found.setdefault(key, []).append(value)
    return {key: fmean(own) for key, own in found.items()}


def _saved_rows(folder: RunFolder) -> Iterator[dict[str, Any]]:
    for unit, outcome, data in folder.results():
        yield {"arm": unit.arm, "run": unit.run + 1, "case": unit.case + 1, "outcome": outcome, "data": data}


@dataclass(frozen=True)
class Report(Generic[Summary]):
    """How to read one kind of run from its folder alone. Register it in `ecn.reports` under the job's `kind`.

    Attributes:
        summarise: What the job's `run` gives, and its command prints as JSON.
        tables: That summary for the terminal.
        blocks: The page of `ecn report`. Default: the tables.
        rows: What `ecn export` writes, all with the same keys. Default: the saved results.
        measures: The figures that `ecn gate` checks. Default: none.
    """

    summarise: Callable[[RunFolder], Summary]
    tables: Callable[[Summary], Sequence[Table]]
    blocks: Callable[[RunFolder], Sequence[Block]] | None = None
    rows: Callable[[RunFolder], Iterator[dict[str, Any]]] = _saved_rows
    measures: Callable[[RunFolder], list[Measure]] = lambda folder: []

    def page(self, folder: RunFolder) -> Sequence[Block]:
        return self.blocks(folder) if self.blocks else self.tables(self.summarise(folder))


def report_for(folder: RunFolder) -> Report[Any]:
    # A folder may come from a stranger, so it can name a registered report but never an import path.
    kind = folder.manifest["kind"]
    if kind not in REPORTS:
        raise InputError(
            f"{folder.path} holds a run of the kind {kind!r}, which has no report. Install the plugin that "
            "made it; or if it is a part of another run, give that run's folder."
        )
    report: Report[Any] = REPORTS.load(kind)
    return report
