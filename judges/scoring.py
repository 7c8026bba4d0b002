"""Score a file of replies that came from anywhere."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ecn_core.errors import InputError
from ecn_core.tables import Column, read_table
from ecn_core.terminal import progress_bar
from judges.judge import Judge, Score
from judges.specs import JudgeSpecs, get_judges

RESPONSE = Column("response", ("response", "reply", "answer", "output", "completion", "responses", "replies"))
MESSAGE = Column(
    "message", ("message", "query", "question", "prompt", "input", "messages", "queries", "questions")
)

CHUNK = 32
"""Replies handed to a judge at a time: enough to batch, few enough for progress to show."""


def score_all(
    judge: Judge, responses: Sequence[str], messages: Sequence[str], progress: bool = False
) -> list[Score]:
    scores: list[Score] = []
    with progress_bar(progress) as bar:
        task = bar.add_task(judge.name, total=len(responses))
        for start in range(0, len(responses), CHUNK):
            scores += judge.score(responses[start : start + CHUNK], messages[start : start + CHUNK])
            bar.update(task, completed=len(scores))
    return scores


def columns_for(judges: Sequence[Judge]) -> list[Column]:
    needed = {name for judge in judges for name in judge.reads}
    return [replace(column, required=column.name in needed) for column in (RESPONSE, MESSAGE)]


def score_file(
    path: str | Path,
    judges: JudgeSpecs = None,
    *,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    progress: bool = False,
) -> list[dict[str, Score]]:
    """Each row's scores by judge, in the file's order. `columns` maps `response` or `message` to a header."""
    named = [] if judges is None else get_judges(judges)
    rows = read_table(
        path, columns_for(named) if named else [RESPONSE, replace(MESSAGE, required=False)], columns, encoding
    )
    chosen = named if judges is not None else get_judges(None)  # Slow, so only once the file is known good.
    if judges is None and not chosen:
        raise InputError("No default judge can run here. Name one with --judges.")
    responses, messages = ([row[name] for row in rows] for name in ("response", "message"))
    for judge in chosen:
        judge.load()
    scores = {judge.name: score_all(judge, responses, messages, progress) for judge in chosen}
    return [{name: values[index] for name, values in scores.items()} for index in range(len(rows))]
