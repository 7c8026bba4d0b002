"""Read filled-in sheets: which pipeline people prefer, and how often each judge agrees with them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
from statsmodels.stats.proportion import proportion_confint

from ecn_core.errors import InputError
from ecn_core.intervals import Interval
from ecn_core.report.blocks import Table, estimate
from ecn_core.runs.folder import RunFolder, read_run
from ecn_core.tables import Column, Row, read_table
from ecn_core.tables.lines import plain
from graphs.review.sheet import CODE, VERDICT, Pair, pairs_in, pipelines_of
from judges.runs.figures import directions

_COLUMNS = Column("pair", (CODE,)), Column("better", (VERDICT, "better", "winner", "verdict", "choice"))
_POINTS_OF_A = {
    **dict.fromkeys(["a", "replya", "1", "left", "first"], 1.0),
    **dict.fromkeys(["b", "replyb", "2", "right", "second"], 0.0),
    **dict.fromkeys(["=", "tie", "t", "draw", "same", "equal", "both", "neither", "ab"], 0.5),
}


@dataclass(frozen=True)
class Share:
    """Of the pairs that a pipeline is in. A tie is half a win."""

    pipeline: str
    against: list[str]
    share: float | None
    interval: Interval | None
    wins: int
    ties: int
    losses: int


@dataclass(frozen=True)
class Agreement:
    """Of the `n` pairs in which people chose one reply. Where the judge scores both alike, that is half."""

    judge: str
    agreement: float | None
    interval: Interval | None
    n: int


@dataclass(frozen=True)
class Review:
    answered: int
    blank: int
    results: list[Share]
    judges: list[Agreement]


def _points(row: Row) -> float | None:
    return _POINTS_OF_A.get(plain(row["better"]) or row["better"].lstrip("'"))


def _rate(points: Sequence[tuple[Pair, float]]) -> tuple[float | None, Interval | None]:
    """With Wilson's interval. Verdicts on one message are not independent, so its size is the messages."""
    if not points:
        return None, None
    rate, size = float(np.mean([own for _, own in points])), len({pair.units[0].case for pair, _ in points})
    low, high = proportion_confint(rate * size, size, method="wilson")
    return rate, (float(low), float(high))


def _share(name: str, verdicts: Iterable[tuple[Pair, float]]) -> Share:
    own = [(pair, a if pair.units[0].arm == name else 1 - a) for pair, a in verdicts if name in _arms(pair)]
    wins, ties, losses = (sum(points == value for _, points in own) for value in (1, 0.5, 0))
    against = sorted({arm for pair, _ in own for arm in _arms(pair)} - {name})
    return Share(name, against, *_rate(own), wins, ties, losses)


def _arms(pair: Pair) -> list[str]:
    return [unit.arm for unit in pair.units]


def _agreements(folder: RunFolder, verdicts: Sequence[tuple[Pair, float]]) -> Iterator[Agreement]:
    for judge, higher_is_better in directions(folder).items():
        agreed = []
        for pair, points in verdicts:
            a, b = ((folder.score(judge, unit) or {}).get("value") for unit in pair.units)
            if points != 0.5 and a is not None and b is not None:
                agreed.append((pair, 0.5 if a == b else float(((a > b) == higher_is_better) == points)))
        yield Agreement(judge, *_rate(agreed), len(agreed))


def read_review(
    run: str | Path,
    sheets: Sequence[str | Path],
    *,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
) -> Review:
    """Each pipeline's share of wins, and each judge's agreement. Rows that are left blank do not count.

    Args:
        run: The evaluation whose sheet it is.
        sheets: One for each person, in any form in which a spreadsheet saves it.
        columns: `pair` or `better`, to its header in these files.
        encoding: Where it is not UTF or cp1252.
    """
    if isinstance(sheets, str | Path):
        raise InputError("Give a list of sheets.")
    with read_run(run) as folder:
        names, settings = pipelines_of(folder), folder.manifest["settings"]
        places = product(range(settings["data"]["cases"]), range(settings["runs"]))
        pairs = {pair.code: pair for place in places for pair in pairs_in(folder, names, *place)}

        def fault(row: Row) -> str | None:
            if row["pair"].lower() not in pairs:
                return f"'{row['pair'][:20]}' is no pair of {run}. Give the run that the sheet was made from"
            is_unclear = row["better"] and _points(row) is None
            return f"'{row['better'][:20]}' is no verdict. Write A, B or tie" if is_unclear else None

        rows = [
            row for sheet in sheets for row in read_table(sheet, _COLUMNS, columns, encoding, check=fault)
        ]
        verdicts = [(pairs[row["pair"].lower()], a) for row in rows if (a := _points(row)) is not None]
        if not verdicts:
            raise InputError(
                f"No verdict is filled in. Write A, B or tie under '{VERDICT}', and save the sheet."
            )
        shares = [share for name in names if (share := _share(name, verdicts)).against]
        return Review(len(verdicts), len(rows) - len(verdicts), shares, list(_agreements(folder, verdicts)))


def tables(review: Review) -> list[Table]:
    shares = Table(
        "People's verdict",
        ["pipeline", "against", "share of wins [95%]", "wins", "ties", "losses"],
        [
            [s.pipeline, ", ".join(s.against), estimate(s.share, s.interval), s.wins, s.ties, s.losses]
            for s in review.results
        ],
        f"{review.answered} pairs are filled in, and {review.blank} blank. A tie is half a win.",
    )
    judges = Table(
        "How often a judge preferred the same reply",
        ["judge", "agreement [95%]", "pairs"],
        [[j.judge, estimate(j.agreement, j.interval), j.n] for j in review.judges],
        "A coin would agree half of the time.",
    )
    return [shares, *[judges] * bool(review.judges)]
