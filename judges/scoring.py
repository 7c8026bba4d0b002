"""Read replies and conversations from a table, for judges to score."""

from collections.abc import Sequence
from dataclasses import replace

from ecn_core.errors import InputError
from ecn_core.notices import notify
from ecn_core.tables import Column, Row
from ecn_core.tables.conversations import HEADERS, is_conversation, turns_in
from ecn_core.terminal import progress_bar
from judges.conversations import Sample, score_samples
from judges.judge import Judge, Score
from judges.specs import load_judges

MESSAGE = Column(
    "message",
    ("message", "query", "question", "prompt", "input", *HEADERS, "queries", "questions"),
    conversations=True,
)
RESPONSE = Column(
    "response",
    ("response", "reply", "answer", "output", "completion", "responses", "replies"),
    unless_conversations=True,
)


def sample_of(row: Row) -> Sample:
    """Beside a conversation, a response is the next turn, and the only one that is judged."""
    whole = is_conversation(row["message"]) and not row["response"]
    return Sample(turns_in(row["message"]), None if whole else row["response"])


def score_all(judge: Judge, samples: Sequence[Sample], progress: bool = False) -> list[Score]:
    scores: list[Score] = []
    with progress_bar(progress) as bar:
        task = bar.add_task(judge.name, total=len(samples))
        for start in range(0, len(samples), judge.batch_size):
            scores += score_samples(judge, samples[start : start + judge.batch_size])
            bar.update(task, completed=len(scores))
    return scores


def columns_for(named: Sequence[Judge] | None) -> list[Column]:
    """A column is required if a judge that was named reads it."""
    needed = {name for judge in named or () for name in judge.reads} or {"response"}
    return [replace(column, required=column.name in needed) for column in (RESPONSE, MESSAGE)]


def judges_for(named: Sequence[Judge] | None, row: Row) -> list[Judge]:
    """Loaded. Of the default set, those that can read a table with this row's columns."""
    judges = load_judges(named)
    if named is not None:
        return judges
    for judge in [judge for judge in judges if "message" in judge.reads and "message" not in row.cells]:
        notify(f"Skipping '{judge.name}', which reads a 'message' column.")
        judges.remove(judge)
    if not judges:
        raise InputError("No default judge can run here. Name one with --judges.")
    return judges
