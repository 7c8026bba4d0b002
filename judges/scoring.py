"""Score a file of replies that came from anywhere."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ecn_core.errors import InputError
from ecn_core.notices import notify
from ecn_core.tables import Column, Row, read_table
from ecn_core.terminal import progress_bar
from judges.judge import Judge, Score
from judges.specs import JudgeSpecs, get_judges, load_judges

RESPONSE = Column("response", ("response", "reply", "answer", "output", "completion", "responses", "replies"))
MESSAGE = Column(
    "message", ("message", "query", "question", "prompt", "input", "messages", "queries", "questions")
)


def score_all(
    judge: Judge, responses: Sequence[str], messages: Sequence[str], progress: bool = False
) -> list[Score]:
    scores: list[Score] = []
    with progress_bar(progress) as bar:
        task = bar.add_task(judge.name, total=len(responses))
        for start in range(0, len(responses), judge.batch_size):
            scores += judge.score(
                responses[start : start + judge.batch_size], messages[start : start + judge.batch_size]
            )
            bar.update(task, completed=len(scores))
    return scores


def texts_of(rows: Sequence[Row]) -> tuple[list[str], list[str]]:
    return [row["response"] for row in rows], [row["message"] for row in rows]


def read_for_judges(
    path: str | Path,
    specs: JudgeSpecs,
    more: Sequence[Column],
    columns: Mapping[str, str] | None,
    encoding: str | None,
    keep_unusable: bool = False,
) -> tuple[list[Judge], list[Row]]:
    """The loaded judges and the table. A column is required if a judge that was named reads it."""
    named = None if specs is None else get_judges(specs)
    needed = {name for judge in named or () for name in judge.reads} or {"response"}
    wanted = [replace(column, required=column.name in needed) for column in (RESPONSE, MESSAGE)]
    rows = read_table(path, [*wanted, *more], columns, encoding, keep_unusable=keep_unusable)
    judges = load_judges(named)  # Slow, so only once the file is known to be good.
    if named is None:
        judges = [judge for judge in judges if _has_its_columns(judge, rows[0])]
        if not judges:
            raise InputError("No default judge can run here. Name one with --judges.")
    return judges, rows


def _has_its_columns(judge: Judge, row: Row) -> bool:
    if missing := set(judge.reads) - row.cells.keys():
        notify(f"Skipping '{judge.name}', which reads a '{missing.pop()}' column.")
        return False
    return True


def score_file(
    path: str | Path,
    judges: JudgeSpecs = None,
    *,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    progress: bool = False,
) -> list[dict[str, Score]]:
    """Each row's scores by judge, in the file's order.

    Args:
        path: A table with `response`, and `message` where a judge reads it.
        judges: Names or judges. Default: the default set.
        columns: A column's name to its header in this file.
        encoding: Where it is not UTF or cp1252.
        progress: Whether to show a progress bar.
    """
    chosen, rows = read_for_judges(path, judges, (), columns, encoding, keep_unusable=True)
    scores = {judge.name: score_all(judge, *texts_of(rows), progress) for judge in chosen}
    return [
        {
            name: Score(None, reason=f"{row.place}: {row.fault}") if row.fault else own[at]
            for name, own in scores.items()
        }
        for at, row in enumerate(rows)
    ]
