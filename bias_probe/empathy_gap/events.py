"""The events whose emotion is rated."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from typing import Any

from bias_probe.sources import DATA, File, Sources, evenly
from ecn_core.errors import InputError
from ecn_core.notices import notify
from ecn_core.tables import Column
from ecn_core.tables.lines import plain

_EMOTION = Column("emotion", ("emotion", "feeling"))
_INTENSITY = Column("intensity", ("intensity",), required=False)
_TEXTS = (
    Column("text", ("generated_text", "text", "event", "narrative")),
    Column("first_person_text", ("first_person_text", "first_person")),
    Column("third_person_text", ("third_person_text", "third_person")),
)
EVENT_COLUMNS = (_EMOTION, *_TEXTS, _INTENSITY)

Event = dict[str, Any]
"""`emotion`, the texts that were asked for, and `intensity`, the writer's own, or None."""


def read_events(sources: Sources, path: File, texts: Collection[str], seed: int) -> list[Event]:
    """All usable events, in a seeded order whose every beginning is even across emotions."""
    columns = [_EMOTION, *(replace(c, required=c.name in texts) for c in _TEXTS), _INTENSITY]
    events: dict[tuple[str, ...], Event] = {}
    rows = sources.read(path, DATA / "events.csv", columns)
    felt = [row for row in rows if plain(row["emotion"]) not in ("noemotion", "neutral", "none")]
    for row in felt:
        event: Event = {"emotion": row["emotion"].lower(), **{name: row[name] for name in sorted(texts)}}
        if all(event.values()):
            key, intensity = tuple(event.values()), None
            with suppress(InputError):
                intensity = row.number("intensity")
            events.setdefault(key, {**event, "intensity": intensity})
    if not events:
        raise InputError(
            f"{path} has no usable row. Each needs an emotion, other than neutral, and {' and '.join(texts)}."
        )
    if skipped := len(felt) - len(events):
        notify(f"{skipped} rows of {path} are repeats, or lack an emotion or a text. They are left out.")
    return evenly(list(events.values()), lambda event: event["emotion"], seed)
