"""What a kind of run offers to `ecn report`, `ecn export` and `ecn gate`."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

from ecn_core.errors import InputError
from ecn_core.registry import Registry
from ecn_core.report.blocks import Block
from ecn_core.runs.folder import RunFolder

READERS = Registry("reader")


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
    """False for a figure that never has an interval, which a comparison with a baseline passes over."""
    ceiling: float = math.inf
    """What the figure cannot exceed. A limit there must be in the wrong unit."""

    @property
    def label(self) -> str:
        return f"{self.arm}/{self.name}"


class Reader(Protocol):
    """Registered in `ecn.readers` under the manifest's `kind`. That group is not for plugins."""

    def measures(self, folder: RunFolder) -> list[Measure]: ...

    def blocks(self, folder: RunFolder) -> list[Block]: ...

    def rows(self, folder: RunFolder) -> Iterator[dict[str, Any]]:
        """Tidy rows, all with the same keys."""


def reader_for(folder: RunFolder) -> Reader:
    # A folder may come from a stranger, so it can name a registered reader but never an import path.
    kind = folder.manifest["kind"]
    if kind not in READERS:
        raise InputError(
            f"{folder.path} holds a run of the kind {kind!r}, which has no report. If it is a part of "
            "another run, give that run's folder."
        )
    reader: Reader = READERS.load(kind)
    return reader
