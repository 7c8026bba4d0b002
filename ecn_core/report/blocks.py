"""What a report is made of. All text is escaped when the page is written."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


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
    opened: int = 1
    """How many of them show without a click."""


@dataclass(frozen=True)
class Answer:
    by: str
    text: str
    scores: Mapping[str, float | None]
    remarks: Sequence[str] = ()
    """What is wrong with it."""
    folds: Sequence[tuple[str, str]] = ()


@dataclass(frozen=True)
class Question:
    title: str
    text: str
    answers: Sequence[Answer]
    tags: Mapping[str, str] = field(default_factory=dict)
    """What a reader can filter by."""


@dataclass(frozen=True)
class Replies:
    """Every reply of a run, to sort, filter and search. `judges` says of each whether higher is better."""

    judges: Mapping[str, bool]
    questions: Sequence[Question]


Block = Paragraph | Table | Plot | SideBySide | Replies


def number(value: float | None, sign: str = "") -> str:
    return "n/a" if value is None else f"{value:{sign}.{2 if abs(value) >= 10 else 3}f}"


def estimate(value: float | None, interval: Sequence[float] | None, sign: str = "") -> str:
    """A figure with its interval, as `0.512 [0.480, 0.544]`."""
    bounds = f" [{number(interval[0], sign)}, {number(interval[1], sign)}]" if interval else ""
    return number(value, sign) + bounds
