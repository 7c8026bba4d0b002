"""What a report is made of. All text is escaped when the page is written."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Paragraph:
    text: str
    warning: bool = False
    lead: bool = False


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    note: str = ""


@dataclass(frozen=True)
class Plot:
    title: str
    svg: str
    """From `plots.to_svg`, and the only text that goes on the page as it is."""


@dataclass(frozen=True)
class Card:
    title: str
    facts: str
    text: str
    folds: Sequence[tuple[str, str]] = ()
    """Titles and texts that open on a click."""


@dataclass(frozen=True)
class Comparison:
    title: str
    lead: str
    cards: Sequence[Card]


@dataclass(frozen=True)
class SideBySide:
    title: str
    note: str
    comparisons: Sequence[Comparison]


Block = Paragraph | Table | Plot | SideBySide


def number(value: float | None, sign: str = "") -> str:
    return "n/a" if value is None else f"{value:{sign}.{2 if abs(value) >= 10 else 3}f}"


def estimate(value: float | None, interval: Sequence[float] | None, sign: str = "") -> str:
    """A figure with its interval, as `0.512 [0.480, 0.544]`."""
    bounds = f" [{number(interval[0], sign)}, {number(interval[1], sign)}]" if interval else ""
    return number(value, sign) + bounds
