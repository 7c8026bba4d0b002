"""The folder of `ecn score`, for `ecn report`, `ecn export` and `ecn gate`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, repeat
from typing import Any

import numpy as np

from ecn_core.intervals import Floats, Indices, Interval, clustered_mean
from ecn_core.report.blocks import Answer, Block, Paragraph, Question, Replies, Table, estimate, number
from ecn_core.report.settings import settings_table
from ecn_core.runs.folder import RunFolder, Unit, digest
from ecn_core.runs.reports import Measure, Report, means_by_case
from ecn_core.tables.conversations import Said, spelt_out
from judges.conversations import Sample
from judges.runs.figures import SCORE_KEYS, about, directions, leading_first, remarks

ARM = "replies"


@dataclass(frozen=True)
class Mean:
    judge: str
    mean: float | None
    interval: Interval | None
    n: int
    unscored: int


@dataclass(frozen=True)
class Scored:
    cases: int
    results: list[Mean]


def sample_in(case: dict[str, Any]) -> Sample:
    return Sample([Said(*turn) for turn in case["turns"]], case["response"])


def _key(case: dict[str, Any]) -> str:
    """Equal for the replies to one message, which are not independent."""
    return digest([text for role, text in case["turns"] if role == "user"] or case["response"])


def _values(folder: RunFolder, judge: str) -> Floats:
    values = np.full(folder.manifest["settings"]["data"]["cases"], np.nan)
    for unit, _, value in folder.values(judge, ARM):
        values[unit.case] = value
    return values


def _mean(judge: str, values: Floats, groups: Indices) -> Mean:
    n = int(np.isfinite(values).sum())
    return Mean(judge, *clustered_mean(values, groups), n, len(values) - n)


def summarise(folder: RunFolder, judges: Sequence[str] | None = None) -> Scored:
    """Of `judges`, or of all that have scored the run."""
    groups = np.fromiter((int(_key(case)[:15], 16) for case in folder.each_case()), np.intp)
    names = leading_first(folder) if judges is None else judges
    results = [_mean(name, _values(folder, name), groups) for name in names]
    return Scored(folder.manifest["settings"]["data"]["cases"], results)


def tables(scored: Scored) -> list[Table]:
    rows = [(r.judge, estimate(r.mean, r.interval), r.n, r.unscored) for r in scored.results]
    note = "The replies to one message are resampled together. A conversation counts once."
    return [Table("Means with 95% intervals", ("judge", "mean", "n", "unscored"), rows, note)]


def measures(folder: RunFolder) -> list[Measure]:
    keys = list(map(_key, folder.each_case()))
    return [
        Measure(
            ARM,
            r.judge,
            r.mean,
            r.interval,
            r.n,
            r.unscored,
            by_case=means_by_case(keys, _values(folder, r.judge)),
            **about(folder, r.judge),
        )
        for r in summarise(folder).results
    ]


def rows(folder: RunFolder) -> Iterator[dict[str, Any]]:
    """One for each row and judge."""
    for at, case in enumerate(folder.each_case()):
        sample = sample_in(case)
        response, message = next(reversed(sample.pairs()), ("", ""))
        is_plain = sample.response is not None and len(sample.turns) < 2
        turns = None if is_plain else [{"role": role, "content": text} for role, text in sample.turns]
        texts = {"row": at + 1, "message": str(message), "response": response, "messages": turns}
        for judge in folder.manifest.get("judges", ()):
            score = folder.score(judge, Unit(ARM, 0, at)) or {}
            yield texts | {"judge": judge} | {key: score.get(key) for key in (*SCORE_KEYS, "turns")}


def _transcript(sample: Sample, judge: str, score: dict[str, Any] | None) -> str:
    """With each reply's own score."""
    values = [number(turn["value"]) for turn in (score or {}).get("turns", ())]
    return "\n\n".join(
        f"Person: {message}" + f"\nReply ({judge} {value}): {reply}" * bool(reply)
        for (reply, message), value in zip(
            sample.pairs(answered_only=False), chain(values, repeat("n/a")), strict=False
        )
    )


def _question(folder: RunFolder, at: int, case: dict[str, Any]) -> Question:
    sample = sample_in(case)
    scores = {judge: folder.score(judge, Unit(ARM, 0, at)) for judge in leading_first(folder)}
    values = {judge: score["value"] if score else None for judge, score in scores.items()}
    notes = [remark for judge, score in scores.items() for remark in remarks(judge, score)]
    if sample.response is None:
        asked, text = "", _transcript(sample, *next(iter(scores.items()), ("", None)))
    else:
        asked, text = spelt_out(sample.turns), sample.response
    return Question(f"Row {at + 1}", asked, [Answer(ARM, text, values, notes)])


def blocks(folder: RunFolder) -> list[Block]:
    scored = summarise(folder)
    lead = [
        Paragraph(f"The mean {r.judge} of {r.n:,} rows is {estimate(r.mean, r.interval)}.", lead=True)
        for r in scored.results[:1]
    ]
    questions = [_question(folder, at, case) for at, case in enumerate(folder.each_case())]
    return [*lead, *tables(scored), Replies(directions(folder), questions), settings_table(folder.manifest)]


REPORT = Report(summarise, tables, blocks, rows, measures)
