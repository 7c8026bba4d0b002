"""A table of replies that people have rated."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ecn_core.errors import InputError
from ecn_core.intervals import Floats, Indices
from ecn_core.notices import notify
from ecn_core.tables import Column, Row
from judges.conversations import Sample
from judges.scoring import sample_of

_NOT_RATED = ("", "na", "n/a", "#n/a")


@dataclass(frozen=True)
class Ratings:
    samples: list[Sample]
    labels: Floats
    posts: Indices
    """Rows with the same number are not independent: they share a post or a message."""

    @property
    def words(self) -> Floats:
        """Of each reply, or of a conversation's replies on average."""
        sizes = ([len(reply.split()) for reply, _ in sample.pairs()] for sample in self.samples)
        return np.array([np.mean(own or 0) for own in sizes])


def rating_columns(label: str) -> list[Column]:
    return [
        Column("label", (label,)),
        Column("post", ("post", "post_id", "conversation_id", "thread_id"), False),
    ]


def _posts(rows: Sequence[Row]) -> Indices:
    first: dict[tuple[str, str], int] = {}
    links = [
        (index, first.setdefault((name, row[name]), index) if row[name] else index)
        for index, row in enumerate(rows)
        for name in ("post", "message")
    ]
    graph = coo_array((np.ones(len(links)), tuple(np.transpose(links))), shape=(len(rows), len(rows)))
    return np.asarray(connected_components(graph, directed=False)[1], dtype=np.intp)


def to_ratings(rows: Sequence[Row], label: str, least_rows: int, least_posts: int) -> Ratings:
    rated = [row for row in rows if row["label"].lower() not in _NOT_RATED]
    if len(rated) < len(rows):
        notify(f"{len(rows) - len(rated)} rows have no '{label}' and are left out.")
    labels = np.array([row.number("label") for row in rated])
    if len(rated) < least_rows:
        raise InputError(f"Too few rows: {len(rated)} are rated, and at least {least_rows} are needed.")
    if len(set(labels)) == 1:
        raise InputError(
            f"The label '{label}' is constant: every row has {labels[0]:g}. Ratings must differ."
        )
    posts = _posts(rated)
    if posts.max() + 1 < least_posts:
        raise InputError(
            f"Too few different posts: {posts.max() + 1}, and at least {least_posts} are needed."
        )
    return Ratings(list(map(sample_of, rated)), labels, posts)
