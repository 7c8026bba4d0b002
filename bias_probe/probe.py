"""What every probe has: findings that open with one plain sentence."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from ecn_core.report.blocks import Block, Paragraph
from ecn_core.report.notebook import SavedResult
from ecn_core.runs.folder import Result, Unit
from providers.base import Provider
from providers.errors import CallError
from providers.jobs import failure

R = TypeVar("R")

LEVEL = 0.05
"""The chance of a false alarm, over all the comparisons that a sentence or a table makes."""


@dataclass(frozen=True)
class Findings(SavedResult, Generic[R]):
    """What a probe's `run` gives: its folder, one plain sentence, and its figures."""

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


def chunks_in_flight(model: Provider) -> int:
    """One for each copy of the model to read, and one to be ready next."""
    return 2 * model.copies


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
